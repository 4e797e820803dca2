//! Finds long runs of one class of bytes. Ordinary text has few, and only they can be a token or hide one, so this is
//! the one pass that every byte pays for.

use std::ops::Range;

const BLOCK: usize = 64;

/// Both alphabets of base64, and what wraps its lines, escaped or not. It has no branch, so that it is vectorised.
#[inline(always)]
pub fn is_base64(byte: u8) -> bool {
    is_letter(byte)
        | (byte.wrapping_sub(b'/') < 11)
        | (byte == b'+')
        | (byte == b'-')
        | (byte == b'_')
        | is_wrap(byte)
}

#[inline(always)]
pub fn is_base32(byte: u8) -> bool {
    is_letter(byte) | (byte.wrapping_sub(b'2') < 6) | is_wrap(byte)
}

#[inline(always)]
pub fn is_hex(byte: u8) -> bool {
    ((byte | 0x20).wrapping_sub(b'a') < 6) | (byte.wrapping_sub(b'0') < 10) | is_wrap(byte)
}

/// What a token, a URL or any escaped text is made of.
pub fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_graphic() && !matches!(byte, b'"' | b'<' | b'>' | b'{' | b'}')
}

pub fn is_in_line(byte: u8) -> bool {
    byte >= b' ' || byte == b'\t'
}

/// The first run of `least` bytes or more, which is at most 48.
pub fn next(
    text: &[u8],
    mut from: usize,
    least: usize,
    class: impl Fn(u8) -> bool + Copy,
) -> Option<Range<usize>> {
    while from + least <= text.len() {
        let members = members(text, from, class);
        let (mut starts, mut length) = (members, 1);
        while length < least {
            let step = length.min(least - length);
            (starts, length) = (starts & starts >> step, length + step);
        }
        if starts == 0 {
            from += BLOCK - members.leading_ones() as usize;
            continue;
        }
        let offset = starts.trailing_zeros();
        let start = from + offset as usize;
        let (mut end, mut block_end) = (start + (members >> offset).trailing_ones() as usize, from + BLOCK);
        while end == block_end {
            (end, block_end) = (end + self::members(text, end, class).trailing_ones() as usize, end + BLOCK);
        }
        return Some(start..end);
    }
    None
}

/// Whether it ends in an escape or a terminal's colour code, whose last letter or digit is no part of the next word.
pub fn ends_in_escape(text: &[u8]) -> bool {
    match text {
        [.., b'\\', b'b' | b'f' | b'n' | b'r' | b't'] => true,
        [.., b'\\', b'u', a, b, c, d] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => true,
        [code @ .., b'm' | b'K'] => {
            code[..trailing(code, 16, |byte| byte.is_ascii_digit() || byte == b';')].ends_with(b"[")
        }
        _ => false,
    }
}

/// Where the run that ends `text` begins, if that is within `most` bytes.
pub fn trailing(text: &[u8], most: usize, class: impl Fn(u8) -> bool) -> usize {
    text.len() - text.iter().rev().take(most).take_while(|byte| class(**byte)).count()
}

/// A bit for each byte of a block.
#[inline(always)]
fn members(text: &[u8], from: usize, class: impl Fn(u8) -> bool) -> u64 {
    let (rest, mut padded) = (&text[from..], [0; BLOCK]);
    let block = rest.first_chunk().unwrap_or_else(|| {
        padded[..rest.len()].copy_from_slice(rest);
        &padded
    });
    let mut flags = [0; BLOCK];
    for (flag, byte) in flags.iter_mut().zip(block) {
        *flag = u8::from(class(*byte));
    }
    // The product has the low bit of each of eight bytes in its top byte.
    let gather = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gather(eight))
}

#[inline(always)]
fn is_letter(byte: u8) -> bool {
    (byte | 0x20).wrapping_sub(b'a') < 26
}

#[inline(always)]
fn is_wrap(byte: u8) -> bool {
    (byte == b'\n') | (byte == b'\r') | (byte == b'\\')
}
