//! Holds a request to a model's API until it is whole, and lets it go only once it is scanned and judged.
//!
//! The judgement comes after the scan, so that what is judged is what is sent, masks included.

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::request::Parts;
use http_body_util::BodyExt;

use super::intake::Intake;
use super::websocket::MessageKind;
use super::{Scanning, Sieve, head, unless_stalled};
use crate::gate::{Permit, Room};
use crate::policy::Refusal;
use crate::policy::model_api::{self, ModelApi, UnreadableRequest};
use crate::scan::{self, Coding, Pace};

const SCAN_PIECE: usize = 64 << 10;
/// Work on a larger request would keep other connections waiting for this thread.
const LARGE_REQUEST: usize = 256 << 10;
/// The memory that is first set aside for decompression. It grows fourfold until the request fits.
const FIRST_RESERVATION: usize = 1 << 20;

/// The body of one request, or one message of a WebSocket.
struct ModelRequest {
    permit: Permit,
    api: ModelApi,
    json: Vec<u8>,
    room: Room,
}

/// Keeps a request's memory charged to its agent until the last byte is sent.
struct ChargedBytes {
    bytes: Vec<u8>,
    _room: Room,
}

/// The sieve for one message that an agent sends on a WebSocket.
pub struct ClientMessage {
    scanning: Scanning,
    /// `None` unless the message goes to a model's API, and has not ended.
    request: Option<ModelRequest>,
}

/// Reads, scans and judges a body. Returns what may be sent, which `head` then describes.
pub(super) async fn clear_body(
    permit: &Permit,
    api: ModelApi,
    head: &mut Parts,
    intake: &mut Intake,
) -> Result<Bytes, Refusal> {
    let mut request = ModelRequest::new(permit, api);
    while let Some(frame) = unless_stalled(intake.frame()).await? {
        match frame.map_err(|refused| refused.refusal)?.into_data() {
            Ok(piece) => request.push(&piece)?,
            Err(_) => permit.check_readable(Err(UnreadableRequest::Trailers))?,
        }
    }
    if head.headers.contains_key(CONTENT_ENCODING) {
        tokio::task::block_in_place(|| request.decompress(&mut head.headers))?;
    }
    permit.begin_excerpt(|| head::shown(permit, head), &[]);
    if !request.json.is_empty() {
        permit.check_readable(model_api::check_content_type(&head.headers, &request.json))?;
    }
    let body = request.clear(&mut Scanning::new(permit, "body", Ok(&[]))?)?;
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    Ok(body)
}

impl ClientMessage {
    pub fn new(permit: &Permit, kind: MessageKind) -> Self {
        let api = permit.entry().terms.api.filter(|_| kind != MessageKind::Control);
        Self { scanning: Scanning::message(permit), request: api.map(|api| ModelRequest::new(permit, api)) }
    }
}

impl Sieve for ClientMessage {
    fn pass(&mut self, piece: Bytes, pace: Pace) -> Result<Bytes, Refusal> {
        let Some(request) = &mut self.request else { return self.scanning.pass(piece, pace) };
        request.push(&piece)?;
        match self.request.take_if(|_| pace == Pace::End) {
            Some(request) => request.clear(&mut self.scanning),
            None => Ok(Bytes::new()),
        }
    }
}

impl ModelRequest {
    fn new(permit: &Permit, api: ModelApi) -> Self {
        Self { permit: permit.clone(), api, json: Vec::new(), room: permit.room_in_memory() }
    }

    fn push(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        let size = self.json.len() + piece.len();
        self.permit.check_upload(size as u64)?;
        self.room.resize(size)?;
        self.json.extend_from_slice(piece);
        Ok(())
    }

    /// The request goes on decompressed, since the provider's decoder might make something else of the same bytes.
    fn decompress(&mut self, headers: &mut HeaderMap) -> Result<(), Refusal> {
        let names = headers.get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes());
        // With two, a small body could fill memory between them.
        let codings =
            Coding::list(names).ok().filter(|list| list.len() <= 1 && !list.contains(&Coding::AwsChunks));
        let Some(codings) = codings else {
            return self.permit.check_readable(Err(UnreadableRequest::ContentEncoding));
        };
        let mut reserved = FIRST_RESERVATION;
        loop {
            self.room.resize(self.json.len() + reserved)?;
            let (plain, is_whole) = scan::decode(&self.json, &codings, reserved);
            if is_whole {
                headers.remove(CONTENT_ENCODING);
                self.json = plain;
                self.permit.check_upload(self.json.len() as u64)?;
                return self.room.resize(self.json.len());
            }
            if plain.len() < reserved {
                return self.permit.check_readable(Err(UnreadableRequest::ContentEncoding));
            }
            self.permit.check_upload(reserved as u64 + 1)?;
            let max_upload = self.permit.entry().terms.max_upload as usize;
            reserved = if reserved < max_upload { max_upload.min(4 * reserved) } else { 4 * reserved };
        }
    }

    fn clear(mut self, scanning: &mut Scanning) -> Result<Bytes, Refusal> {
        match self.json.len() {
            // A request with no body, such as a cancellation, asks for nothing.
            0 => {}
            1..LARGE_REQUEST => self.scan_and_judge(scanning)?,
            _ => tokio::task::block_in_place(|| self.scan_and_judge(scanning))?,
        }
        Ok(Bytes::from_owner(ChargedBytes { bytes: self.json, _room: self.room }))
    }

    fn scan_and_judge(&mut self, scanning: &mut Scanning) -> Result<(), Refusal> {
        self.scan(scanning)?;
        let mut replacements = self.permit.judge_model_request(self.api, &self.json)?;
        replacements.sort_by_key(|list| list.span.start);
        for list in replacements.into_iter().rev() {
            self.json.splice(list.span, list.text.into_bytes());
        }
        self.room.resize(self.json.len())
    }

    /// Masks the request in place. The scan sees blanks where the provider's own signed strings are.
    fn scan(&mut self, scanning: &mut Scanning) -> Result<(), Refusal> {
        let spans = self.permit.known_signed_strings(&self.json);
        self.room.resize(self.json.len() + spans.iter().map(ExactSizeIterator::len).sum::<usize>())?;
        let mut originals = Vec::new();
        for span in &spans {
            originals.push(self.json[span.clone()].to_vec());
            self.json[span.clone()].fill(b' ');
        }

        let mut written = 0;
        for start in (0..self.json.len()).step_by(SCAN_PIECE) {
            let end = self.json.len().min(start + SCAN_PIECE);
            let pace = if end == self.json.len() { Pace::End } else { Pace::More };
            let scanned = scanning.pass(Bytes::copy_from_slice(&self.json[start..end]), pace)?;
            self.json[written..written + scanned.len()].copy_from_slice(&scanned);
            written += scanned.len();
        }
        assert_eq!(written, self.json.len(), "a scan keeps the length");

        for (span, original) in spans.into_iter().zip(originals) {
            self.json[span].copy_from_slice(&original);
        }
        Ok(())
    }
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
