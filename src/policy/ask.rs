//! What a front door makes of an agent's bytes, and all that policy gets to see.

use std::fmt::Display;
use std::sync::Arc;

use http::Method;

use super::ruling::own_host;
use super::{Authority, Call, Destination, Host, Reason, Refusal, Scheme};

#[derive(Clone, Debug)]
pub enum Ask {
    /// A DNS query, with its record type.
    Lookup(Host, &'static str),
    Connect(Destination),
    Request(Request),
    /// It has no destination, so its permit dials nothing.
    Call(Arc<Call>),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub scheme: Scheme,
    pub destination: Destination,
    pub method: Method,
    /// As it will be sent, without the query.
    pub path: String,
    /// What the log has in its place, if it holds a secret.
    pub masked_path: Option<String>,
    /// What else the request calls its origin: its `Host` header, and inside a tunnel its URL.
    pub also_named: [Option<Authority>; 2],
    pub body: BodySize,
    pub websocket: bool,
    pub doh: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodySize {
    Known(u64),
    Streamed,
}

impl Ask {
    pub fn host(&self) -> &Host {
        match self {
            Self::Lookup(host, _) => host,
            Self::Connect(destination) | Self::Request(Request { destination, .. }) => &destination.host,
            Self::Call(_) => own_host(),
        }
    }

    /// Where it goes, for a sentence.
    pub fn target(&self) -> &dyn Display {
        self.call().map_or(self.host(), |call| call as &dyn Display)
    }

    pub fn call(&self) -> Option<&Call> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }

    /// Whether a reviewer could be shown all of it, as they could not a tunnel or a WebSocket's messages.
    pub fn is_reviewable(&self) -> bool {
        self.call().is_some() || self.request().is_some_and(|request| !request.websocket)
    }

    pub fn destination(&self) -> Option<&Destination> {
        match self {
            Self::Lookup(..) | Self::Call(_) => None,
            Self::Connect(destination) | Self::Request(Request { destination, .. }) => Some(destination),
        }
    }

    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::Request(request) => Some(request),
            _ => None,
        }
    }

    /// Checks the name in a ClientHello against the tunnel that carries it. TLS never names an address.
    pub fn check_server_name(&self, server_name: Option<&str>) -> Result<(), Refusal> {
        let host = self.host();
        let found = match server_name.map(str::parse::<Host>) {
            Some(Ok(named)) if named == *host => return Ok(()),
            None if host.address().is_some() => return Ok(()),
            Some(Ok(named)) => format!("names {named}"),
            Some(Err(_)) | None => "names no server".into(),
        };
        let detail = format!("the tunnel is to {host}, but its TLS handshake {found}; the two must agree");
        Err(Refusal::new(Reason::NameMismatch, detail))
    }
}

impl Request {
    /// A request with no body and nothing unusual about it.
    pub fn plain(scheme: Scheme, destination: Destination, method: Method, path: &str) -> Self {
        Self {
            scheme,
            destination,
            method,
            path: if path.is_empty() { "/" } else { path }.into(),
            masked_path: None,
            also_named: [None, None],
            body: BodySize::Known(0),
            websocket: false,
            doh: false,
        }
    }
}
