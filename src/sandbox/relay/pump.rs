//! Carries bytes between a descriptor and an HTTP/2 stream, and tells an end from a break.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::os;

const CHUNK: usize = 32 << 10;

/// Takes a socket, a terminal, or either end of a pipe.
pub async fn carry(descriptor: OwnedFd, mut to: SendStream<Bytes>, mut from: RecvStream) -> io::Result<()> {
    let flags = fcntl_getfl(&descriptor)?;
    let descriptor = os::into_async(descriptor)?;
    let carried = if flags.contains(OFlags::WRONLY) {
        to.send_data(Bytes::new(), true).map_err(io::Error::other)?;
        inwards(&mut from, &descriptor).await
    } else if flags.contains(OFlags::RDWR) {
        tokio::try_join!(outwards(&descriptor, &mut to), inwards(&mut from, &descriptor)).map(drop)
    } else {
        // The other side ends its half when its reader has left, which the writer here must learn.
        let reader_left =
            async { receive(&mut from).await.and(Err::<(), _>(io::ErrorKind::BrokenPipe.into())) };
        tokio::try_join!(outwards(&descriptor, &mut to), reader_left).map(drop)
    };
    if carried.is_err() {
        to.send_reset(h2::Reason::CANCEL);
        let _ = os::reset_on_close(&descriptor, true);
    }
    carried
}

pub async fn send(to: &mut SendStream<Bytes>, mut data: Bytes) -> io::Result<()> {
    while !data.is_empty() {
        to.reserve_capacity(data.len());
        let room = match to.capacity() {
            0 => poll_fn(|cx| to.poll_capacity(cx)).await.ok_or(io::ErrorKind::BrokenPipe)?,
            room => Ok(room),
        };
        let room = room.map_err(io::Error::other)?.min(data.len());
        to.send_data(data.split_to(room), false).map_err(io::Error::other)?;
    }
    Ok(())
}

pub async fn receive(from: &mut RecvStream) -> io::Result<Option<Bytes>> {
    let data = from.data().await.transpose().map_err(io::Error::other)?;
    let _ = from.flow_control().release_capacity(data.as_ref().map_or(0, Bytes::len));
    Ok(data)
}

async fn outwards(descriptor: &AsyncFd<OwnedFd>, to: &mut SendStream<Bytes>) -> io::Result<()> {
    loop {
        let read = descriptor.async_io(Interest::READABLE, |descriptor| {
            let mut data = Vec::with_capacity(CHUNK);
            match rustix::io::read(descriptor, rustix::buffer::spare_capacity(&mut data)) {
                // That is how a terminal ends.
                Ok(_) | Err(Errno::IO) => Ok(data),
                Err(error) => Err(error.into()),
            }
        });
        let data = tokio::select! {
            data = read => data?,
            _ = poll_fn(|cx| to.poll_reset(cx)) => return Err(io::ErrorKind::ConnectionReset.into()),
        };
        if data.is_empty() {
            return to.send_data(Bytes::new(), true).map_err(io::Error::other);
        }
        send(to, data.into()).await?;
    }
}

async fn inwards(from: &mut RecvStream, descriptor: &AsyncFd<OwnedFd>) -> io::Result<()> {
    while let Some(mut data) = receive(from).await? {
        while !data.is_empty() {
            let write = |descriptor: &OwnedFd| Ok(rustix::io::write(descriptor, &data)?);
            let written = descriptor.async_io(Interest::WRITABLE, write).await?;
            data = data.slice(written..);
        }
    }
    let _ = rustix::net::shutdown(descriptor, rustix::net::Shutdown::Write);
    Ok(())
}
