//! Everything that touches the outside: lookups, sockets and pooled connections. Each takes a `Permit`.

mod agent_keys;
mod body;
mod decoded;
mod dial;
mod inject;
mod masked;
mod operator;
mod origin;
mod parent;
mod path;
mod patient;
mod pool;
mod query;
mod redacted;
mod resolver;
mod route;
mod signed;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub use agent_keys::take_agent_keys;
pub use body::Metered;
pub use decoded::{AnyBody, decoded};
pub use inject::{Injected, check_stand_ins, inject, strip_logins};
pub use masked::Masking;
pub use parent::{Exception, Parent};
pub use redacted::{ask_for_redaction, redact, redact_messages};
pub use resolver::Resolved;
pub use signed::{note_signed_blocks, note_signed_messages};

use crate::gate::Permit;
use crate::os::{Share, root_cause};
use crate::policy::{Failure, Refusal};
use crate::tls::Trust;
use origin::{Connector, Origin};
use pool::{Lease, Pool};
use resolver::Resolver;

/// A model may think for ten minutes before its first byte. Once a response has begun, there is no limit.
const RESPONSE_HEAD_TIMEOUT: Duration = Duration::from_mins(30);
/// On how many connections a request is tried, while the origin turns it away unprocessed.
const MAX_ATTEMPTS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// In place of the system's.
    pub resolvers: Vec<SocketAddr>,
    /// Trusted beside the system's roots.
    pub ca_files: Vec<PathBuf>,
    pub parent: Option<Parent>,
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub struct Upstream {
    resolver: Resolver,
    parent: Option<Parent>,
    connector: Connector,
    pool: Arc<Pool>,
}

impl Upstream {
    pub fn new(settings: &Settings, trust: &Trust) -> Self {
        Self {
            resolver: Resolver::new(&settings.resolvers),
            parent: settings.parent.clone(),
            connector: Connector::new(trust),
            pool: Arc::default(),
        }
    }

    /// For a gateway that will run for long, and might have no descriptor to spare when it first needs its roots.
    pub fn warm_up(&self) {
        self.connector.warm_up();
        if let Some(Err(refusal)) = self.parent.as_ref().map(Parent::login) {
            tracing::warn!("{refusal}");
        }
    }

    /// The addresses of the permit's host that pass the address guard.
    pub async fn resolve(&self, permit: &Permit) -> Result<Resolved, Refusal> {
        self.resolver.resolve(permit).await
    }

    pub async fn connect(&self, permit: &Permit) -> Result<(TcpStream, Option<Share>), Refusal> {
        self.route(permit).await.map(|route| (route.stream, route.share))
    }

    /// Sends the request to the permit's destination; of the request's URL, only path and query count.
    pub async fn send(
        &self,
        permit: &Permit,
        request: Request<Metered>,
    ) -> Result<Response<Metered>, Refusal> {
        let sending = std::pin::pin!(self.send_metered(permit, request));
        tokio::time::timeout(RESPONSE_HEAD_TIMEOUT, sending).await.unwrap_or_else(|_| {
            let detail = format!("{} sent no response in 30 minutes", permit.ask().host());
            Err(Refusal::upstream(Failure::ResponseTimeout, detail))
        })
    }

    /// Runs for as long as this is in use.
    pub async fn upkeep(self: Arc<Self>) {
        self.pool.close_idle().await;
    }

    async fn send_metered(
        &self,
        permit: &Permit,
        mut request: Request<Metered>,
    ) -> Result<Response<Metered>, Refusal> {
        let asked =
            permit.ask().request().ok_or_else(|| Refusal::bad_request("the permit is not for a request"))?;
        let respond = |mut response: Response<Incoming>, lease: Lease| {
            let is_shown = match lease.relay().zip(self.parent.as_ref()) {
                Some((relay, parent)) => relay.screen(parent, &asked.destination, &mut response)?,
                None => true,
            };
            Ok(response.map(|body| {
                if is_shown { Metered::download(body, lease, permit) } else { Metered::empty(permit) }
            }))
        };

        let mut pooled = self.pool.take(permit, asked);
        let mut attempts = 0;
        loop {
            attempts += 1;
            let is_reused = pooled.is_some();
            let mut lease = match pooled.take() {
                Some(lease) => lease,
                None => {
                    let dial = async { self.connector.handshake(asked, self.route(permit).await?).await };
                    let origin: Origin = Box::pin(dial).await?;
                    self.pool.adopt(permit, asked, origin)
                }
            };
            // An origin may close an idle connection just as it is used. What is safe to repeat gets a new one.
            let is_safe_to_repeat =
                is_reused && request.method().is_idempotent() && request.body().is_end_stream();
            let spare = if is_safe_to_repeat || lease.is_http2() { spare_copy(&mut request)? } else { None };
            let mut failed = match lease.send(asked, request).await {
                Ok(response) => return respond(response, lease),
                Err(failed) => failed,
            };
            let may_repeat =
                origin::is_unprocessed(failed.error()) || (is_safe_to_repeat && !failed.error().is_parse());
            let unsent = failed.take_message().filter(|_| is_reused || lease.is_http2());
            match unsent.or(spare.filter(|_| may_repeat)) {
                Some(again) if attempts < MAX_ATTEMPTS => request = again,
                _ => return Err(origin::failure(asked, failed.error())),
            }
        }
    }
}

fn spare_copy(request: &mut Request<Metered>) -> Result<Option<Request<Metered>>, Refusal> {
    let Some(body) = request.body_mut().spare()? else { return Ok(None) };
    let mut copy = Request::new(body);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    Ok(Some(copy))
}
