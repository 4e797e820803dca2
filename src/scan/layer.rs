//! One reading of a stream: as it came, or as it is once an encoding is undone.

use std::ops::Range;

use super::escapes::Escapes;
use super::radix::Radix;
use super::unpack::Unpack;
use super::{Coding, Found, Lexicon, Unscannable, databases, private_keys, runs, tokens};

/// How much deeper a layer of base64 or compression lies than its parent.
pub const ENCODING_DEPTH: u8 = 4;
/// A layer of escapes counts for less, because a URL gains one with each redirect that quotes it.
pub const ESCAPE_DEPTH: u8 = 1;
/// Whatever is 8 encodings deep is searched, and so is what its runs decode to.
const MAX_DEPTH: u8 = 9 * ENCODING_DEPTH;
/// Findings take more memory than their text, and those of one long string are all kept until it ends.
const MAX_FINDINGS: usize = 100_000;
/// A long piece is fed in parts of this size, and each earns its own credit.
const MAX_PIECE: usize = 64 << 10;
/// A longer match may be missed where the stream is cut.
pub const MAX_MATCH: usize = 4 << 10;
/// What a format may look back on.
const CONTEXT: usize = 256;
/// A shorter line is not taken for a line of wrapped base64.
pub const LEAST_WRAPPED: usize = 16;
const MAX_EXPANSION: usize = 100;
/// What setting out costs, in bytes that could have been decoded instead.
const FEED_COST: usize = 256;
const ALLOWANCE: usize = 32 << 20;

pub struct Layer {
    depth: u8,
    /// What is not settled yet, and some context.
    buffer: Vec<u8>,
    base: usize,
    /// Every match that begins before this has been reported.
    searched: usize,
    escapes: Escapes,
    radixes: [Radix; 3],
    unpack: Unpack,
}

/// A layer's buffer, as its parts see it. Offsets that are kept are from the start of the stream.
pub struct Text<'a> {
    pub bytes: &'a [u8],
    pub base: usize,
    pub is_last: bool,
    pub depth: u8,
}

/// What all the layers of one stream share.
pub struct Job {
    lexicon: Lexicon,
    pub shortest: usize,
    pub spans_words: bool,
    /// How much more may be decoded. The stream's own bytes earn it.
    pub credit: usize,
    /// Each byte that is decoded costs this fraction of a byte of credit.
    pub discount: usize,
    pub found: Vec<Found>,
}

impl Layer {
    /// `declared` are the codings in the order in which they were applied.
    pub fn new(depth: u8, declared: &[Coding]) -> Self {
        Self {
            depth,
            buffer: Vec::new(),
            base: 0,
            searched: 0,
            escapes: Escapes::default(),
            radixes: Radix::all(),
            unpack: Unpack::new(declared),
        }
    }

    /// Returns a top layer that begins in the middle of its stream.
    pub fn starting_at(offset: usize) -> Self {
        Self { base: offset, searched: offset, ..Self::new(0, &[]) }
    }

    /// Feeds the top layer, whose bytes earn the job its credit.
    pub fn feed_in_pieces(
        &mut self,
        mut bytes: &[u8],
        is_last: bool,
        job: &mut Job,
    ) -> Result<(), Unscannable> {
        while !bytes.is_empty() || is_last {
            let piece = bytes.split_off(..bytes.len().min(MAX_PIECE)).unwrap_or_default();
            job.earn(piece.len());
            self.feed(piece, is_last && bytes.is_empty(), job)?;
            if job.found.len() > MAX_FINDINGS {
                return Err(Unscannable::TooManyFindings);
            }
            if bytes.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Adds to the job what it finds, with offsets in this layer's stream.
    pub fn feed(&mut self, bytes: &[u8], is_last: bool, job: &mut Job) -> Result<(), Unscannable> {
        if self.depth > MAX_DEPTH {
            (self.base, self.searched) = (self.base + bytes.len(), self.base + bytes.len());
            return if is_varied(bytes) { Err(Unscannable::TooDeep) } else { Ok(()) };
        }
        job.spend(FEED_COST)?;
        let mut buffer = std::mem::take(&mut self.buffer);
        if !buffer.is_empty() {
            buffer.extend_from_slice(bytes);
        }
        let bytes = if buffer.is_empty() { bytes } else { &buffer };
        let text = Text { bytes, base: self.base, is_last, depth: self.depth };

        let least = tokens::LEAST_RUN.min(job.shortest * 8 / 6);
        let first = runs::next(bytes, 0, least, runs::is_base64);
        let runs: Vec<_> =
            std::iter::successors(first, |run| runs::next(bytes, run.end, least, runs::is_base64)).collect();
        self.search(&text, &runs, job);
        self.unpack.feed(&text, job)?;
        self.escapes.feed(&text, job)?;
        self.radixes.iter_mut().try_for_each(|radix| radix.feed(&text, &runs, job))?;

        if !is_last {
            let unread = self.radixes.iter().map(|radix| radix.at).chain([self.escapes.at, self.unpack.at]);
            let kept = text.index(unread.fold(self.searched, usize::min)).saturating_sub(CONTEXT);
            (self.buffer, self.base) = (bytes[kept..].to_vec(), self.base + kept);
        }
        Ok(())
    }

    pub fn memory(&self) -> usize {
        let beneath = self.radixes.iter().map(Radix::memory).sum::<usize>() + self.escapes.memory();
        self.buffer.capacity() + self.unpack.memory() + beneath
    }

    /// No byte before this can be part of a match that is yet to be reported.
    pub fn settled(&self) -> usize {
        if self.depth > MAX_DEPTH {
            return self.searched;
        }
        self.radixes.iter().map(Radix::settled).fold(self.settled_but_for_runs(), usize::min)
    }

    /// The same for a sender that may be waiting for an answer to its last line, unless that looks like wrapped base64.
    pub fn settled_for_now(&self) -> usize {
        let line = self.buffer.trim_ascii_end();
        let word = runs::trailing(line, LEAST_WRAPPED, |byte| runs::is_base64(byte) && byte != b'\n');
        let is_short = line.len() - word < LEAST_WRAPPED
            || self.buffer[line.len()..].iter().filter(|byte| **byte == b'\n').count() > 1;
        if is_short && self.buffer.ends_with(b"\n") { self.settled_but_for_runs() } else { self.settled() }
    }

    /// Whether all that is open is a short, plain word, as in a `ping` that has no line end.
    pub fn awaits_only_a_word(&self, job: &Job) -> bool {
        let word = &self.buffer[runs::trailing(&self.buffer, LEAST_WRAPPED, runs::is_in_word)..];
        let is_plain = word.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.'));
        (1..LEAST_WRAPPED).contains(&word.len())
            && self.settled_but_for_runs() + word.len() >= self.base + self.buffer.len()
            && is_plain
            && !word.iter().all(u8::is_ascii_hexdigit)
            && !tokens::may_begin(word)
            && !job.lexicon.may_begin(word)
    }

    fn settled_but_for_runs(&self) -> usize {
        self.searched.min(self.escapes.settled()).min(self.unpack.settled())
    }

    fn search(&mut self, text: &Text, runs: &[Range<usize>], job: &mut Job) {
        let (bytes, from, known) = (text.bytes, text.index(self.searched), job.found.len());
        let mut until = text.open_end(job).max(from);
        until = private_keys::find(bytes, runs, from..until, text.is_last, &mut job.found).unwrap_or(until);
        job.lexicon.find(bytes, from..until, &mut job.found);
        tokens::find(bytes, runs, from..until, &mut job.found);
        databases::find(bytes, from..until, &mut job.found);
        let new = job.found.split_off(known);
        job.found.extend(new.into_iter().filter(|found| !job.lexicon.allows(found)));
        for range in job.found[known..].iter_mut().flat_map(|found| &mut found.ranges) {
            *range = text.base + range.start..text.base + range.end;
        }
        self.searched = text.base + until;
    }
}

impl Text<'_> {
    pub fn index(&self, offset: usize) -> usize {
        offset.saturating_sub(self.base).min(self.bytes.len())
    }

    /// Where the last word begins, if the next bytes may go on with it.
    pub fn open_end(&self, job: &Job) -> usize {
        runs::trailing(self.bytes, if self.is_last { 0 } else { MAX_MATCH }, |byte| job.is_in_match(byte))
    }
}

impl Job {
    pub fn new(lexicon: Lexicon) -> Self {
        let (shortest, spans_words) = (lexicon.shortest(), lexicon.spans_words());
        Self { lexicon, shortest, spans_words, credit: ALLOWANCE, discount: 1, found: Vec::new() }
    }

    /// Returns a job with the same lexicon and credit, and no findings.
    pub fn fork(&self) -> Self {
        Self { lexicon: self.lexicon.clone(), found: Vec::new(), ..*self }
    }

    pub fn is_in_match(&self, byte: u8) -> bool {
        if self.spans_words { runs::is_in_line(byte) } else { runs::is_in_word(byte) }
    }

    /// Credit cannot be saved up, so that no one piece takes long.
    fn earn(&mut self, bytes: usize) {
        self.credit = self.credit.min(ALLOWANCE) + bytes * MAX_EXPANSION + 32 * FEED_COST;
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), Unscannable> {
        self.credit = self.credit.checked_sub(bytes / self.discount).ok_or(Unscannable::TooLarge)?;
        Ok(())
    }
}

/// A run of threes is hex for a run of threes, at any depth, and hides nothing.
fn is_varied(bytes: &[u8]) -> bool {
    let mut seen = [false; 256];
    bytes.iter().filter(|byte| !std::mem::replace(&mut seen[usize::from(**byte)], true)).nth(8).is_some()
}
