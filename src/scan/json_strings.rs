//! Follows a stream of JSON just far enough to know where its strings are.

use std::ops::Range;

/// A string is held in memory until it ends. The providers of models take no request that is this long.
pub const MAX_STRING: usize = 64 << 20;
/// A shorter string cannot hold an archive or nine encodings.
pub const MIN_STRING: usize = 16;

/// All offsets are from the start of the stream.
#[derive(Default)]
pub struct JsonStrings {
    /// How many bytes have been read.
    length: usize,
    has_begun: bool,
    /// Where the content of the unfinished string begins.
    open: Option<usize>,
    is_after_backslash: bool,
    boundary: usize,
    /// The finished strings that have not been taken yet, without their quotes.
    finished: Vec<Range<usize>>,
}

impl JsonStrings {
    /// Returns false if the stream is not JSON, or has a string over `MAX_STRING`.
    pub fn read(&mut self, piece: &[u8]) -> bool {
        let mut at = 0;
        while at < piece.len() {
            if std::mem::take(&mut self.is_after_backslash) {
                at += 1;
            } else if let Some(start) = self.open {
                let Some(offset) = memchr::memchr2(b'"', b'\\', &piece[at..]) else { break };
                at += offset;
                if piece[at] == b'"' {
                    self.finish_string(start..self.length + at);
                } else {
                    self.is_after_backslash = true;
                }
                at += 1;
            } else if self.read_outside_string(piece[at], self.length + at) {
                at += 1;
            } else {
                return false;
            }
        }
        self.length += piece.len();
        self.length - self.boundary <= MAX_STRING
    }

    /// The last place at which the stream can be cut without parting a string, or a key from its value.
    pub fn boundary(&self) -> usize {
        self.boundary
    }

    /// Removes and returns the strings that end before `end`.
    pub fn take_before(&mut self, end: usize) -> Vec<Range<usize>> {
        let count = self.finished.partition_point(|string| string.end < end);
        self.finished.drain(..count).collect()
    }

    pub fn memory(&self) -> usize {
        size_of_val(&*self.finished)
    }

    fn finish_string(&mut self, string: Range<usize>) {
        self.open = None;
        if string.len() >= MIN_STRING {
            self.finished.push(string);
        }
    }

    /// Returns whether JSON can have this byte here.
    fn read_outside_string(&mut self, byte: u8, offset: usize) -> bool {
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' if self.boundary == offset => self.boundary += 1,
            b' ' | b'\t' | b'\r' | b'\n' => {}
            b'{' | b'[' => {
                self.has_begun = true;
                self.boundary = offset + 1;
            }
            _ if !self.has_begun => return false,
            b',' | b'}' | b']' => self.boundary = offset + 1,
            b'"' => self.open = Some(offset + 1),
            _ => return b":0123456789+-.Eaeflnrstu".contains(&byte),
        }
        true
    }
}
