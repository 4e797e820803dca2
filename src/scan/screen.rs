//! Holds a stream back, so that no byte goes on which may yet turn out to be part of a secret.

use bytes::{Bytes, BytesMut};

use super::catalog::MIN_MATCH;
use super::layer::{Job, Layer};
use super::{Coding, Found, Lexicon, Scan, Unscannable, blot};

/// Small pieces are searched together, and large ones in parts.
const BATCH: usize = 32 << 10;
const MAX_HELD: usize = 4 << 20;
/// An escape must not be parted from its backslash while it may still be overwritten.
const MARGIN: usize = 8;

pub struct Screen {
    layer: Layer,
    job: Job,
    held: BytesMut,
    /// Offsets in the stream.
    taken: usize,
    settled: usize,
    scanned: usize,
}

/// What follows a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    More,
    /// Nothing for now, and the sender may be waiting for an answer.
    Pause,
    /// Still nothing, a good while later.
    Silence,
    End,
}

impl Lexicon {
    /// For what comes whole.
    pub fn scan(&self, bytes: &[u8]) -> Scan {
        let (mut layer, mut job) = (Layer::new(0, &[]), Job::new(self.clone()));
        let fault = feed(&mut layer, bytes, true, &mut job).err();
        Scan { found: job.found, fault }
    }

    /// None if there is nothing to mask. What cannot be scanned is masked whole.
    pub fn masked(&self, text: &str) -> Option<String> {
        self.masked_as(text, text)
    }

    /// For a name that has lost its capitals.
    pub fn masked_in_any_case(&self, text: &str) -> Option<String> {
        let masked = self.masked(text);
        let text = masked.as_deref().unwrap_or(text);
        self.masked_as(text, &text.to_ascii_uppercase()).or(masked)
    }

    fn masked_as(&self, text: &str, spelling: &str) -> Option<String> {
        if text.len() < MIN_MATCH {
            return None;
        }
        let Scan { found, fault } = self.scan(spelling.as_bytes());
        let mut masked = (fault.is_some() || !found.is_empty()).then(|| text.as_bytes().to_vec())?;
        found.iter().for_each(|found| blot(&mut masked, 0, found));
        Some(if fault.is_some() { "*".repeat(text.len()) } else { String::from_utf8_lossy(&masked).into() })
    }
}

impl Screen {
    pub fn new(lexicon: Lexicon, declared: &[Coding]) -> Self {
        let (layer, job) = (Layer::new(0, declared), Job::new(lexicon));
        Self { layer, job, held: BytesMut::new(), taken: 0, settled: 0, scanned: 0 }
    }

    /// After a fault, all that is left to do is to `take`.
    pub fn push(&mut self, piece: &[u8], pace: Pace) -> Scan {
        self.held.extend_from_slice(piece);
        let (fresh, end) = (&self.held[self.scanned - self.taken..], self.taken + self.held.len());
        if pace == Pace::More && fresh.len() < BATCH {
            return Scan::default();
        }
        let mut fault = feed(&mut self.layer, fresh, pace == Pace::End, &mut self.job).err();
        let settled = match pace {
            Pace::End => end,
            Pace::Silence if self.layer.awaits_only_a_word(&self.job) => end,
            Pace::Pause | Pace::Silence => self.layer.settled_for_now(),
            Pace::More => self.layer.settled(),
        };
        fault = fault.or((end.saturating_sub(settled) > MAX_HELD).then_some(Unscannable::Undecided));
        let settled = if settled >= end || fault.is_some() { end } else { settled.saturating_sub(MARGIN) };
        (self.scanned, self.settled) = (end, self.settled.max(settled));
        Scan { found: std::mem::take(&mut self.job.found), fault }
    }

    /// About how many bytes it keeps between two pushes.
    pub fn memory(&self) -> usize {
        self.held.len() + self.layer.memory()
    }

    pub fn blot(&mut self, found: &Found) {
        blot(&mut self.held, self.taken, found);
    }

    /// What may go on, once the last `push`'s findings have been dealt with.
    pub fn take(&mut self) -> Bytes {
        let shown = self.held.split_to(self.settled - std::mem::replace(&mut self.taken, self.settled));
        // Or a stream that stalls would keep the whole buffer, for the sake of a few bytes.
        if shown.len() > self.held.len().max(BATCH) {
            self.held = self.held[..].into();
        }
        shown.freeze()
    }
}

fn feed(layer: &mut Layer, mut bytes: &[u8], is_last: bool, job: &mut Job) -> Result<(), Unscannable> {
    while !bytes.is_empty() || is_last {
        let piece = bytes.split_off(..bytes.len().min(2 * BATCH)).unwrap_or_default();
        job.earn(piece.len());
        layer.feed(piece, is_last && bytes.is_empty(), job)?;
        if bytes.is_empty() {
            break;
        }
    }
    Ok(())
}
