//! What can be said about a request before it is made.

use http::{HeaderMap, Method};
use jiff::Timestamp;

use super::entry::joined;
use super::{Ask, Authority, Mode, Profile, Refusal, Request, Ruling, Scheme, is_doh_request, split_url};

impl Request {
    /// The request that a client would make for a typed URL. Without a scheme it is https.
    pub fn from_url(method: Method, url: &str) -> Result<Self, Refusal> {
        let (scheme, authority, rest) = split_url(url.trim()).map_err(Refusal::bad_request)?;
        let scheme = scheme.unwrap_or(Scheme::Https);
        let (_, authority) = Authority::with_user_info(authority).map_err(Refusal::bad_request)?;
        let target = rest.split('#').next().unwrap_or_default();
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        Ok(Self {
            doh: is_doh_request(path, query, &HeaderMap::new()),
            ..Self::plain(scheme, authority.or_port(scheme.default_port()), method, path)
        })
    }
}

impl Profile {
    /// Like `rule`, but as a client would meet it: https goes through a tunnel unless it is inspected,
    /// and a host that is an address needs no lookup to be checked.
    pub fn foresee(&self, ask: &Ask, now: Timestamp) -> Result<Ruling, Refusal> {
        let https = ask.request().filter(|request| request.scheme == Scheme::Https);
        let tunnel =
            https.map(|request| self.rule(&Ask::Connect(request.destination.clone()), now)).transpose()?;
        let ruling = match tunnel {
            Some(tunnel) if tunnel.entry.terms.mode != Mode::Inspect => tunnel,
            _ => self.rule(ask, now)?,
        };
        ask.host().address().map_or(Ok(()), |address| self.guard(ask, &ruling, address, now))?;
        Ok(ruling)
    }
}

impl Ruling {
    pub fn live_checks(&self, ask: &Ask) -> Vec<String> {
        let terms = &self.entry.terms;
        let unless_empty =
            |lead: &str, list: String| if list.is_empty() { list } else { format!("{lead} {list}") };
        let mut checks = vec![format!(
            "the host's address is public{}",
            unless_empty(", or in", joined(&terms.addresses))
        )];
        if !self.is_enforced {
            return checks;
        }
        match terms.mode {
            Mode::Inspect => checks.extend([
                "the origin's certificate is valid, and the request names no other host".into(),
                format!("it carries no secret; on_secret is \"{}\"", terms.on_secret),
                "a redirect leads to something that is allowed too".into(),
                format!(
                    "it works with credentials stripped{}",
                    unless_empty(", all but", joined(&terms.forward_headers))
                ),
            ]),
            Mode::Tunnel => checks.push("the TLS handshake names this host".into()),
            Mode::Tcp => {}
        }
        if let Some(protocol) = terms.body_protocol() {
            let but = unless_empty(", or opens a pull request in", joined(&terms.pull_requests));
            checks.push(format!("its body only reads, as {protocol} has it{but}"));
        }
        if terms.api.is_some() {
            checks.push("each URL that it has the provider contact is allowed too".into());
            checks.push(format!(
                "it has the provider run no tool{}",
                unless_empty(" but", joined(&terms.provider_tools))
            ));
        }
        if ask.request().is_some_and(|request| terms.review.holds(&request.method, false)) {
            checks.push("a reviewer approves it".into());
        }
        checks
            .push(format!("at most {} bytes go out, and {} come back", terms.max_upload, terms.max_response));
        checks
    }
}
