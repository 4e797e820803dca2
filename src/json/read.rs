//! Reads JSON with serde_json, and refuses what two parsers could read in two ways.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::Json;

const MAX_DEPTH: usize = 64;

/// None of its words are the text's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not valid JSON")]
    Syntax,
    #[error("it has a key twice in one object")]
    DuplicateKey,
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("it has more than {0} values")]
    TooMany(usize),
    #[error("it has an object with more than {0} keys")]
    TooManyKeys(usize),
}

impl Json {
    pub fn read(text: &[u8]) -> Result<Self, Unreadable> {
        Self::read_within(text, usize::MAX)
    }

    pub fn read_within(text: &[u8], most: usize) -> Result<Self, Unreadable> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let (unread, fault) = (Cell::new(text), Cell::new(Unreadable::Syntax));
        let mut parser = serde_json::Deserializer::from_slice(text);
        let reading = Reading { unread: &unread, fault: &fault, values: &Cell::new(0), most, depth: 0 };
        let value = reading.deserialize(&mut parser);
        value.and_then(|value| parser.end().map(|()| value)).map_err(|_| fault.get())
    }

    /// Takes broken UTF-8, and the half of a character that JavaScript leaves where it cuts a string.
    pub fn read_mended(text: &[u8]) -> Result<Self, Unreadable> {
        Self::read(text).or_else(|_| Self::read(&mended(text)))
    }
}

#[derive(Clone, Copy)]
struct Reading<'a> {
    /// All after the last number. serde_json hands over a number's value, rounded, and not its digits.
    unread: &'a Cell<&'a [u8]>,
    fault: &'a Cell<Unreadable>,
    values: &'a Cell<usize>,
    most: usize,
    depth: usize,
}

impl Reading<'_> {
    fn next_number(self) -> Json {
        let (text, mut at, mut is_quoted) = (self.unread.get(), 0, false);
        while let Some(byte) = text.get(at).filter(|byte| is_quoted || !matches!(byte, b'-' | b'0'..=b'9')) {
            is_quoted ^= *byte == b'"';
            at += 1 + usize::from(*byte == b'\\');
        }
        let text = text.get(at..).unwrap_or_default();
        let (number, rest) =
            text.split_at(text.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count());
        self.unread.set(rest);
        Json::Number(String::from_utf8_lossy(number).into())
    }

    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth < MAX_DEPTH {
            Ok(Self { depth: self.depth + 1, ..self })
        } else {
            Err(self.fail(Unreadable::TooDeep))
        }
    }

    fn fail<E: Error>(self, fault: Unreadable) -> E {
        self.fault.set(fault);
        E::custom(fault)
    }
}

impl<'de> DeserializeSeed<'de> for Reading<'_> {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        if self.values.replace(self.values.get() + 1) == self.most {
            return Err(self.fail(Unreadable::TooMany(self.most)));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reading<'_> {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Json, E> {
        Ok(Json::Bool(truth))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Json, E> {
        Ok(self.next_number())
    }

    fn visit_u64<E>(self, _: u64) -> Result<Json, E> {
        Ok(self.next_number())
    }

    fn visit_f64<E>(self, _: f64) -> Result<Json, E> {
        Ok(self.next_number())
    }

    fn visit_str<E>(self, text: &str) -> Result<Json, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Json, A::Error> {
        let within = self.deeper()?;
        std::iter::from_fn(|| list.next_element_seed(within).transpose())
            .collect::<Result<_, _>>()
            .map(Json::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Json, A::Error> {
        let (within, mut fields) = (self.deeper()?, Vec::new());
        while let Some(key) = object.next_key::<String>()? {
            fields.push((key, object.next_value_seed(within)?));
        }
        if fields.iter().map(|(key, _)| key).collect::<HashSet<_>>().len() < fields.len() {
            return Err(self.fail(Unreadable::DuplicateKey));
        }
        Ok(Json::Object(fields))
    }
}

fn mended(text: &[u8]) -> Vec<u8> {
    let (mut text, mut at) = (String::from_utf8_lossy(text).into_owned().into_bytes(), 0);
    let unit = |text: &[u8], at: usize| {
        u16::from_str_radix(str::from_utf8(text.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok()
    };
    while let Some(escape) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += escape;
        match (unit(&text, at), unit(&text, at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 6,
            (Some(0xd800..0xe000), _) => text[at..at + 6].copy_from_slice(b"\\ufffd"),
            _ => {}
        }
        at += 2;
    }
    text
}
