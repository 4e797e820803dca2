//! A body on its way through: counted, capped, and ended with an error unless it is whole.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::pool::Lease;
use super::root_cause;
use crate::gate::{Direction, Permit, Refused, Room};
use crate::payload::{Upload, unless_stalled};
use crate::policy::{Failure, Refusal};

/// The largest upload that is kept until the response begins, in case the origin turns it away unprocessed.
const MAX_SPARE: u64 = 1 << 20;

pub struct Metered {
    /// What was read ahead, and is yet to be passed on.
    held: BytesMut,
    room: Option<Box<Room>>,
    source: Source,
    permit: Permit,
    /// It is kept from others until the body is done with.
    _connection: Option<Lease>,
}

enum Source {
    Nothing,
    Client(Box<Upload>),
    /// The last frame of an upload, which has been counted already.
    Last(Option<Box<Frame<Bytes>>>),
    Origin(Incoming),
}

impl Metered {
    pub fn upload(body: Upload, permit: &Permit) -> Self {
        Self::new(if body.is_end_stream() { Source::Nothing } else { Source::Client(body.into()) }, permit)
    }

    pub(super) fn download(body: Incoming, connection: Lease, permit: &Permit) -> Self {
        Self { _connection: Some(connection), ..Self::new(Source::Origin(body), permit) }
    }

    pub(super) fn empty(permit: &Permit) -> Self {
        Self::new(Source::Nothing, permit)
    }

    /// Reads an upload ahead until there is enough, or no more. Trailers that are met on the way are dropped.
    pub async fn hold(&mut self, mut is_enough: impl FnMut(&[u8]) -> bool) -> Result<&[u8], Refusal> {
        while let Source::Client(upload) = &mut self.source
            && !is_enough(&self.held)
        {
            match unless_stalled(upload.frame()).await? {
                Some(frame) => self.held.extend(self.count(Direction::Out, frame?)?.into_data()),
                None => self.source = Source::Nothing,
            }
            self.room.get_or_insert_with(|| self.permit.room_in_memory().into()).resize(self.held.len())?;
        }
        Ok(&self.held)
    }

    pub fn held(&self) -> &[u8] {
        &self.held
    }

    /// Returns a copy of an upload for a second attempt, if all of it is at hand and the agent has room for it.
    pub(super) fn spare(&mut self) -> Result<Option<Self>, Refusal> {
        if self.is_end_stream() {
            return Ok(Some(Self::empty(&self.permit)));
        }
        let mut room = self.permit.room_in_memory();
        let size = self.size_hint().exact().filter(|size| *size <= MAX_SPARE);
        if size.is_none_or(|size| room.resize(size as usize).is_err()) {
            return Ok(None);
        }
        self.hold_what_has_come()?;
        let whole = match &self.source {
            Source::Nothing => self.held.split().freeze(),
            Source::Last(Some(frame)) if frame.is_data() => frame.data_ref().cloned().unwrap_or_default(),
            _ => return Ok(None),
        };
        self.source = Source::Last(Some(Frame::data(whole.clone()).into()));
        let source = Source::Last(Some(Frame::data(whole).into()));
        Ok(Some(Self { room: Some(room.into()), ..Self::new(source, &self.permit) }))
    }

    /// Reads an upload ahead for as long as that takes no waiting.
    fn hold_what_has_come(&mut self) -> Result<(), Refusal> {
        while let Source::Client(upload) = &mut self.source {
            let Some(frame) = upload.frame().now_or_never() else { break };
            match frame {
                Some(frame) => match self.count(Direction::Out, frame?)?.into_data() {
                    Ok(piece) => self.held.extend_from_slice(&piece),
                    Err(trailers) => self.source = Source::Last(Some(trailers.into())),
                },
                None => self.source = Source::Nothing,
            }
        }
        Ok(())
    }

    fn new(source: Source, permit: &Permit) -> Self {
        Self { held: BytesMut::new(), room: None, source, permit: permit.clone(), _connection: None }
    }

    fn count(&self, direction: Direction, frame: Frame<Bytes>) -> Result<Frame<Bytes>, Refusal> {
        frame.data_ref().map_or(Ok(()), |data| self.permit.spend(direction, data)).map(|()| frame)
    }

    fn interruption(&self, error: &hyper::Error) -> Refusal {
        let detail = format!("the response of {} broke off: {}", self.permit.ask().host(), root_cause(error));
        Refusal::upstream(Failure::Interrupted, detail)
    }
}

impl Body for Metered {
    type Data = Bytes;
    type Error = Refused;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Refused>>> {
        if !self.held.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(self.held.split().freeze()))));
        }
        let frame = match &mut self.source {
            Source::Nothing => None,
            Source::Last(frame) => frame.take().map(|frame| Ok(*frame)),
            Source::Client(upload) => {
                ready!(Pin::new(upload).poll_frame(cx)).map(|frame| self.count(Direction::Out, frame?))
            }
            Source::Origin(body) => ready!(Pin::new(body).poll_frame(cx))
                .map(|frame| self.count(Direction::In, frame.map_err(|error| self.interruption(&error))?)),
        };
        Poll::Ready(frame.map(|frame| frame.map_err(|refusal| self.permit.refuse(refusal))))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty()
            && match &self.source {
                Source::Nothing => true,
                Source::Last(frame) => frame.is_none(),
                Source::Client(upload) => upload.is_end_stream(),
                Source::Origin(body) => body.is_end_stream(),
            }
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.source {
            Source::Nothing => Some(0),
            Source::Last(frame) => {
                Some(frame.as_ref().and_then(|frame| frame.data_ref()).map_or(0, |data| data.len() as u64))
            }
            Source::Client(upload) => upload.size_hint().exact(),
            Source::Origin(body) => body.size_hint().exact(),
        };
        rest.map_or_else(SizeHint::default, |rest| SizeHint::with_exact(rest + self.held.len() as u64))
    }
}
