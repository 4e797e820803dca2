//! Passes each message of a WebSocket through a sieve of its own, and frames it anew. The format is in RFC 6455.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{HOLD, Sieve};
use crate::policy::{Reason, Refusal};
use crate::scan::Pace;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const CLOSE: u8 = 8;
const MAX_CONTROL: u64 = 125;
const POLICY_VIOLATION: u16 = 1008;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MessageKind {
    Text,
    Binary,
    /// A ping, a pong or a close.
    Control,
}

/// No extension may have been agreed on.
pub struct Messages<F, S> {
    sieve_for: F,
    unread: BytesMut,
    frame: Option<Header>,
    message: Option<Message<S>>,
    /// A ping or a close, which may come between a message's fragments.
    control: Option<Message<S>>,
}

#[derive(Clone, Copy)]
struct Header {
    first: u8,
    left: u64,
    /// Turned so that it begins at the next byte.
    key: Option<[u8; 4]>,
}

struct Message<S> {
    opcode: u8,
    key: Option<[u8; 4]>,
    sieve: Option<S>,
    cleared: BytesMut,
}

impl<F: FnMut(MessageKind) -> Option<S> + Send + Unpin + 'static, S: Sieve> Messages<F, S> {
    pub fn new(sieve_for: F) -> Self {
        Self { sieve_for, unread: BytesMut::new(), frame: None, message: None, control: None }
    }

    /// None until it has come whole.
    fn read_header(&mut self) -> Result<Option<Header>, Refusal> {
        let Some((header, rest)) = parse(&self.unread) else { return Ok(None) };
        self.unread.advance(self.unread.len() - rest);
        let (opcode, is_control) = (header.first & 0x0f, header.first & CONTROL != 0);
        let is_in_order = match is_control {
            true => header.first & FINAL != 0 && header.left <= MAX_CONTROL,
            false => (opcode == CONTINUATION) == self.message.is_some(),
        };
        if !is_in_order || header.first & RESERVED != 0 {
            return Err(Refusal::new(
                Reason::Unscannable,
                "a WebSocket frame is malformed, or compressed although that was not agreed",
            ));
        }
        if opcode != CONTINUATION {
            let kind = match opcode {
                TEXT => MessageKind::Text,
                _ if is_control => MessageKind::Control,
                _ => MessageKind::Binary,
            };
            let message =
                Message { opcode, key: header.key, sieve: (self.sieve_for)(kind), cleared: BytesMut::new() };
            *(if is_control { &mut self.control } else { &mut self.message }) = Some(message);
        }
        Ok(Some(header))
    }
}

impl<F: FnMut(MessageKind) -> Option<S> + Send + Unpin + 'static, S: Sieve> Sieve for Messages<F, S> {
    /// A message that is cut off is dropped.
    fn pass(&mut self, piece: Bytes, _: Pace) -> Result<Bytes, Refusal> {
        self.unread.extend_from_slice(&piece);
        let mut out = BytesMut::new();
        while let Some(mut frame) =
            self.frame.take().map_or_else(|| self.read_header(), |frame| Ok(Some(frame)))?
        {
            let mut part = self.unread.split_to(frame.left.min(self.unread.len() as u64) as usize);
            frame.left -= part.len() as u64;
            frame.key.iter_mut().for_each(|key| apply(key, &mut part));
            let slot = if frame.first & CONTROL == 0 { &mut self.message } else { &mut self.control };
            let is_last = frame.left == 0 && frame.first & FINAL != 0;
            slot.iter_mut().try_for_each(|message| message.pass(part.split().freeze(), is_last, &mut out))?;
            slot.take_if(|_| is_last);
            if frame.left > 0 {
                self.frame = Some(frame);
                break;
            }
        }
        Ok(out.freeze())
    }
}

impl<S: Sieve> Message<S> {
    fn pass(&mut self, part: Bytes, is_last: bool, out: &mut BytesMut) -> Result<(), Refusal> {
        match &mut self.sieve {
            Some(sieve) => self
                .cleared
                .extend_from_slice(&sieve.pass(part, if is_last { Pace::End } else { Pace::More })?),
            None => self.cleared.extend_from_slice(&part),
        }
        if !is_last && self.cleared.len() < HOLD {
            return Ok(());
        }
        let first = std::mem::replace(&mut self.opcode, CONTINUATION) | if is_last { FINAL } else { 0 };
        write_frame(first, self.key, self.cleared.split(), out);
        Ok(())
    }
}

/// A server's last text message, and a close frame which says that a policy was broken.
pub fn closing_frames(text: &str, reason: &str) -> Bytes {
    let mut out = BytesMut::new();
    write_frame(FINAL | TEXT, None, text.into(), &mut out);
    let status = [&POLICY_VIOLATION.to_be_bytes(), reason.as_bytes()].concat();
    write_frame(FINAL | CLOSE, None, status[..].into(), &mut out);
    out.freeze()
}

fn write_frame(first: u8, key: Option<[u8; 4]>, mut payload: BytesMut, out: &mut BytesMut) {
    let masked = if key.is_some() { 0x80 } else { 0 };
    out.put_u8(first);
    match payload.len() {
        length @ ..126 => out.put_u8(masked | length as u8),
        length @ ..0x1_0000 => out.extend([masked | 126].into_iter().chain((length as u16).to_be_bytes())),
        length => out.extend([masked | 127].into_iter().chain((length as u64).to_be_bytes())),
    }
    if let Some(mut key) = key {
        out.extend(key);
        apply(&mut key, &mut payload);
    }
    out.extend_from_slice(&payload);
}

/// Also returns how many bytes follow the header.
fn parse(mut bytes: &[u8]) -> Option<(Header, usize)> {
    let [first, second] = bytes.try_get_u16().ok()?.to_be_bytes();
    let left = match second & 0x7f {
        126 => bytes.try_get_u16().ok()?.into(),
        127 => bytes.try_get_u64().ok()?,
        length => length.into(),
    };
    let key = if second & 0x80 == 0 { None } else { Some(bytes.try_get_u32().ok()?.to_be_bytes()) };
    Some((Header { first, left, key }, bytes.len()))
}

fn apply(key: &mut [u8; 4], bytes: &mut [u8]) {
    let (fours, rest) = bytes.as_chunks_mut();
    fours
        .iter_mut()
        .for_each(|four| *four = (u32::from_ne_bytes(*four) ^ u32::from_ne_bytes(*key)).to_ne_bytes());
    rest.iter_mut().zip(*key).for_each(|(byte, key)| *byte ^= key);
    key.rotate_left(rest.len());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::payload::Scanning;

    #[test]
    fn an_unfinished_message_is_held_until_it_has_a_mebibyte() {
        let mut messages = Messages::new(|_| None::<Scanning>);
        let mut pass = |bytes: Vec<u8>| messages.pass(bytes.into(), Pace::More).unwrap().len();
        let header = [&[FINAL | TEXT, 127][..], &(2u64 << 20).to_be_bytes()].concat();
        assert_eq!([header, vec![0; (1 << 20) - 1], vec![0]].map(&mut pass), [0, 0, 10 + (1 << 20)]);
    }
}
