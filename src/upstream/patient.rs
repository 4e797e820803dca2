//! An origin may refuse an upload and hang up before it has read it. hyper gives up at the failed write,
//! with the refusal still unread. This hides that failure until there is nothing more to read.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::os::Share;

pub struct Patient {
    stream: TcpStream,
    /// The kernel reports a reset only once, and a read would then take it for a clean end.
    was_reset: bool,
    _share: Option<Share>,
}

impl Patient {
    pub fn new(stream: TcpStream, share: Option<Share>) -> Self {
        Self { stream, was_reset: false, _share: share }
    }
}

impl AsyncRead for Patient {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        let is_end = buf.remaining() == room;
        Poll::Ready(if is_end && self.was_reset { Err(ErrorKind::ConnectionReset.into()) } else { Ok(()) })
    }
}

impl AsyncWrite for Patient {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(match ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)) {
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                self.was_reset |= error.kind() == ErrorKind::ConnectionReset;
                Ok(bufs.iter().map(|buf| buf.len()).sum())
            }
            result => result,
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
