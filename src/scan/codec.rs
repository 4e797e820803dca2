//! The decompressors, behind one face.

use brotli::enc::StandardAlloc;
use brotli::{BrotliDecompressStream, BrotliResult, BrotliState};
use flate2::{Decompress, FlushDecompress, Status};
use zstd::stream::raw::{self, DParameter, InBuffer, Operation, OutBuffer};

use super::Unscannable;
use super::chunks::Chunks;

/// As RFC 9659 has it for HTTP.
pub const MAX_ZSTD_WINDOW_LOG: u32 = 23;
const MAX_DECLARED: usize = 3;
pub const PIECE: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Gzip,
    /// With zlib's header, or as some clients send it, without.
    Deflate,
    BareDeflate,
    Brotli,
    Zstd,
    /// S3's framing, which would otherwise cut up what is inside.
    AwsChunks,
}

pub enum Decoder {
    Flate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(raw::Decoder<'static>),
    AwsChunks(Chunks),
}

pub struct Step {
    pub read: usize,
    pub written: usize,
    /// None while there is more.
    pub end: Option<Result<(), Unscannable>>,
}

impl Coding {
    /// About what its decoder takes, once it has put out this many bytes.
    pub fn memory(self, written: usize) -> usize {
        let (tables, window) = match self {
            Self::Zstd => (256 << 10, 1 << MAX_ZSTD_WINDOW_LOG),
            Self::Brotli => (256 << 10, 16 << 20),
            _ => (16 << 10, 32 << 10),
        };
        tables + written.min(window)
    }

    /// From the values of `Content-Encoding`.
    pub fn list<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Self>, Unscannable> {
        let mut codings = Vec::new();
        for name in values.into_iter().flat_map(|value| value.split(|byte| *byte == b',')) {
            codings.push(match &name.trim_ascii().to_ascii_lowercase()[..] {
                b"aws-chunked" => Self::AwsChunks,
                // Some clients name a charset here.
                b"" | b"identity" | b"utf-8" | b"utf8" | b"none" => continue,
                b"gzip" | b"x-gzip" => Self::Gzip,
                b"deflate" => Self::Deflate,
                b"br" => Self::Brotli,
                b"zstd" => Self::Zstd,
                _ => return Err(Unscannable::UnknownCoding),
            });
        }
        codings.sort_by_key(|coding| *coding == Self::AwsChunks);
        if codings.len() > MAX_DECLARED { Err(Unscannable::TooDeep) } else { Ok(codings) }
    }
}

/// As much as can be read, up to `most` bytes, and whether that was all of it.
pub fn decode(bytes: &[u8], codings: &[Coding], most: usize) -> (Vec<u8>, bool) {
    let Some((outer, inner)) = codings.split_last() else {
        return (bytes[..bytes.len().min(most)].into(), bytes.len() <= most);
    };
    let (mut rest, mut plain, mut piece) = (bytes, Vec::new(), vec![0; PIECE]);
    let mut decoder = Decoder::new(*outer, rest);
    let is_whole = loop {
        let Step { read, written, end } = decoder.step(rest, &mut piece);
        plain.extend(&piece[..written]);
        rest = &rest[read..];
        match end {
            Some(Ok(())) if rest.is_empty() => break true,
            _ if plain.len() > most || read + written == 0 => break false,
            Some(Ok(())) => decoder = Decoder::new(*outer, rest),
            Some(Err(_)) => break false,
            None => {}
        }
    };
    let (plain, is_inner_whole) = decode(&plain, inner, most);
    (plain, is_whole && is_inner_whole)
}

impl Decoder {
    /// `start` has the stream's first two bytes, if it has that many.
    pub fn new(coding: Coding, start: &[u8]) -> Self {
        let has_header = start
            .first_chunk()
            .is_some_and(|head| head[0] & 0x8f == 8 && u16::from_be_bytes(*head) % 31 == 0);
        match coding {
            Coding::Gzip => Self::Flate(Decompress::new_gzip(15)),
            Coding::Deflate => Self::Flate(Decompress::new(has_header)),
            Coding::BareDeflate => Self::Flate(Decompress::new(false)),
            Coding::AwsChunks => Self::AwsChunks(Chunks::default()),
            Coding::Brotli => {
                let memory = StandardAlloc::default();
                Self::Brotli(BrotliState::new_strict(memory, memory, memory).into())
            }
            Coding::Zstd => {
                let mut decoder = raw::Decoder::new().expect("only a lack of memory fails this");
                decoder
                    .set_parameter(DParameter::WindowLogMax(MAX_ZSTD_WINDOW_LOG))
                    .expect("it is within bounds");
                Self::Zstd(decoder)
            }
        }
    }

    pub fn step(&mut self, input: &[u8], output: &mut [u8]) -> Step {
        let broken = Some(Err(Unscannable::Broken));
        match self {
            Self::Flate(flate) => {
                let before = (flate.total_in(), flate.total_out());
                let end = flate.decompress(input, output, FlushDecompress::None);
                let end = end.map_or(broken, |status| (status == Status::StreamEnd).then_some(Ok(())));
                Step {
                    read: (flate.total_in() - before.0) as usize,
                    written: (flate.total_out() - before.1) as usize,
                    end,
                }
            }
            Self::AwsChunks(chunks) => chunks.step(input, output),
            Self::Brotli(state) => {
                let (mut read, mut written) = (0, 0);
                let (left, room) = (&mut input.len(), &mut output.len());
                let end = match BrotliDecompressStream(
                    left,
                    &mut read,
                    input,
                    room,
                    &mut written,
                    output,
                    &mut 0,
                    state,
                ) {
                    BrotliResult::ResultSuccess => Some(Ok(())),
                    BrotliResult::ResultFailure => broken,
                    BrotliResult::NeedsMoreInput | BrotliResult::NeedsMoreOutput => None,
                };
                Step { read, written, end }
            }
            Self::Zstd(zstd) => {
                let (mut input, mut output) = (InBuffer::around(input), OutBuffer::around(output));
                let end = match zstd.run(&mut input, &mut output) {
                    Ok(wanted) => (wanted == 0).then_some(Ok(())),
                    Err(error) if error.to_string().contains("too much memory") => {
                        Some(Err(Unscannable::TooWide))
                    }
                    Err(_) => broken,
                };
                Step { read: input.pos(), written: output.pos(), end }
            }
        }
    }
}
