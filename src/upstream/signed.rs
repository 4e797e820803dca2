//! Notes the signed blocks in a model's responses as they pass, before the agent can send them back.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::response::Parts;
use http_body_util::BodyExt;
use hyper::body::Body;
use parking_lot::Mutex;

use super::decoded::{AnyBody, decoded};
use crate::gate::{Permit, Room};
use crate::payload::{MessageKind, Messages, Sieve, Sifted};
use crate::policy::model_api::{EventSplitter, SignedStream};
use crate::policy::{Failure, Refusal};
use crate::scan::{Coding, Pace};

/// Reads one body, or one message of a WebSocket, and changes nothing in it.
struct SignedBlockReader {
    permit: Permit,
    events: EventSplitter,
    /// The messages of one WebSocket share it, as a block may span several.
    stream: Arc<Mutex<SignedStream>>,
    /// How many bytes are still to come, if that is known. A client has its answer with the last of them.
    remaining: Option<u64>,
    room: Room,
}

/// A compressed response of a model goes on decompressed.
pub fn note_signed_blocks(permit: &Permit, head: &mut Parts, body: AnyBody) -> Result<AnyBody, Refusal> {
    let codings = Coding::list(head.headers.get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes()));
    let Some(stream) = new_stream(permit).filter(|_| head.status.is_success() && codings.is_ok()) else {
        return Ok(body);
    };
    let body = decoded(permit, &mut head.headers, body, |permit| {
        Refusal::upstream(
            Failure::Http,
            format!("the response of {} cannot be decompressed", permit.ask().host()),
        )
    })?;
    let reader = SignedBlockReader::new(permit, stream, body.size_hint().exact());
    Ok(Sifted::new(body, reader, permit).boxed_unsync())
}

/// The sieve for the messages that a model sends on a WebSocket. In a rollout they may be compressed, and are not read.
pub fn note_signed_messages(permit: &Permit) -> Option<impl Sieve + use<>> {
    let stream = new_stream(permit).filter(|_| permit.is_enforced())?;
    let permit = permit.clone();
    Some(Messages::new(move |kind| {
        (kind != MessageKind::Control).then(|| SignedBlockReader::new(&permit, stream.clone(), None))
    }))
}

fn new_stream(permit: &Permit) -> Option<Arc<Mutex<SignedStream>>> {
    permit.entry().terms.api?;
    Some(Arc::new(Mutex::new(SignedStream::new(permit.ask().host().clone()))))
}

impl SignedBlockReader {
    fn new(permit: &Permit, stream: Arc<Mutex<SignedStream>>, remaining: Option<u64>) -> Self {
        let room = permit.room_in_memory();
        Self { permit: permit.clone(), events: EventSplitter::default(), stream, remaining, room }
    }
}

impl Sieve for SignedBlockReader {
    fn pass(&mut self, piece: Bytes, pace: Pace) -> Result<Bytes, Refusal> {
        self.remaining = self.remaining.map(|bytes| bytes.saturating_sub(piece.len() as u64));
        let is_last = pace == Pace::End || self.remaining == Some(0);
        for event in self.events.push(&piece, is_last) {
            let digests = self.stream.lock().read(&event);
            self.permit.remember_signed_strings(&digests);
        }
        self.room.resize(self.events.memory())?;
        Ok(piece)
    }
}
