//! Past traffic against a policy, judged as if it were enforced.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::{Callee, Exchange, calls, judge_of, some_of};
use crate::policy::{Citation, Entry, Host, Mode, Policy, Profile};

/// Past this many, changes are counted with no host.
const MAX_CHANGES: usize = 10_000;

pub struct Replay<'a> {
    policy: &'a Policy,
    now: Timestamp,
    changes: BTreeMap<Group, Change>,
}

/// Exchanges that would now go another way. The path, the entry and the words are those of the first.
#[derive(Serialize)]
pub struct Change {
    pub verdict: Verdict,
    /// Why it is denied now, or was before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub profile: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
    #[serde(flatten)]
    pub callee: Option<Callee>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(flatten)]
    pub citation: Option<Arc<Citation>>,
    pub count: u64,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Deny,
    /// It passed, and the log cannot tell whether it still would.
    Unknown,
    Allow,
}

impl<'a> Replay<'a> {
    pub fn new(policy: &'a Policy, now: Timestamp) -> Self {
        Self { policy, now, changes: BTreeMap::new() }
    }

    pub fn add(&mut self, exchange: &Exchange) {
        let Some(mut change) = self.change(exchange) else { return };
        if self.changes.len() >= MAX_CHANGES && !self.changes.contains_key(&group(&change)) {
            let detail = "there are too many to list; narrow the log with --since, --agent or --host".into();
            change = Change {
                host: None,
                callee: None,
                port: None,
                method: None,
                path: None,
                citation: None,
                detail,
                ..change
            };
        }
        let count = std::mem::take(&mut change.count);
        self.changes.entry(group(&change)).or_insert(change).count += count;
    }

    /// New denials first.
    pub fn finish(self) -> Vec<Change> {
        self.changes.into_values().collect()
    }

    fn change(&self, exchange: &Exchange) -> Option<Change> {
        let Exchange { ask, passed, code, .. } = exchange;
        let change = |verdict, reason: Option<&str>, citation: Option<&Arc<Citation>>, detail: &str| Change {
            verdict,
            reason: reason.map(String::from),
            profile: exchange.profile.clone(),
            host: ask.call().is_none().then(|| ask.host().clone()),
            callee: ask.call().map(Callee::from),
            port: ask.destination().map(|destination| destination.port),
            method: ask.request().map(|request| request.method.to_string()),
            path: ask.request().map(|request| request.path.clone()),
            citation: citation.cloned(),
            count: exchange.count,
            detail: detail.into(),
        };
        let Some(profile) = judge_of(self.policy, &exchange.profile) else {
            let detail =
                format!("this policy has no profile {}; choose one with --profile", exchange.profile);
            return passed.then(|| change(Verdict::Deny, Some("auth_required"), None, &detail));
        };
        let entry = match exchange.judge(profile, self.now) {
            Ok(entry) => entry,
            Err(refusal) => {
                let reason = Some(refusal.reason.code());
                return passed.then(|| change(Verdict::Deny, reason, refusal.by.as_ref(), &refusal.detail));
            }
        };
        let by = Some(&entry.citation);
        let lost: Vec<_> = exchange.forwarded.iter().filter(|name| !entry.terms.forwards(name)).collect();
        match (passed, exchange.is_cleared(profile, entry)) {
            (true, true) if !lost.is_empty() => {
                let detail = format!("it would lose {}; name that in `forward_headers`", some_of(lost));
                Some(change(Verdict::Deny, Some("credentials_stripped"), by, &detail))
            }
            (true, true) => {
                blind_spot(exchange, profile, entry).map(|why| change(Verdict::Unknown, None, by, why))
            }
            (true, false) => Some(change(Verdict::Deny, code.as_deref(), by, &exchange.detail)),
            (false, true) => {
                let detail = format!("allowed by {}", entry.citation.source);
                Some(change(Verdict::Allow, code.as_deref(), by, &detail))
            }
            (false, false) => None,
        }
    }
}

type Group = (Verdict, String, Option<String>, Option<Callee>, Option<u16>, Option<String>, Option<String>);

fn group(change: &Change) -> Group {
    let Change { verdict, profile, host, callee, port, method, reason, .. } = change;
    (
        *verdict,
        profile.clone(),
        host.as_ref().map(Host::to_string),
        callee.clone(),
        *port,
        method.clone(),
        reason.clone(),
    )
}

/// What the gateway would look at, and the log does not have.
fn blind_spot(exchange: &Exchange, profile: &Profile, entry: &Entry) -> Option<&'static str> {
    let is_limited = |host| profile.entries_for(host).iter().any(|entry| entry.limits_requests());
    let is_now_inspected = exchange.is_opaque && entry.terms.mode == Mode::Inspect;
    if let Some(call) = exchange.ask.call() {
        calls::blind_spot(call, profile)
    } else if is_now_inspected && is_limited(exchange.ask.host()) {
        Some("the requests in this tunnel were not seen, and will have to fit its entries' methods and paths")
    } else if is_now_inspected {
        Some(
            "this tunnel will be inspected: its client must trust the gateway's CA, and loses credentials \
             that `forward_headers` does not name",
        )
    } else if exchange.is_partial && exchange.ask.request().is_none() {
        Some("these were folded into a count, which has no port, method or path")
    } else if exchange.is_partial && is_limited(exchange.ask.host()) {
        Some("the log has only the start of this path")
    } else if exchange.redirect.as_ref().is_some_and(|target| is_limited(&target.host)) {
        Some("the log does not have the path to which this was redirected")
    } else {
        None
    }
}
