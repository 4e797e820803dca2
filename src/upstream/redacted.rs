//! Masks what an entry's `redact` names in a response, if that is text.

use bytes::Bytes;
use http::header::{CONTENT_RANGE, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;

use super::decoded::{AnyBody, decoded};
use super::inject::ask_for_plain_text;
use crate::gate::{Permit, Room};
use crate::payload::{MessageKind, Messages, Sieve, Sifted};
use crate::policy::{Reason, Refusal};
use crate::scan::{Pace, Redactor};

/// Words in the subtype of a text, where its type does not say so.
const TEXT: [&str; 14] = [
    "csv",
    "ecmascript",
    "graphql",
    "javascript",
    "json",
    "jsonl",
    "jsonlines",
    "mbox",
    "ndjson",
    "sql",
    "toml",
    "urlencoded",
    "xml",
    "yaml",
];
const SNIFFED: usize = 1024;

struct Redacting {
    redactor: Redactor,
    permit: Permit,
    room: Room,
    /// None until its first piece shows it.
    is_text: Option<bool>,
}

pub fn ask_for_redaction(permit: &Permit, headers: &mut HeaderMap) {
    if applies(permit) {
        ask_for_plain_text(headers);
    }
}

pub fn redact(permit: &Permit, head: &mut Parts, body: AnyBody) -> Result<AnyBody, Refusal> {
    if !applies(permit) {
        return Ok(body);
    }
    let kind =
        head.headers.get(CONTENT_TYPE).map(|kind| String::from_utf8_lossy(kind.as_bytes()).to_lowercase());
    let is_text = kind.as_deref().and_then(is_text);
    if is_text == Some(false) {
        return Ok(body);
    } else if head.status == StatusCode::PARTIAL_CONTENT && !is_whole_range(&head.headers) {
        return Err(refusal(permit, "a range could cut in two what is to be masked; ask for all of it"));
    } else if kind.is_some_and(|kind| kind.contains("utf-16") || kind.contains("utf-32")) {
        return Err(refusal(permit, "it is in UTF-16 or UTF-32"));
    }
    let body =
        decoded(permit, &mut head.headers, body, |permit| refusal(permit, "it cannot be decompressed"))?;
    Ok(Sifted::new(body, Redacting::new(permit, is_text), permit).boxed_unsync())
}

/// For the server's side of a WebSocket.
pub fn redact_messages(permit: &Permit) -> Option<impl Sieve + use<>> {
    let permit = applies(permit).then(|| permit.clone())?;
    Some(Messages::new(move |kind| (kind == MessageKind::Text).then(|| Redacting::new(&permit, Some(true)))))
}

impl Redacting {
    fn new(permit: &Permit, is_text: Option<bool>) -> Self {
        Self {
            redactor: Redactor::new(&permit.entry().terms.redact, permit.lexicon()),
            permit: permit.clone(),
            room: permit.room_in_memory(),
            is_text,
        }
    }
}

impl Sieve for Redacting {
    fn pass(&mut self, piece: Bytes, pace: Pace) -> Result<Bytes, Refusal> {
        self.is_text = self.is_text.or_else(|| (!piece.is_empty()).then(|| looks_like_text(&piece)));
        if self.is_text != Some(true) {
            return Ok(piece);
        }
        let shown = self.redactor.pass(&piece, pace).map_err(|fault| refusal(&self.permit, fault));
        self.permit.record(|outcome| outcome.redacted.append(&mut self.redactor.masked));
        self.room.resize(self.redactor.memory()).and(shown)
    }
}

fn applies(permit: &Permit) -> bool {
    permit.is_enforced() && !permit.entry().terms.redact.is_empty()
}

/// None if the type does not tell.
fn is_text(kind: &str) -> Option<bool> {
    let (major, minor) = kind.split(';').next()?.trim().split_once('/')?;
    let names_text = minor.split(['+', '-', '.']).any(|word| TEXT.contains(&word));
    (major != "multipart" || minor == "byteranges")
        .then_some(["text", "message", "multipart"].contains(&major) || names_text)
}

fn looks_like_text(piece: &[u8]) -> bool {
    let start = &piece[..piece.len().min(SNIFFED)];
    !start.contains(&0) && str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none())
}

fn is_whole_range(headers: &HeaderMap) -> bool {
    let range = headers
        .get(CONTENT_RANGE)
        .and_then(|range| range.to_str().ok()?.strip_prefix("bytes 0-")?.split_once('/'));
    range.is_some_and(|(last, size)| {
        last.parse::<u64>()
            .ok()
            .and_then(|last| last.checked_add(1))
            .is_some_and(|end| size.parse() == Ok(end))
    })
}

fn refusal(permit: &Permit, why: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        Reason::Unscannable,
        format!("the response of {} cannot be redacted: {why}", permit.ask().host()),
    )
}
