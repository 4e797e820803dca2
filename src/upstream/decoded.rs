//! Decompresses a response that has to be read. It goes on decompressed.

use std::io;
use std::pin::Pin;

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::io::{AsyncRead, BufReader};
use tokio_util::io::{ReaderStream, StreamReader};

use super::inject::GRPC_ENCODING;
use crate::gate::{Permit, Refused};
use crate::policy::Refusal;
use crate::scan::{Coding, MAX_ZSTD_WINDOW_LOG};

const PIECE: usize = 32 << 10;

pub type AnyBody = UnsyncBoxBody<Bytes, Refused>;

/// The entry's cap holds for what comes out, too.
pub fn decoded(
    permit: &Permit,
    headers: &mut HeaderMap,
    body: AnyBody,
    unreadable: fn(&Permit) -> Refusal,
) -> Result<AnyBody, Refusal> {
    let codings = Coding::list(headers.get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes()));
    let codings = codings.ok().filter(|codings| codings.is_empty() || !headers.contains_key(CONTENT_RANGE));
    let codings = codings.filter(|_| headers.get(GRPC_ENCODING).is_none_or(|name| name == "identity"));
    let codings = codings.ok_or_else(|| unreadable(permit))?;
    if codings.is_empty() {
        return Ok(body);
    }
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);

    let mut reader: Pin<Box<dyn AsyncRead + Send>> =
        Box::pin(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    for coding in codings.iter().rev() {
        let packed = BufReader::new(reader);
        reader = match coding {
            Coding::Gzip => Box::pin(every_member(GzipDecoder::new(packed), GzipDecoder::multiple_members)),
            Coding::Zstd => {
                let decoder =
                    ZstdDecoder::with_params(packed, &[DParameter::window_log_max(MAX_ZSTD_WINDOW_LOG)]);
                Box::pin(every_member(decoder, ZstdDecoder::multiple_members))
            }
            Coding::Deflate | Coding::BareDeflate => Box::pin(ZlibDecoder::new(packed)),
            // S3 repeats it of an object that was uploaded so, and frames nothing.
            Coding::AwsChunks => Box::pin(packed),
            Coding::Brotli => Box::pin(BrotliDecoder::new(packed)),
        };
    }
    let (mut room, permit, mut size) = (permit.room_in_memory(), permit.clone(), 0);
    // Only what the last decoder puts out is seen.
    let unseen: usize = codings[1..].iter().map(|coding| coding.memory(usize::MAX)).sum();
    let frames = ReaderStream::with_capacity(reader, PIECE).map(move |piece| {
        let piece = piece.map_err(|_| permit.refuse(unreadable(&permit)))?;
        size += piece.len() as u64;
        let checked = permit.entry().terms.check_response(permit.ask().host(), size);
        let checked = checked.and_then(|()| room.resize(unseen + codings[0].memory(size as usize)));
        checked.map(|()| Frame::data(piece)).map_err(|refusal| permit.refuse(refusal))
    });
    Ok(StreamBody::new(frames).boxed_unsync())
}

fn every_member<D>(mut decoder: D, set: fn(&mut D, bool)) -> D {
    set(&mut decoder, true);
    decoder
}
