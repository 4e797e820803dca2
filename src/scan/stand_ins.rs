//! Tells a stand-in from a secret. A stand-in begins with the public prefix of its key, so it has the same format.

use std::ops::Range;

use memchr::memmem;

/// What follows the public prefix in every stand-in.
pub const STAND_IN_MARKER: &str = "egressd0standin0";
/// How many hex digits follow the marker.
pub const STAND_IN_DIGITS: usize = 24;
/// A public prefix is a few short words, such as `sk-ant-api03-`. A key's random part is longer than any of them.
const MAX_PREFIX: usize = 40;
const MAX_PREFIX_WORD: usize = 12;

/// Whether the match at `range` is a stand-in with nothing else in it. A format of a fixed length may match only the
/// beginning of one.
pub fn is_stand_in(text: &[u8], range: &Range<usize>) -> bool {
    let head = &text[range.start..range.end.min(range.start + MAX_PREFIX + STAND_IN_MARKER.len())];
    let Some(marker) = memmem::find(head, STAND_IN_MARKER.as_bytes()) else { return false };
    let start = range.start + marker + STAND_IN_MARKER.len();
    let end = start + STAND_IN_DIGITS;
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let mut words = head[..marker].split(|byte| !byte.is_ascii_alphanumeric());
    range.end <= end
        && words.all(|word| word.len() <= MAX_PREFIX_WORD)
        && text.get(start..end).is_some_and(|digits| digits.iter().all(is_digit))
        && !text.get(end).is_some_and(u8::is_ascii_alphanumeric)
}
