//! Scans one body or one message on its way out.

use bytes::Bytes;
use http::HeaderMap;

use super::{HOLD, Sieve, head};
use crate::gate::{Permit, Room};
use crate::policy::{OnSecret, Refusal};
use crate::scan::{Coding, Pace, Scan, Screen, Unscannable};

pub struct Scanning {
    permit: Permit,
    place: &'static str,
    /// None once it has proved unscannable, and may go on all the same.
    screen: Option<Screen>,
    passed: usize,
    room: Room,
}

impl Scanning {
    pub fn message(permit: &Permit) -> Self {
        Self::of(permit, "message", &[])
    }

    pub(super) fn new(
        permit: &Permit,
        place: &'static str,
        declared: Result<&[Coding], Unscannable>,
    ) -> Result<Self, Refusal> {
        permit.judge(&Scan { found: Vec::new(), fault: declared.err() }, place)?;
        Ok(Self::of(permit, place, declared.unwrap_or_default()))
    }

    fn of(permit: &Permit, place: &'static str, declared: &[Coding]) -> Self {
        let redacts = permit.entry().terms.on_secret == OnSecret::Redact && permit.is_enforced();
        let screen = Some(if redacts && declared.is_empty() {
            Screen::redacting(permit.lexicon())
        } else {
            Screen::new(permit.lexicon(), declared)
        });
        Self { permit: permit.clone(), place, screen, passed: 0, room: permit.room_in_memory() }
    }
}

impl Sieve for Scanning {
    fn pass(&mut self, piece: Bytes, pace: Pace) -> Result<Bytes, Refusal> {
        self.permit.add_to_excerpt(&piece);
        // Or the end of one would hide a secret at the start of the next.
        if pace == Pace::End && self.place == "message" {
            self.permit.add_to_excerpt(b"\n");
        }
        self.passed += piece.len();
        // What has passed of a message waits for the rest.
        let waiting = if self.place == "message" { self.passed.min(HOLD) } else { 0 };
        let Some(screen) = &mut self.screen else { return self.room.resize(waiting).map(|()| piece) };
        let scan = screen.push(&piece, pace);
        if self.permit.judge(&scan, self.place)? {
            scan.found.iter().for_each(|found| screen.blot(found));
        }
        let shown = screen.take();
        self.screen.take_if(|_| scan.fault.is_some());
        let kept =
            self.screen.as_ref().filter(|_| pace != Pace::End).map_or(0, |screen| screen.memory() + waiting);
        self.room.resize(kept).map(|()| shown)
    }

    fn trailers(&mut self, trailers: &mut HeaderMap) -> Result<(), Refusal> {
        head::screen_trailers(&self.permit, trailers)
    }
}
