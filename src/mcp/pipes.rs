//! The two ends of a conversation over stdio.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio_util::sync::DropGuard;

use crate::audit::Id;
use crate::json::Json;

pub struct Pipes {
    pub from: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    pub to: Box<dyn AsyncWrite + Send + Unpin>,
}

pub struct ServerPipes {
    pub pipes: Pipes,
    pub run: Id,
    /// Dropped when the server has had its input closed, and should exit.
    pub dismissal: DropGuard,
}

impl Pipes {
    /// Each is a pipe, or a Unix socket.
    pub fn new(from: OwnedFd, to: OwnedFd) -> io::Result<Self> {
        let socket = |end: OwnedFd| {
            let end = UnixStream::from(end);
            end.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(end))
        };
        let is_pipe = |end: &OwnedFd| rustix::net::getsockname(end).is_err();
        let from: Box<dyn AsyncRead + Send + Unpin> = if is_pipe(&from) {
            Box::new(pipe::Receiver::from_owned_fd(from)?)
        } else {
            Box::new(socket(from)?)
        };
        let to: Box<dyn AsyncWrite + Send + Unpin> =
            if is_pipe(&to) { Box::new(pipe::Sender::from_owned_fd(to)?) } else { Box::new(socket(to)?) };
        Ok(Self { from: BufReader::with_capacity(64 << 10, from), to })
    }
}

/// Until the reader leaves, or there is no more.
pub async fn write_lines(mut to: impl AsyncWrite + Unpin, messages: &mut mpsc::Receiver<Json>) {
    while let Some(message) = messages.recv().await
        && to.write_all(format!("{message}\n").as_bytes()).await.is_ok()
    {}
}
