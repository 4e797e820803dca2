//! Files that a JSON string carries in base64. A model's provider refuses a request with a damaged image or document, so
//! such a file is never overwritten in part. A small, valid file of the same type takes its place.

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;

use super::runs;

/// The longest `data:TYPE;base64,` that is recognised.
const MAX_DATA_URL_PREFIX: usize = 256;
/// How each type of file begins, with a file of that type which says that it was withheld.
const REPLACEMENTS: [(&[u8], &[u8]); 5] = [
    (b"%PDF-", include_bytes!("attachments/withheld.pdf")),
    (b"\x89PNG", include_bytes!("attachments/withheld.png")),
    (b"\xff\xd8\xff", include_bytes!("attachments/withheld.jpg")),
    (b"GIF8", include_bytes!("attachments/withheld.gif")),
    (b"RIFF", include_bytes!("attachments/withheld.webp")),
];
/// An Office document is a zip, and the name of its main part tells its type.
const OFFICE_REPLACEMENTS: [(&[u8], &[u8]); 3] = [
    (b"word/document", include_bytes!("attachments/withheld.docx")),
    (b"xl/workbook", include_bytes!("attachments/withheld.xlsx")),
    (b"ppt/presentation", include_bytes!("attachments/withheld.pptx")),
];
const ZIP_REPLACEMENT: &[u8] = include_bytes!("attachments/withheld.zip");
/// This much of the string holds the bytes that tell a file's type, even if every slash is escaped.
const HEAD: usize = 32;

/// A JSON string that is all base64, or a data URL.
pub struct Attachment<'a> {
    /// `data:TYPE;base64,` or nothing.
    prefix: &'a [u8],
    encoded: &'a [u8],
}

impl<'a> Attachment<'a> {
    /// `string` is what stands between the quotes.
    pub fn parse(string: &'a [u8]) -> Option<Self> {
        let start = &string[..string.len().min(MAX_DATA_URL_PREFIX)];
        let comma = memchr::memchr(b',', start).filter(|_| start.starts_with(b"data:"));
        let (prefix, encoded) = string.split_at(comma.map_or(0, |comma| comma + 1));
        let is_encoded = encoded.iter().all(|byte| runs::is_base64(*byte) || *byte == b'=');
        is_encoded.then_some(Self { prefix, encoded })
    }

    /// Returns the string that replaces an image, a PDF, an Office document or a zip. Other types of file have none.
    pub fn replacement(&self) -> Option<Vec<u8>> {
        let head = decode(&self.encoded[..self.encoded.len().min(HEAD)])?;
        if head.starts_with(b"PK\x03\x04") {
            return self.office_replacement().or_else(|| self.with_content(ZIP_REPLACEMENT));
        }
        // Sound and video files begin with RIFF too.
        if head.starts_with(b"RIFF") && head.get(8..12) != Some(b"WEBP") {
            return None;
        }
        let (_, file) = REPLACEMENTS.iter().find(|(magic, _)| head.starts_with(magic))?;
        self.with_content(file)
    }

    /// A document may have another inside it. Its own parts are named last, in the directory that ends a zip.
    fn office_replacement(&self) -> Option<Vec<u8>> {
        let zip = decode(self.encoded)?;
        let named =
            OFFICE_REPLACEMENTS.iter().filter_map(|(part, file)| Some((memmem::rfind(&zip, part)?, file)));
        let (_, file) = named.max_by_key(|(position, _)| *position)?;
        self.with_content(file)
    }

    /// Returns this attachment with other content, unless that would make the string longer.
    pub fn with_content(&self, content: &[u8]) -> Option<Vec<u8>> {
        let encoded = BASE64_STANDARD.encode(content);
        (encoded.len() <= self.encoded.len()).then(|| [self.prefix, encoded.as_bytes()].concat())
    }
}

/// Decodes the whole groups of base64 in either alphabet, as it is written in JSON.
fn decode(encoded: &[u8]) -> Option<Vec<u8>> {
    let unwrapped = String::from_utf8_lossy(encoded).replace("\\n", "").replace("\\r", "");
    let symbols = unwrapped.replace(['\\', '='], "").replace('-', "+").replace('_', "/");
    BASE64_STANDARD.decode(&symbols.as_bytes()[..symbols.len() / 4 * 4]).ok()
}
