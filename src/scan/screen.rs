//! Holds a stream back, so that no byte goes on which may yet turn out to be part of a secret.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::attachments::Attachment;
use super::catalog::MIN_MATCH;
use super::json_strings::JsonStrings;
use super::layer::{Job, Layer};
use super::withhold::Withholder;
use super::{Coding, Cover, Found, Lexicon, Scan, Unscannable, blot, quoted_archives};

/// Small pieces are searched together, and large ones in parts.
const BATCH: usize = 32 << 10;
const MAX_HELD: usize = 4 << 20;
/// An escape must not be parted from its backslash while it may still be overwritten.
const MARGIN: usize = 8;
/// Strings that passed one by one can cost more together, and must not fail for that.
const RESCAN_DISCOUNT: usize = 4;

pub struct Screen {
    layer: Layer,
    job: Job,
    /// Present while a stream that is being redacted reads as JSON. Only whole strings are then scanned.
    json: Option<JsonStrings>,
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
        let fault = layer.feed_in_pieces(bytes, true, &mut job).err();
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
        let layer = Layer::new(0, declared);
        let job = Job::new(lexicon);
        Self { layer, job, json: None, held: BytesMut::new(), taken: 0, settled: 0, scanned: 0 }
    }

    /// Returns a screen for a stream whose findings will be masked. If the stream is JSON, the screen itself withholds
    /// the parts of its strings that cannot be scanned or overwritten, and reports them as findings with no ranges.
    pub fn redacting(lexicon: Lexicon) -> Self {
        Self { json: Some(JsonStrings::default()), ..Self::new(lexicon, &[]) }
    }

    /// After a fault, all that is left to do is to `take`.
    pub fn push(&mut self, piece: &[u8], pace: Pace) -> Scan {
        self.held.extend_from_slice(piece);
        self.json.take_if(|json| !json.read(piece));
        let end = match &self.json {
            Some(json) if pace != Pace::End => json.boundary(),
            _ => self.taken + self.held.len(),
        };
        if pace == Pace::More && end - self.scanned < BATCH {
            return Scan::default();
        }
        let mut fault = self.scan_until(end, pace == Pace::End).err();
        let settled = match pace {
            Pace::End => end,
            Pace::Silence if self.layer.awaits_only_a_word(&self.job) => end,
            Pace::Pause | Pace::Silence => self.layer.settled_for_now(),
            Pace::More => self.layer.settled(),
        };
        fault = fault.or((end.saturating_sub(settled) > MAX_HELD).then_some(Unscannable::Undecided));
        let settled = if settled >= end || fault.is_some() { end } else { settled.saturating_sub(MARGIN) };
        self.scanned = end;
        self.settled = self.settled.max(settled);
        Scan { found: std::mem::take(&mut self.job.found), fault }
    }

    /// About how many bytes it keeps between two pushes.
    pub fn memory(&self) -> usize {
        self.held.len() + self.layer.memory() + self.json.as_ref().map_or(0, JsonStrings::memory)
    }

    fn scan_until(&mut self, end: usize, is_last: bool) -> Result<(), Unscannable> {
        let credit = self.job.credit;
        let fresh = &self.held[self.scanned - self.taken..end - self.taken];
        let mut result = self.layer.feed_in_pieces(fresh, is_last, &mut self.job);
        let Some(json) = &mut self.json else { return result };
        let strings = json.take_before(end);
        if result.is_err() || self.has_finding_to_withhold(&strings) || self.has_quoted_archive(&strings) {
            result = self.withhold_and_rescan(&strings, credit, end, is_last);
        }
        for found in self.job.found.iter_mut().filter(|found| found.cover != Cover::Plain) {
            if let Some(index) = string_of(found, &strings) {
                confine(found, strings[index].end);
            }
        }
        result
    }

    /// The layers read escapes word by word, and so cannot be relied on to unpack such an archive.
    fn has_quoted_archive(&self, strings: &[Range<usize>]) -> bool {
        strings.iter().any(|string| quoted_archives::readings(self.content(string)).next().is_some())
    }

    fn content(&self, string: &Range<usize>) -> &[u8] {
        &self.held[string.start - self.taken..string.end - self.taken]
    }

    fn has_finding_to_withhold(&self, strings: &[Range<usize>]) -> bool {
        let mut with_findings: Vec<_> =
            self.job.found.iter().filter_map(|found| string_of(found, strings)).collect();
        with_findings.sort_unstable();
        with_findings.dedup();
        let is_media = |index: usize| {
            let string = self.content(&strings[index]);
            Attachment::parse(string).is_some_and(|attachment| attachment.replacement().is_some())
        };
        self.job.found.iter().any(|found| found.cover == Cover::Compressed)
            || with_findings.into_iter().any(is_media)
    }

    /// Rewrites the strings that must not go on, and scans all that is held again. No encoding runs across the end of a
    /// string, so a new layer can begin there. `credit` is what the job had before it met these strings.
    fn withhold_and_rescan(
        &mut self,
        strings: &[Range<usize>],
        credit: usize,
        end: usize,
        is_last: bool,
    ) -> Result<(), Unscannable> {
        let credit_left = std::mem::replace(&mut self.job.credit, credit);
        let mut withholder = Withholder::new(&self.job);
        for string in strings {
            withholder.clean(&mut self.held[string.start - self.taken..=string.end - self.taken]);
        }
        self.job.found = std::mem::take(&mut withholder.found);
        self.layer = Layer::starting_at(self.taken);
        self.job.discount = RESCAN_DISCOUNT;
        let result = self.layer.feed_in_pieces(&self.held[..end - self.taken], is_last, &mut self.job);
        self.job.discount = 1;
        // No work is free, or a body of many bombs would get the whole allowance for each.
        self.job.credit = self.job.credit.min(credit_left).min(withholder.credit());
        result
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

/// Returns the index of the string in which a finding begins.
fn string_of(found: &Found, strings: &[Range<usize>]) -> Option<usize> {
    let start = found.ranges.first()?.start;
    let index = strings.partition_point(|string| string.end <= start);
    strings.get(index)?.contains(&start).then_some(index)
}

/// An archive that was cut off is read on into the next strings, which are no part of it. This ends its finding with
/// its own string, in which it can be overwritten like text.
fn confine(found: &mut Found, string_end: usize) {
    found.ranges.retain_mut(|range| {
        range.end = range.end.min(string_end);
        range.start < range.end
    });
    if found.cover == Cover::Compressed {
        found.cover = Cover::Plain;
    }
}
