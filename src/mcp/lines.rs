//! Reads messages line by line, in bounded memory.

use std::io;

use memchr::memmem;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::message::is_id;
use crate::json::Json;

/// Of each end of a line that is too long.
const KEPT: usize = 512;

#[derive(Default)]
pub struct Line {
    /// Only the two ends, if it is cut.
    pub bytes: Vec<u8>,
    pub is_cut: bool,
}

impl Line {
    /// None at the end. The last line needs no newline.
    pub async fn read(from: &mut (impl AsyncBufRead + Unpin), most: usize) -> io::Result<Option<Self>> {
        let mut line = Self::default();
        loop {
            let ready = from.fill_buf().await?;
            if ready.is_empty() {
                return Ok((!line.bytes.is_empty()).then_some(line));
            }
            let end = memchr::memchr(b'\n', ready);
            let size = end.unwrap_or(ready.len());
            line.add(&ready[..size], most);
            from.consume(size + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }

    pub fn add(&mut self, piece: &[u8], most: usize) {
        self.bytes.extend_from_slice(piece);
        self.is_cut |= self.bytes.len() > most;
        if self.is_cut && self.bytes.len() > 2 * KEPT {
            self.bytes.drain(KEPT..self.bytes.len() - KEPT);
        }
    }

    pub fn is_blank(&self) -> bool {
        !self.is_cut && self.bytes.trim_ascii().is_empty()
    }

    pub fn has_method(&self) -> bool {
        memmem::find(&self.bytes, br#""method""#).is_some()
    }

    /// Whether a line that cannot be read may have been an answer. Any other is stray output, such as a build's.
    pub fn may_be_an_answer(&self) -> bool {
        let has = |key: &[u8]| memmem::find(&self.bytes, key).is_some();
        let is_an_object = self.bytes.trim_ascii_start().starts_with(b"{");
        let has_outcome = has(br#""result""#) || has(br#""error""#);
        (self.is_cut && is_an_object) || (has(br#""jsonrpc""#) && has_outcome)
    }

    /// So that whoever waits for an answer to what cannot be read gets one. An id stands before all that is nested, or
    /// after it.
    pub fn likely_id(&self) -> Json {
        let is_bracket = |byte: &u8| b"{}[]".contains(byte);
        let inner = self.bytes.trim_ascii().strip_prefix(b"{").unwrap_or_default();
        let first = inner.split(is_bracket).next();
        let last = inner.strip_suffix(b"}").and_then(|inner| inner.rsplit(is_bracket).next());
        let found = first.into_iter().chain(last).find_map(|flat| {
            let value = flat[memmem::find(flat, br#""id""#)? + 4..].trim_ascii().strip_prefix(b":")?;
            Json::read(value.split(|byte| *byte == b',').next()?).ok().filter(is_id)
        });
        found.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn stray_output_is_not_taken_for_a_lost_answer() {
        for (text, wanted) in [
            ("Compiling demo v0.1.0", false),
            (r#"{"level":"error","message":"retrying"}"#, false),
            (r#"received {"jsonrpc":"2.0","id":1,"method":"tools/call"}"#, false),
            (r#"50%{"jsonrpc":"2.0","id":1,"result":{}}"#, true),
            (r#"{"jsonrpc":"2.0","result":{"#, true),
        ] {
            let line = Line::read(&mut text.as_bytes(), 2000).await.unwrap().unwrap();
            assert_eq!(line.may_be_an_answer(), wanted, "{text}");
        }
    }

    #[tokio::test]
    async fn a_long_line_is_cut_and_keeps_its_id_and_the_next_is_whole() {
        let params = format!(r#""params":{{"id":1,"text":"{}"}}"#, "x".repeat(9000));
        let text = format!("{{\"id\": \"a\",{params}}}\n{{{params},\"id\":7}}\r\n{{{params}}}\n{{}}");
        let (mut from, mut seen) = (tokio::io::BufReader::with_capacity(100, text.as_bytes()), Vec::new());
        while let Some(line) = Line::read(&mut from, 2000).await.unwrap() {
            assert!(line.bytes.len() <= 2 * KEPT);
            seen.push((line.is_cut, line.likely_id()));
        }
        assert_eq!(seen, [(true, "a".into()), (true, 7.into()), (true, Json::Null), (false, Json::Null)]);
    }
}
