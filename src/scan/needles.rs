//! The spellings in which a secret may come back.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

/// Anything shorter would be found in text that has nothing to do with it.
const MIN_SECRET: usize = 4;
/// Of an encoded secret, this much is masked wherever it appears, so that wrapped lines do not hide the rest.
const PIECE: usize = 16;
const MIN_RUN: usize = 10;
const FILTER_BITS: u32 = 16;
const MAX_STRIDE: usize = 4;

/// It holds secrets, so it can be neither printed nor serialised.
pub struct Needles {
    /// Sorted.
    spellings: Vec<Vec<u8>>,
    longest: usize,
    /// Text is sampled only this often, since a spelling is long enough to hold one of the samples.
    stride: usize,
    /// A bit for the hash of each sample that could be taken at a spelling's start.
    filter: Box<[u8; 1 << (FILTER_BITS - 3)]>,
}

impl Needles {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let secrets = secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET);
        let mut spellings: Vec<_> = secrets.flat_map(spellings).map(String::into_bytes).collect();
        spellings.sort();
        spellings.dedup();
        let mut filter = Box::new([0; _]);
        let stride =
            spellings.iter().map(|spelling| spelling.len() + 1 - MIN_SECRET).fold(MAX_STRIDE, usize::min);
        for hash in spellings.iter().flat_map(|spelling| spelling.array_windows().take(stride)).map(hash) {
            filter[hash / 8] |= 1 << (hash % 8);
        }
        Self { longest: spellings.iter().map(Vec::len).max().unwrap_or(0), spellings, stride, filter }
    }

    /// Puts `*` in the place of each byte of each secret.
    pub fn mask(&self, bytes: &mut [u8]) {
        self.find(bytes).collect::<Vec<_>>().into_iter().for_each(|range| bytes[range].fill(b'*'));
    }

    /// They may overlap.
    pub(super) fn find(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let samples = text.array_windows().step_by(self.stride).enumerate();
        let hits = samples.filter(|(_, sample)| self.has(sample)).map(|(count, _)| count * self.stride);
        hits.flat_map(|hit| (hit + 1).saturating_sub(self.stride)..=hit).filter_map(|start| {
            let rest = &text[start..];
            let found =
                self.beginning_with(&rest[..MIN_SECRET]).filter(|spelling| rest.starts_with(spelling));
            Some(start..start + found.map(Vec::len).max()?)
        })
    }

    /// The length of the longest end of `text` that begins a spelling, and is not all of it.
    pub(super) fn open_end(&self, text: &[u8]) -> usize {
        let ends = (text.len().saturating_sub(self.longest)..text.len()).map(|start| &text[start..]);
        let is_open = |end: &&[u8]| self.beginning_with(end).any(|spelling| spelling.len() > end.len());
        ends.filter(|end| end.first_chunk().is_none_or(|start| self.has(start)))
            .find(is_open)
            .map_or(0, <[u8]>::len)
    }

    fn has(&self, sample: &[u8; MIN_SECRET]) -> bool {
        let hash = hash(sample);
        self.filter[hash / 8] & 1 << (hash % 8) != 0
    }

    fn beginning_with(&self, start: &[u8]) -> impl Iterator<Item = &Vec<u8>> {
        let first = self.spellings.partition_point(|spelling| **spelling < *start);
        self.spellings[first..].iter().take_while(|spelling| spelling.starts_with(start))
    }
}

fn hash(start: &[u8; MIN_SECRET]) -> usize {
    (u32::from_le_bytes(*start).wrapping_mul(0x9e37_79b1) >> (u32::BITS - FILTER_BITS)) as usize
}

fn spellings(secret: &str) -> Vec<String> {
    let mut all = vec![secret.into(), hex::encode(secret), hex::encode_upper(secret)];
    all.extend(escapes(secret));
    for encoded in base64(secret) {
        all.extend([encoded.replace('+', "-").replace('/', "_"), encoded.replace('/', "\\/")]);
        all.extend(ESCAPES[..2].iter().map(|escape| escaped(&encoded, "+/", *escape)));
        all.push(encoded);
    }
    let unique = unique_part_of_jwt(secret).unwrap_or(secret);
    all.push(unique.into());
    all.extend(runs(unique));
    for encoded in base64(unique) {
        // Lines are 64 or 76 characters long, so one of each two pieces in a row is whole.
        let pieces = encoded.as_bytes().chunks_exact(PIECE).flat_map(str::from_utf8);
        // The first may be no more than the prefix that all of a provider's keys have.
        let pieces = pieces.skip(usize::from(encoded.len() >= 4 * PIECE));
        all.extend(pieces.map(String::from).chain([encoded.clone()]));
    }
    all
}

/// Returns the signature of a signed JWT, or all but the header of an encrypted one. Other tokens of the same issuer
/// have the same header and many of the same claims, so those are masked only as part of the whole token.
fn unique_part_of_jwt(secret: &str) -> Option<&str> {
    let (first, rest) = secret.split_once('.')?;
    // A vendor may put a prefix before the header.
    let header = BASE64_URL_SAFE_NO_PAD.decode(first[first.find("eyJ")?..].trim_end_matches('=')).ok()?;
    memchr::memmem::find(&header, br#""alg""#)?;
    let unique = match rest.split_once('.')? {
        (_, signature) if !signature.contains('.') => signature,
        _ => rest,
    };
    (unique.len() >= PIECE).then_some(unique)
}

type Escape = fn(char) -> String;

const ESCAPES: [Escape; 9] = [
    |c| c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
    |c| c.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect(),
    |c| format!("\\u{:04x}", u32::from(c)),
    |c| format!("\\u{:04X}", u32::from(c)),
    |c| c.to_string().bytes().map(|byte| format!("%25{byte:02X}")).collect(),
    |c| format!("\\\\u{:04x}", u32::from(c)),
    |c| format!("&#{};", u32::from(c)),
    |c| format!("&#x{:X};", u32::from(c)),
    |c| format!("&#x{:x};", u32::from(c)),
];

/// Encoders agree on how to escape a character, but not on which to escape.
fn escapes(secret: &str) -> Vec<String> {
    let others = |kept: &str| secret.replace(|c: char| c.is_ascii_alphanumeric() || kept.contains(c), "");
    let mut choices =
        vec![secret.into(), others(""), others("-._~"), others("-._~/"), others("-._*"), "<>&'\"+=".into()];
    choices.extend(["+", "/", "=", "+/", "+=", "/="].map(String::from));
    let mut all: Vec<_> = ESCAPES
        .iter()
        .flat_map(|escape| choices.iter().map(|chosen| escaped(secret, chosen, *escape)))
        .collect();
    let json = secret.replace('\\', "\\\\").replace('"', "\\\"");
    let html = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    let form = escaped(secret, &others("-._~ "), ESCAPES[0]).replace(' ', "+");
    all.extend([
        json.replace('/', "\\/"),
        json.replace('/', "\\\\/"),
        escaped(&json, "<>&", ESCAPES[2]),
        json,
        html,
        form,
    ]);
    all
}

/// What no encoder escapes, where it is too random to be anything else. Any other escaping leaves the secret in tatters.
fn runs(secret: &str) -> impl Iterator<Item = String> {
    let has = |run: &str, kind: fn(&u8) -> bool| run.as_bytes().iter().any(kind);
    let is_random = move |run: &&str| {
        run.len() >= MIN_RUN && has(run, u8::is_ascii_digit) && has(run, u8::is_ascii_alphabetic)
    };
    secret.split(|c: char| !c.is_ascii_alphanumeric()).filter(is_random).map(String::from)
}

fn escaped(text: &str, chosen: &str, escape: Escape) -> String {
    text.chars().map(|c| if chosen.contains(c) { escape(c) } else { c.into() }).collect()
}

/// At each of the three offsets in a longer text, the characters that depend on the secret alone.
fn base64(secret: &str) -> impl Iterator<Item = String> {
    (0..3).map(move |offset: usize| {
        let encoded = BASE64_STANDARD_NO_PAD.encode(" ".repeat(offset) + secret);
        encoded[(offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6].into()
    })
}
