//! HTTP/2 by hand, since a library would not misbehave.

use std::io::{self, Read, Write};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GO_AWAY: u8 = 7;
pub const CONTINUATION: u8 = 9;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
const ACKNOWLEDGE: u8 = 1;
const MAX_FRAME: usize = 16 << 10;

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub id: u32,
    pub payload: Vec<u8>,
}

pub fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()
}

pub fn greet(stream: &mut (impl Read + Write)) -> io::Result<()> {
    stream.write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(SETTINGS, 0, 0, &[])[..]].concat())?;
    while read(stream)?.kind != SETTINGS {}
    stream.write_all(&frame(SETTINGS, ACKNOWLEDGE, 0, &[]))
}

/// A GET, in as many frames as it takes.
pub fn request(id: u32, host: &str, path: &str, more: &[(&str, &str)]) -> Vec<u8> {
    let fields = [(":method", "GET"), (":scheme", "https"), (":authority", host), (":path", path)];
    let field = |(name, value): &(&str, &str)| [vec![0], literal(name), literal(value)].concat();
    let block: Vec<_> = fields.iter().chain(more).flat_map(field).collect();
    let frames = block.chunks(MAX_FRAME).enumerate().map(|(index, part)| {
        let end = if (index + 1) * MAX_FRAME >= block.len() { END_HEADERS } else { 0 };
        if index == 0 {
            frame(HEADERS, END_STREAM | end, id, part)
        } else {
            frame(CONTINUATION, end, id, part)
        }
    });
    frames.flatten().collect()
}

pub fn get(stream: &mut (impl Read + Write), id: u32, host: &str, path: &str) -> io::Result<String> {
    stream.write_all(&request(id, host, path, &[]))?;
    body(stream, id)
}

pub fn body(stream: &mut impl Read, id: u32) -> io::Result<String> {
    let mut body = String::new();
    loop {
        let frame = read(stream)?;
        if frame.kind == GO_AWAY || (frame.kind, frame.id) == (RESET, id) {
            return Err(io::Error::other(format!("{frame:?}")));
        } else if (frame.kind, frame.id) == (DATA, id) {
            body += &String::from_utf8_lossy(&frame.payload);
        }
        if frame.id == id && frame.flags & END_STREAM != 0 {
            return Ok(body);
        }
    }
}

pub fn read(stream: &mut impl Read) -> io::Result<Frame> {
    let mut head = [0; 9];
    stream.read_exact(&mut head)?;
    let [a, b, c, kind, flags, id @ ..] = head;
    let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
    stream.read_exact(&mut payload).map(|()| Frame { kind, flags, id: u32::from_be_bytes(id), payload })
}

/// A string of HPACK, not compressed.
fn literal(text: &str) -> Vec<u8> {
    let mut bytes = vec![text.len().min(127) as u8];
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            bytes.push(rest as u8 | 128);
            rest >>= 7;
        }
        bytes.push(rest as u8);
    }
    [&bytes, text.as_bytes()].concat()
}
