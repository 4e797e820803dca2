//! Recovers the bytes of an archive that a tool has printed as text: with escapes, as Python's `repr` does, or with one
//! character for each byte, as in Latin-1. Compressed data needs every byte right, so this undoes exactly one level of
//! quoting at a time, and reads across spaces and quotes.

use std::sync::LazyLock;

use regex_automata::MatchKind;
use regex_automata::util::prefilter::Prefilter;

use super::unpack;

/// The JSON of the request is one level, and the literal is another. A tool's result may be JSON too.
const MAX_LEVELS: usize = 4;
/// How control bytes and the second byte of zlib look in JSON. Text with none of these is not read again.
const SIGNS: [&str; 8] = ["\\x", "\\0", "\\u000", "\\u001", "\\u009c", "\u{9c}", "x\\u00da", "x\u{da}"];

/// Returns the bytes of `string` at each level of quoting at which an archive begins in it. `string` is what stands
/// between the quotes in JSON.
pub fn readings(string: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    static FINDER: LazyLock<Prefilter> =
        LazyLock::new(|| Prefilter::new(MatchKind::LeftmostFirst, &SIGNS).expect("none of them is empty"));
    let first = FINDER.find(string, (0..string.len()).into()).map(|_| unescape(&to_latin1(string)));
    let levels = std::iter::successors(first, |text| text.contains(&b'\\').then(|| unescape(text)));
    levels.take(MAX_LEVELS).filter(|bytes| unpack::has_magic(bytes))
}

fn to_latin1(text: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(text).chars().map(|c| latin1_byte(c.into())).collect()
}

fn latin1_byte(code: u32) -> u8 {
    u8::try_from(code).unwrap_or(b'?')
}

fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(backslash) = memchr::memchr(b'\\', text) {
        bytes.extend(&text[..backslash]);
        let rest = &text[backslash + 1..];
        let (byte, length) = escape(rest).unwrap_or((b'\\', 0));
        bytes.push(byte);
        text = &rest[length..];
    }
    bytes.extend(text);
    bytes
}

/// Reads what follows a backslash in JSON, Python, Go or C. Returns the byte, and how much of `text` spelled it.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    let number = |start: usize, end: usize, radix: u32| {
        let mut digits = text.get(start..end)?.iter();
        let code =
            digits.try_fold(0, |code, digit| Some(code * radix + char::from(*digit).to_digit(radix)?))?;
        Some((latin1_byte(code), end))
    };
    let byte = match *text.first()? {
        b'x' => return number(1, 3, 16),
        b'u' => return number(1, 5, 16),
        b'0'..=b'7' => return (1..=3).rev().find_map(|length| number(0, length, 8)),
        b'a' => 0x07,
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'r' => b'\r',
        byte @ (b'\\' | b'\'' | b'"' | b'/') => byte,
        _ => return None,
    };
    Some((byte, 1))
}
