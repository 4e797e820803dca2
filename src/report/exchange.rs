//! One past exchange, and what a policy would make of it now.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::calls;
use crate::audit::Record;
use crate::policy::{
    Ask, Authority, BodySize, Destination, Entry, Host, Mode, OUT_OF_SCOPE, OWN_NAME, Profile, Reason,
    Refusal, Request, Scheme,
};

/// The log keeps this much of a path, and adds "...".
const MAX_LOGGED_PATH: usize = 1024;

#[derive(Clone)]
pub struct Exchange {
    pub time: Timestamp,
    pub profile: String,
    pub ask: Ask,
    pub count: u64,
    pub passed: bool,
    /// The code with which it was refused, or would have been.
    pub code: Option<String>,
    pub detail: String,
    pub rule: Option<String>,
    /// The log has only its host, or only the start of its path.
    pub is_partial: bool,
    /// A CONNECT whose requests, if any, are not in the log.
    pub is_opaque: bool,
    pub is_tcp: bool,
    pub address: Option<IpAddr>,
    /// Where a refused redirect led.
    pub redirect: Option<Destination>,
    /// The credential headers that passed.
    pub forwarded: Vec<String>,
    pub bytes_out: u64,
    pub bytes_in: u64,
}

impl Exchange {
    /// None if no entry could make a difference to it.
    pub fn of(record: &Record) -> Option<Self> {
        let (is_done, detail) = (record.event == "done", record.detail.clone().unwrap_or_default());
        // What a reload cut short had been let through.
        let passed = record.verdict.as_deref() != Some("deny") || detail.starts_with("closed while open");
        let code = if passed { &record.would_deny } else { &record.reason }.clone();
        let gets_no_address = record.qtype.as_deref().is_some_and(|qtype| {
            !["A", "AAAA"].contains(&qtype) || record.verdict.as_deref() == Some("error")
        });
        let is_own = record.host.as_deref() == Some(OWN_NAME);
        let is_about_the_agent =
            matches!(code.as_deref(), Some("auth_required" | "agent_blocked" | "rate_limited"))
                || detail.ends_with(OUT_OF_SCOPE);
        if gets_no_address || is_own || is_about_the_agent {
            return None;
        }

        let ask = ask_of(record)?;
        let (bytes_out, bytes_in) = (record.bytes_out.unwrap_or(0), record.bytes_in.unwrap_or(0));
        let is_inspected = record.mode.as_deref() == Some("inspect");
        let is_connect = matches!(ask, Ask::Connect(_));
        // An address that was refused was never dialled, so only the words have it.
        let refused_address = || detail.split([' ', ',']).find_map(|word| word.parse().ok());
        Some(Self {
            time: record.time,
            profile: record.profile.clone().unwrap_or("default".into()),
            count: record.count.unwrap_or(1),
            rule: record.rule.clone(),
            is_partial: record.path.as_ref().is_some_and(|path| path.len() > MAX_LOGGED_PATH)
                || (matches!(ask, Ask::Lookup(..)) && record.qtype.is_none() && record.event != "dns"),
            is_opaque: is_connect && if is_done { bytes_out > 0 || bytes_in > 0 } else { !is_inspected },
            is_tcp: is_connect && record.mode.as_deref() == Some("tcp"),
            address: record.address.or_else(|| refused_address().filter(|_| is_done && !passed)),
            redirect: redirect_in(&detail).filter(|_| code.as_deref() == Some("redirect_not_allowed")),
            forwarded: record.forwarded.clone(),
            ask,
            passed,
            code,
            detail,
            bytes_out,
            bytes_in,
        })
    }

    /// What the client would have tried next, had it been told of the redirect.
    pub fn redirected(&self) -> Option<Self> {
        let (ask, code) = (Ask::Connect(self.redirect.clone()?), Some(Reason::HostNotAllowed.code().into()));
        Some(Self {
            ask,
            code,
            forwarded: Vec::new(),
            address: None,
            redirect: None,
            bytes_out: 0,
            bytes_in: 0,
            ..self.clone()
        })
    }

    /// The gateway's checks in the gateway's order, as far as the log has what they look at.
    pub fn judge<'a>(&self, profile: &'a Profile, now: Timestamp) -> Result<&'a Arc<Entry>, Refusal> {
        if let Some(call) = self.ask.call() {
            return calls::judge(call, profile, now);
        }
        let (host, entry) = (self.ask.host(), profile.decide(&self.ask, now)?);
        let cite = |refusal: Refusal| refusal.by(&entry.citation);
        if let Some(address) = self.address.or(host.address()) {
            profile.check_address(&self.ask, entry, address, now)?;
        }
        if self.is_tcp && entry.terms.mode != Mode::Tcp {
            let detail = format!("{host} was used as plain TCP; its entry needs mode = \"tcp\"");
            return Err(cite(Refusal::bad_request(detail)));
        }
        // In an inspected tunnel the caps are per request, of which the total says nothing.
        if !(self.is_opaque && entry.terms.mode == Mode::Inspect) {
            entry.terms.check_upload(host, self.bytes_out).map_err(cite)?;
            entry.terms.check_response(host, self.bytes_in).map_err(cite)?;
        }
        if let Some(target) = &self.redirect
            && let Err(refusal) = profile.decide(&Ask::Connect(target.clone()), now)
        {
            let detail = format!("{host} redirects to {target}, but {refusal}");
            return Err(cite(Refusal::new(Reason::RedirectNotAllowed, detail)));
        }
        Ok(entry)
    }

    /// Whether what was held against it is known to be gone, given that `judge` has chosen `entry`.
    pub fn is_cleared(&self, profile: &Profile, entry: &Entry) -> bool {
        if let (Some(call), Some("tool_not_allowed" | "entry_expired")) =
            (self.ask.call(), self.code.as_deref())
        {
            return self.passed || calls::blind_spot(call, profile).is_none();
        }
        match self.code.as_deref() {
            None | Some("host_not_allowed" | "host_denied") => true,
            _ if self.is_partial => self.passed,
            Some("port_not_allowed" | "path_not_allowed" | "entry_expired") => true,
            // If the rule is the same, the cause was a body, which the log of a refusal does not show.
            Some("method_not_allowed") => {
                let is_websocket = self.ask.request().is_some_and(|request| request.websocket);
                self.passed || is_websocket || self.rule.as_ref() != Some(&entry.citation.rule)
            }
            Some("address_not_allowed") => self.address.is_some(),
            Some("upload_too_large" | "response_too_large") => self.passed,
            Some("redirect_not_allowed") => self.redirect.as_ref().is_some_and(|target| {
                self.passed || !profile.entries_for(&target.host).iter().any(|entry| entry.limits_requests())
            }),
            Some(_) => self.passed && self.is_tcp,
        }
    }
}

fn ask_of(record: &Record) -> Option<Ask> {
    let Some(host) = &record.host else { return calls::of(record).map(|call| Ask::Call(call.into())) };
    let host = host.parse::<IpAddr>().map(Host::from).or_else(|_| host.parse()).ok()?;
    let Some(port) = record.port else { return Some(Ask::Lookup(host, "A")) };
    let destination = Destination { host, port };
    let Some(method) = &record.method else { return Some(Ask::Connect(destination)) };

    let path = record.path.as_deref().unwrap_or_default();
    let path = match path.rsplit_once('/') {
        // The cut may have split an escape.
        Some((folder, _)) if path.len() > MAX_LOGGED_PATH => &format!("{folder}/-"),
        _ => path,
    };
    let websocket = record.protocol.as_deref() == Some("websocket");
    Some(Ask::Request(Request {
        websocket,
        body: BodySize::Known(record.bytes_out.filter(|_| !websocket).unwrap_or(0)),
        ..Request::plain(Scheme::Http, destination, method.parse().ok()?, path)
    }))
}

/// From "a.example redirects to https://b.example:443, but ...".
fn redirect_in(detail: &str) -> Option<Destination> {
    let (_, target) = detail.split_once(", but ")?.0.split_once("://")?;
    Some(target.parse::<Authority>().ok()?.or_port(443))
}
