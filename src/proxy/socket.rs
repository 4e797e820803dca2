//! A connection, shared between the protocols layered on it and the task that ends it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::os;

const LINGER: Duration = Duration::from_secs(2);
const LIFE_CHECK: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Socket(Arc<Mutex<Inner>>);

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

struct Inner {
    stream: Stream,
    unread: Bytes,
}

impl Socket {
    pub fn plain(stream: TcpStream) -> Self {
        Self::new(Either::Left(stream))
    }

    pub fn tls(stream: TlsStream<TcpStream>) -> Self {
        Self::new(Either::Right(stream.into()))
    }

    /// Puts bytes back for the next reader.
    pub fn unread(&self, bytes: &[u8]) {
        let unread = &mut self.0.lock().unread;
        *unread = [bytes, unread].concat().into();
    }

    /// The next bytes, left in place. There are none at the end.
    pub async fn peek(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        self.clone().read_buf(&mut bytes).await?;
        self.unread(&bytes);
        Ok(bytes)
    }

    /// Completes when the client is gone. Nobody reads while a response is awaited, so no read would tell.
    pub async fn died(&self) {
        loop {
            tokio::time::sleep(LIFE_CHECK).await;
            if !matches!(self.0.lock().tcp().take_error(), Ok(None)) {
                return;
            }
        }
    }

    /// Whether all its bytes are still in the kernel, and as they are to be passed on.
    pub fn is_bare(&self) -> bool {
        let Inner { stream, unread } = &*self.0.lock();
        matches!(stream, Either::Left(_)) && unread.is_empty()
    }

    pub fn with_tcp<T>(&self, act: impl FnOnce(&TcpStream) -> T) -> T {
        act(self.0.lock().tcp())
    }

    pub fn has_hung_up(&self) -> bool {
        os::has_hung_up(self.0.lock().tcp())
    }

    pub async fn close(&self) {
        let _ = os::reset_on_close(self.0.lock().tcp(), false);
        let mut socket = self.clone();
        let _ = socket.shutdown().await;
        // Closing on unread bytes sends a reset, which could cost a client that is still uploading its refusal.
        let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
    }

    fn new(stream: Stream) -> Self {
        Self(Arc::new(Mutex::new(Inner { stream, unread: Bytes::new() })))
    }
}

impl Inner {
    fn tcp(&self) -> &TcpStream {
        match &self.stream {
            Either::Left(tcp) => tcp,
            Either::Right(tls) => tls.get_ref().0,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Inner { stream, unread } = &mut *self.0.lock();
        if unread.is_empty() {
            return Pin::new(stream).poll_read(cx, buf);
        }
        let size = unread.len().min(buf.remaining());
        buf.put_slice(&unread[..size]);
        unread.advance(size);
        if unread.is_empty() {
            *unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)
    }
}
