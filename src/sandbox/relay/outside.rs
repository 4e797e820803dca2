//! The relay's end in the launcher. For each stream it makes a connected pair of sockets, which no other
//! process on the host can reach, and reports one of them as if it had come from the sandbox.

#![expect(clippy::disallowed_methods, reason = "it connects only sockets of its own to each other")]

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, mpsc};

use super::{MAX_FRAME, MAX_STREAMS, Messages, PURPOSE, STREAM_WINDOW, pump, send_message};
use crate::os::Parcel;
use crate::sandbox::protocol::{Network, Order, Report};

const DNS_PATIENCE: Duration = Duration::from_secs(2);

/// Returns when either side has hung up.
pub async fn from_outside(
    container: impl AsyncRead + AsyncWrite + Unpin,
    orders: mpsc::UnboundedReceiver<Order>,
    reports: mpsc::Sender<Parcel<Report>>,
) -> io::Result<()> {
    let mut connection = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        .max_concurrent_streams(MAX_STREAMS)
        .max_frame_size(MAX_FRAME)
        .handshake::<_, Bytes>(container)
        .await
        .map_err(io::Error::other)?;
    let (resolver, gateways_end) = datagram_pair()?;
    let resolver = Arc::new(Mutex::new(tokio::net::UdpSocket::from_std(resolver)?));
    let mut for_first_stream = Some((orders, gateways_end));

    while let Some(accepted) = connection.accept().await {
        let (request, mut respond) = accepted.map_err(io::Error::other)?;
        let purpose = request.headers().get(PURPOSE).map(|purpose| purpose.as_bytes()).unwrap_or_default();
        let (purpose, from) = (serde_json::from_slice::<Option<Report>>(purpose)?, request.into_body());
        let mut accept =
            move || respond.send_response(http::Response::new(()), false).map_err(io::Error::other);
        let (reports, resolver) = (reports.clone(), resolver.clone());
        match purpose {
            None => {
                let (orders, gateways_end) = for_first_stream.take().ok_or(io::ErrorKind::InvalidData)?;
                tokio::spawn(pass_orders(orders, accept()?));
                tokio::spawn(pass_reports(Messages::new(from), reports, gateways_end));
            }
            Some(Report::Network(Network::Resolver)) => drop(tokio::spawn(answer(resolver, accept()?, from))),
            Some(
                report @ (Report::Stream(_) | Report::Network(Network::Connection(_) | Network::Dialled(_))),
            ) => drop(tokio::spawn(async move {
                let (ours, theirs) = pair_for(&report)?;
                reports.send((report, vec![theirs])).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
                drop(reports);
                pump::carry(ours, accept()?, from).await
            })),
            Some(_) => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
    Ok(())
}

async fn pass_orders(
    mut orders: mpsc::UnboundedReceiver<Order>,
    mut to: SendStream<Bytes>,
) -> io::Result<()> {
    while let Some(order) = orders.recv().await {
        send_message(&mut to, &order).await?;
    }
    to.send_data(Bytes::new(), true).map_err(io::Error::other)
}

async fn pass_reports(
    mut messages: Messages,
    reports: mpsc::Sender<Parcel<Report>>,
    resolver: UdpSocket,
) -> io::Result<()> {
    let mut resolver = Some(OwnedFd::from(resolver));
    loop {
        let report = messages.next().await?;
        let descriptor = resolver.take_if(|_| matches!(report, Report::Network(Network::Resolver)));
        reports
            .send((report, descriptor.into_iter().collect()))
            .await
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
    }
}

/// One at a time: a sandbox's resolver asks nobody, so it is quick.
async fn answer(
    resolver: Arc<Mutex<tokio::net::UdpSocket>>,
    mut to: SendStream<Bytes>,
    mut from: RecvStream,
) -> io::Result<()> {
    let query = pump::receive(&mut from).await?.unwrap_or_default();
    let (resolver, mut answer) = (resolver.lock().await, Vec::with_capacity(4096));
    resolver.send(&query).await?;
    // An answer that came too late for an earlier query has another id.
    while answer.is_empty() || answer.get(..2) != query.get(..2) {
        answer.clear();
        tokio::time::timeout(DNS_PATIENCE, resolver.recv_buf(&mut answer)).await??;
    }
    to.send_data(answer.into(), true).map_err(io::Error::other)
}

fn pair_for(report: &Report) -> io::Result<(OwnedFd, OwnedFd)> {
    if !matches!(report, Report::Network(_)) {
        return UnixStream::pair().map(|(ours, theirs)| (ours.into(), theirs.into()));
    }
    // TCP, because the gateway tells a broken exchange from a finished one with a reset.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let ours = TcpStream::connect(listener.local_addr()?)?;
    ours.set_nodelay(true)?;
    loop {
        let (theirs, peer) = listener.accept()?;
        if peer == ours.local_addr()? {
            return Ok((ours.into(), theirs.into()));
        }
    }
}

fn datagram_pair() -> io::Result<(UdpSocket, UdpSocket)> {
    let (ours, theirs) =
        (UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?);
    ours.connect(theirs.local_addr()?)?;
    theirs.connect(ours.local_addr()?)?;
    ours.set_nonblocking(true)?;
    Ok((ours, theirs))
}
