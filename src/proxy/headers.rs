//! The headers that belong to one connection, and do not cross to the next.

use http::header::{
    CONNECTION, CONTENT_LENGTH, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue};

pub fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|found| found.eq_ignore_ascii_case(token.as_bytes()))
}

/// Whether the body is sent as it is, or chunked once. Any other coding would be lost in framing it anew.
pub fn has_plain_framing(headers: &HeaderMap) -> bool {
    let mut codings = tokens(headers, TRANSFER_ENCODING);
    codings.next().is_none_or(|only| only.eq_ignore_ascii_case(b"chunked") && codings.next().is_none())
}

/// Afterwards at most one `Content-Length` frames the body; hyper chunks it otherwise.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let named =
        tokens(headers, CONNECTION).filter(|token| *token != b"keep-alive").flat_map(HeaderName::from_bytes);
    let present = headers.keys().filter(|name| is_hop_by_hop(name)).cloned();
    for name in named.chain(present).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Leaves one `Content-Length` where an origin has repeated it, which an HTTP/2 client would take for an error.
/// hyper has already refused a body whose lengths differ.
pub fn keep_one_length(headers: &mut HeaderMap) {
    if tokens(headers, CONTENT_LENGTH).nth(1).is_none() {
        return;
    }
    let first =
        tokens(headers, CONTENT_LENGTH).next().and_then(|length| HeaderValue::from_bytes(length).ok());
    if let Some(length) = first {
        headers.insert(CONTENT_LENGTH, length);
    }
}

pub fn upgrade_to_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    [CONNECTION, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE].contains(name)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection" | "http2-settings")
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}
