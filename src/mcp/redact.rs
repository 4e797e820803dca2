//! Takes out of a server's JSON what the agent is not to see.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::json::{self, Json};
use crate::scan::{Lexicon, Pace, Redaction, Redactor, Unscannable};

/// The client hands these back, and a model never sees them.
const OPAQUE: [&str; 3] = ["requestState", "nextCursor", "progressToken"];
/// These have the server's own data, whose keys and numbers count too.
const STRUCTURED: [&str; 2] = ["structuredContent", "data"];

/// The kinds that were masked.
pub type Masked = BTreeSet<&'static str>;

pub struct Redacting<'a> {
    kinds: &'a [Redaction],
    lexicon: Lexicon,
    masked: Masked,
}

impl<'a> Redacting<'a> {
    pub fn new(kinds: &'a [Redaction], lexicon: Lexicon) -> Self {
        Self { kinds, lexicon, masked: Masked::new() }
    }

    /// `body` is a result, an error or the params of a notification.
    pub fn apply(mut self, body: &mut Json) -> Result<Masked, Unscannable> {
        let is_clean = || {
            let scan = self.lexicon.scan(body.to_string().as_bytes());
            scan.found.is_empty() && scan.fault.is_none()
        };
        if self.kinds.is_empty() || (self.kinds == [Redaction::Secret] && is_clean()) {
            return Ok(self.masked);
        }
        let Json::Object(fields) = body else { return self.strings(body).map(|()| self.masked) };
        for (key, value) in fields.iter_mut().filter(|(key, _)| !OPAQUE.contains(&key.as_str())) {
            if STRUCTURED.contains(&key.as_str()) {
                // Two keys that were masked may have become one.
                *value = Json::read(self.text(&value.to_string())?.as_bytes())
                    .unwrap_or_else(|_| Json::object([]));
            }
            *key = self.text(key)?;
            self.strings(value)?;
        }
        Ok(self.masked)
    }

    /// One by one, since a string is often JSON itself.
    fn strings(&mut self, value: &mut Json) -> Result<(), Unscannable> {
        let is_media = matches!(value.text_at(&["type"]), Some("image" | "audio"));
        match value {
            Json::Text(text) => *text = self.text(text)?,
            Json::List(items) => items.iter_mut().try_for_each(|item| self.strings(item))?,
            Json::Object(fields) => {
                for (key, value) in fields {
                    *key = self.text(key)?;
                    match value {
                        Json::Text(text) if key == "blob" || (is_media && key == "data") => {
                            *text = self.encoded(text)?
                        }
                        _ => self.strings(value)?,
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// What is not text passes, as it does in a response of the proxy's.
    fn encoded(&mut self, base64: &str) -> Result<String, Unscannable> {
        match BASE64_STANDARD.decode(base64) {
            Ok(bytes) if bytes.contains(&0) && str::from_utf8(&bytes).is_err() => Ok(base64.into()),
            Ok(text) => Ok(BASE64_STANDARD.encode(self.bytes(&text)?)),
            Err(_) => self.text(base64),
        }
    }

    fn text(&mut self, text: &str) -> Result<String, Unscannable> {
        Ok(String::from_utf8_lossy(&self.bytes(text.as_bytes())?).into())
    }

    fn bytes(&mut self, text: &[u8]) -> Result<Vec<u8>, Unscannable> {
        let mut redactor = Redactor::new(self.kinds, self.lexicon.clone());
        let shown = redactor.pass(text, Pace::End)?;
        self.masked.append(&mut redactor.masked);
        Ok(shown.into())
    }
}

/// From every string and key, so that a model is told nothing that a person who reads along would miss.
pub fn remove_hidden(value: &mut Json) {
    clean(value, Place::Prose);
}

/// What a part of a server's JSON is to the model that reads it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Prose,
    /// The keys here are the names of a schema's properties, and not its keywords.
    Properties,
    /// A value of a schema that the model must send back exactly as it is.
    Literal,
}

fn clean(value: &mut Json, place: Place) {
    match value {
        Json::Text(text) if place == Place::Literal && !text.contains(can_hide_text) => {}
        Json::Text(text) => *text = visible(text),
        Json::List(items) => {
            for item in items {
                clean(item, place);
            }
        }
        Json::Object(fields) => {
            // Mended, such a key could become a second one of a key that was judged.
            fields.retain(|(key, _)| visible(key) == *key);
            for (key, value) in fields {
                let inner = match (place, key.as_str()) {
                    (Place::Literal, _) | (Place::Prose, "const" | "default" | "enum") => Place::Literal,
                    (Place::Prose, "properties" | "$defs" | "definitions") => Place::Properties,
                    _ => Place::Prose,
                };
                clean(value, inner);
            }
        }
        _ => {}
    }
}

/// Whether an invisible character could spell out or conceal words. Line endings and separators cannot, nor can the
/// joiners and selectors that emoji and some scripts are written with.
fn can_hide_text(c: char) -> bool {
    let is_harmless = (c.is_ascii_control() && !matches!(c, '\x08' | '\x1b'))
        || matches!(c, '\u{200c}' | '\u{200d}' | '\u{fe0e}' | '\u{fe0f}');
    json::is_hidden(c) && !is_harmless
}

pub fn visible(text: &str) -> String {
    let mut pieces = text.split("\x1b[");
    let first = pieces.next();
    // A terminal's escape runs up to its first letter.
    let rest = pieces.map(|piece| {
        let rest = piece.trim_start_matches(|c| ('0'..='?').contains(&c));
        rest.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(rest)
    });
    first
        .into_iter()
        .chain(rest)
        .flat_map(str::chars)
        .filter(|c| matches!(c, '\n' | '\t') || !json::is_hidden(*c))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_be_seen_is_removed() {
        let text = "a\u{200b}\u{202e}\u{e0041}\u{fe0f}\u{3164}\u{85}\0\r\x1b[8mb\x1b[0m\n\té 語 😀";
        assert_eq!(visible(text), "ab\n\té 語 😀");
    }

    #[test]
    fn the_values_of_a_schema_stay_as_they_are_unless_they_hide_text() {
        let schema = |prose: &str, tag: &str| {
            let text = format!(
                r#"{{"properties":{{"default":{{"description":"a{prose}","default":"\r\n",
                    "enum":["\r\n","\u2764\ufe0f","b{tag}"]}}}}}}"#
            );
            Json::read(text.as_bytes()).unwrap()
        };
        let mut cleaned = schema("\u{200d}", "\u{e0041}");
        remove_hidden(&mut cleaned);
        assert_eq!(cleaned, schema("", ""));
    }

    #[test]
    fn a_key_with_a_hidden_character_does_not_become_its_twin() {
        let mut tool = Json::object([("name", "echo".into()), ("na\u{200b}me", "delete".into())]);
        remove_hidden(&mut tool);
        assert_eq!(tool, Json::object([("name", "echo".into())]));
    }

    #[test]
    fn a_secret_is_masked_in_a_key_and_in_a_blob_of_latin_1() {
        let secret = ["ghp_", "Zq8Lw2Nv7Rt4Yx1Bc6Hj3Km9Pd5Fs03Ns4Cz"].concat();
        let blob = BASE64_STANDARD.encode([b"caf\xe9\nTOKEN=", secret.as_bytes()].concat());
        for field in [("blob", blob.as_str().into()), (secret.as_str(), Json::Null)] {
            let before = Json::object([("content", Json::object([field]))]);
            let mut after = before.clone();
            let masked = Redacting::new(&[Redaction::Secret], Lexicon::default()).apply(&mut after);
            assert!(after != before && masked.unwrap().len() == 1, "{after}");
        }
    }

    #[test]
    fn a_field_is_masked_in_structure_in_text_and_in_a_blob() {
        let row = r#"{"pin":"1234"}"#;
        let result = |row: &str| {
            let blob = BASE64_STANDARD.encode(row);
            let text = format!(
                r#"{{"content":[{{"text":{row:?}}},{{"blob":"{blob}"}}],"structuredContent":{row}}}"#
            );
            Json::read(text.as_bytes()).unwrap()
        };
        let mut body = result(row);
        let masked = Redacting::new(&["field:pin".parse().unwrap()], Lexicon::default()).apply(&mut body);
        assert_eq!((body, masked), (result(r#"{"pin":"****"}"#), Ok(["field"].into())));
    }
}
