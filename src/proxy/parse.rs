//! Reduces a request to what policy judges, and refuses what could be read in two ways.

use http::header::{HOST, UPGRADE};
use http::uri::{self, PathAndQuery};
use http::{Method, Request, Uri};
use hyper::body::Body;

use super::headers;
use crate::policy::{self, Ask, Authority, BodySize, Destination, Refusal, Scheme};

const MAX_METHOD: usize = 32;

/// The `user:password` of a request's URL, among its extensions.
#[derive(Clone)]
pub struct UserInfo(pub String);

/// Leaves the request with only the path and query that were judged as its URL.
pub fn ask(request: &mut Request<impl Body>, inside: Option<&(Scheme, Destination)>) -> Result<Ask, Refusal> {
    if request.method() == Method::CONNECT {
        return connect(request, inside.is_some()).map(Ask::Connect);
    }
    if request.method().as_str().len() > MAX_METHOD {
        return Err(Refusal::bad_request("the method is over 32 characters"));
    }
    if !headers::has_plain_framing(request.headers()) {
        return Err(Refusal::bad_request("the only Transfer-Encoding allowed is chunked"));
    }
    let (user_info, in_url) = request.uri().authority().map(split_user_info).transpose()?.unzip();
    let (scheme, destination, in_url) = match (inside, request.uri().scheme_str(), in_url) {
        (Some((scheme, destination)), _, in_url) => (*scheme, destination.clone(), in_url),
        (None, Some(scheme), Some(authority)) => {
            let scheme: Scheme = scheme.parse().map_err(Refusal::bad_request)?;
            (scheme, authority.or_port(scheme.default_port()), None)
        }
        (None, ..) => {
            return Err(Refusal::bad_request("this is a proxy: set HTTP_PROXY to it, and ask for a URL"));
        }
    };
    let target = target(request.method(), request.uri())?;
    let asked = policy::Request {
        also_named: [host_header(request)?, in_url],
        body: match request.body().size_hint().exact() {
            _ if request.body().is_end_stream() => BodySize::Known(0),
            Some(size) => BodySize::Known(size),
            None => BodySize::Streamed,
        },
        websocket: request.method() == Method::GET
            && request.body().is_end_stream()
            && headers::has_token(request.headers(), UPGRADE, "websocket"),
        doh: policy::is_doh_request(target.path(), target.query(), request.headers()),
        ..policy::Request::plain(scheme, destination, request.method().clone(), target.path())
    };
    *request.uri_mut() = target.into();
    if let Some(user_info) = user_info.flatten() {
        request.extensions_mut().insert(user_info);
    }
    Ok(Ask::Request(asked))
}

fn connect(request: &Request<impl Body>, is_nested: bool) -> Result<Destination, Refusal> {
    if is_nested {
        return Err(Refusal::bad_request("CONNECT is not allowed inside a tunnel"));
    }
    let is_bare = request.uri().scheme().is_none() && request.body().is_end_stream();
    let authority = request.uri().authority().filter(|_| is_bare).map(|authority| parse(authority.as_str()));
    match authority.transpose()? {
        Some(Authority { host, port: Some(port) }) => Ok(Destination { host, port }),
        _ => Err(Refusal::bad_request("CONNECT takes a host and a port, and no body")),
    }
}

fn split_user_info(authority: &uri::Authority) -> Result<(Option<UserInfo>, Authority), Refusal> {
    let (user_info, authority) =
        Authority::with_user_info(authority.as_str()).map_err(Refusal::bad_request)?;
    Ok((user_info.map(|text| UserInfo(text.into())), authority))
}

fn target(method: &Method, uri: &Uri) -> Result<PathAndQuery, Refusal> {
    let target = match uri.path_and_query() {
        // Before a fragment, an empty path only reads as a slash, and would be sent as nothing.
        Some(target) if target == "/" => Some(PathAndQuery::from_static("/")),
        Some(target) if target.as_str().starts_with('/') => Some(target.clone()),
        Some(target) if target == "*" && method == Method::OPTIONS => Some(target.clone()),
        Some(target) if target.as_str().starts_with('?') => format!("/{}", target.as_str()).parse().ok(),
        _ => None,
    };
    target.ok_or_else(|| Refusal::bad_request("the path must start with /"))
}

fn host_header(request: &Request<impl Body>) -> Result<Option<Authority>, Refusal> {
    let mut values = request.headers().get_all(HOST).iter();
    match (values.next(), values.next()) {
        (Some(_), Some(_)) => Err(Refusal::bad_request("there is more than one Host header")),
        (value, _) => value.map(|value| parse(&String::from_utf8_lossy(value.as_bytes()))).transpose(),
    }
}

fn parse(authority: &str) -> Result<Authority, Refusal> {
    authority.parse().map_err(Refusal::bad_request)
}
