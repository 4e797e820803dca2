//! What follows an allowed CONNECT, in each of the three modes.

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use rustls::AlertDescription::{CloseNotify, UserCanceled};
use rustls::Error::{AlertReceived, NoApplicationProtocol, PeerIncompatible};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::StartHandshake;

use super::handler::Handler;
use super::hello::{self, Hello};
use super::relay::Ends;
use super::socket::Socket;
use super::spares::GroupKey;
use super::{Broken, Connection, HEAD_TIMEOUT, http1, http2, relay};
use crate::gate::Permit;
use crate::os::{self, Share};
use crate::policy::{Destination, Mode, Reason, Refusal, Scheme};
use crate::tls::ALPN_HTTP2;
use crate::upstream::Upstream;

/// A connection that is opened ahead of need stays idle for longer than this.
const PROMPT_HANG_UP: Duration = Duration::from_secs(2);

pub struct Tunnel {
    permit: Permit,
    destination: Destination,
    /// An inspected tunnel has none: each request in it gets its own permit and connection.
    origin: Option<(TcpStream, Option<Share>)>,
}

impl Tunnel {
    /// Dials before the 200, so that a failure can still be told in HTTP.
    pub async fn open(
        upstream: &Upstream,
        permit: &Permit,
        destination: &Destination,
    ) -> Result<Self, Refusal> {
        let origin = match permit.mode() {
            Mode::Inspect => None,
            Mode::Tunnel | Mode::Tcp => Some(upstream.connect(permit).await?),
        };
        Ok(Self { permit: permit.clone(), destination: destination.clone(), origin })
    }

    pub async fn carry(mut self, connection: &Arc<Connection>) -> Result<(), Broken> {
        let socket = &connection.socket;
        if self.permit.mode() != Mode::Tcp {
            match Box::pin(self.opening(socket)).await {
                Ok(Opening::Nothing) => return Ok(()),
                Ok(Opening::Other) => {
                    let fault =
                        format!("this is neither TLS nor HTTP; {} needs mode = \"tcp\"", self.destination);
                    self.permit.record_other_protocol(Refusal::bad_request(fault));
                }
                Ok(Opening::Plain) => {
                    self.origin = None;
                    let handler = Handler::new(connection, Some((Scheme::Http, self.destination)));
                    return Box::pin(http1::serve(handler, socket.clone())).await.map(drop);
                }
                Ok(Opening::Tls(hello)) if self.origin.is_none() => {
                    return Box::pin(self.inspect(connection, hello)).await;
                }
                Ok(Opening::Tls(hello)) => socket.unread(&hello.bytes),
                Err(refusal) => {
                    self.permit.refuse(refusal);
                    return Ok(socket.clone().write_all(&hello::ACCESS_DENIED).await?);
                }
            }
        }
        let (origin, _share) = self.origin.ok_or(Broken)?;
        let origin = Socket::plain(origin);
        origin.with_tcp(|tcp| os::reset_on_close(tcp, true))?;
        let [client_halves, origin_halves] = [socket, &origin].map(|end| (end.clone(), end.clone()));
        relay::both_ways(
            &self.permit,
            client_halves,
            origin_halves,
            Some(Ends { client: socket, origin: &origin }),
        )
        .await?;
        Ok(origin.with_tcp(|tcp| os::reset_on_close(tcp, false))?)
    }

    async fn opening(&self, socket: &Socket) -> Result<Opening, Refusal> {
        let opening = match &self.origin {
            // Any protocol may pass, and in some the server speaks first.
            Some((origin, _)) if !self.permit.is_enforced() => {
                let mut greeting = [0];
                let first = tokio::select! {
                    first = socket.peek() => first.unwrap_or_default(),
                    spoken = origin.peek(&mut greeting) => {
                        return Ok(if matches!(spoken, Ok(1)) { Opening::Other } else { Opening::Nothing });
                    }
                };
                if first.first().is_some_and(|byte| *byte != hello::HANDSHAKE_RECORD) && !is_http1(&first) {
                    return Ok(Opening::Other);
                }
                Opening::read(socket).await?
            }
            _ => Opening::read(socket).await?,
        };
        if let Opening::Tls(hello) = &opening {
            let client_hello = hello.parsed.client_hello();
            // When inspecting, the gateway names the server to the origin itself, so the client need not.
            if client_hello.server_name().is_some() || self.origin.is_some() {
                self.permit.check_server_name(client_hello.server_name())?;
                self.permit.check_scope_of(client_hello.server_name())?;
            }
        }
        Ok(opening)
    }

    async fn inspect(self, connection: &Arc<Connection>, hello: Box<Hello>) -> Result<(), Broken> {
        let config = connection.proxy.leaves.for_host(&self.destination.host).map_err(|error| {
            tracing::error!("cannot make a certificate for {}: {error}", self.destination.host);
            Broken
        })?;
        let announces_rejection = hello.announces_rejection();
        let member = connection.proxy.connection_groups.join(GroupKey {
            agent: self.permit.actor().agent.to_string(),
            destination: self.destination.to_string(),
            tls_library: hello.library(),
        });
        // GnuTLS and Node look at the certificate only once the handshake is over, and hang up without a word.
        let hung_up = |when: &str| {
            if member.hang_up_unused() && !announces_rejection && !connection.draining.is_cancelled() {
                self.permit.refuse(rejection(&self.destination, format_args!("it hung up {when}")));
            }
        };
        let handshake =
            StartHandshake::from_parts(hello.parsed, connection.socket.clone()).into_stream(config);
        let stream = match timeout(HEAD_TIMEOUT, handshake)
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
        {
            Ok(stream) => stream,
            Err(error) => {
                match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                    None | Some(AlertReceived(CloseNotify | UserCanceled)) => hung_up("during the handshake"),
                    Some(error) => drop(self.permit.refuse(handshake_failure(&self.destination, error))),
                }
                return Ok(());
            }
        };
        let (handler, began) =
            (Handler::new(connection, Some((Scheme::Https, self.destination.clone()))), Instant::now());
        let ending = if stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2) {
            Box::pin(http2::serve(handler.clone(), stream)).await
        } else {
            Box::pin(http1::serve(handler.clone(), stream)).await.map(drop)
        };
        if !handler.was_asked() && began.elapsed() < PROMPT_HANG_UP {
            hung_up("without a request");
        }
        ending
    }
}

enum Opening {
    Nothing,
    Plain,
    Tls(Box<Hello>),
    Other,
}

impl Opening {
    async fn read(socket: &Socket) -> Result<Self, Refusal> {
        let reading = async {
            let first = socket.peek().await.unwrap_or_default().first().copied();
            match first {
                Some(hello::HANDSHAKE_RECORD) => {
                    hello::read(&mut socket.clone()).await.map(Box::new).map(Self::Tls)
                }
                Some(_) => Ok(Self::Plain),
                None => Ok(Self::Nothing),
            }
        };
        timeout(HEAD_TIMEOUT, reading).await.map_err(|_| {
            Refusal::bad_request(
                "neither TLS nor HTTP began in 30 seconds; other protocols need mode = \"tcp\"",
            )
        })?
    }
}

fn is_http1(first: &[u8]) -> bool {
    let line = first.split(|byte| *byte == b'\r').next().unwrap_or_default();
    line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0")
}

fn handshake_failure(destination: &Destination, error: &rustls::Error) -> Refusal {
    let host = &destination.host;
    if let NoApplicationProtocol | PeerIncompatible(_) = error {
        return Refusal::bad_request(format!(
            "this client's TLS cannot be inspected ({error}); give the entry for {host} mode = \"tunnel\""
        ));
    }
    rejection(destination, error)
}

fn rejection(Destination { host, .. }: &Destination, sign: impl std::fmt::Display) -> Refusal {
    let detail = format!(
        "the client seems to reject the gateway's certificate for {host} ({sign}); make it trust the CA with \
         `eval \"$(egressd env)\"` or `egressd ca print`, or if it pins certificates use mode = \"tunnel\""
    );
    // Once is enough for whoever is setting up, and an agent cannot flood the terminal with it.
    static WARNED: Once = Once::new();
    WARNED.call_once(|| tracing::warn!("{detail}"));
    Refusal::new(Reason::CertificateRejected, detail)
}
