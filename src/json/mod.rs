//! JSON that is passed on: its keys keep their order and its numbers their digits, and it has only one reading.

mod lazy;
mod read;
#[cfg(test)]
mod tests;

use std::fmt::{self, Write};

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory};
use icu_properties::{CodePointMapData, CodePointSetData};

pub use lazy::{Document, Member, Node, Shape};
pub use read::Unreadable;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    /// As it was written.
    Number(Box<str>),
    Text(String),
    List(Vec<Json>),
    Object(Vec<(String, Json)>),
}

impl Json {
    pub fn object<const N: usize>(fields: [(&str, Self); N]) -> Self {
        Self::Object(fields.map(|(key, value)| (key.into(), value)).into())
    }

    /// None unless this is an object that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.fields().iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        let Self::Object(fields) = self else { return None };
        fields.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |value, key| value.get(key))
    }

    pub fn at_mut(&mut self, path: &[&str]) -> Option<&mut Self> {
        path.iter().try_fold(self, |value, key| value.get_mut(key))
    }

    pub fn text_at(&self, path: &[&str]) -> Option<&str> {
        if let Self::Text(text) = self.at(path)? { Some(text) } else { None }
    }

    /// Only an object changes.
    pub fn set(&mut self, key: &str, value: Self) {
        if let Some(old) = self.get_mut(key) {
            *old = value;
        } else if let Self::Object(fields) = self {
            fields.push((key.into(), value));
        }
    }

    pub fn keep_fields(&mut self, is_kept: impl Fn(&str) -> bool) {
        if let Self::Object(fields) = self {
            fields.retain(|(key, _)| is_kept(key));
        }
    }

    pub fn fields(&self) -> &[(String, Self)] {
        if let Self::Object(fields) = self { fields } else { &[] }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Each value before those within it.
    pub fn visit(&mut self, change: &mut impl FnMut(&mut Self)) {
        change(self);
        match self {
            Self::List(items) => items.iter_mut().for_each(|item| item.visit(change)),
            Self::Object(fields) => fields.iter_mut().for_each(|(_, value)| value.visit(change)),
            _ => {}
        }
    }

    /// For a hash, which the order of keys must not change.
    pub fn sorted(mut self) -> Self {
        self.visit(&mut |value| {
            if let Self::Object(fields) = value {
                fields.sort_by(|one, other| one.0.cmp(&other.0));
            }
        });
        self
    }
}

/// Whether a person would not see it, though a model or a terminal might heed it.
pub fn is_hidden(c: char) -> bool {
    use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator, PrivateUse};
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    let category = CodePointMapData::<GeneralCategory>::new().get(c);
    matches!(category, Control | Format | LineSeparator | ParagraphSeparator | PrivateUse)
        || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
}

/// Equal for keys that some parser takes for one, as Go's does for `path` and `PATH`, and protobuf's for `dry_run`
/// and `dryRun`.
pub fn folded(key: &str) -> String {
    let key = key.split('\0').next().unwrap_or_default();
    key.to_uppercase().to_lowercase().replace(['_', '-'], "")
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for Json {
    fn from(number: i64) -> Self {
        Self::Number(number.to_string().into())
    }
}

/// On one line, with every hidden character escaped.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let comma = |index| if index > 0 { "," } else { "" };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(truth) => truth.fmt(f),
            Self::Number(digits) => f.write_str(digits),
            Self::Text(text) => quote(text, f),
            Self::List(items) => {
                f.write_char('[')?;
                items.iter().enumerate().try_for_each(|(index, item)| write!(f, "{}{item}", comma(index)))?;
                f.write_char(']')
            }
            Self::Object(fields) => {
                f.write_char('{')?;
                for (index, (key, value)) in fields.iter().enumerate() {
                    f.write_str(comma(index))?;
                    quote(key, f)?;
                    write!(f, ":{value}")?;
                }
                f.write_char('}')
            }
        }
    }
}

fn quote(text: &str, f: &mut fmt::Formatter) -> fmt::Result {
    f.write_char('"')?;
    let mut written = 0;
    for (at, c) in text.char_indices().filter(|(_, c)| matches!(c, '"' | '\\') || is_hidden(*c)) {
        f.write_str(&text[written..at])?;
        written = at + c.len_utf8();
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => write!(f, "{}", c.escape_default())?,
            _ => c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(f, "\\u{unit:04x}"))?,
        }
    }
    write!(f, "{}\"", &text[written..])
}
