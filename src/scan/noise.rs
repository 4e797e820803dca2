//! Enough URL-safe base64 has every short prefix of a token somewhere. This tells such a chance match from a token.

use super::runs;

/// How much of the run is looked at on each side of the match.
const REACH: usize = 200;
/// A run with less than this outside the match may be an id or two that someone joined to a token.
const LEAST_NOISE: usize = 40;
/// How much of the run on each side is tested for randomness.
const SAMPLE: usize = 64;

/// The rest of the run of URL-safe base64 in which a match lies.
pub struct Surroundings<'a> {
    pub lead: &'a [u8],
    pub tail: &'a [u8],
}

impl<'a> Surroundings<'a> {
    pub fn new(before: &'a [u8], after: &'a [u8]) -> Self {
        let start = runs::trailing(before, REACH, is_url_safe);
        // The letters of `\n` or of a colour code are no part of the run.
        let escape_end =
            (start..before.len().min(start + 6) + 1).rfind(|end| runs::ends_in_escape(&before[..*end]));
        let tail = after.iter().take(REACH).take_while(|byte| is_url_safe(**byte)).count();
        Self { lead: &before[escape_end.unwrap_or(start)..], tail: &after[..tail] }
    }

    pub fn has_separator_before(&self) -> bool {
        self.lead.last().is_some_and(is_separator)
    }

    /// Whether a separator or the end of the run follows the match.
    pub fn has_boundary_after(&self) -> bool {
        self.tail.first().is_none_or(is_separator)
    }

    /// Whether the run begins before the match, and outside it is long, random text in the URL-safe alphabet.
    pub fn is_noise(&self) -> bool {
        let near_lead = &self.lead[self.lead.len().saturating_sub(SAMPLE)..];
        let near_tail = &self.tail[..self.tail.len().min(SAMPLE)];
        !self.lead.is_empty()
            && self.lead.iter().chain(self.tail).any(is_separator)
            && (is_long_and_random(&[near_lead, near_tail].concat()) || is_long_and_random(near_lead))
    }
}

pub fn is_separator(byte: &u8) -> bool {
    b"-_".contains(byte)
}

pub fn is_url_safe(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_'
}

/// In base64, two fifths of the characters are capitals, two fifths are small letters, and the class changes at three
/// characters in five. Names in any style, hex and padding fall well short of one of these.
fn is_long_and_random(text: &[u8]) -> bool {
    let class = |byte: u8| (byte.is_ascii_uppercase(), byte.is_ascii_lowercase());
    let capitals = text.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let small_letters = text.iter().filter(|byte| byte.is_ascii_lowercase()).count();
    let changes = text.array_windows().filter(|[first, second]| class(*first) != class(*second)).count();
    text.len() >= LEAST_NOISE
        && capitals.min(small_letters) * 5 >= text.len()
        && changes * 5 >= text.len() * 2
}
