//! Serves the requests that a sandbox's clients send to the proxy with the sandbox's own names and addresses.
//!
//! `NO_PROXY` cannot list every name for this machine in a way that all clients read. A request for a server in
//! the sandbox is handed back into it, so nothing leaves and there is nothing for the gate to judge.

use std::net::IpAddr;

use http::header::UPGRADE;
use http::uri::{Authority as UriAuthority, Uri};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::handler::Handover;
use super::{Connection, Response, headers};
use crate::audit::Id;
use crate::gate::Refused;
use crate::policy::{Authority, Destination, Failure, Host, Refusal, Scheme};

/// What a run's proxy knows of the network within its sandbox.
#[async_trait::async_trait]
pub trait SandboxNetwork: Send + Sync {
    /// Returns the name that a made-up address stands for.
    fn name_of(&self, address: IpAddr) -> Option<Host>;

    /// Returns None unless the destination is the sandbox itself, and a server there listens on the port.
    async fn connect(&self, destination: &Destination) -> Option<TcpStream>;
}

/// Replaces a made-up address with its name, for a client that looks a name up and then asks for the address.
pub fn restore_name(connection: &Connection, destination: &mut Destination) {
    let sandbox = connection.proxy.sandbox.as_ref().zip(destination.host.address());
    if let Some(name) = sandbox.and_then(|(sandbox, address)| sandbox.name_of(address)) {
        destination.host = name;
    }
}

/// Connects to a server in the sandbox, unless an entry gives that name and port to the gateway's machine.
pub async fn connect(connection: &Connection, destination: &Destination) -> Option<TcpStream> {
    let sandbox = connection.proxy.sandbox.as_ref()?;
    let profile = connection.client.profile().ok()?;
    if profile.entries_for(&destination.host).iter().any(|entry| entry.ports.contains(&destination.port)) {
        return None;
    }
    sandbox.connect(destination).await
}

/// Returns the server in the sandbox that a request is for. A made-up address in its URL becomes the name.
pub async fn route(connection: &Connection, request: &mut Request<Incoming>) -> Option<TcpStream> {
    connection.proxy.sandbox.as_ref()?;
    let authority: Authority = request.uri().authority()?.as_str().parse().ok()?;
    let scheme = request.uri().scheme_str().map_or(Some(Scheme::Http), |scheme| scheme.parse().ok())?;
    let mut destination = authority.or_port(scheme.default_port());
    let asked_for = destination.host.clone();
    restore_name(connection, &mut destination);
    if destination.host != asked_for {
        let mut parts = request.uri().clone().into_parts();
        parts.authority = Some(UriAuthority::try_from(destination.to_string()).ok()?);
        *request.uri_mut() = Uri::from_parts(parts).ok()?;
    }
    if scheme == Scheme::Http { connect(connection, &destination).await } else { None }
}

pub async fn forward(
    server: TcpStream,
    request: Request<Incoming>,
) -> Result<(Response, Option<Handover>), Refused> {
    if request.method() == Method::CONNECT {
        return Ok((Response::default(), Some(Handover::Sandbox(Box::new(server)))));
    }
    let (mut head, body) = request.into_parts();
    head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let is_websocket = headers::has_token(&head.headers, UPGRADE, "websocket");
    headers::remove_hop_by_hop(&mut head.headers);
    if is_websocket {
        headers::upgrade_to_websocket(&mut head.headers);
    }

    let (mut sender, exchange) =
        hyper::client::conn::http1::handshake(TokioIo::new(server)).await.map_err(failed)?;
    tokio::spawn(exchange.with_upgrades());
    let mut response = sender.send_request(Request::from_parts(head, body)).await.map_err(failed)?;
    let mut handover = None;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let upgraded = hyper::upgrade::on(&mut response).await.map_err(failed)?;
        handover = Some(Handover::Sandbox(Box::new(TokioIo::new(upgraded))));
    } else {
        headers::remove_hop_by_hop(response.headers_mut());
    }
    Ok((response.map(|body| body.map_err(failed).boxed_unsync()), handover))
}

fn failed(error: hyper::Error) -> Refused {
    let refusal = Refusal::upstream(Failure::Http, format!("the server in the sandbox failed: {error}"));
    Refused { id: Id::fresh(), host: None, is_model_api: false, refusal }
}
