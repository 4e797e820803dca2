//! Judges where a redirect leads, before the agent sees it.

use http::{Method, StatusCode};
use jiff::Timestamp;
use url::Url;

use super::{Ask, Destination, Profile, Reason, Refusal, Request, Scheme};

impl Profile {
    pub fn check_redirect(
        &self,
        from: &Request,
        status: StatusCode,
        location: &[u8],
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let refuse = |to: String| {
            Refusal::new(Reason::RedirectNotAllowed, format!("{} redirects to {to}", from.destination.host))
        };
        let next = follow(from, status, location)
            .ok_or_else(|| refuse("something that is not a plain http or https URL".into()))?;
        let target = format!("{}://{}", next.scheme.as_str(), next.destination);
        if from.scheme == Scheme::Https && next.scheme == Scheme::Http {
            return Err(refuse(format!(
                "{target}, which would drop TLS; ask for the http URL if you mean to"
            )));
        }
        match self.decide(&Ask::Request(next), now) {
            Ok(_) => Ok(()),
            Err(refusal) => Err(refuse(format!("{target}, but {refusal}"))),
        }
    }
}

/// The request that a client would make next.
fn follow(from: &Request, status: StatusCode, location: &[u8]) -> Option<Request> {
    let location = String::from_utf8_lossy(location);
    // Browsers read a backslash as a slash and drop a tab; curl does neither. They would part ways.
    if location.split(['?', '#']).next()?.contains(['\\', '\t']) {
        return None;
    }
    let base = format!("{}://{}{}", from.scheme.as_str(), from.destination, from.path);
    let url = Url::parse(&base).ok()?.join(&location).ok()?;
    let destination = Destination { host: url.host_str()?.parse().ok()?, port: url.port_or_known_default()? };
    let method = match (status.as_u16(), &from.method) {
        (301 | 302, &Method::POST) => Method::GET,
        (303, method) if method != Method::HEAD => Method::GET,
        (_, method) => method.clone(),
    };
    Some(Request::plain(url.scheme().parse().ok()?, destination, method, url.path()))
}
