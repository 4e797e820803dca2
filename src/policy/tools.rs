//! A profile's `[[tool]]` grants, and their decision on a call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::arguments::decoded;
use super::ruling::{own_entry, own_host};
use super::{
    Call, Citation, Entry, Feature, Finding, Limit, Profile, Reason, Refusal, Ruling, Terms, Wildcard,
};
use crate::scan::Redaction;

/// One name of one `[[tool]]`.
#[derive(Debug)]
pub struct ToolGrant {
    pub server: Arc<str>,
    pub feature: Feature,
    /// Only a resource's has wildcards.
    pub name: Wildcard,
    pub arguments: Vec<Limit>,
    pub sha256: Option<String>,
    pub timeout: Duration,
    /// What it has in common with an `[[allow]]`: `review`, `expires`, `redact`, `on_secret`, `after_sensitive`, and its
    /// citation. It opens no host.
    pub entry: Arc<Entry>,
}

/// By server, and then by feature and name.
#[derive(Default)]
pub struct Tools(BTreeMap<Arc<str>, Vec<ToolGrant>>);

impl ToolGrant {
    pub const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

    pub fn new(
        (server, feature, name): (Arc<str>, Feature, String),
        terms: Terms,
        cite: impl FnOnce(String) -> Citation,
    ) -> Self {
        let entry = own_entry(terms, cite(format!("{} {server}/{name}", feature.as_str())));
        let (name, timeout) = (Wildcard(name), Self::USUAL_TIMEOUT);
        Self { server, feature, name, arguments: Vec::new(), sha256: None, timeout, entry }
    }

    pub fn usual_terms() -> Terms {
        Terms { redact: vec![Redaction::Secret], ..Terms::default() }
    }

    fn key(&self) -> (Feature, &str) {
        (self.feature, &self.name.0)
    }

    fn conflict(&self, other: &Self, how: &str, fix: &str) -> Option<Finding> {
        let is_alike = (&self.arguments, &self.sha256, self.timeout, &self.entry.terms)
            == (&other.arguments, &other.sha256, other.timeout, &other.entry.terms);
        let Citation { rule, source, .. } = &*self.entry.citation;
        (!is_alike).then(|| Finding {
            entry: other.entry.citation.clone(),
            key: other.feature.key(),
            message: format!("{rule} {how} at {source}, on other terms; {fix}"),
        })
    }

    /// Whether it still lets the tool be seen and called, with a definition of this hash.
    pub fn check_pin(&self, call: &Call) -> Result<(), Refusal> {
        let detail = match (&self.sha256, &call.shown.sha256) {
            (Some(pin), Some(found)) if pin != found => format!(
                "{call} is withheld, as its description or schema has changed; once an operator has read it, \
                 its grant can have sha256 = \"{found}\""
            ),
            (Some(_), None) => format!("{call} is pinned, and the server does not list it"),
            _ => return Ok(()),
        };
        Err(Refusal::new(Reason::ToolNotAllowed, detail).by(&self.entry.citation))
    }
}

impl Tools {
    pub fn new(mut grants: Vec<ToolGrant>) -> Self {
        grants.sort_by(|a, b| (a.key(), &a.entry.citation).cmp(&(b.key(), &b.entry.citation)));
        let mut by_server = BTreeMap::<_, Vec<_>>::new();
        grants.into_iter().for_each(|grant| by_server.entry(grant.server.clone()).or_default().push(grant));
        Self(by_server)
    }

    pub fn all(&self) -> impl Iterator<Item = &ToolGrant> {
        self.0.values().flatten()
    }

    pub fn of(&self, server: &str) -> &[ToolGrant] {
        self.0.get(server).map_or(&[], Vec::as_slice)
    }

    /// The one that decides, even if it has expired: that of this very name, or else the longest that matches.
    pub fn find(&self, server: &str, feature: Feature, name: &str) -> Option<&ToolGrant> {
        let grants = self.of(server);
        let exact = grants.get(grants.partition_point(|grant| grant.key() < (feature, name)));
        exact.filter(|grant| grant.key() == (feature, name) && grant.name.is_literal()).or_else(|| {
            let patterns = grants.iter().filter(|grant| grant.feature == feature && !grant.name.is_literal());
            patterns.filter(|grant| grant.name.matches(name)).max_by_key(|grant| grant.name.0.len())
        })
    }

    /// A closer grant on other terms, which a resource's URI would fall under if it were read more loosely.
    fn rival(&self, chosen: &ToolGrant, uri: &str) -> Option<&ToolGrant> {
        let uri = (!chosen.name.is_literal()).then(|| loosely(uri))?;
        self.of(&chosen.server).iter().filter(|other| other.feature == chosen.feature).find(|other| {
            (other.name.is_literal() || other.name.0.len() > chosen.name.0.len())
                && other.entry.terms != chosen.entry.terms
                && Wildcard(loosely(&other.name.0)).matches(&uri)
        })
    }

    /// Pairs of grants between which only their order, or their length, could decide.
    pub fn conflicts(&self) -> Vec<Finding> {
        let mut found = Vec::new();
        for grants in self.0.values() {
            for [one, other] in grants.array_windows().filter(|[one, other]| one.key() == other.key()) {
                found.extend(one.conflict(other, "is also granted", "merge the two"));
            }
            let patterns: Vec<_> = grants.iter().filter(|grant| !grant.name.is_literal()).collect();
            for (index, one) in patterns.iter().enumerate() {
                for other in patterns[index + 1..].iter().filter(|other| one.name.crosses(&other.name)) {
                    found.extend(one.conflict(other, "covers some of it", "put one within the other"));
                }
            }
        }
        found
    }
}

impl Profile {
    /// The grant that allows `call`, or why none does. What it says of arguments and pins is not looked at.
    pub fn grant_for(&self, call: &Call, now: Timestamp) -> Result<&ToolGrant, Refusal> {
        let Some(grant) = self.tools.find(&call.server, call.feature, &call.name) else {
            let detail = format!(
                "profile {} does not grant {call}; do not try it again, and use what is listed, \
                 or ask an operator for a [[tool]] grant",
                self.name()
            );
            return Err(Refusal::new(Reason::ToolNotAllowed, detail));
        };
        if let Some(other) = self.tools.rival(grant, &call.name) {
            let detail =
                format!("the server might take {call} for {}; spell it as that grant does", other.name.0);
            return Err(Refusal::new(Reason::ToolNotAllowed, detail).by(&other.entry.citation));
        }
        match grant.entry.terms.expires.filter(|_| grant.entry.is_expired(now)) {
            Some(expiry) => {
                Err(Refusal::new(Reason::EntryExpired, format!("the grant of {call} expired at {expiry}"))
                    .by(&grant.entry.citation))
            }
            None => Ok(grant),
        }
    }

    pub fn decide_call(&self, call: &Call, now: Timestamp) -> Result<&Arc<Entry>, Refusal> {
        let grant = self.grant_for(call, now)?;
        grant.check_pin(call)?;
        for limit in grant.arguments.iter().filter(|_| !call.is_prelude) {
            limit.check(&call.arguments).map_err(|fault| {
                Refusal::new(Reason::ToolNotAllowed, format!("for {call}, {fault}")).by(&grant.entry.citation)
            })?;
        }
        Ok(&grant.entry)
    }

    pub(super) fn rule_on_call(&self, call: &Call, now: Timestamp) -> Result<Ruling, Refusal> {
        let is_enforced = self.is_enforced();
        match self.decide_call(call, now) {
            Ok(entry) => Ok(Ruling { entry: entry.clone(), is_enforced, would_deny: None }),
            Err(refusal) if is_enforced => Err(refusal),
            Err(refusal) => {
                Ok(Ruling { entry: self.stand_in(own_host()), is_enforced, would_deny: Some(refusal) })
            }
        }
    }
}

/// Decoded, in lower case, and without its query or any step that leads nowhere.
fn loosely(uri: &str) -> String {
    let plain = decoded(uri).to_lowercase();
    let steps = plain.split(['?', '#']).next().unwrap_or_default().split(['/', '\\']).map(str::trim);
    steps.filter(|step| !matches!(*step, "" | ".")).collect::<Vec<_>>().join("/")
}
