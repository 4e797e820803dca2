//! `aws-chunked`: lines with a size in hex, each followed by that much data, and at the end trailers and a blank line.

use super::Unscannable;
use super::codec::Step;

const MAX_LINE: usize = 4096;

#[derive(Default)]
pub struct Chunks {
    line: Vec<u8>,
    left: usize,
    has_had_last: bool,
}

impl Chunks {
    pub fn step(&mut self, input: &[u8], output: &mut [u8]) -> Step {
        if self.left > 0 {
            let size = self.left.min(input.len()).min(output.len());
            output[..size].copy_from_slice(&input[..size]);
            self.left -= size;
            return Step { read: size, written: size, end: None };
        }
        let read = memchr::memchr(b'\n', input).map_or(input.len(), |end| end + 1);
        self.line.extend(&input[..read]);
        let end = match self.line.len() > MAX_LINE {
            true => Some(Err(Unscannable::Broken)),
            false => self.line.ends_with(b"\r\n").then(|| self.end_line()).flatten(),
        };
        Step { read, written: 0, end }
    }

    fn end_line(&mut self) -> Option<Result<(), Unscannable>> {
        let line = std::mem::take(&mut self.line);
        let size = line.trim_ascii().split(|byte| *byte == b';').next().unwrap_or_default();
        if self.has_had_last || size.is_empty() {
            return (self.has_had_last && size.is_empty()).then_some(Ok(()));
        }
        let Some(size) = str::from_utf8(size).ok().and_then(|size| usize::from_str_radix(size, 16).ok())
        else {
            return Some(Err(Unscannable::Broken));
        };
        (self.left, self.has_had_last) = (size, size == 0);
        None
    }
}
