//! What a scan comes back with.

use std::ops::Range;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};

const UNSCANNABLE: &str = "unscannable";

#[derive(Default)]
pub struct Scan {
    pub found: Vec<Found>,
    /// What was found before it still counts.
    pub fault: Option<Unscannable>,
}

pub struct Found {
    pub label: Label,
    /// Of the decoded secret. A weak one could be guessed from it, so it is not for a log.
    pub digest: [u8; 32],
    /// Where its characters are, from the start of the stream.
    pub ranges: Vec<Range<usize>>,
    pub cover: Cover,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub kind: &'static str,
    /// That of a credential, pattern or canary of the operator's.
    pub name: Option<Arc<str>>,
}

/// The outermost encoding of a secret, escapes aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cover {
    Plain,
    /// Base64, base32 or hex.
    Radix,
    Compressed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unscannable {
    #[error("its declared compression is broken")]
    Broken,
    #[error("its declared compression is not gzip, deflate, br or zstd")]
    UnknownCoding,
    #[error("it has a zip entry that is encrypted, or packed with other than deflate or zstd")]
    Sealed,
    #[error("it is nested more than 8 encodings deep")]
    TooDeep,
    #[error("it expands to over 100 times its size, by more than 32 MiB")]
    TooLarge,
    #[error("it needs a zstd window of over 8 MiB")]
    TooWide,
    #[error("it leaves over 4 MiB undecided")]
    Undecided,
    #[error("it has over 100,000 findings")]
    TooManyFindings,
}

impl Unscannable {
    /// The `name` of its finding in the log.
    fn code(self) -> &'static str {
        match self {
            Self::Broken => "broken_compression",
            Self::UnknownCoding => "unknown_compression",
            Self::Sealed => "unreadable_zip",
            Self::TooDeep => "too_deep",
            Self::TooLarge => "too_large",
            Self::TooWide => "zstd_window",
            Self::Undecided => "undecided",
            Self::TooManyFindings => "too_many_findings",
        }
    }
}

impl Found {
    /// Makes a finding of a fault, for the log.
    pub fn unscannable(fault: Unscannable) -> Self {
        Self::new(Label { kind: UNSCANNABLE, name: Some(fault.code().into()) }, &[], Vec::new())
    }

    pub fn is_secret(&self) -> bool {
        self.label.kind != UNSCANNABLE
    }

    /// Turns it into a finding that is only to be logged, because its text is gone.
    pub(super) fn without_ranges(self) -> Self {
        Self { ranges: Vec::new(), cover: Cover::Plain, ..self }
    }

    pub(super) fn new(label: Label, secret: &[u8], ranges: Vec<Range<usize>>) -> Self {
        let digest = digest(&SHA256, secret).as_ref().try_into().expect("SHA-256 has 32 bytes");
        Self { label, digest, ranges, cover: Cover::Plain }
    }

    pub(super) fn at(kind: &'static str, text: &[u8], range: Range<usize>) -> Self {
        Self::new(Label { kind, name: None }, &text[range.clone()], vec![range])
    }
}
