//! One HTTP connection to an origin, in whichever version the origin prefers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::header::{CONNECTION, COOKIE, HOST, MAX_FORWARDS, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, Request, Response, Uri, Version, uri};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::patient::Patient;
use super::route::{Relay, Route};
use super::{Metered, root_cause};
use crate::gate::Way;
use crate::policy::{self, Failure, Host, Refusal, Scheme};
use crate::tls::{ALPN_HTTP1, ALPN_HTTP2, Trust};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 128 << 10;
const STREAM_WINDOW: u32 = 1 << 20;
/// Enough for all the streams of a connection, so that those which the agent does not read hold up no other.
const CONNECTION_WINDOW: u32 = 256 * STREAM_WINDOW;

pub struct Connector {
    trust: Trust,
    offers: OnceLock<Offers>,
}

struct Offers {
    any_version: TlsConnector,
    /// A WebSocket handshake is an HTTP/1.1 upgrade.
    http1_only: TlsConnector,
}

pub struct Origin {
    pub way: Way,
    pub relay: Option<Relay>,
    pub sender: Sender,
}

pub enum Sender {
    Http1(http1::SendRequest<Metered>),
    /// The `Arc` counts those who share the connection.
    Http2(http2::SendRequest<Metered>, Arc<()>),
}

pub type Unsent = TrySendError<Request<Metered>>;

impl Connector {
    pub fn new(trust: &Trust) -> Self {
        Self { trust: trust.clone(), offers: OnceLock::new() }
    }

    /// Does now what the first handshake would have to.
    pub fn warm_up(&self) {
        self.offers();
    }

    pub fn http1_config(&self) -> Arc<rustls::ClientConfig> {
        self.offers().http1_only.config().clone()
    }

    fn offers(&self) -> &Offers {
        self.offers.get_or_init(|| {
            let config = self.trust.client_config();
            let offering = |protocols: &[&[u8]]| {
                let mut config = config.clone();
                config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
                TlsConnector::from(Arc::new(config))
            };
            Offers { any_version: offering(&[ALPN_HTTP2, ALPN_HTTP1]), http1_only: offering(&[ALPN_HTTP1]) }
        })
    }

    pub async fn handshake(&self, asked: &policy::Request, route: Route) -> Result<Origin, Refusal> {
        let Route { stream, way, relay, share } = route;
        let stream = Patient::new(stream, share);
        let sender = match asked.scheme {
            Scheme::Http => start_http1(stream).await,
            Scheme::Https => match self.verify(asked, stream).await? {
                stream if stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2) => start_http2(stream).await,
                stream => start_http1(stream).await,
            },
        };
        Ok(Origin { way, relay, sender: sender.map_err(|error| failure(asked, &error))? })
    }

    async fn verify(&self, asked: &policy::Request, stream: Patient) -> Result<TlsStream<Patient>, Refusal> {
        let host = &asked.destination.host;
        let name = match host.address() {
            Some(address) => ServerName::from(address),
            None => ServerName::try_from(host.to_string())
                .map_err(|e| tls_failure(host, &std::io::Error::other(e)))?,
        };
        let connector = if asked.websocket { &self.offers().http1_only } else { &self.offers().any_version };
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, connector.connect(name, stream)).await {
            Ok(result) => result.map_err(|error| tls_failure(host, &error)),
            Err(_) => Err(Refusal::upstream(
                Failure::ConnectTimeout,
                format!("TLS with {host} took over 10 seconds"),
            )),
        }
    }
}

impl Origin {
    pub async fn send(
        &mut self,
        asked: &policy::Request,
        mut request: Request<Metered>,
    ) -> Result<Response<Incoming>, Unsent> {
        let authority = authority(asked);
        let mut target = uri::Parts::default();
        target.path_and_query = request.uri().path_and_query().cloned();
        // This may be a second attempt, by another way than the first.
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        if let Some(relay) = &self.relay {
            target.scheme = Some(uri::Scheme::HTTP);
            target.authority = uri::Authority::try_from(authority.as_bytes()).ok();
            // At zero it would have the proxy echo the request.
            request.headers_mut().remove(MAX_FORWARDS);
            request
                .headers_mut()
                .extend(relay.login.iter().map(|login| (PROXY_AUTHORIZATION, login.clone())));
        }
        match &mut self.sender {
            Sender::Http1(sender) => {
                (*request.version_mut(), *request.uri_mut()) = (Version::HTTP_11, assemble(target));
                let is_streamed =
                    request.body().size_hint().exact().is_none() && !request.body().is_end_stream();
                write_as_http1(request.headers_mut(), authority, is_streamed);
                sender.try_send_request(request).await
            }
            Sender::Http2(sender, _) => {
                target.scheme = Some(uri::Scheme::HTTPS);
                target.authority = uri::Authority::try_from(authority.as_bytes()).ok();
                (*request.version_mut(), *request.uri_mut()) = (Version::HTTP_2, assemble(target));
                request.headers_mut().remove(HOST);
                sender.try_send_request(request).await
            }
        }
    }
}

impl Sender {
    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender, _) => sender.is_closed(),
        }
    }
}

pub fn failure(asked: &policy::Request, error: &(dyn std::error::Error + 'static)) -> Refusal {
    Refusal::upstream(Failure::Http, format!("no response from {}: {}", asked.destination, root_cause(error)))
}

/// Whether the origin has said that it did not act on a request, in either of the ways of RFC 9113, section 8.7.
/// h2 fails a stream with the origin's GOAWAY only if the stream is past the last one that the frame names.
pub fn is_unprocessed(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| {
        cause.is_remote() && (cause.is_go_away() || cause.reason() == Some(h2::Reason::REFUSED_STREAM))
    })
}

async fn start_http1(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> hyper::Result<Sender> {
    let (sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_buf_size(MAX_HEAD)
        .max_headers(256)
        // RFC 9112 has a proxy mend the first two. A line that is no header is dropped, as clients would ignore it.
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok(Sender::Http1(sender))
}

async fn start_http2(stream: TlsStream<Patient>) -> hyper::Result<Sender> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEAD as u32)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection);
    Ok(Sender::Http2(sender, Arc::default()))
}

/// The canonical host. A default port stays if the client wrote it, since a signature may cover it.
pub fn authority(asked: &policy::Request) -> HeaderValue {
    let destination = &asked.destination;
    let wrote_port = asked.also_named.iter().flatten().any(|named| named.port.is_some());
    let text = if wrote_port || destination.port != asked.scheme.default_port() {
        destination.to_string()
    } else {
        destination.host.to_string()
    };
    HeaderValue::try_from(text).expect("a canonical host is printable ASCII")
}

fn assemble(parts: uri::Parts) -> Uri {
    Uri::from_parts(parts).unwrap_or_default()
}

fn write_as_http1(headers: &mut HeaderMap, authority: HeaderValue, is_streamed: bool) {
    headers.insert(HOST, authority);
    if is_streamed {
        // Unless told, hyper sends a GET without its body.
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if headers.contains_key(TE) {
        headers.append(CONNECTION, HeaderValue::from_static("TE"));
    }
    // HTTP/2 clients send each cookie on its own, which HTTP/1.1 forbids.
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::try_from(cookies.join(&b"; "[..])) {
            headers.insert(COOKIE, joined);
        }
    }
}

fn tls_failure(host: &Host, error: &std::io::Error) -> Refusal {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(fault)) => {
            let (fault, fix) = match fault {
                rustls::CertificateError::UnknownIssuer => {
                    ("its issuer is unknown".into(), "; if it is a private CA, pass --upstream-ca FILE")
                }
                other => (other.to_string(), ""),
            };
            Refusal::upstream(
                Failure::Certificate,
                format!("the certificate of {host} is not trusted: {fault}{fix}"),
            )
        }
        _ => Refusal::upstream(Failure::Tls, format!("TLS with {host} failed: {error}")),
    }
}
