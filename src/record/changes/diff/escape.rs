//! Makes an agent's text and file names safe to show, and leaves ordinary code as it is.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use icu_properties::props::{DefaultIgnorableCodePoint, Emoji, GeneralCategory};
use icu_properties::{CodePointMapData, CodePointSetData};

/// The character that asks for the coloured form of the symbol before it. It is common in ordinary text.
const EMOJI_SELECTOR: char = '\u{fe0f}';

/// Writes controls but the tab, invisible characters, and bytes that are not UTF-8 as `\r`, `\u{202e}` and `\xff`.
///
/// A second pass changes nothing.
pub fn escape_line(bytes: &[u8]) -> String {
    let mut line = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let completes_emoji = character == EMOJI_SELECTOR && line.ends_with(is_emoji);
            if character == '\t' || is_visible(character) || completes_emoji {
                line.push(character);
            } else {
                line.extend(character.escape_default());
            }
        }
        for byte in chunk.invalid() {
            line += &format!("\\x{byte:02x}");
        }
    }
    line
}

/// Quotes a path if it needs that, as git does with `core.quotePath` off. No two paths give the same text.
pub fn quote_path(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let octal = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>();
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' | '\t' | '\n' | '\r' => text.extend(character.escape_default()),
                _ if is_visible(character) => text.push(character),
                _ => text += &octal(character.to_string().as_bytes()),
            }
        }
        text += &octal(chunk.invalid());
    }
    if text.as_bytes() == bytes { text } else { format!("\"{text}\"") }
}

/// The reverse of `quote_path`. Returns None if a quoted path is malformed.
pub fn unquote_path(text: &str) -> Option<PathBuf> {
    let Some(quoted) = text.strip_prefix('"') else { return Some(text.into()) };
    let mut rest = quoted.strip_suffix('"')?.bytes();
    let mut bytes = Vec::new();
    while let Some(byte) = rest.next() {
        if byte != b'\\' {
            bytes.push(byte);
            continue;
        }
        bytes.push(match rest.next()? {
            b't' => b'\t',
            b'n' => b'\n',
            b'r' => b'\r',
            literal @ (b'"' | b'\\') => literal,
            digit => {
                u8::from_str_radix(str::from_utf8(&[digit, rest.next()?, rest.next()?]).ok()?, 8).ok()?
            }
        });
    }
    Some(OsString::from_vec(bytes).into())
}

fn is_visible(character: char) -> bool {
    use GeneralCategory::{Format, LineSeparator, ParagraphSeparator};

    if character.is_control() {
        return false;
    } else if character.is_ascii() {
        return true;
    }
    let category = CodePointMapData::<GeneralCategory>::new().get(character);
    !matches!(category, Format | LineSeparator | ParagraphSeparator)
        && !CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
}

/// Unicode counts the digits among the emoji, but a selector after one of those would be invisible.
fn is_emoji(character: char) -> bool {
    !character.is_ascii() && CodePointSetData::new::<Emoji>().contains(character)
}
