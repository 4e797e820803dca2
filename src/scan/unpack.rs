//! Undoes compression: what is declared, and what begins like gzip, zlib, zstd or an entry of a zip, wherever that is.
//! So tar, multipart, PDF and git's packs need no parser.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex_automata::MatchKind;
use regex_automata::util::prefilter::Prefilter;

use super::codec::{Decoder, PIECE, Step};
use super::layer::{ENCODING_DEPTH, Job, Layer, Text};
use super::{Coding, Cover, Unscannable};

const GZIP: &[u8] = b"\x1f\x8b\x08";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const ZIP: &[u8] = b"PK\x03\x04";
const MAGICS: [&[u8]; 7] = [GZIP, ZSTD, ZIP, b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"];
const ZIP_HEADER: usize = 30;
/// What setting up a decompressor costs, in bytes of output.
const START_COST: usize = 1 << 10;
/// Bytes that are not text are quick to search, so this many cost as much as one byte of text. Deflate packs at most
/// 1,032 bytes into one, so the pixels of a blank page never pass for a bomb.
const BINARY_DISCOUNT: usize = 32;
const MAX_FOUND: usize = 16;
/// No compressed stream begins with this many bytes of text.
const TEXT_PROOF: usize = 16;

static MAGIC_FINDER: LazyLock<Prefilter> =
    LazyLock::new(|| Prefilter::new(MatchKind::LeftmostFirst, &MAGICS).expect("none of them is empty"));

pub struct Unpack {
    /// The next byte to read.
    pub at: usize,
    declared: Vec<Coding>,
    member: Option<Box<Member>>,
}

/// One compressed stream, with those that follow it at once.
struct Member {
    coding: Coding,
    start: usize,
    /// None between two streams.
    decoder: Option<Decoder>,
    written: usize,
    /// For each feed that had output, where its input began and where its output ended. A block that is read in one
    /// may be written in the next.
    feeds: VecDeque<(usize, usize)>,
    layer: Layer,
}

enum Start {
    Here(Coding, usize),
    No,
    Unfinished,
}

impl Unpack {
    pub fn new(declared: &[Coding]) -> Self {
        Self { at: 0, declared: declared.into(), member: None }
    }

    pub fn feed(&mut self, text: &Text, job: &mut Job) -> Result<(), Unscannable> {
        let mut output = Vec::new();
        while self.member.is_some() || self.begin(text)? {
            let Some(member) = &mut self.member else { break };
            output.resize(PIECE, 0);
            let known = job.found.len();
            let end = member.read(text, &mut self.at, &mut output, !self.declared.is_empty(), job);
            for found in &mut job.found[known..] {
                (found.ranges, found.cover) = (vec![member.settled()..self.at; 1], Cover::Compressed);
            }
            match end? {
                None => {
                    member.forget_settled();
                    break;
                }
                // It was nothing of the kind, or was cut off, and may have run over the start of a real one.
                Some(Err(_)) if self.declared.is_empty() => self.at = text.base.max(member.start + 1),
                Some(end) => end?,
            }
            self.member = None;
        }
        Ok(())
    }

    pub fn memory(&self) -> usize {
        self.member.as_ref().map_or(0, |member| member.coding.memory(member.written) + member.layer.memory())
    }

    pub fn settled(&self) -> usize {
        self.member.as_ref().map_or(self.at, |member| member.settled())
    }

    /// Whether it has come upon a stream.
    fn begin(&mut self, text: &Text) -> Result<bool, Unscannable> {
        let (bytes, end) = (text.bytes, text.base + text.bytes.len());
        if let Some((outer, inner)) = self.declared.split_last() {
            self.member = (self.at < end)
                .then(|| Member::new(*outer, self.at, Layer::new(text.depth + ENCODING_DEPTH, inner)));
            return Ok(self.member.is_some());
        }
        while let Some(span) = MAGIC_FINDER.find(bytes, (text.index(self.at)..bytes.len()).into()) {
            self.at = text.base + span.start;
            match recognise(&bytes[..span.start], &bytes[span.start..])? {
                Start::Here(coding, header) => {
                    self.at += header;
                    self.member =
                        Some(Member::new(coding, self.at, Layer::new(text.depth + ENCODING_DEPTH, &[])));
                    return Ok(true);
                }
                Start::Unfinished if !text.is_last => return Ok(false),
                Start::No | Start::Unfinished => self.at += 1,
            }
        }
        let is_open = |length: &usize| {
            MAGICS.iter().any(|magic| magic.len() > *length && bytes.ends_with(&magic[..*length]))
        };
        self.at = self.at.max(end - (1..4).rfind(is_open).unwrap_or(0));
        Ok(false)
    }
}

impl Member {
    fn new(coding: Coding, start: usize, layer: Layer) -> Box<Self> {
        Box::new(Self {
            coding,
            start,
            decoder: None,
            written: 0,
            feeds: VecDeque::from([(start, 0)]),
            layer,
        })
    }

    /// Returns how it ended, if it has. The outer error is one that stops the whole scan.
    fn read(
        &mut self,
        text: &Text,
        at: &mut usize,
        output: &mut [u8],
        is_declared: bool,
        job: &mut Job,
    ) -> Result<Option<Result<(), Unscannable>>, Unscannable> {
        let (began, written_before, known) = (*at, self.written, job.found.len());
        let end = loop {
            let (input, is_first) = (&text.bytes[text.index(*at)..], *at == self.start);
            let decoder = match &mut self.decoder {
                Some(decoder) => decoder,
                None if !text.is_last && input.len() < 2 && (is_first || is_declared) => break None,
                None if !is_first && (input.is_empty() || !(is_declared || goes_on(self.coding, input))) => {
                    break Some(Ok(()));
                }
                none => {
                    job.spend(START_COST)?;
                    none.insert(Decoder::new(self.coding, input))
                }
            };
            let Step { read, written, end } = decoder.step(input, output);
            (*at, self.written) = (*at + read, self.written + written);
            job.spend(cost_of(&output[..written]).max(read))?;
            if written > 0 {
                self.layer.feed(&output[..written], false, job)?;
                job.found.truncate(known + MAX_FOUND);
            }
            match end {
                Some(Ok(())) => self.decoder = None,
                Some(Err(Unscannable::TooWide)) => return Err(Unscannable::TooWide),
                Some(broken) => break Some(broken),
                None if read + written == 0 => break text.is_last.then_some(Err(Unscannable::Broken)),
                None => {}
            }
        };
        if end.is_some() {
            self.layer.feed(&[], true, job)?;
        } else if self.written > written_before {
            self.feeds.push_back((began, self.written));
        }
        Ok(end)
    }

    fn settled(&self) -> usize {
        self.feeds.front().map_or(self.start, |(began, _)| *began)
    }

    fn forget_settled(&mut self) {
        let settled = self.layer.settled();
        self.feeds.drain(..self.feeds.partition_point(|(_, written)| *written <= settled).saturating_sub(1));
    }
}

/// Whether a compressed stream may begin anywhere in these bytes.
pub fn has_magic(bytes: &[u8]) -> bool {
    MAGIC_FINDER.find(bytes, (0..bytes.len()).into()).is_some()
}

/// Returns the credit that searching this output takes.
fn cost_of(output: &[u8]) -> usize {
    let is_text = |byte: u8| byte.is_ascii_graphic() | (byte == b'\n') | (byte == b'\r');
    let text: usize = output.iter().map(|byte| usize::from(is_text(*byte))).sum();
    text + (output.len() - text) / BINARY_DISCOUNT
}

fn goes_on(coding: Coding, next: &[u8]) -> bool {
    (coding == Coding::Gzip && next.starts_with(GZIP)) || (coding == Coding::Zstd && next.starts_with(ZSTD))
}

/// A program that reads one of these formats has its magic among its constants, with anything at all after it.
fn recognise(before: &[u8], rest: &[u8]) -> Result<Start, Unscannable> {
    Ok(match *rest {
        [0x1f, ..] => Start::Here(Coding::Gzip, 0),
        [b'P', ..] => return zip_entry(rest),
        // A PNG's pixels are no text, and a blank one would pass for a bomb.
        [0x78, ..] if before.ends_with(b"IDAT") => Start::No,
        // The tables in Go's programs read as stored blocks, one within the other.
        [0x78, 1, 0, 0, 0xff, 0xff, 0, ..] => Start::No,
        // As in `x^2`.
        [0x78, b'^', ..]
            if rest
                .iter()
                .take(TEXT_PROOF)
                .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) =>
        {
            if rest.len() >= TEXT_PROOF || rest.ends_with(b"\n") { Start::No } else { Start::Unfinished }
        }
        [0x78, ..] => Start::Here(Coding::Deflate, 0),
        [_, _, _, _, flags, window, ..] => {
            let is_usual =
                if flags & 0x20 == 0 { window & 7 == 0 && window >> 3 <= 21 } else { flags >> 6 < 3 };
            if flags & 0x1b == 0 && is_usual { Start::Here(Coding::Zstd, 0) } else { Start::No }
        }
        _ => Start::Unfinished,
    })
}

fn zip_entry(rest: &[u8]) -> Result<Start, Unscannable> {
    let Some(header) = rest.first_chunk::<ZIP_HEADER>() else { return Ok(Start::Unfinished) };
    let field = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
    let (version, is_encrypted, method, name) = (field(4) & 0xff, field(6) & 1 == 1, field(8), field(26));
    if !(10..=63).contains(&version) || !(1..=1024).contains(&name) {
        return Ok(Start::No);
    }
    match method {
        8 if !is_encrypted => Ok(Start::Here(Coding::BareDeflate, ZIP_HEADER + name + field(28))),
        // What is stored is in plain view, and zstd has a magic of its own.
        0 | 93 if !is_encrypted => Ok(Start::No),
        0 | 8 | 9 | 12 | 14 | 93 | 95 | 98 | 99 => match rest.get(ZIP_HEADER..ZIP_HEADER + name) {
            Some(name) if name.iter().any(u8::is_ascii_control) => Ok(Start::No),
            Some(_) => Err(Unscannable::Sealed),
            None => Ok(Start::Unfinished),
        },
        _ => Ok(Start::No),
    }
}
