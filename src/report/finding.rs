//! What a review of a policy turns up.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::Callee;
use crate::policy::{Citation, Entry, Profile, ToolGrant};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub profile: Arc<str>,
    /// `widened`, `expired`, `expiring`, `unused` or `wide`.
    pub finding: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(flatten)]
    pub callee: Option<Callee>,
    /// Of the allowlist or the config: the one to look at.
    pub key: &'static str,
    #[serde(flatten)]
    pub citation: Option<Arc<Citation>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    pub detail: String,
}

impl Finding {
    pub fn of_profile(profile: &Profile, finding: &'static str, key: &'static str, detail: String) -> Self {
        Self {
            profile: profile.name().clone(),
            finding,
            host: None,
            callee: None,
            key,
            citation: None,
            expires: None,
            detail,
        }
    }

    pub fn about(self, entry: &Entry) -> Self {
        let (host, citation) = (Some(entry.host.to_string()), Some(entry.citation.clone()));
        Self { host, citation, expires: entry.terms.expires, ..self }
    }

    pub fn about_grant(self, grant: &ToolGrant) -> Self {
        Self { host: None, callee: Some(grant.into()), ..self.about(&grant.entry) }
    }

    /// Its host, or its server and tool.
    pub fn subject(&self) -> Option<String> {
        self.host.clone().or(self.callee.as_ref().map(Callee::to_string))
    }

    pub fn owner(&self) -> Option<&str> {
        self.citation.as_ref()?.owner.as_deref()
    }
}

/// The entries and grants that expire within this time, or already have, the earliest first.
pub fn expiring(profile: &Profile, within: Duration, now: Timestamp) -> Vec<Finding> {
    let horizon = now.checked_add(within).unwrap_or(Timestamp::MAX);
    let finding = |entry: &Entry| {
        let expiry = entry.terms.expires.filter(|expiry| *expiry <= horizon)?;
        let (finding, verb) = if expiry <= now { ("expired", "expired") } else { ("expiring", "expires") };
        let detail = format!("{verb} on {}", expiry.strftime("%F at %R UTC"));
        Some(Finding::of_profile(profile, finding, "expires", detail))
    };
    let entries = profile.entries().filter_map(|entry| Some(finding(entry)?.about(entry)));
    let grants = profile.tools.all().filter_map(|grant| Some(finding(&grant.entry)?.about_grant(grant)));
    let mut findings: Vec<_> = entries.chain(grants).collect();
    findings.sort_by(|a, b| (a.expires, a).cmp(&(b.expires, b)));
    findings
}
