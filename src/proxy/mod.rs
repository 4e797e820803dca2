//! The proxy's front door: CONNECT, SOCKS5, plain requests, and HTTP/1 and HTTP/2 inside inspected TLS.
//! It parses and carries; the gate decides.

mod connection;
mod forward;
mod git;
mod handler;
mod headers;
mod hello;
mod http1;
mod http2;
mod internal;
mod login;
mod muffle;
mod narrow;
mod parse;
mod problem;
mod quiet;
mod read_only;
mod relay;
mod sandbox;
mod socket;
mod socks;
mod spares;
#[cfg(target_os = "linux")]
mod splice;
mod tunnel;
mod websocket;

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::gate::{Client, Refused};
use crate::mcp::Hub;
use crate::os;
use crate::policy::Destination;
use crate::tls::{self, Leaves};
use crate::upstream::Upstream;
use connection::Connection;
pub use sandbox::SandboxNetwork;

#[cfg(any(test, fuzzing))]
pub mod parsers {
    pub use super::git::{parse as parse_push, reaches_flush};
    pub use super::hello::read_from as read_hello;
    pub use super::login::password;
    pub use super::parse::ask;
    pub use super::socks::negotiate;
}

/// For a request's head, a TLS handshake, and the silence between two requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_mins(1);

pub struct Proxy {
    upstream: Arc<Upstream>,
    leaves: Arc<Leaves>,
    pub tools: Hub,
    /// Set in the proxy of one run.
    sandbox: Option<Arc<dyn SandboxNetwork>>,
    draining: CancellationToken,
    /// Ends every connection at once. Without it, that takes the end of the runtime.
    cut: Option<CancellationToken>,
    connections: TaskTracker,
    connection_groups: spares::ConnectionGroups,
}

/// How a connection came in.
#[derive(Clone)]
pub enum Door {
    /// It is yet to say where it is going.
    Proxy,
    /// The same, inside TLS.
    Tls(Arc<tls::Listener>),
    /// Its client believes that it has dialled this destination.
    Direct(Destination),
}

impl Proxy {
    /// Once `draining` is cancelled, open exchanges finish and no new ones begin.
    pub fn new(upstream: Arc<Upstream>, leaves: Leaves, tools: Hub, draining: CancellationToken) -> Self {
        Self {
            upstream,
            leaves: leaves.into(),
            tools,
            sandbox: None,
            draining,
            cut: None,
            connections: TaskTracker::new(),
            connection_groups: Default::default(),
        }
    }

    /// One that can be drained, and cut, by itself. Draining this one waits for it too.
    pub fn for_run(
        &self,
        upstream: Arc<Upstream>,
        tools: Hub,
        sandbox: Arc<dyn SandboxNetwork>,
        draining: CancellationToken,
        cut: CancellationToken,
    ) -> Self {
        Self {
            upstream,
            leaves: self.leaves.clone(),
            tools,
            sandbox: Some(sandbox),
            draining,
            cut: Some(cut),
            connections: self.connections.clone(),
            connection_groups: Default::default(),
        }
    }

    pub fn listen(
        self: &Arc<Self>,
        listener: TcpListener,
        door: Door,
        identify: impl Fn(IpAddr) -> Client + Send + 'static,
    ) -> io::Result<()> {
        prepare(&listener)?;
        let proxy = self.clone();
        self.connections.spawn(async move {
            let mut warned: Option<Instant> = None;
            while let Some(accepted) = proxy.draining.run_until_cancelled(listener.accept()).await {
                match accepted {
                    Ok((stream, peer)) => proxy.spawn(stream, door.clone(), identify(peer.ip())),
                    Err(error) => {
                        if warned.is_none_or(|warned| warned.elapsed() >= WARN_EVERY) {
                            tracing::warn!("cannot accept a connection: {error}");
                            warned = Some(Instant::now());
                        }
                        tokio::time::sleep(ACCEPT_RETRY).await;
                    }
                }
            }
        });
        Ok(())
    }

    /// Serves a connection that was accepted elsewhere.
    pub fn adopt(self: &Arc<Self>, stream: TcpStream, door: Door, client: Client) -> io::Result<()> {
        prepare(&stream).map(|()| self.spawn(stream, door, client))
    }

    pub async fn drained(&self) {
        self.connections.close();
        self.connections.wait().await;
    }

    fn spawn(self: &Arc<Self>, stream: TcpStream, door: Door, client: Client) {
        let serving = Connection::attend(self.clone(), stream, door, client);
        match &self.cut {
            Some(cut) => drop(self.connections.spawn(cut.child_token().run_until_cancelled_owned(serving))),
            None => drop(self.connections.spawn(serving)),
        }
    }
}

fn prepare(socket: &impl AsFd) -> io::Result<()> {
    os::tune_tcp(socket)?;
    // Whatever cuts a connection short, the client sees an error. Only `Socket::close` ends one cleanly.
    os::reset_on_close(socket, true)
}

type Response = http::Response<UnsyncBoxBody<Bytes, Refused>>;

/// A connection that must not look as if it had ended well.
struct Broken;

impl From<io::Error> for Broken {
    fn from(error: io::Error) -> Self {
        tracing::debug!("a connection broke: {error}");
        Self
    }
}
