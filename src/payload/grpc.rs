//! Scans the messages of gRPC, gRPC-Web and Connect, each of which goes on as soon as it is whole.

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::{HOLD, Scanning, Sieve};
use crate::gate::Permit;
use crate::policy::Refusal;
use crate::scan::{Coding, Pace};

/// A byte of flags, and the length.
const PREFIX: usize = 5;

pub struct Envelopes<F, S> {
    sieve_for: F,
    prefix: Vec<u8>,
    /// With how much of it is still to come.
    message: Option<(S, usize)>,
    cleared: BytesMut,
}

pub enum Content {
    Message { is_compressed: bool },
    Other,
}

/// None unless the headers say that the body is in envelopes.
pub fn scanning(permit: &Permit, headers: &HeaderMap) -> Option<impl Sieve + use<>> {
    let kind = headers.get(CONTENT_TYPE)?.to_str().ok()?.to_ascii_lowercase();
    let is_enveloped = (kind.starts_with("application/grpc") && !kind.contains("-text"))
        || kind.starts_with("application/connect+");
    let named =
        ["grpc-encoding", "connect-content-encoding"].into_iter().flat_map(|name| headers.get_all(name));
    let (permit, codings) =
        (is_enveloped.then(|| permit.clone())?, Coding::list(named.map(|value| value.as_bytes())));
    Some(Envelopes::new(move |content| match content {
        Content::Message { is_compressed: true } => {
            Scanning::new(&permit, "message", codings.as_deref().map_err(|fault| *fault))
        }
        Content::Message { .. } => Scanning::new(&permit, "message", Ok(&[])),
        Content::Other => Scanning::new(&permit, "body", Ok(&[])),
    }))
}

impl<F: Fn(Content) -> Result<S, Refusal>, S> Envelopes<F, S> {
    pub fn new(sieve_for: F) -> Self {
        Self { sieve_for, prefix: Vec::new(), message: None, cleared: BytesMut::new() }
    }

    /// Takes what there is of the next prefix.
    fn begin(&mut self, piece: &mut Bytes) -> Result<(), Refusal> {
        self.prefix.extend(piece.split_to(piece.len().min(PREFIX - self.prefix.len())));
        match self.prefix[..] {
            [flag @ (0 | 1), a, b, c, d] => {
                let sieve = (self.sieve_for)(Content::Message { is_compressed: flag == 1 })?;
                self.message = Some((sieve, u32::from_be_bytes([a, b, c, d]) as usize));
                self.cleared.extend(self.prefix.drain(..));
            }
            [0 | 1, ..] => {}
            // It is not what it claims to be, so the rest is scanned as any body is.
            _ => {
                *piece = [&std::mem::take(&mut self.prefix), &piece[..]].concat().into();
                self.message = Some(((self.sieve_for)(Content::Other)?, usize::MAX));
            }
        }
        Ok(())
    }
}

impl<F: Fn(Content) -> Result<S, Refusal> + Send + Unpin + 'static, S: Sieve> Sieve for Envelopes<F, S> {
    fn pass(&mut self, mut piece: Bytes, pace: Pace) -> Result<Bytes, Refusal> {
        let mut whole = 0;
        loop {
            if self.message.is_none() && !piece.is_empty() {
                self.begin(&mut piece)?;
            }
            let Some((scanning, left)) = &mut self.message else { break };
            let part = piece.split_to(piece.len().min(*left));
            *left -= part.len();
            self.cleared.extend_from_slice(&scanning.pass(part, if *left == 0 { Pace::End } else { pace })?);
            if *left > 0 {
                let is_long = self.cleared.len() - whole >= HOLD || *left > u32::MAX as usize;
                whole = if is_long { self.cleared.len() } else { whole };
                break;
            }
            (self.message, whole) = (None, self.cleared.len());
        }
        if pace == Pace::End {
            self.cleared.extend(self.prefix.drain(..));
            whole = self.cleared.len();
        }
        Ok(self.cleared.split_to(whole).freeze())
    }

    fn trailers(&mut self, trailers: &mut HeaderMap) -> Result<(), Refusal> {
        (self.sieve_for)(Content::Other)?.trailers(trailers)
    }
}
