//! A request's body that has leave to go. What was held of it has been scanned, and the rest is as it streams.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use aws_lc_rs::digest::{self, SHA256};
use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::request::Parts;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::intake::Intake;
use super::spool::Spool;
use super::{HOLD, Remains, Scanning, Sifted, grpc, head, model_request, unless_stalled};
use crate::gate::{Held, Permit, Refused};
use crate::policy::{OnSecret, Refusal, model_api};
use crate::scan::{self, Coding, Unscannable};

/// How long a body may be silent before its beginning is sent: with a length, without, and as messages.
const QUIET: [Duration; 3] = [Duration::from_secs(2), Duration::from_millis(250), Duration::from_millis(10)];
const MAX_DECOMPRESSED: usize = 8 << 20;

pub struct Upload {
    permit: Permit,
    /// Until `clear`.
    intake: Option<Box<Intake>>,
    held: Option<Box<Spool>>,
    rest: Option<UnsyncBoxBody<Bytes, Refused>>,
    trailers: Option<Box<HeaderMap>>,
    is_sized: bool,
}

impl Upload {
    pub fn new(body: Incoming, head: &Parts, permit: &Permit) -> Self {
        let is_sized = body.size_hint().exact().is_some();
        let intake = (!body.is_end_stream()).then(|| Intake::new(body, head.version, permit).into());
        Self { permit: permit.clone(), intake, held: None, rest: None, trailers: None, is_sized }
    }

    pub fn of_bytes(body: Bytes, permit: &Permit) -> Self {
        let intake = (!body.is_empty()).then(|| Intake::of_bytes(body, permit).into());
        Self { permit: permit.clone(), intake, held: None, rest: None, trailers: None, is_sized: true }
    }

    /// Asks for what is left of the body once the upload is dropped. It must be called before `clear`.
    pub fn hand_back_remains(&mut self) -> Option<oneshot::Receiver<Remains>> {
        self.intake.as_mut().map(|intake| intake.hand_back_remains())
    }

    /// Scans the request, and waits for a reviewer if it must. Until this has returned, the body is empty.
    pub async fn clear(
        &mut self,
        head: &mut Parts,
        has_left: &(dyn Fn() -> bool + Sync),
    ) -> Result<(), Refusal> {
        let permit = self.permit.clone();
        permit.begin_excerpt(|| head::shown(&permit, head), &[]);
        head::screen(&permit, head)?;
        if permit.entry().terms.api.is_some() {
            permit.check_readable(model_api::check_query(head.uri.query().unwrap_or_default()))?;
        }
        if self.intake.is_some() || !permit.review_causes().is_empty() {
            Box::pin(self.hold(head, has_left)).await?;
        }
        permit.release(head::whole_size(&permit, head), self.size_hint().lower())
    }

    async fn hold(&mut self, head: &mut Parts, has_left: &(dyn Fn() -> bool + Sync)) -> Result<(), Refusal> {
        let (permit, envelopes) = (self.permit.clone(), grpc::scanning(&self.permit, &head.headers));
        let is_stream = envelopes.is_some();
        if let Some(api) = permit.entry().terms.api
            && let Some(mut intake) = self.intake.take()
        {
            let body = model_request::clear_body(&permit, api, head, &mut intake).await?;
            self.rest = Some(Intake::of_bytes(body, &permit).boxed_unsync());
            self.is_sized = true;
        } else if let Some(mut intake) = self.intake.take() {
            if permit.entry().terms.on_secret == OnSecret::Redact && permit.is_enforced() {
                decompress_for_redaction(&permit, head, &mut intake).await?;
            }
            let declared = declared(&head.headers);
            let codings = declared.as_deref().map_err(|fault| *fault);
            permit.begin_excerpt(|| head::shown(&permit, head), codings.unwrap_or_default());
            self.rest = Some(match envelopes.filter(|_| codings == Ok(&[])) {
                Some(envelopes) => Sifted::new(intake, envelopes, &permit).boxed_unsync(),
                None => Sifted::new(intake, Scanning::new(&permit, "body", codings)?, &permit).boxed_unsync(),
            });
        }

        // A secret may come at the very end, and then it would be too late to ask.
        let awaits_findings =
            permit.entry().terms.on_secret == OnSecret::Review && permit.is_enforced() && !is_stream;
        let quiet = QUIET[if is_stream { 2 } else { usize::from(!self.is_sized) }];
        let (mut digest, mut place) = (permit.may_be_reviewed().then(|| digest::Context::new(&SHA256)), None);
        loop {
            let causes = permit.review_causes();
            if place.is_none() && !causes.is_empty() {
                place = Some(permit.take_waiting_place()?);
            }
            let (is_kept, size) =
                (awaits_findings || place.is_some(), self.held.as_ref().map_or(0, |held| held.size()));
            let Some(rest) = self.rest.as_mut().filter(|_| is_kept || size < HOLD as u64) else {
                let Some(digest) = digest.filter(|_| is_kept && !causes.is_empty()) else { return Ok(()) };
                permit.check_budget(head::whole_size(&permit, head) as u64 + size)?;
                head::drop_those_of_one_try(&mut head.headers);
                return permit.review(Held { digest: self.seal(head, digest), size }, causes, has_left).await;
            };
            let next = if is_kept {
                Ok(unless_stalled(rest.frame()).await?)
            } else {
                timeout(quiet, rest.frame()).await
            };
            match next {
                Ok(Some(frame)) => match frame.map_err(|refused| refused.refusal)?.into_data() {
                    Ok(piece) => {
                        digest.iter_mut().for_each(|digest| digest.update(&piece));
                        self.held.get_or_insert_default().push(piece, &permit)?;
                    }
                    Err(frame) => self.trailers = frame.into_trailers().ok().map(Box::new),
                },
                Ok(None) => self.rest = None,
                Err(_) if permit.review_causes().is_empty() => return Ok(()),
                Err(_) => {}
            }
        }
    }

    fn seal(&self, head: &Parts, body: digest::Context) -> Vec<u8> {
        let trailers = self.trailers.iter().flat_map(|trailers| head::lines(trailers, |_| false));
        let rest =
            [head::target(head).as_bytes(), b"\n", &head::lines(&head.headers, |_| false), b"\n"].concat();
        body.finish().as_ref().iter().copied().chain(rest).chain(trailers).collect()
    }

    fn poll_next(&mut self, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        if let Some(piece) = self.held.as_mut().and_then(|held| held.take()) {
            return Poll::Ready(Some(piece.map(Frame::data)));
        }
        self.held = None;
        match &mut self.rest {
            Some(rest) => Pin::new(rest).poll_frame(cx).map_err(|refused| refused.refusal),
            None => Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers)))),
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let frame = ready!(self.poll_next(cx)).transpose()?;
        if let Some(trailers) = frame.as_ref().and_then(Frame::trailers_ref) {
            self.permit.release(head::size(trailers), 0)?;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.held.as_ref().is_none_or(|held| held.size() == 0)
            && self.rest.as_ref().is_none_or(Body::is_end_stream)
            && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.held.as_ref().map_or(0, |held| held.size());
        let mut hint = SizeHint::new();
        match self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact()).filter(|_| self.is_sized) {
            Some(rest) => hint.set_exact(held + rest),
            None => hint.set_lower(held),
        }
        hint
    }
}

fn declared(headers: &HeaderMap) -> Result<Vec<Coding>, Unscannable> {
    Coding::list(headers.get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes()))
}

/// A secret cannot be masked where it is compressed. So a small body that has one goes on decompressed.
async fn decompress_for_redaction(
    permit: &Permit,
    head: &mut Parts,
    intake: &mut Intake,
) -> Result<(), Refusal> {
    let Some(codings) = declared(&head.headers)
        .ok()
        .filter(|codings| !codings.is_empty() && !codings.contains(&Coding::AwsChunks))
    else {
        return Ok(());
    };
    let (mut packed, mut trailers, mut is_whole) = (Vec::new(), None, false);
    let mut room = permit.room_in_memory();
    while packed.len() <= HOLD && !is_whole {
        match unless_stalled(intake.frame()).await? {
            Some(frame) => match frame.map_err(|refused| refused.refusal)?.into_data() {
                Ok(piece) => packed.extend(piece),
                Err(frame) => trailers = Some(frame),
            },
            None => is_whole = true,
        }
        room.resize(packed.len())?;
    }
    let (plain, is_decoded) = scan::decode(&packed, &codings, MAX_DECOMPRESSED);
    let needs_masking = |scan: scan::Scan| scan.fault.is_some() || !scan.found.is_empty();
    if is_whole && is_decoded && needs_masking(permit.lexicon().scan(&plain)) {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.get_mut(CONTENT_LENGTH).into_iter().for_each(|length| *length = plain.len().into());
        packed = plain;
    }
    intake.unread.extend([Frame::data(packed.into())].into_iter().chain(trailers));
    Ok(())
}
