//! Scans a request's target and headers, and writes them out for a hash or a person.

use std::ops::Range;

use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::gate::Permit;
use crate::policy::{Refusal, Request, is_credential, is_login_header};
use crate::scan::blot;

const HIDDEN: &[u8] = b"[hidden]";
/// These change when a client tries again. They are dropped from a held request, so that its next try is the same.
const OF_ONE_TRY: [&str; 8] = [
    "amz-sdk-invocation-id",
    "amz-sdk-request",
    "baggage",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "x-request-id",
    "x-stainless-retry-count",
];

pub fn screen(permit: &Permit, head: &mut Parts) -> Result<(), Refusal> {
    // The gate has scanned the path, to know whether it may log it.
    let is_clean = |asked: &Request| asked.masked_path.is_none() && asked.path == target(head);
    if !permit.ask().request().is_some_and(is_clean) {
        screen_target(permit, head)?;
    }
    screen_headers(permit, &mut head.headers)
}

fn screen_target(permit: &Permit, head: &mut Parts) -> Result<(), Refusal> {
    let (mut text, lexicon) = (target(head).as_bytes().to_vec(), permit.lexicon());
    let forwarded = forwarded_values(permit, head);
    forwarded.iter().for_each(|value| text[value.clone()].fill(b'&'));
    let scan = lexicon.scan(&text);
    if permit.judge(&scan, "url")? {
        scan.found.iter().for_each(|found| blot(&mut text, 0, found));
        forwarded
            .into_iter()
            .for_each(|value| text[value.clone()].copy_from_slice(&target(head).as_bytes()[value]));
        head.uri = text.try_into().map_err(|_| Refusal::bad_request("the URL cannot be redacted"))?;
    }
    Ok(())
}

pub fn screen_trailers(permit: &Permit, trailers: &mut HeaderMap) -> Result<(), Refusal> {
    permit.strip(trailers);
    screen_headers(permit, trailers)?;
    permit.add_to_excerpt(&[b"\n", &lines(trailers, |name| is_forwarded(permit, name))[..]].concat());
    Ok(())
}

pub fn size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len()).sum()
}

/// HTTP/2 has the host in no header.
pub fn whole_size(permit: &Permit, head: &Parts) -> usize {
    let host = permit.ask().host().name().filter(|_| !head.headers.contains_key(HOST));
    head.method.as_str().len() + host.map_or(0, str::len) + target(head).len() + size(&head.headers)
}

pub fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("", |target| target.as_str())
}

/// Without the agent's own credentials, which no scan would know.
pub fn shown(permit: &Permit, head: &Parts) -> Vec<u8> {
    let mut target = target(head).as_bytes().to_vec();
    forwarded_values(permit, head)
        .into_iter()
        .rev()
        .for_each(|value| drop(target.splice(value, HIDDEN.iter().copied())));
    let is_hidden = |name: &HeaderName| {
        is_forwarded(permit, name) || is_credential(name.as_str()) || is_login_header(name.as_str())
    };
    [head.method.as_str().as_bytes(), b" ", &target, b"\n", &lines(&head.headers, is_hidden), b"\n"].concat()
}

/// In the order of their names, and one name's in the order in which they came.
pub fn lines(headers: &HeaderMap, is_hidden: impl Fn(&HeaderName) -> bool) -> Vec<u8> {
    let mut headers: Vec<_> = headers.iter().collect();
    headers.sort_by_key(|(name, _)| name.as_str());
    let line = |(name, value): (&HeaderName, &HeaderValue)| {
        [name.as_ref(), &b": "[..], if is_hidden(name) { HIDDEN } else { value.as_bytes() }, b"\n"].concat()
    };
    headers.into_iter().flat_map(line).collect()
}

/// Unless the agent has signed the request itself, and so perhaps these too.
pub fn drop_those_of_one_try(headers: &mut HeaderMap) {
    let signed =
        headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
    OF_ONE_TRY.iter().filter(|name| !signed.contains(*name)).for_each(|name| drop(headers.remove(*name)));
}

fn screen_headers(permit: &Permit, headers: &mut HeaderMap) -> Result<(), Refusal> {
    // In one scan, with a NUL between them, which no encoding runs across.
    let mut text = Vec::with_capacity(size(headers));
    for (name, value) in headers.iter().filter(|(name, _)| !is_forwarded(permit, name)) {
        [name.as_ref(), &b": "[..], value.as_bytes(), b"\0"]
            .iter()
            .for_each(|part| text.extend_from_slice(part));
    }
    let scan = permit.lexicon().scan(&text);
    if !permit.judge(&scan, "header")? {
        return Ok(());
    }
    scan.found.iter().for_each(|found| blot(&mut text, 0, found));
    let (mut lines, mut telling) = (text.split(|byte| *byte == 0), Vec::new());
    for (name, value) in headers.iter_mut().filter(|(name, _)| !is_forwarded(permit, name)) {
        let masked =
            lines.next().and_then(|line| line.strip_prefix(name.as_str().as_bytes())?.strip_prefix(b": "));
        match masked.and_then(|masked| HeaderValue::from_bytes(masked).ok()) {
            Some(masked) => *value = masked,
            None => telling.push(name.clone()),
        }
    }
    telling.into_iter().for_each(|name| drop(headers.remove(name)));
    Ok(())
}

/// In a rollout nothing is stripped, and what would have been is no finding.
fn is_forwarded(permit: &Permit, name: &HeaderName) -> bool {
    permit.entry().terms.forwards(name.as_str()) || (!permit.is_enforced() && is_login_header(name.as_str()))
}

/// `forward_headers` names query parameters too.
fn forwarded_values(permit: &Permit, head: &Parts) -> Vec<Range<usize>> {
    let (terms, mut start, mut values) = (&permit.entry().terms, head.uri.path().len() + 1, Vec::new());
    for pair in head
        .uri
        .query()
        .into_iter()
        .filter(|_| !terms.forward_headers.is_empty())
        .flat_map(|query| query.split('&'))
    {
        let name =
            pair.split_once('=').map(|(name, _)| name).filter(|name| terms.forwards(&name.to_lowercase()));
        values.extend(name.map(|name| start + name.len() + 1..start + pair.len()));
        start += pair.len() + 1;
    }
    values
}
