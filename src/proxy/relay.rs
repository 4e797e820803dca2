//! Copies bytes both ways, under the entry's caps. Each direction may end before the other.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::{self, Either};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Broken;
use super::socket::Socket;
use crate::gate::{Direction, Permit};
use crate::policy::{Failure, Refusal};

const BUFFER: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Ends<'a> {
    pub client: &'a Socket,
    pub origin: &'a Socket,
}

/// Why a direction has stopped before its end.
pub enum Stop {
    Broken,
    Unwritable(io::Error),
}

/// `bare` are the same two connections, if nothing stands between them and their sockets.
pub async fn both_ways(
    permit: &Permit,
    client: (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    origin: (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    bare: Option<Ends<'_>>,
) -> Result<(), Broken> {
    let was_reset = AtomicBool::new(false);
    let out = pin!(one_way(permit, Direction::Out, (client.0, origin.1), bare, &was_reset));
    let back = pin!(one_way(permit, Direction::In, (origin.0, client.1), bare, &was_reset));
    match future::select(out, back).await {
        // The origin broke off under a client that was still there. Later on, a reset is a common goodbye.
        Either::Right((Err(broken), _)) => {
            let detail = format!("{} reset the connection", permit.ask().host());
            permit.refuse(Refusal::upstream(Failure::Interrupted, detail));
            return Err(broken);
        }
        Either::Right((Ok(()), out)) => out.await?,
        Either::Left((Ok(()), back)) => back.await?,
        Either::Left((Err(broken), _)) => return Err(broken),
    }
    if was_reset.load(Ordering::Relaxed) { Err(Broken) } else { Ok(()) }
}

async fn one_way(
    permit: &Permit,
    direction: Direction,
    (mut from, mut to): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    bare: Option<Ends<'_>>,
    was_reset: &AtomicBool,
) -> Result<(), Broken> {
    while let Some(bytes) = read(&mut from).await? {
        let passed = async {
            permit.spend(direction, &bytes).map_err(|refusal| Stop::refused(permit, refusal))?;
            to.write_all(&bytes).await.map_err(Stop::Unwritable)?;
            to.flush().await.map_err(Stop::Unwritable)?;
            let is_bulk = bytes.len() >= BUFFER / 4;
            drop(bytes);
            match bare.filter(|_| is_bulk) {
                #[cfg(target_os = "linux")]
                Some(ends) => Box::pin(super::splice::while_busy(permit, direction, ends)).await,
                _ => Ok(()),
            }
        };
        match passed.await {
            Ok(()) => {}
            Err(Stop::Broken) => return Err(Broken),
            Err(Stop::Unwritable(error)) => {
                // What that side sent before it stopped listening still has to arrive. But the kernel reports a
                // reset only once, and the other direction would now take it for a clean end.
                was_reset.fetch_or(error.kind() != ErrorKind::BrokenPipe, Ordering::Relaxed);
                return Ok(());
            }
        }
    }
    if was_reset.load(Ordering::Relaxed) {
        return Err(Broken);
    }
    let _ = to.shutdown().await;
    Ok(())
}

/// Most tunnels are idle, so there is a buffer only while there are bytes.
fn read(from: &mut (impl AsyncRead + Unpin)) -> impl Future<Output = io::Result<Option<Vec<u8>>>> {
    poll_fn(|cx| {
        let mut bytes = Vec::with_capacity(BUFFER);
        let read = pin!(from.read_buf(&mut bytes)).poll(cx);
        read.map_ok(|size| (size > 0).then_some(bytes))
    })
}

impl Stop {
    pub fn refused(permit: &Permit, refusal: Refusal) -> Self {
        permit.refuse(refusal);
        Self::Broken
    }
}
