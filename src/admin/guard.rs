//! Lets into the API only a person with a token, from a page of the console's own.
//!
//! There is no cookie. A browser would send one with another site's request, and to an agent's server on another port.

use std::collections::HashMap;
use std::time::Duration;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use jiff::Timestamp;
use serde_json::Value;

use super::api::Fault;
use crate::gate::Roster;
use crate::policy::Authority;
use crate::token::Login;

const MAX_BODY: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// A page that has pointed its own name at this port must not pass for the console.
pub fn check_site(headers: &HeaderMap, names: &[String]) -> Result<(), Fault> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let named = text(HOST).unwrap_or_default();
    let is_known = |Authority { host, .. }| {
        host.name().is_none_or(|name| name == "localhost" || names.iter().any(|known| known == name))
    };
    if !named.parse().is_ok_and(is_known) {
        return Err(Fault(
            StatusCode::FORBIDDEN,
            "use an address or localhost, or add this name to `admin_hosts`".into(),
        ));
    }
    let is_own =
        |origin: &str| origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(named));
    text(ORIGIN)
        .is_none_or(is_own)
        .then_some(())
        .ok_or(Fault(StatusCode::FORBIDDEN, "another site may not call this".into()))
}

pub fn log_in(headers: &HeaderMap, roster: &Roster) -> Result<Login, Fault> {
    let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token =
        given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.and_then(|token| roster.log_in(token.as_bytes(), Timestamp::now())).ok_or_else(|| {
        let what = if token.is_some() {
            "this token is not a login, has expired or was revoked"
        } else {
            "this needs a login"
        };
        Fault(
            StatusCode::UNAUTHORIZED,
            format!("{what}; get one with `egressd token issue --role viewer --name YOU`"),
        )
    })
}

/// Those of the query, and of a body that is a JSON object. An empty one is left out.
pub async fn parameters(request: Request<Incoming>) -> Result<HashMap<String, String>, Fault> {
    let bad = |what: &str| Fault(StatusCode::BAD_REQUEST, what.into());
    let mut all = HashMap::new();
    for (name, value) in url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()) {
        if !value.is_empty() && all.insert(name.to_string(), value.into_owned()).is_some() {
            return Err(bad(&format!("{name:.100}: it is given twice")));
        }
    }
    let body =
        tokio::time::timeout(BODY_TIMEOUT, Limited::new(request.into_body(), MAX_BODY).collect()).await;
    let body = body
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| bad("the body is over 16 KiB, or did not come"))?
        .to_bytes();
    if !body.is_empty() {
        let fields: HashMap<String, Value> =
            serde_json::from_slice(&body).map_err(|_| bad("the body is not a JSON object"))?;
        let given = fields.into_iter().filter(|(_, value)| !value.is_null());
        all.extend(
            given.map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), String::from))),
        );
    }
    all.retain(|_, value| !value.is_empty());
    Ok(all)
}
