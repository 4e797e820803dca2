//! The HTTP front door: CONNECT, plain requests, and HTTP/1 and HTTP/2 inside inspected TLS.
//! It parses and carries; the gate decides.

mod forward;
mod handler;
mod headers;
mod hello;
mod http1;
mod http2;
mod muffle;
mod parse;
mod problem;
mod relay;
mod socket;
mod tunnel;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::gate::{Client, Refused};
use crate::os;
use crate::tls::Leaves;
use crate::upstream::Upstream;
use handler::Handler;
use socket::Socket;

/// For a request's head, a TLS handshake, and the silence between two requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Proxy {
    upstream: Arc<Upstream>,
    leaves: Leaves,
    draining: CancellationToken,
    connections: TaskTracker,
}

impl Proxy {
    /// Once `draining` is cancelled, open exchanges finish and no new ones begin.
    pub fn new(upstream: Arc<Upstream>, leaves: Leaves, draining: CancellationToken) -> Self {
        Self { upstream, leaves, draining, connections: TaskTracker::new() }
    }

    pub fn listen(
        self: &Arc<Self>,
        listener: TcpListener,
        identify: impl Fn(IpAddr) -> Client + Send + 'static,
    ) -> io::Result<()> {
        os::tune_tcp(&listener)?;
        // Whatever cuts a connection short, the client sees an error. Only `Socket::close` ends one cleanly.
        os::reset_on_close(&listener, true)?;
        let proxy = self.clone();
        self.connections.spawn(async move {
            while let Some(accepted) = proxy.draining.run_until_cancelled(listener.accept()).await {
                match accepted {
                    Ok((stream, peer)) => {
                        let (client, socket) = (identify(peer.ip()), Socket::new(stream));
                        let draining = proxy.draining.child_token();
                        let connection = Connection { proxy: proxy.clone(), client, socket, draining };
                        proxy.connections.spawn(Arc::new(connection).supervise());
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(ACCEPT_RETRY).await;
                    }
                }
            }
        });
        Ok(())
    }

    pub async fn drained(&self) {
        self.connections.close();
        self.connections.wait().await;
    }
}

type Response = http::Response<UnsyncBoxBody<Bytes, Refused>>;

/// A connection that must not look as if it had ended well.
struct Broken;

struct Connection {
    proxy: Arc<Proxy>,
    client: Client,
    socket: Socket,
    draining: CancellationToken,
}

impl Connection {
    async fn supervise(self: Arc<Self>) {
        let revoked = self.client.revoked();
        let ending = tokio::select! {
            biased;
            () = revoked => Err(Broken),
            ending = self.serve() => ending,
            () = self.socket.died() => Err(Broken),
        };
        if ending.is_ok() {
            self.socket.close().await;
        }
    }

    async fn serve(self: &Arc<Self>) -> Result<(), Broken> {
        // Boxed, so that a tunnel does not keep the memory that its CONNECT needed.
        let handler = Handler::new(self, None);
        match Box::pin(http1::serve(handler, self.socket.clone())).await? {
            Some((tunnel, early)) => {
                self.socket.unread(&early);
                tunnel.carry(self).await
            }
            None => Ok(()),
        }
    }
}

impl From<io::Error> for Broken {
    fn from(error: io::Error) -> Self {
        tracing::debug!("a connection broke: {error}");
        Self
    }
}
