//! hyper answers what it cannot parse with an empty 400, and cannot be told not to. This drops whatever it
//! writes while no answer of ours is due, so that a proper refusal can take its place.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct Muffled<S> {
    pub stream: S,
    pub turn: Turn,
}

/// Whether an answer of ours is due.
#[derive(Clone, Default)]
pub struct Turn(Arc<Mutex<State>>);

/// To be dropped with the answer's body.
pub struct Answering(Turn);

#[derive(Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    Answering,
    Flushing,
}

impl Turn {
    pub fn begin_answer(&self) -> Answering {
        *self.0.lock() = State::Answering;
        Answering(self.clone())
    }

    pub fn is_idle(&self) -> bool {
        *self.0.lock() == State::Idle
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        *self.0.0.lock() = State::Flushing;
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Muffled<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Muffled<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.turn.is_idle() {
            return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
        }
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        let mut state = self.turn.0.lock();
        if *state == State::Flushing {
            *state = State::Idle;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
