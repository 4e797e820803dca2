//! Signature Version 4, in place of the one that an SDK made with worthless keys.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::scope::{HOME_REGION, named_by, takes_client_scope};
use super::{ClientScope, Keys, Scope};

const PAYLOAD: &str = "x-amz-content-sha256";
/// Beside `x-amz-*`. Nothing on the way changes these.
const SIGNED: &[&str] = &["content-md5", "content-type", "date", "host", "range"];
/// As headers, or in the query of a presigned URL.
const OLD_SIGNATURE: &[&str] = &[
    "x-amz-algorithm",
    "x-amz-credential",
    "x-amz-date",
    "x-amz-expires",
    "x-amz-region-set",
    "x-amz-s3session-token",
    "x-amz-security-token",
    "x-amz-signature",
    "x-amz-signedheaders",
];
/// Python's SDK still presigns for S3 in version 2. To any other service these may mean something else.
const OLD_SIGNATURE_V2: &[&str] = &["AWSAccessKeyId", "Expires", "Signature"];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

impl Scope {
    /// S3 takes a payload unsigned, and a hash that the client states is for AWS to check.
    pub fn needs_body(&self, head: &Parts) -> bool {
        !head.headers.contains_key(PAYLOAD) && self.at(head).is_ok_and(|(_, service)| service != "s3")
    }

    pub fn sign(&self, keys: &Keys, head: &mut Parts, body: &[u8], now: SystemTime) -> Result<(), String> {
        let (region, service) = self.at(head)?;
        remove_old_signature(head, service == "s3")?;
        let mut settings = SigningSettings::default();
        let mut path = head.uri.path().to_owned();
        if service == "s3" {
            // To S3, `a//b` and `a/b` are two keys.
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            path = path.split('/').map(encoded_once).collect::<Vec<_>>().join("/");
            head.headers.entry(PAYLOAD).or_insert(HeaderValue::from_static("UNSIGNED-PAYLOAD"));
        }
        let payload = stated_payload(&head.headers)?.unwrap_or(SignableBody::Bytes(body));
        let headers = signed_headers(&head.headers)?.into_iter();
        let target = format!("{path}?{}", head.uri.query().unwrap_or_default());

        let Keys { id, secret, session_token } = keys;
        let session_token = session_token.as_ref().map(|token| token.expose().into());
        let identity = Credentials::new(id.expose(), secret.expose(), session_token, None, "egressd").into();
        let params = SigningParams::builder().identity(&identity).region(&region).name(&service);
        let params = params.time(now).settings(settings).build().map_err(|error| error.to_string())?;
        let signed = SignableRequest::new(head.method.as_str(), target, headers, payload)
            .and_then(|request| sign(request, &params.into()))
            .map_err(|error| format!("the request cannot be signed: {error}"))?;

        for header in signed.into_parts().0.into_parts().0 {
            let mut value = HeaderValue::try_from(header.value()).map_err(|error| error.to_string())?;
            value.set_sensitive(true);
            head.headers.insert(header.name(), value);
        }
        Ok(())
    }

    /// The region and the service.
    fn at(&self, head: &Parts) -> Result<(String, String), String> {
        let authority = head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let host = authority.split(':').next().unwrap_or_default();
        let named = named_by(host);
        let stated = head.extensions.get::<ClientScope>().filter(|_| takes_client_scope(host));
        let lacks = |key| format!("{authority} names no {key} of AWS; give the source a `{key}`");
        let service = self
            .service
            .as_deref()
            .or(stated.map(|scope| &*scope.service))
            .or(named.service)
            .ok_or_else(|| lacks("service"))?;
        let region = named
            .region
            .or(stated.map(|scope| &*scope.region))
            .or(self.region.as_deref())
            .or(named.service.and(Some(HOME_REGION)));
        Ok((region.ok_or_else(|| lacks("region"))?.into(), service.into()))
    }
}

fn remove_old_signature(head: &mut Parts, is_s3: bool) -> Result<(), String> {
    for name in OLD_SIGNATURE.iter().chain([&AUTHORIZATION.as_str()]) {
        head.headers.remove(*name);
    }
    let is_old = |pair: &&str| {
        let name = percent_decode_str(pair.split('=').next().unwrap_or_default()).decode_utf8_lossy();
        OLD_SIGNATURE.iter().any(|old| name.eq_ignore_ascii_case(old))
            || (is_s3 && OLD_SIGNATURE_V2.contains(&&*name))
    };
    let (old, kept): (Vec<_>, Vec<_>) = head.uri.query().unwrap_or_default().split('&').partition(is_old);
    if !old.is_empty() {
        let target =
            format!("{}{}{}", head.uri.path(), if kept.is_empty() { "" } else { "?" }, kept.join("&"));
        head.uri = Uri::try_from(target).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn stated_payload(headers: &HeaderMap) -> Result<Option<SignableBody<'static>>, String> {
    match headers.get(PAYLOAD).map(|value| String::from_utf8_lossy(value.as_bytes())) {
        Some(stated) if stated.starts_with("STREAMING-AWS4-") => Err("the client signs each chunk of the body \
            (aws-chunked), which the gateway cannot sign again; turn off its payload signing or chunked encoding"
            .into()),
        stated => Ok(stated.map(|stated| SignableBody::Precomputed(stated.into()))),
    }
}

fn signed_headers(headers: &HeaderMap) -> Result<Vec<(&str, &str)>, String> {
    let headers = headers.iter().map(|(name, value)| (name.as_str(), str::from_utf8(value.as_bytes())));
    headers
        .filter(|(name, _)| name.starts_with("x-amz-") || SIGNED.contains(name))
        .map(|(name, value)| Ok((name, value.map_err(|_| "a header that must be signed is not UTF-8")?)))
        .collect()
}

fn encoded_once(segment: &str) -> String {
    percent_encode(&percent_decode_str(segment).collect::<Vec<_>>(), RESERVED).to_string()
}
