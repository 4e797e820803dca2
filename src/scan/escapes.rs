//! Undoes percent-encoding and the escapes of JSON. Only the words that need it are read again.

use std::sync::LazyLock;

use regex_automata::MatchKind;
use regex_automata::util::prefilter::Prefilter;

use super::Unscannable;
use super::layer::{ESCAPE_DEPTH, Job, Layer, MAX_MATCH, Text};
use super::runs;

/// JSON within JSON doubles them.
const MAX_BACKSLASHES: usize = 16;

#[derive(Default)]
pub struct Escapes {
    /// The next byte to read.
    pub at: usize,
    /// While a word is being read, what a `+` in it stands for.
    plus: Option<u8>,
    decoded: Option<Box<Decoded>>,
}

struct Decoded {
    bytes: Vec<u8>,
    fed: usize,
    /// From each of these offsets on, the decoded stream and its source keep step.
    marks: Vec<(usize, usize)>,
    layer: Layer,
}

enum Escape {
    /// With its length.
    Byte(u8, usize),
    Char(char, usize),
    Unfinished,
}

impl Escapes {
    pub fn feed(&mut self, text: &Text, job: &mut Job) -> Result<(), Unscannable> {
        let mut at = self.read(text, text.index(self.at), job);
        while self.plus.is_none()
            && let Some(escape) = next_escape(text.bytes, at, job)
        {
            self.plus = Some(if text.bytes[escape] == b'%' { b' ' } else { b'+' });
            let start = at + runs::trailing(&text.bytes[at..escape], MAX_MATCH, |byte| job.is_in_match(byte));
            at = self.read(text, start, job);
        }
        self.at = text.base + if self.plus.is_some() { at } else { at.max(text.open_end(job)) };

        let is_last = self.plus.is_none();
        let result = self.decoded.as_mut().map_or(Ok(()), |decoded| decoded.feed(is_last, job));
        self.decoded.take_if(|_| is_last);
        result
    }

    pub fn memory(&self) -> usize {
        self.decoded.as_ref().map_or(0, |decoded| {
            decoded.bytes.capacity() + size_of_val(&*decoded.marks) + decoded.layer.memory()
        })
    }

    pub fn settled(&self) -> usize {
        self.decoded.as_ref().map_or(self.at, |decoded| decoded.source(decoded.layer.settled()))
    }

    /// Goes on with the open word, if there is one, and returns where that ends.
    fn read(&mut self, text: &Text, mut at: usize, job: &Job) -> usize {
        let Some(plus) = self.plus else { return at };
        let decoded = self.decoded.get_or_insert_with(|| {
            Box::new(Decoded {
                bytes: Vec::new(),
                fed: 0,
                marks: Vec::new(),
                layer: Layer::new(text.depth + ESCAPE_DEPTH, &[]),
            })
        });
        decoded.mark(text.base + at);
        while let Some(&byte) = text.bytes.get(at).filter(|byte| job.is_in_match(**byte)) {
            match escape(&text.bytes[at..]) {
                Some(Escape::Byte(byte, length)) => {
                    decoded.bytes.push(byte);
                    at += length;
                }
                Some(Escape::Char(char, length)) => {
                    decoded.bytes.extend(char.encode_utf8(&mut [0; 4]).as_bytes());
                    at += length;
                }
                Some(Escape::Unfinished) if !text.is_last => return at,
                _ => {
                    decoded.bytes.push(if byte == b'+' { plus } else { byte });
                    at += 1;
                    continue;
                }
            }
            decoded.mark(text.base + at);
        }
        if at < text.bytes.len() || text.is_last {
            decoded.bytes.push(0);
            self.plus = None;
        }
        at
    }
}

impl Decoded {
    fn mark(&mut self, source: usize) {
        self.marks.push((self.fed + self.bytes.len(), source));
    }

    fn source(&self, offset: usize) -> usize {
        let (decoded, source) =
            self.marks[self.marks.partition_point(|(decoded, _)| *decoded <= offset).saturating_sub(1)];
        source + offset.saturating_sub(decoded)
    }

    fn feed(&mut self, is_last: bool, job: &mut Job) -> Result<(), Unscannable> {
        let (bytes, known) = (std::mem::take(&mut self.bytes), job.found.len());
        self.fed += bytes.len();
        let result = job.spend(bytes.len()).and_then(|()| self.layer.feed(&bytes, is_last, job));
        for range in job.found[known..].iter_mut().flat_map(|found| &mut found.ranges) {
            *range = self.source(range.start)..self.source(range.end);
        }
        let settled = self.layer.settled();
        self.marks.drain(..self.marks.partition_point(|(decoded, _)| *decoded <= settled).saturating_sub(1));
        result
    }
}

/// The built-in formats are in ASCII, and see past `\n` and `\"` by themselves.
fn next_escape(text: &[u8], mut from: usize, job: &Job) -> Option<usize> {
    static TELLING: LazyLock<Prefilter> = LazyLock::new(|| {
        let percents = "0123456789ABCDEFabcdef".chars().map(|digit| format!("%{digit}"));
        let starts: Vec<_> = percents.chain(["\\u00", "\\x", "\\/"].map(String::from)).collect();
        Prefilter::new(MatchKind::LeftmostFirst, &starts).expect("none of them is empty")
    });
    loop {
        from += match job.spans_words {
            true => memchr::memchr2(b'%', b'\\', &text[from..])?,
            false => TELLING.find(text, (from..text.len()).into())?.start - from,
        };
        if matches!(escape(&text[from..]), Some(Escape::Byte(..) | Escape::Char(..))) {
            return Some(from);
        }
        from += 1;
    }
}

fn escape(text: &[u8]) -> Option<Escape> {
    let number = |from: usize, length: usize, make: &dyn Fn(u32) -> Option<Escape>| {
        let digits = &text[from..text.len().min(from + length)];
        let value =
            digits.iter().try_fold(0, |value, digit| Some(value << 4 | char::from(*digit).to_digit(16)?))?;
        if digits.len() < length { Some(Escape::Unfinished) } else { make(value) }
    };
    let at = match text.first()? {
        b'%' => return number(1, 2, &|value| Some(Escape::Byte(value as u8, 3))),
        b'\\' => text.iter().take(MAX_BACKSLASHES).take_while(|byte| **byte == b'\\').count(),
        _ => return None,
    };
    let byte = match text.get(at) {
        None => return Some(Escape::Unfinished),
        Some(b'x') => return number(at + 1, 2, &|value| Some(Escape::Byte(value as u8, at + 3))),
        Some(b'u') => return number(at + 1, 4, &|value| Some(Escape::Char(char::from_u32(value)?, at + 5))),
        Some(b'b') => 0x08,
        Some(b'f') => 0x0c,
        Some(b'n') => b'\n',
        Some(b'r') => b'\r',
        Some(b't') => b'\t',
        Some(byte @ (b'/' | b'"')) => *byte,
        Some(_) => return None,
    };
    Some(Escape::Byte(byte, at + 1))
}
