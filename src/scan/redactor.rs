//! Masks what an entry's `redact` names in a stream of text. The length stays.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use bytes::{Bytes, BytesMut};

use super::blot::blot_text;
use super::fields::Fields;
use super::personal::{self, Personal};
use super::{Lexicon, Pace, Screen, Unscannable};

const CONTEXT: usize = 64;
const NAMES: [(&str, Redaction); 5] = [
    ("email", Redaction::Personal(Personal::Email)),
    ("phone", Redaction::Personal(Personal::Phone)),
    ("card", Redaction::Personal(Personal::Card)),
    ("iban", Redaction::Personal(Personal::Iban)),
    ("secret", Redaction::Secret),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Redaction {
    Personal(Personal),
    Secret,
    /// Of JSON, in lower case.
    Field(String),
}

pub struct Redactor {
    secrets: Option<Screen>,
    fields: Option<Fields>,
    kinds: Vec<Personal>,
    /// What has not gone on yet, after `sent` bytes that have.
    text: BytesMut,
    sent: usize,
    /// The kinds that it has masked.
    pub masked: BTreeSet<&'static str>,
}

impl Redactor {
    pub fn new(wanted: &[Redaction], lexicon: Lexicon) -> Self {
        let (mut kinds, mut names) = (Vec::new(), Vec::new());
        for redaction in wanted {
            match redaction {
                Redaction::Personal(kind) => kinds.push(*kind),
                Redaction::Field(name) => names.push(name.clone()),
                Redaction::Secret => {}
            }
        }
        // An IBAN's digits may pass for a card's, and a card's for a phone number.
        kinds.sort_by_key(|kind| std::cmp::Reverse(*kind as u8));
        Self {
            secrets: wanted.contains(&Redaction::Secret).then(|| Screen::new(lexicon, &[])),
            fields: (!names.is_empty()).then(|| Fields::new(names)),
            kinds,
            text: BytesMut::new(),
            sent: 0,
            masked: BTreeSet::new(),
        }
    }

    pub fn memory(&self) -> usize {
        self.text.len() + self.secrets.as_ref().map_or(0, Screen::memory)
    }

    /// Returns what may go on now.
    pub fn pass(&mut self, piece: &[u8], pace: Pace) -> Result<Bytes, Unscannable> {
        let known = self.text.len();
        if let Some(screen) = &mut self.secrets {
            let scan = screen.push(piece, pace);
            scan.fault.map_or(Ok(()), Err)?;
            scan.found.iter().for_each(|found| screen.blot(found));
            self.masked.extend(scan.found.first().map(|_| "secret"));
            self.text.extend_from_slice(&screen.take());
        } else {
            self.text.extend_from_slice(piece);
        }
        if self.fields.as_mut().is_some_and(|fields| fields.mask(&mut self.text[known..])) {
            self.masked.insert("field");
        }

        let is_settled = pace == Pace::End || self.kinds.is_empty();
        let until = if is_settled { self.text.len() } else { personal::open_end(&self.text).max(self.sent) };
        for kind in &self.kinds {
            for range in kind.find(&self.text, self.sent..until) {
                blot_text(&mut self.text, range);
                self.masked.insert(Redaction::Personal(*kind).kind());
            }
        }
        let shown = Bytes::copy_from_slice(&self.text[self.sent..until]);
        self.sent = until.min(CONTEXT);
        self.text = self.text.split_off(until - self.sent);
        Ok(shown)
    }
}

impl Redaction {
    fn kind(&self) -> &'static str {
        NAMES.iter().find(|(_, named)| named == self).map_or("field", |(name, _)| name)
    }
}

impl FromStr for Redaction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.to_ascii_lowercase();
        if let Some(name) = word.strip_prefix("field:").map(str::trim).filter(|name| !name.is_empty()) {
            return Ok(Self::Field(name.into()));
        }
        let known = NAMES.into_iter().find(|(name, _)| *name == word.strip_suffix('s').unwrap_or(&word));
        known.map(|(_, redaction)| redaction).ok_or_else(|| {
            format!("{text:?} is not email, phone, card, iban or secret; a field of JSON is written \"field:NAME\"")
        })
    }
}

impl fmt::Display for Redaction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Field(name) => write!(f, "field:{name}"),
            _ => f.write_str(self.kind()),
        }
    }
}
