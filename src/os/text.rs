//! Reads a text file however an editor saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{At, FileError};

const MAX_SIZE: u64 = 256 << 20;

/// Takes UTF-8 or UTF-16, with or without a BOM, and any line ending. Lines keep their numbers.
pub fn read_text(path: &Path) -> Result<String, FileError> {
    let file = File::open(path).at("read", path)?;
    let mut bytes = Vec::new();
    file.take(MAX_SIZE + 1).read_to_end(&mut bytes).at("read", path)?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(FileError::invalid(path, "it is over 256 MiB"));
    }
    let mut text = decode(bytes).map_err(|fault| FileError::invalid(path, fault))?;
    // Files that were joined with `cat` have a BOM in the middle too.
    if text.contains(['\r', '\u{feff}']) {
        text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "");
    }
    Ok(text)
}

fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                format!("line {} is not UTF-8; save the file as UTF-8", valid.split(|b| *b == b'\n').count())
            });
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>();
    text.ok().filter(|_| odd.is_empty()).ok_or("it is broken UTF-16; save the file as UTF-8".into())
}
