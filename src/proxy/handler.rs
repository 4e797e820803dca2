//! Answers one request, whichever HTTP version brought it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, StatusCode, Version};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::quiet::Connected;
use super::tunnel::Tunnel;
use super::{Connection, Response, forward, git, internal, login, parse, problem, sandbox};
use crate::audit::{Kind, Subject};
use crate::gate::{Permit, Refused};
use crate::payload::Remains;
use crate::policy::{Ask, Destination, Reason, Refusal, Scheme};
use crate::{mcp, payload, upstream};

/// How long the connection to an origin may take to let go of an upload that was refused on the way.
const HANDBACK_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Handler {
    pub connection: Arc<Connection>,
    /// Inside a tunnel, where every request must be going.
    inside: Option<(Scheme, Destination)>,
    handover: Mutex<Option<Handover>>,
    was_asked: AtomicBool,
}

/// What an HTTP/1 connection turns into once the response's head is written.
pub enum Handover {
    Tunnel(Connected),
    WebSocket(Permit, Box<dyn upstream::Duplex>),
    /// A connection to a server in the client's own sandbox.
    Sandbox(Box<dyn upstream::Duplex>),
}

impl Handler {
    pub fn new(connection: &Arc<Connection>, inside: Option<(Scheme, Destination)>) -> Arc<Self> {
        Arc::new(Self {
            connection: connection.clone(),
            inside,
            handover: Mutex::default(),
            was_asked: false.into(),
        })
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response {
        self.was_asked.store(true, Ordering::Relaxed);
        let is_connect = request.method() == Method::CONNECT;
        // Over HTTP/2, hyper would send the body of a refusal even to a HEAD.
        let drops_body = request.method() == Method::HEAD && request.version() == Version::HTTP_2;
        let response = match self.carry_out(request).await {
            Ok((response, handover)) => {
                *self.handover.lock() = handover;
                response
            }
            Err(refused) => {
                let mut response = problem::refusal(&refused);
                // Bytes sent early for the tunnel must not be read as requests. After a 407, git tries again.
                let has_early_bytes =
                    is_connect && response.status() != StatusCode::PROXY_AUTHENTICATION_REQUIRED;
                // Kept open, it would take a place from the other agents on its address.
                let is_turned_away =
                    matches!(refused.refusal.reason, Reason::AgentBlocked | Reason::RateLimited)
                        && !self.connection.client.was_admitted();
                if has_early_bytes || is_turned_away {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            }
        };
        if drops_body { response.map(|_| Default::default()) } else { response }
    }

    pub fn was_asked(&self) -> bool {
        self.was_asked.load(Ordering::Relaxed)
    }

    pub fn take_handover(&self) -> Option<Handover> {
        self.handover.lock().take()
    }

    pub async fn refuse_unparsed(&self, error: &hyper::Error) -> Refused {
        self.was_asked.store(true, Ordering::Relaxed);
        let fault = if error.is_parse_too_large() {
            "the request's head is over 64 KiB or 100 headers".into()
        } else if self.inside.is_some() {
            format!("this is not valid HTTP ({error}); for another protocol, give the entry mode = \"tcp\"")
        } else {
            format!(
                "this is not valid HTTP ({error}); a host must be ASCII, and the proxy's URL start with http://"
            )
        };
        self.refuse_malformed(Kind::Request, Refusal::bad_request(fault)).await
    }

    async fn carry_out(
        &self,
        mut request: Request<Incoming>,
    ) -> Result<(Response, Option<Handover>), Refused> {
        if self.inside.is_none()
            && let Some(server) = sandbox::route(&self.connection, &mut request).await
        {
            return Box::pin(sandbox::forward(server, request)).await;
        }
        let permit = match self.admit(&mut request).await {
            Ok(permit) => permit,
            Err(refused) if refused.refusal.is_quiet && request.method() == Method::CONNECT => {
                let Ok(Ask::Connect(destination)) = parse::ask(&mut request, self.inside.as_ref()) else {
                    return Err(refused);
                };
                let tunnel = Connected::despite(refused, destination)?;
                return Ok((Response::default(), Some(Handover::Tunnel(tunnel))));
            }
            Err(refused) => {
                let (head, body) = request.into_parts();
                if git::is_push_by_git(&head) && git::can_report(&refused) {
                    let report = Box::pin(git::report_refusal(refused, Remains::new(Some(body)))).await?;
                    return Ok((report, None));
                }
                payload::discard_upload(body, head.version);
                return Err(refused);
            }
        };
        let (connection, proxy) = (&self.connection, &self.connection.proxy);
        let mut remains_of_push = None;
        let result = match (permit.ask(), &permit.entry().terms.mcp) {
            (Ask::Connect(destination), _) => Box::pin(Tunnel::open(&proxy.upstream, &permit, destination))
                .await
                .map(|tunnel| (Response::default(), Some(Handover::Tunnel(Connected::Allowed(tunnel))))),
            (ask, _) if ask.host().is_own_name() => {
                Box::pin(internal::answer(connection, &permit, request)).await.map(|page| (page, None))
            }
            (_, Some(server)) => {
                let answering = mcp::answer_for_remote(
                    &proxy.tools,
                    connection.clone(),
                    &permit,
                    server.clone(),
                    request,
                );
                Box::pin(answering).await.map(|response| (response, None))
            }
            (_, None) => {
                let (head, body) = request.into_parts();
                let size = body.size_hint().exact();
                let mut upload = payload::Upload::new(body, &head, &permit);
                if git::is_push_by_git(&head) {
                    remains_of_push = upload.hand_back_remains();
                }
                forward::forward(connection, &permit, head, (size, upload)).await
            }
        };
        let result = match (result.map_err(|refusal| permit.refuse(refusal)), remains_of_push) {
            (Err(refused), Some(remains)) if git::can_report(&refused) => {
                Box::pin(report_refused_push(refused, remains)).await.map(|report| (report, None))
            }
            (result, _) => result,
        };
        permit.record_status(result.as_ref().map_or_else(problem::status, |(response, _)| response.status()));
        result
    }

    async fn admit(&self, request: &mut Request<Incoming>) -> Result<Permit, Refused> {
        if self.inside.is_none() {
            self.connection.client.log_in(login::password(request.headers()));
        }
        match parse::ask(request, self.inside.as_ref()) {
            Ok(ask) => self.connection.client.admit(ask).await,
            Err(refusal) => {
                let kind = if request.method() == Method::CONNECT { Kind::Connect } else { Kind::Request };
                Err(Box::pin(self.refuse_malformed(kind, refusal)).await)
            }
        }
    }

    /// Nothing of a malformed request is logged or repeated: it may be a secret, and there is no telling where.
    async fn refuse_malformed(&self, kind: Kind, refusal: Refusal) -> Refused {
        let destination = self.inside.as_ref().map(|(_, destination)| destination);
        let (host, port) = destination.map(|destination| (&destination.host, destination.port)).unzip();
        self.connection.client.refuse(kind, Subject { host, port, ..Subject::default() }, refusal).await
    }
}

async fn report_refused_push(
    refused: Refused,
    remains: oneshot::Receiver<Remains>,
) -> Result<Response, Refused> {
    match timeout(HANDBACK_TIMEOUT, remains).await {
        Ok(Ok(remains)) => git::report_refusal(refused, remains).await,
        _ => Err(refused),
    }
}
