//! Undoes base64, base32 and hex, wherever in a run the encoding may have begun.
//!
//! The symbols of all runs are packed into one string of bits, with zeros between the runs. Each bit offset at which a
//! byte could begin is a layer of its own.

use std::ops::Range;

use super::layer::{ENCODING_DEPTH, Job, Layer, Text};
use super::{Cover, Unscannable, runs};

const NO_SYMBOL: u8 = 0xff;
/// Garbage is quick to search, so it counts for less than what is decompressed.
const DISCOUNT: usize = 4;
/// Shorter base64 may be in one case by chance.
const LEAST_TELLING: usize = 24;

pub struct Radix {
    alphabet: Alphabet,
    /// The next byte to read.
    pub at: usize,
    /// While a run is being read.
    reading: Option<Reading>,
    decoded: Option<Box<Decoded>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Alphabet {
    Base64 = 6,
    Base32 = 5,
    Hex = 4,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Symbols,
    Indent,
    Backslash,
    /// The digits that are left of a `\u` escape.
    Digits(u8),
}

struct Decoded {
    /// From the last byte that the layers have only had part of.
    packed: Vec<u8>,
    spare: u32,
    bits: usize,
    pieces: Vec<Piece>,
    /// Each with its offset in bits.
    layers: Vec<(usize, Layer)>,
}

/// Symbols that stand side by side in the text.
struct Piece {
    bit: usize,
    source: Range<usize>,
}

impl Radix {
    pub fn all() -> [Self; 3] {
        [Alphabet::Base64, Alphabet::Base32, Alphabet::Hex].map(|alphabet| Self {
            alphabet,
            at: 0,
            reading: None,
            decoded: None,
        })
    }

    /// `runs` are those of base64, within which the others lie.
    pub fn feed(&mut self, text: &Text, runs: &[Range<usize>], job: &mut Job) -> Result<(), Unscannable> {
        let (bytes, least) = (text.bytes, job.shortest * 8 / self.alphabet as usize);
        let mut at = self.read(text, text.index(self.at));
        for run in runs.iter().filter(|run| run.len() >= least) {
            while self.reading.is_none()
                && let Some(start) = self.alphabet.next_run(text, at.max(run.start)..run.end, least)
            {
                self.reading = Some(Reading::Symbols);
                at = self.read(text, start);
            }
        }
        self.at = text.base + at.max(runs::trailing(bytes, least, |byte| self.alphabet.has(byte)));
        if text.is_last {
            self.close();
        }
        // Between runs there is nothing to remember.
        let is_last = self.reading.is_none();
        let result =
            self.decoded.as_mut().map_or(Ok(()), |decoded| decoded.feed(self.alphabet, is_last, job));
        self.decoded.take_if(|_| is_last);
        result
    }

    pub fn memory(&self) -> usize {
        self.decoded.as_ref().map_or(0, |decoded| {
            let layers = decoded.layers.iter().map(|(_, layer)| size_of::<Layer>() + layer.memory());
            decoded.packed.capacity() + size_of_val(&*decoded.pieces) + layers.sum::<usize>()
        })
    }

    pub fn settled(&self) -> usize {
        self.decoded
            .as_ref()
            .and_then(|decoded| decoded.pieces.first())
            .map_or(self.at, |piece| piece.source.start)
    }

    /// Goes on with the open run, if there is one, and returns where that ends.
    fn read(&mut self, text: &Text, mut at: usize) -> usize {
        let (alphabet, values) = (self.alphabet, self.alphabet.values());
        while let (Some(reading), Some(&byte)) = (self.reading, text.bytes.get(at)) {
            self.reading = Some(match (reading, byte) {
                (Reading::Digits(left @ 2..), _) if byte.is_ascii_hexdigit() => Reading::Digits(left - 1),
                (Reading::Digits(_), _) if byte.is_ascii_hexdigit() => Reading::Symbols,
                (Reading::Backslash, b'u') => Reading::Digits(4),
                (Reading::Backslash, b'n' | b'r' | b't')
                | (Reading::Indent, b' ' | b'\t')
                | (_, b'\n' | b'\r') => Reading::Indent,
                (_, b'\\') => Reading::Backslash,
                _ if values[usize::from(byte)] == NO_SYMBOL => {
                    self.close();
                    break;
                }
                _ => {
                    let decoded = self
                        .decoded
                        .get_or_insert_with(|| Decoded::new(alphabet, text.depth + ENCODING_DEPTH));
                    at += decoded.pack(alphabet, &text.bytes[at..], text.base + at) - 1;
                    Reading::Symbols
                }
            });
            at += 1;
        }
        at
    }

    fn close(&mut self) {
        if let (Some(_), Some(decoded)) = (self.reading.take(), &mut self.decoded) {
            let spare = decoded.bits % 8;
            decoded.packed.extend([(decoded.spare << (8 - spare)) as u8, 0, 0]);
            decoded.bits += 24 - spare;
        }
    }
}

impl Decoded {
    fn new(alphabet: Alphabet, depth: u8) -> Box<Self> {
        let step = 1 << (alphabet as usize).trailing_zeros();
        let layers = (0..8).step_by(step).map(|offset| (offset, Layer::new(depth, &[]))).collect();
        Box::new(Self { packed: Vec::with_capacity(256), spare: 0, bits: 0, pieces: Vec::new(), layers })
    }

    /// Takes the symbols with which `text` begins, and says how many there were.
    fn pack(&mut self, alphabet: Alphabet, text: &[u8], source: usize) -> usize {
        let (width, values) = (alphabet as usize, alphabet.values());
        let (mut bits, spare, mut count) = (u64::from(self.spare), self.bits % 8, 0);
        // Eight symbols make whole bytes in every alphabet.
        for eight in text.as_chunks::<8>().0.iter().map(|eight| eight.map(|byte| values[usize::from(byte)])) {
            if eight.iter().fold(0, |all, value| all | value) == NO_SYMBOL {
                break;
            }
            bits = eight.iter().fold(bits, |bits, value| bits << width | u64::from(*value));
            self.packed.extend((bits << (64 - 8 * width - spare)).to_be_bytes());
            self.packed.truncate(self.packed.len() - (8 - width));
            count += 8;
        }
        let mut spare = spare;
        for value in text[count..]
            .iter()
            .map(|byte| values[usize::from(*byte)])
            .take_while(|value| *value != NO_SYMBOL)
        {
            (bits, spare, count) = (bits << width | u64::from(value), spare + width, count + 1);
            if spare >= 8 {
                spare -= 8;
                self.packed.push((bits >> spare) as u8);
            }
        }
        self.pieces.push(Piece { bit: self.bits, source: source..source + count });
        (self.spare, self.bits) = (bits as u32, self.bits + count * width);
        count
    }

    fn feed(&mut self, alphabet: Alphabet, is_last: bool, job: &mut Job) -> Result<(), Unscannable> {
        let (width, mut shifted) = (alphabet as usize, Vec::new());
        for (offset, layer) in &mut self.layers {
            shift(&self.packed, *offset, &mut shifted);
            let known = job.found.len();
            let result =
                job.spend(shifted.len() / DISCOUNT).and_then(|()| layer.feed(&shifted, is_last, job));
            for found in &mut job.found[known..] {
                let in_bits =
                    found.ranges.iter().map(|range| range.start * 8 + *offset..range.end * 8 + *offset);
                found.ranges = in_bits.flat_map(|bits| sources(&self.pieces, width, bits)).collect();
                found.cover = Cover::Radix;
            }
            result?;
        }
        self.packed.drain(..self.packed.len().saturating_sub(1));
        let settled =
            self.layers.iter().map(|(offset, layer)| layer.settled() * 8 + offset).min().unwrap_or(0);
        self.pieces
            .drain(..self.pieces.partition_point(|piece| piece.bit + piece.source.len() * width <= settled));
        if let Some(first) = self.pieces.first_mut() {
            let done = settled.saturating_sub(first.bit) / width;
            (first.bit, first.source.start) = (first.bit + done * width, first.source.start + done);
        }
        Ok(())
    }
}

/// The bytes that begin `offset` bits into each of `packed` but the last.
fn shift(packed: &[u8], offset: usize, shifted: &mut Vec<u8>) {
    let next = packed.get(1..).unwrap_or_default();
    shifted.resize(next.len(), 0);
    let ((eights, rest), sources) =
        (shifted.as_chunks_mut::<8>(), packed.as_chunks().0.iter().zip(next.as_chunks().0));
    for (eight, (high, low)) in eights.iter_mut().zip(sources) {
        *eight =
            (u64::from_be_bytes(*high) << offset | u64::from_be_bytes(*low) >> (8 - offset)).to_be_bytes();
    }
    for (byte, pair) in rest.iter_mut().zip(packed[eights.len() * 8..].array_windows()) {
        *byte = (u16::from_be_bytes(*pair) >> (8 - offset)) as u8;
    }
}

/// The symbols that have a part in these bits.
fn sources(pieces: &[Piece], width: usize, bits: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let first = pieces.partition_point(|piece| piece.bit + piece.source.len() * width <= bits.start);
    pieces[first..].iter().take_while(move |piece| piece.bit < bits.end).map(move |Piece { bit, source }| {
        let start = source.start + bits.start.saturating_sub(*bit) / width;
        start..source.end.min(source.start + (bits.end - bit).div_ceil(width))
    })
}

impl Alphabet {
    fn next_run(self, text: &Text, within: Range<usize>, least: usize) -> Option<usize> {
        let bytes = &text.bytes[..within.end];
        match self {
            // All in one case it is a name, a path or a hash, unless there is more to come.
            Self::Base64 => {
                let run = bytes.get(within.start..).filter(|run| run.len() >= least)?;
                let is_in_doubt =
                    run.len() < LEAST_TELLING || (!text.is_last && within.end == text.bytes.len());
                let cases = run.iter().fold(0, |cases, byte| {
                    cases | u8::from(byte.is_ascii_uppercase()) | u8::from(byte.is_ascii_lowercase()) << 1
                });
                (is_in_doubt || cases == 3).then_some(within.start)
            }
            Self::Base32 => runs::next(bytes, within.start, least, runs::is_base32).map(|run| run.start),
            Self::Hex => runs::next(bytes, within.start, least, runs::is_hex).map(|run| run.start),
        }
    }

    fn has(self, byte: u8) -> bool {
        self.values()[usize::from(byte)] != NO_SYMBOL || matches!(byte, b'\n' | b'\r' | b'\\')
    }

    fn values(self) -> &'static [u8; 256] {
        match self {
            Self::Base64 => {
                &const {
                    values_of([
                        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
                        b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
                    ])
                }
            }
            Self::Base32 => {
                &const { values_of([b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", b"abcdefghijklmnopqrstuvwxyz234567"]) }
            }
            Self::Hex => &const { values_of([b"0123456789ABCDEF", b"0123456789abcdef"]) },
        }
    }
}

const fn values_of<const N: usize>([one, other]: [&[u8; N]; 2]) -> [u8; 256] {
    let (mut values, mut value) = ([NO_SYMBOL; 256], 0);
    while value < N {
        (values[one[value] as usize], values[other[value] as usize]) = (value as u8, value as u8);
        value += 1;
    }
    values
}
