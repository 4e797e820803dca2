//! Splits a model's response into JSON texts: the whole of it, or the data of each server-sent event.

use std::mem::take;

/// A longer text is passed over.
const MAX_TEXT: usize = 64 << 20;

#[derive(Default)]
pub struct EventSplitter {
    /// The first byte that is not blank decides it, since some servers send no `Content-Type`.
    is_one_text: Option<bool>,
    line: Vec<u8>,
    data: Vec<u8>,
    follows_carriage_return: bool,
    is_too_long: bool,
}

impl EventSplitter {
    /// Returns the texts that this piece completes.
    pub fn push(&mut self, piece: &[u8], is_last: bool) -> Vec<Vec<u8>> {
        if self.is_one_text.is_none() {
            self.is_one_text = piece.trim_ascii_start().first().map(|first| b"{[".contains(first));
        }
        let mut texts = Vec::new();
        if self.is_one_text == Some(true) {
            self.data.extend_from_slice(piece);
        } else {
            for part in piece.split_inclusive(|byte| b"\r\n".contains(byte)) {
                texts.extend(self.add_to_line(part));
            }
        }
        if is_last {
            texts.extend(self.end_line());
            texts.extend(self.end_text());
        }
        if self.memory() > MAX_TEXT {
            self.line = Vec::new();
            self.data = Vec::new();
            self.is_too_long = true;
        }
        texts
    }

    /// How many bytes it holds.
    pub fn memory(&self) -> usize {
        self.line.len() + self.data.len()
    }

    fn add_to_line(&mut self, part: &[u8]) -> Option<Vec<u8>> {
        let ends_crlf = self.follows_carriage_return && part == b"\n";
        self.follows_carriage_return = part.ends_with(b"\r");
        match part {
            _ if ends_crlf => None,
            [text @ .., b'\r' | b'\n'] => {
                self.line.extend_from_slice(text);
                self.end_line()
            }
            text => {
                self.line.extend_from_slice(text);
                None
            }
        }
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        let line = take(&mut self.line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        }
        if line.is_empty() { self.end_text() } else { None }
    }

    fn end_text(&mut self) -> Option<Vec<u8>> {
        let text = take(&mut self.data);
        (!take(&mut self.is_too_long) && !text.is_empty()).then_some(text)
    }
}
