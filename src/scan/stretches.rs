//! Cuts the text of a JSON string into the stretches that can be withheld one by one: a word, the lines of one block
//! of base64, or quoted binary data.

use std::ops::Range;

use memchr::memmem;

use super::layer::LEAST_WRAPPED;
use super::runs;

/// How control bytes, and bytes that are not UTF-8, look in JSON once a tool has printed them.
const SIGNS_OF_BINARY: [&str; 4] = ["\\u000", "\\x", "\u{fffd}", "\\ufffd"];

/// `string` is what stands between the quotes. No stretch begins or ends within an escape.
pub fn stretches(string: &[u8]) -> Vec<Range<usize>> {
    let binary = binary_part(string);
    let mut stretches: Vec<Range<usize>> = Vec::new();
    let mut previous = 0..0;
    for word in words(string) {
        let is_in_binary = binary.start < previous.end && word.start < binary.end;
        let is_joined =
            is_in_binary || is_wrapped(&string[previous.clone()], &string[previous.end..word.start]);
        match stretches.last_mut() {
            Some(stretch) if is_joined => stretch.end = word.end,
            _ => stretches.push(word.clone()),
        }
        previous = word;
    }
    stretches
}

/// Returns the range from the first sign of binary data to the last. It is empty if there is none.
fn binary_part(string: &[u8]) -> Range<usize> {
    let first = SIGNS_OF_BINARY.iter().filter_map(|sign| memmem::find(string, sign.as_bytes())).min();
    let last = SIGNS_OF_BINARY.iter().filter_map(|sign| memmem::rfind(string, sign.as_bytes())).max();
    first.zip(last).map_or(0..0, |(first, last)| first..last + 1)
}

/// Whether `word` is a full line of base64, and `gap` the line break after it.
fn is_wrapped(word: &[u8], gap: &[u8]) -> bool {
    let symbols = word.len() - runs::trailing(word, LEAST_WRAPPED, runs::is_base64);
    symbols == LEAST_WRAPPED && (gap.starts_with(b"\\n") || gap.starts_with(b"\\r"))
}

/// Words are parted by white space and by quotes.
fn words(string: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let mut start = at;
        while at < string.len() {
            let is_separator = matches!(string[at..], [b' ', ..] | [b'\\', b'n' | b'r' | b't' | b'"', ..]);
            if is_separator && at > start {
                break;
            }
            at = string.len().min(at + if string[at] == b'\\' { 2 } else { 1 });
            if is_separator {
                start = at;
            }
        }
        (at > start).then_some(start..at)
    })
}
