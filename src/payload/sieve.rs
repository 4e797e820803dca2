//! Passes a body, or an upgraded connection, through something that may hold bytes back, mask them or refuse.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::HeaderMap;
use hyper::body::{Body, Frame, SizeHint};
use tokio::io::AsyncRead;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::gate::{Permit, Refused};
use crate::policy::Refusal;
use crate::scan::Pace;

/// So that a sender of tiny pieces cannot have each of them scanned by itself.
const PAUSE: Duration = Duration::from_millis(1);
const SILENCE: Duration = Duration::from_millis(200);

pub trait Sieve: Send + Unpin + 'static {
    /// Returns what may go on now.
    fn pass(&mut self, piece: Bytes, pace: Pace) -> Result<Bytes, Refusal>;

    /// Called before the end.
    fn trailers(&mut self, _: &mut HeaderMap) -> Result<(), Refusal> {
        Ok(())
    }
}

/// The sieve must keep the length.
pub struct Sifted<B, S> {
    body: B,
    sieve: S,
    permit: Permit,
    /// How many bytes the sieve has.
    owed: u64,
    /// What the sieve is told when the timer runs out, while it has bytes.
    due: Option<Pace>,
    timer: Option<Pin<Box<Sleep>>>,
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl<B, S> Sifted<B, S> {
    pub fn new(body: B, sieve: S, permit: &Permit) -> Self {
        let permit = permit.clone();
        Self { body, sieve, permit, owed: 0, due: None, timer: None, trailers: None, has_ended: false }
    }
}

impl<B: Body<Data = Bytes, Error = Refused> + Unpin, S: Sieve> Sifted<B, S> {
    fn poll_piece(&mut self, cx: &mut Context) -> Poll<Result<(Bytes, Pace), Refused>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            let Some((timer, pace)) = self.timer.as_mut().zip(self.due) else { return Poll::Pending };
            return timer.as_mut().poll(cx).map(|()| Ok((Bytes::new(), pace)));
        };
        Poll::Ready(Ok(match frame.transpose()?.map(Frame::into_data) {
            Some(Ok(piece)) => (piece, if self.body.is_end_stream() { Pace::End } else { Pace::More }),
            last => {
                self.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                let checked = self.trailers.iter_mut().try_for_each(|trailers| self.sieve.trailers(trailers));
                checked.map_err(|refusal| self.permit.refuse(refusal))?;
                (Bytes::new(), Pace::End)
            }
        }))
    }
}

impl<B: Body<Data = Bytes, Error = Refused> + Unpin, S: Sieve> Body for Sifted<B, S> {
    type Data = Bytes;
    type Error = Refused;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Refused>>> {
        while !self.has_ended {
            let (piece, pace) = ready!(self.poll_piece(cx))?;
            self.owed += piece.len() as u64;
            let shown = self.sieve.pass(piece, pace).map_err(|refusal| self.permit.refuse(refusal))?;
            self.owed -= shown.len() as u64;
            self.has_ended = pace == Pace::End;
            let (due, wait) =
                if pace == Pace::More { (Pace::Pause, PAUSE) } else { (Pace::Silence, SILENCE) };
            let due = Some(due).filter(|_| self.owed > 0 && pace != Pace::Silence);
            if std::mem::replace(&mut self.due, due) != due && due.is_some() {
                self.timer.get_or_insert_with(|| Box::pin(sleep(wait))).as_mut().reset(Instant::now() + wait);
            }
            if !shown.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(shown))));
            }
        }
        Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.body
            .size_hint()
            .exact()
            .map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + self.owed))
    }
}

/// One direction of a WebSocket.
pub fn sift<R, S>(reader: R, sieve: S, permit: Permit) -> impl AsyncRead + Unpin + Send + use<R, S>
where
    R: AsyncRead + Unpin + Send,
    S: Sieve,
{
    StreamReader::new(sifted_pieces(reader, sieve, permit))
}

/// Each item is what the sieve let go at once. An error that is a refusal has a `Refused` inside.
pub fn sifted_pieces<R, S>(
    reader: R,
    sieve: S,
    permit: Permit,
) -> impl Stream<Item = io::Result<Bytes>> + Unpin + Send + use<R, S>
where
    R: AsyncRead + Unpin + Send,
    S: Sieve,
{
    let pieces = stream::unfold(Some((ReaderStream::new(reader), sieve, permit)), async |state| {
        let (mut pieces, mut sieve, permit) = state?;
        let piece = pieces.next().await;
        let pace = if piece.is_some() { Pace::More } else { Pace::End };
        let shown = piece.unwrap_or(Ok(Bytes::new())).and_then(|piece| {
            sieve.pass(piece, pace).map_err(|refusal| io::Error::other(permit.refuse(refusal)))
        });
        Some((shown, (pace == Pace::More).then_some((pieces, sieve, permit))))
    });
    Box::pin(pieces.fuse())
}
