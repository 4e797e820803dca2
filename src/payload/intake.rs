//! A request's body as it comes from the client, held to the entry's cap.

use std::collections::VecDeque;
use std::io::ErrorKind::{InvalidData, InvalidInput};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Version;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::oneshot;

use super::Remains;
use crate::gate::{Permit, Refused};
use crate::os::root_cause;
use crate::policy::{Reason, Refusal};

const PIECE: usize = 128 << 10;
const LINGER: Duration = Duration::from_secs(2);

pub struct Intake {
    /// What was read and put back.
    pub unread: VecDeque<Frame<Bytes>>,
    body: Option<Incoming>,
    version: Version,
    permit: Permit,
    size: u64,
    /// The beginning of the body so far, and who gets it with the unread rest when this is dropped.
    handback: Option<(Remains, oneshot::Sender<Remains>)>,
}

/// Dropping an unfinished HTTP/2 upload resets its stream, and curl then throws away the answer that says why.
pub fn discard_upload(mut body: Incoming, version: Version) {
    if version == Version::HTTP_2 && !body.is_end_stream() {
        tokio::spawn(async move {
            let drained = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = tokio::time::timeout(LINGER, drained).await;
        });
    }
}

impl Intake {
    pub fn new(body: Incoming, version: Version, permit: &Permit) -> Self {
        Self {
            unread: VecDeque::new(),
            body: Some(body),
            version,
            permit: permit.clone(),
            size: 0,
            handback: None,
        }
    }

    pub fn of_bytes(body: Bytes, permit: &Permit) -> Self {
        let size = body.len() as u64;
        let unread = body.chunks(PIECE).map(|piece| Frame::data(body.slice_ref(piece))).collect();
        Self { unread, body: None, version: Version::default(), permit: permit.clone(), size, handback: None }
    }

    pub fn hand_back_remains(&mut self) -> oneshot::Receiver<Remains> {
        let (sender, receiver) = oneshot::channel();
        self.handback = Some((Remains::new(None), sender));
        receiver
    }

    fn count(&mut self, frame: hyper::Result<Frame<Bytes>>) -> Result<Frame<Bytes>, Refusal> {
        let frame =
            frame.map_err(|error| match root_cause(&error).downcast_ref().map(std::io::Error::kind) {
                Some(InvalidData | InvalidInput) => {
                    Refusal::bad_request("the request's body is not validly chunked")
                }
                _ => Refusal::new(Reason::ClientClosed, "the client left before its request was whole"),
            })?;
        if let (Some((remains, _)), Some(piece)) = (&mut self.handback, frame.data_ref()) {
            remains.note(piece);
        }
        self.size += frame.data_ref().map_or(0, Bytes::len) as u64;
        self.permit.check_upload(self.size).map(|()| frame)
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        let mut unread = self.body.take();
        if let Some((mut remains, sender)) = self.handback.take() {
            remains.unread = unread;
            unread = sender.send(remains).err().and_then(|unwanted| unwanted.unread);
        }
        if let Some(body) = unread {
            discard_upload(body, self.version);
        }
    }
}

impl Body for Intake {
    type Data = Bytes;
    type Error = Refused;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Refused>>> {
        if let Some(frame) = self.unread.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        Poll::Ready(frame.map(|frame| self.count(frame).map_err(|refusal| self.permit.refuse(refusal))))
    }

    fn is_end_stream(&self) -> bool {
        self.unread.is_empty() && self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let unread =
            self.unread.iter().filter_map(Frame::data_ref).map(|piece| piece.len() as u64).sum::<u64>();
        let rest = self.body.as_ref().map_or(Some(0), |body| body.size_hint().exact());
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + unread))
    }
}
