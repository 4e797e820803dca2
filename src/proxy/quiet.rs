//! Tunnels that a quiet deny entry has refused.
//!
//! Many clients take a refused CONNECT for a network fault, and try again for seconds. So the gateway accepts the
//! tunnel, dials nothing, and answers each request in it with a 403, which clients take as final.

use std::sync::Arc;

use tokio::time::timeout;
use tokio_rustls::server::StartHandshake;

use super::handler::Handler;
use super::tunnel::Tunnel;
use super::{Broken, Connection, HEAD_TIMEOUT, hello, http1, http2};
use crate::gate::Refused;
use crate::policy::{Destination, Scheme, WEB_PORTS};
use crate::tls::ALPN_HTTP2;

/// What follows a CONNECT that the client was told had succeeded.
pub enum Connected {
    Allowed(Tunnel),
    QuietlyRefused(Destination),
}

impl Connected {
    /// Turns a quiet refusal into a tunnel that leads nowhere, and leaves any other as it is.
    pub fn despite(refused: Refused, destination: Destination) -> Result<Self, Refused> {
        if refused.refusal.is_quiet && WEB_PORTS.contains(&destination.port) {
            Ok(Self::QuietlyRefused(destination))
        } else {
            Err(refused)
        }
    }

    pub async fn carry(self, connection: &Arc<Connection>) -> Result<(), Broken> {
        match self {
            Self::Allowed(tunnel) => tunnel.carry(connection).await,
            Self::QuietlyRefused(destination) => Box::pin(answer_requests(connection, destination)).await,
        }
    }
}

/// Each request goes to the gate, like any other.
async fn answer_requests(connection: &Arc<Connection>, destination: Destination) -> Result<(), Broken> {
    let mut socket = connection.socket.clone();
    let first = timeout(HEAD_TIMEOUT, socket.peek()).await.map_err(|_| Broken)??;
    if first.first() != Some(&hello::HANDSHAKE_RECORD) {
        let handler = Handler::new(connection, Some((Scheme::Http, destination)));
        return http1::serve(handler, socket).await.map(drop);
    }

    let handshake = async {
        let hello = hello::read(&mut socket).await.ok()?;
        let config = connection.proxy.leaves.for_host(&destination.host).ok()?;
        StartHandshake::from_parts(hello.parsed, socket).into_stream(config).await.ok()
    };
    let stream = timeout(HEAD_TIMEOUT, handshake).await.ok().flatten().ok_or(Broken)?;
    let handler = Handler::new(connection, Some((Scheme::Https, destination)));
    if stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2) {
        http2::serve(handler, stream).await
    } else {
        http1::serve(handler, stream).await.map(drop)
    }
}
