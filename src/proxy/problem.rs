//! The gateway's own answers: a code, an RFC 9209 `Proxy-Status` and an RFC 9457 body.

use bytes::Bytes;
use http::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, PROXY_AUTHENTICATE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use serde::Serialize;
use serde_json::Value;

use super::Response;
use crate::audit::Id;
use crate::gate::{Permit, Refused};
use crate::policy::{self, Failure, Host, Reason};

/// Stands among stripped header names for a URL's `user:password`.
pub const USER_INFO: &str = "userinfo";
pub const OWN_HEADERS: [HeaderName; 3] = [REASON, STRIPPED, HINT];

const REASON: HeaderName = HeaderName::from_static("egressd-reason");
const STRIPPED: HeaderName = HeaderName::from_static("egressd-stripped");
const HINT: HeaderName = HeaderName::from_static("egressd-hint");
const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");

pub fn status(refused: &Refused) -> StatusCode {
    classify(refused.refusal.reason).0
}

pub fn refusal(refused: &Refused) -> Response {
    let (headers, body) = render(refused);
    let mut response = Response::default();
    (*response.status_mut(), *response.headers_mut()) = (status(refused), headers);
    set_body(&mut response, body);
    response
}

/// Returns a refusal whose body also has a `message`, which is all that gh and git-lfs show of one.
pub fn refusal_with_message(refused: &Refused) -> Response {
    let mut problem: Value = serde_json::from_slice(&render(refused).1).expect("it was written as JSON");
    problem["message"] = format!("egressd: {}", refused.refusal.detail).into();
    let body = Bytes::from(format!("{problem}\n"));
    let mut response = refusal(refused);
    response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    set_body(&mut response, body);
    response
}

/// The same, for a connection on which hyper has given up.
pub fn to_http1_bytes(refused: &Refused) -> Vec<u8> {
    let (headers, body) = render(refused);
    let mut bytes = format!("HTTP/1.1 {}\r\nConnection: close\r\n", status(refused)).into_bytes();
    for (name, value) in &headers {
        let words = name.as_str().split('-').map(|word| word[..1].to_ascii_uppercase() + &word[1..]);
        let name = words.collect::<Vec<_>>().join("-");
        bytes.extend([name.as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    [&bytes[..], b"\r\n", &body].concat()
}

/// The event with which a model's WebSocket reports a failed request.
pub fn websocket_event(refused: &Refused) -> String {
    let error = ModelError::new(refused.refusal.reason.code(), &refused.refusal.detail);
    let status = status(refused).as_u16();
    serde_json::json!({"type": "error", "status": status, "error": error, "id": refused.id}).to_string()
}

/// Tells the agent that its request was changed on the way.
pub fn explain_provider_domains(permit: &Permit, response: &mut Response) {
    let domains = permit.provider_domains();
    if !domains.is_empty() {
        let hint = format!("egressd held the provider's tools to these hosts: {}", domains.join(", "));
        response.headers_mut().insert(HINT, header_text(&hint));
    }
}

/// Tells the client what was stripped from its request, whatever the origin has made of the rest.
pub fn explain_stripping(permit: &Permit, response: &mut Response) {
    let stripped = permit.stripped();
    if stripped.is_empty() {
        return;
    }
    let host = permit.ask().host();
    let has_login = stripped.iter().any(|name| name == USER_INFO || policy::is_login_header(name));
    let to_forward: Vec<_> = stripped
        .iter()
        .map(|name| if name == USER_INFO { "authorization" } else { name.trim_start_matches('?') })
        .collect();
    let forwarding = format!("to let that through, give its entry forward_headers = {to_forward:?}");
    let fix = match permit.brokerage() {
        _ if stripped.iter().all(|name| name.starts_with('?')) => {
            "the gateway's credential took its place".into()
        }
        _ if !has_login => forwarding,
        Ok(Some(_)) => {
            "the host takes only the gateway's credential, which goes over https and on its own entry; \
            `forward_headers` lets through any header but that credential's own"
                .into()
        }
        _ => format!("{forwarding}, or pass --secret NAME@{host}"),
    };
    let names = stripped.join(", ");
    let detail = format!("egressd stripped {names} from the request to {host}; {fix}");
    response.headers_mut().insert(STRIPPED, header_text(&names));
    response.headers_mut().append(HINT, header_text(&detail));

    // A 401 blames the client for credentials that it did send. If others got through, it may be about those.
    let is_misleading = response.status() == StatusCode::UNAUTHORIZED && has_login;
    if is_misleading && permit.entry().terms.forward_headers.is_empty() {
        let body = Problem::new("credentials_stripped", response.status(), &detail, Some(host), permit.id());
        response.headers_mut().remove(CONTENT_ENCODING);
        let body = body.describe_in(response.headers_mut());
        set_body(response, body);
    }
}

#[derive(Serialize)]
struct Problem<'a> {
    title: &'a str,
    status: u16,
    reason: &'a str,
    detail: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a Host>,
    id: Id,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ModelError<'a>>,
}

/// An error where the SDKs of Anthropic, OpenAI and Google look for one.
#[derive(Serialize)]
struct ModelError<'a> {
    r#type: &'a str,
    code: &'a str,
    message: String,
}

impl<'a> ModelError<'a> {
    fn new(code: &'a str, detail: &str) -> Self {
        Self { r#type: "egressd_error", code, message: format!("egressd: {detail}") }
    }
}

impl<'a> Problem<'a> {
    /// With no `type`, RFC 9457 wants the status's own phrase for a title.
    fn new(reason: &'a str, status: StatusCode, detail: &'a str, host: Option<&'a Host>, id: Id) -> Self {
        Self {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            reason,
            detail,
            host,
            id,
            error: None,
        }
    }

    /// Returns the body, having set the headers that describe it.
    fn describe_in(&self, headers: &mut HeaderMap) -> Bytes {
        let body = serde_json::to_string(self).expect("it has only string keys") + "\n";
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert(CONTENT_LENGTH, body.len().into());
        body.into()
    }
}

fn render(Refused { id, host, refusal, is_model_api }: &Refused) -> (HeaderMap, Bytes) {
    let (code, (status, error)) = (refusal.reason.code(), classify(refusal.reason));
    let mut headers = HeaderMap::new();
    headers.insert(REASON, HeaderValue::from_static(code));
    headers.insert(PROXY_STATUS, header_text(&format!("egressd; error={error}; details=\"{code}\"")));
    // Clients drop the body of a refused CONNECT.
    headers.insert(HINT, header_text(&refusal.detail));
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        headers.insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"egressd\""));
    }
    headers.extend(refusal.retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
    let error = is_model_api.then(|| ModelError::new(code, &refusal.detail));
    let problem = Problem { error, ..Problem::new(code, status, &refusal.detail, host.as_ref(), *id) };
    let body = problem.describe_in(&mut headers);
    (headers, body)
}

pub fn set_body(response: &mut Response, body: Bytes) {
    *response.body_mut() = Full::new(body).map_err(|never| match never {}).boxed_unsync();
}

fn header_text(text: &str) -> HeaderValue {
    let printable = text.chars().take(1024).map(|c| if c.is_ascii_graphic() { c } else { ' ' });
    HeaderValue::try_from(printable.collect::<String>()).expect("it is printable ASCII")
}

/// The status, and the RFC 9209 error type.
fn classify(reason: Reason) -> (StatusCode, &'static str) {
    match reason {
        Reason::HostNotAllowed
        | Reason::HostDenied
        | Reason::PortNotAllowed
        | Reason::MethodNotAllowed
        | Reason::PathNotAllowed
        | Reason::EntryExpired
        | Reason::DohBlocked
        | Reason::Bypass
        | Reason::ToolNotAllowed
        | Reason::ProviderUrlNotAllowed
        | Reason::ProviderToolNotAllowed
        | Reason::AmbiguousRequest
        | Reason::AgentBlocked
        | Reason::BudgetSpent
        | Reason::SecretFound
        | Reason::KeyNotAllowed
        | Reason::SensitiveRead
        | Reason::Unscannable
        | Reason::ReviewPending
        | Reason::ReviewDenied
        | Reason::RefNotAllowed
        | Reason::WriteNotAllowed
        | Reason::NameMismatch
        | Reason::RedirectNotAllowed
        | Reason::UploadTooLarge => (StatusCode::FORBIDDEN, "http_request_denied"),
        Reason::AddressNotAllowed => (StatusCode::FORBIDDEN, "destination_ip_prohibited"),
        Reason::ResponseTooLarge => (StatusCode::FORBIDDEN, "http_response_body_size"),
        Reason::BadRequest | Reason::ClientClosed | Reason::CertificateRejected => {
            (StatusCode::BAD_REQUEST, "http_request_error")
        }
        Reason::AuthRequired => (StatusCode::PROXY_AUTHENTICATION_REQUIRED, "http_request_denied"),
        Reason::RateLimited => (StatusCode::TOO_MANY_REQUESTS, "http_request_denied"),
        Reason::AuditUnavailable | Reason::StoreUnavailable => {
            (StatusCode::SERVICE_UNAVAILABLE, "proxy_internal_error")
        }
        Reason::UpstreamFailed(failure) => match failure {
            Failure::NoSuchName | Failure::NoAddress | Failure::Dns => (StatusCode::BAD_GATEWAY, "dns_error"),
            Failure::Connect => (StatusCode::BAD_GATEWAY, "connection_refused"),
            Failure::Parent => (StatusCode::BAD_GATEWAY, "destination_unavailable"),
            Failure::Credential => (StatusCode::BAD_GATEWAY, "proxy_configuration_error"),
            Failure::Certificate => (StatusCode::BAD_GATEWAY, "tls_certificate_error"),
            Failure::Tls => (StatusCode::BAD_GATEWAY, "tls_protocol_error"),
            Failure::Http => (StatusCode::BAD_GATEWAY, "http_protocol_error"),
            Failure::Interrupted => (StatusCode::BAD_GATEWAY, "http_response_incomplete"),
            Failure::DnsTimeout => (StatusCode::GATEWAY_TIMEOUT, "dns_timeout"),
            Failure::ConnectTimeout => (StatusCode::GATEWAY_TIMEOUT, "connection_timeout"),
            Failure::ResponseTimeout => (StatusCode::GATEWAY_TIMEOUT, "http_response_timeout"),
        },
    }
}
