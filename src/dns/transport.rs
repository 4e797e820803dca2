//! Takes queries over UDP and TCP, and only so many at once.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Responder;
use crate::os::Shares;

/// More than can wait for the upstream resolver, so that those leave room for the rest.
const MAX_DATAGRAMS: usize = 2 * super::MAX_LOOKUPS;
const MAX_QUERY: usize = 4096;
const MAX_CONNECTIONS: usize = 1024;
const MAX_PER_ADDRESS: usize = 32;
const TCP_IDLE: Duration = Duration::from_secs(5);
const TCP_PIPELINE: usize = 32;
const RETRY: Duration = Duration::from_millis(100);

pub async fn serve(responder: Arc<Responder>, udp: UdpSocket, tcp: Option<TcpListener>) {
    let (udp, mut doors) = (Arc::new(udp), JoinSet::new());
    for _ in 0..tokio::runtime::Handle::current().metrics().num_workers() {
        doors.spawn(take_datagrams(responder.clone(), udp.clone()));
    }
    doors.extend(tcp.map(|tcp| take_connections(responder, tcp)));
    doors.join_all().await;
}

#[expect(clippy::disallowed_methods, reason = "it sends only to whoever asked")]
async fn take_datagrams(responder: Arc<Responder>, socket: Arc<UdpSocket>) {
    let (mut queries, mut buffer) = (JoinSet::new(), vec![0; MAX_QUERY]);
    loop {
        let Ok((size, from)) = socket.recv_from(&mut buffer).await else {
            sleep(RETRY).await;
            continue;
        };
        let (responder, socket, packet) = (responder.clone(), socket.clone(), buffer[..size].to_vec());
        make_room(&mut queries, MAX_DATAGRAMS).await;
        queries.spawn(async move {
            if let Some(answer) = responder.respond(&packet, from.ip(), true).await {
                let _ = socket.send_to(&answer, from).await;
            }
        });
    }
}

async fn take_connections(responder: Arc<Responder>, listener: TcpListener) {
    let (mut connections, shares) = (JoinSet::new(), Shares::default());
    loop {
        make_room(&mut connections, MAX_CONNECTIONS).await;
        let Ok((stream, from)) = listener.accept().await else {
            sleep(RETRY).await;
            continue;
        };
        if let Ok(place) = shares.take(from.ip(), MAX_PER_ADDRESS) {
            connections.spawn(converse(responder.clone(), stream).map(move |_| drop(place)));
        }
    }
}

async fn converse(responder: Arc<Responder>, stream: TcpStream) -> io::Result<()> {
    let (from, (reader, mut writer)) = (stream.peer_addr()?.ip(), stream.into_split());
    let queries = stream::unfold(reader, |mut reader| async move {
        let reading = async {
            let mut packet =
                vec![0; Some(reader.read_u16().await.ok()?.into()).filter(|size| *size <= MAX_QUERY)?];
            reader.read_exact(&mut packet).await.ok().map(|_| packet)
        };
        Some((timeout(TCP_IDLE, reading).await.ok()??, reader))
    });
    let respond = |packet: Vec<u8>| {
        let responder = responder.clone();
        async move { responder.respond(&packet, from, false).await }
    };
    let mut answers = Box::pin(queries.map(respond).buffer_unordered(TCP_PIPELINE));
    while let Some(Some(answer)) = answers.next().await {
        timeout(TCP_IDLE, writer.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()))
            .await??;
    }
    Ok(())
}

async fn make_room<T: 'static>(tasks: &mut JoinSet<T>, most: usize) {
    while tasks.try_join_next().is_some() {}
    if tasks.len() >= most {
        tasks.join_next().await;
    }
}
