//! Copies bytes both ways, under the entry's caps. Each direction may end before the other.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::{self, Either};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Broken;
use crate::gate::{Direction, Permit};
use crate::policy::{Failure, Refusal};

/// Most tunnels are idle, so a buffer grows only when a read fills it.
const FIRST_BUFFER: usize = 512;
const MAX_BUFFER: usize = 128 << 10;

pub async fn both_ways(
    permit: &Permit,
    client: (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    origin: (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
) -> Result<(), Broken> {
    let was_reset = AtomicBool::new(false);
    let out = one_way(permit, Direction::Out, client.0, origin.1, &was_reset);
    let back = one_way(permit, Direction::In, origin.0, client.1, &was_reset);
    match future::select(pin!(out), pin!(back)).await {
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
    if was_reset.into_inner() { Err(Broken) } else { Ok(()) }
}

async fn one_way(
    permit: &Permit,
    direction: Direction,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    was_reset: &AtomicBool,
) -> Result<(), Broken> {
    let mut buffer = Vec::with_capacity(FIRST_BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        if let Err(refusal) = permit.spend(direction, &buffer) {
            permit.refuse(refusal);
            return Err(Broken);
        }
        if let Err(error) = send(&mut to, &buffer).await {
            // What that side sent before it stopped listening still has to arrive. But the kernel reports a
            // reset only once, and the other direction would now take it for a clean end.
            was_reset.fetch_or(error.kind() != ErrorKind::BrokenPipe, Ordering::Relaxed);
            return Ok(());
        }
        if buffer.len() == buffer.capacity() && buffer.len() < MAX_BUFFER {
            buffer = Vec::with_capacity(buffer.len() * 4);
        }
        buffer.clear();
    }
    if was_reset.load(Ordering::Relaxed) {
        return Err(Broken);
    }
    let _ = to.shutdown().await;
    Ok(())
}

async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}
