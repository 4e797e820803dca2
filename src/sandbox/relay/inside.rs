//! The relay's end in the sandbox. It keeps the descriptors, and sends what passes through them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{Semaphore, mpsc};

use super::{MAX_FRAME, MAX_STREAMS, Messages, PURPOSE, STREAM_WINDOW, pump, send_message};
use crate::os::{self, Channel, Parcel};
use crate::sandbox::protocol::{Network, Order, Report};

/// Streams that connections may not take: for orders, standard streams and DNS.
const RESERVED_STREAMS: usize = 32;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Takes over standard input and output, and ends the process when the launcher hangs up.
pub fn from_inside() -> io::Result<Channel> {
    let (init, relay) = Channel::pair()?;
    let reports = relay.inbox()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new().spawn(move || {
        let _ = runtime.block_on(serve(&relay, reports));
        std::process::exit(0)
    })?;
    Ok(init)
}

#[derive(Clone)]
struct Outside {
    streams: SendRequest<Bytes>,
    turns: Arc<Semaphore>,
}

async fn serve(init: &Channel, mut reports: mpsc::Receiver<Parcel<Report>>) -> io::Result<()> {
    let input = pipe::Receiver::from_owned_fd_unchecked(nonblocking(io::stdin().as_fd())?)?;
    let output = pipe::Sender::from_owned_fd_unchecked(nonblocking(io::stdout().as_fd())?)?;
    let (streams, connection) = h2::client::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        .max_frame_size(MAX_FRAME)
        .handshake(tokio::io::join(input, output))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection);
    let outside = Outside { streams, turns: Semaphore::new(MAX_STREAMS as usize - RESERVED_STREAMS).into() };

    let (mut to, from) = outside.open(None).await?;
    let mut orders = Messages::new(from);
    let pass_orders = async {
        while init.send(&orders.next::<Order>().await?).is_ok() {}
        Ok(())
    };
    let pass_reports = async {
        while let Some((report, descriptors)) = reports.recv().await {
            if let Some(report) = outside.keep(report, descriptors).await? {
                send_message(&mut to, &report).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = pass_orders => ended,
        ended = pass_reports => ended,
    }
}

impl Outside {
    /// Returns the report, if it is still to be made.
    async fn keep(&self, report: Report, descriptors: Vec<OwnedFd>) -> io::Result<Option<Report>> {
        let mut descriptors = descriptors.into_iter();
        match (&report, descriptors.next(), descriptors.next()) {
            (Report::Stream(_) | Report::Network(Network::Dialled(_)), Some(descriptor), _) => {
                let (to, from) = self.open(Some(&report)).await?;
                tokio::spawn(pump::carry(descriptor, to, from));
                return Ok(None);
            }
            (Report::Network(Network::Listener(_)), Some(listener), _) => {
                self.accept(listener, Self::carry_connection)?;
            }
            (Report::Network(Network::Resolver), Some(udp), Some(tcp)) => {
                self.accept(tcp, Self::answer_connection)?;
                let udp = UdpSocket::from_std(nonblocking(udp.as_fd())?.into())?;
                tokio::spawn(self.clone().answer_datagrams(udp));
            }
            _ => {}
        }
        Ok(Some(report))
    }

    /// Returns once the other end has taken the stream, so that later reports cannot overtake it.
    async fn open(&self, purpose: Option<&Report>) -> io::Result<(SendStream<Bytes>, RecvStream)> {
        let request =
            http::Request::post("http://launcher/").header(PURPOSE, serde_json::to_string(&purpose)?);
        let request = request.body(()).map_err(io::Error::other)?;
        let open = async {
            let (response, to) = self.streams.clone().ready().await?.send_request(request, false)?;
            Ok((to, response.await?.into_body()))
        };
        open.await.map_err(|error: h2::Error| io::Error::other(error))
    }

    fn accept<F>(&self, listener: OwnedFd, serve: fn(Self, TcpStream) -> F) -> io::Result<()>
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        os::tune_tcp(&listener).ok();
        let (outside, listener) =
            (self.clone(), TcpListener::from_std(nonblocking(listener.as_fd())?.into())?);
        tokio::spawn(async move {
            loop {
                let Ok((connection, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_RETRY).await;
                    continue;
                };
                let turn = outside.turns.clone().acquire_owned().await;
                let serving = serve(outside.clone(), connection);
                tokio::spawn(async move { (serving.await, drop(turn)) });
            }
        });
        Ok(())
    }

    async fn carry_connection(self, connection: TcpStream) -> io::Result<()> {
        let (to, from) =
            self.open(Some(&Report::Network(Network::Connection(connection.local_addr()?)))).await?;
        pump::carry(connection.into_std()?.into(), to, from).await
    }

    async fn answer_connection(self, mut connection: TcpStream) -> io::Result<()> {
        loop {
            let mut query = vec![0; connection.read_u16().await?.into()];
            connection.read_exact(&mut query).await?;
            let answer = self.ask(query.into()).await?;
            connection.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()).await?;
        }
    }

    async fn answer_datagrams(self, socket: UdpSocket) {
        let mut query = [0; 4096];
        loop {
            if let Ok((size, client)) = socket.recv_from(&mut query).await
                && let Ok(answer) = self.ask(Bytes::copy_from_slice(&query[..size])).await
            {
                #[expect(clippy::disallowed_methods, reason = "it answers a client within the sandbox")]
                let _ = socket.send_to(&answer, client).await;
            }
        }
    }

    async fn ask(&self, query: Bytes) -> io::Result<Bytes> {
        let (mut to, mut from) = self.open(Some(&Report::Network(Network::Resolver))).await?;
        to.send_data(query, true).map_err(io::Error::other)?;
        Ok(pump::receive(&mut from).await?.ok_or(io::ErrorKind::UnexpectedEof)?)
    }
}

fn nonblocking(descriptor: BorrowedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(descriptor, true)?;
    descriptor.try_clone_to_owned()
}
