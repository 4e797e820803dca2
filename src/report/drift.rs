//! Where a policy has drifted from its use: unused, expiring and overly wide entries.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::keys::live_grants;
use super::usage::Usage;
use super::{Coverage, Exchange, Finding, expiring, judge_of};
use crate::policy::{Ask, Entry, Policy, Profile};

pub struct Drift<'a> {
    policy: &'a Policy,
    now: Timestamp,
    /// By profile and rule.
    usage: HashMap<(&'a str, &'a str), Usage>,
}

impl<'a> Drift<'a> {
    pub fn new(policy: &'a Policy, now: Timestamp) -> Self {
        Self { policy, now, usage: HashMap::new() }
    }

    pub fn add(&mut self, exchange: &Exchange) {
        let Some(profile) = judge_of(self.policy, &exchange.profile).filter(|_| exchange.passed) else {
            return;
        };
        for entry in needed_by(exchange, profile, self.now) {
            self.usage.entry((profile.name(), &entry.citation.rule)).or_default().add(exchange);
        }
    }

    /// An entry is unused if it has been since `idle_since`; without that, none is.
    pub fn findings(
        &self,
        profile: &Profile,
        idle_since: Option<Timestamp>,
        within: Duration,
    ) -> Vec<Finding> {
        let (mut findings, never) = (expiring(profile, within, self.now), Usage::default());
        let finding = |kind, key, detail| Finding::of_profile(profile, kind, key, detail);
        if !profile.is_enforced() {
            findings.push(finding("wide", "enforce", "is off, so any public host can be reached".into()));
        }
        for entry in profile.entries().filter(|entry| !entry.is_expired(self.now)) {
            let usage = self.usage.get(&(profile.name(), &entry.citation.rule)).unwrap_or(&never);
            if usage.last < idle_since {
                findings.push(finding("unused", "host", last_use(usage)).about(entry));
            } else {
                findings.extend(
                    usage.slack(entry).into_iter().map(|(key, why)| finding("wide", key, why).about(entry)),
                );
            }
        }
        for grant in live_grants(profile, self.now) {
            let usage = self.usage.get(&(profile.name(), &grant.entry.citation.rule)).unwrap_or(&never);
            if usage.last < idle_since {
                findings.push(finding("unused", grant.feature.key(), last_use(usage)).about_grant(grant));
            }
        }
        findings
    }
}

impl Coverage {
    /// When the last stretch of this length began, if the log reaches back so far.
    pub fn last(&self, length: Duration) -> Option<Timestamp> {
        let (first, last) = self.span?;
        last.checked_sub(length).ok().filter(|start| *start >= first)
    }
}

fn last_use(usage: &Usage) -> String {
    usage
        .last
        .map_or("the log has no use of it".into(), |time| format!("was last used on {}", time.strftime("%F")))
}

/// The entries without which it might not have worked.
fn needed_by<'a>(exchange: &Exchange, profile: &'a Profile, now: Timestamp) -> Vec<&'a Arc<Entry>> {
    let entries = profile.entries_for(exchange.ask.host()).iter();
    match &exchange.ask {
        Ask::Request(_) => match profile.decide(&exchange.ask, now) {
            Ok(entry) => vec![entry],
            Err(_) => entries.filter(|entry| exchange.rule.as_ref() == Some(&entry.citation.rule)).collect(),
        },
        Ask::Connect(to) if exchange.is_opaque => {
            entries.filter(|entry| entry.ports.contains(&to.port)).collect()
        }
        // The requests inside tell which entry was needed.
        Ask::Connect(to) => {
            entries.filter(|entry| entry.ports.contains(&to.port) && !entry.limits_requests()).collect()
        }
        Ask::Call(call) => profile.grant_for(call, now).into_iter().map(|grant| &grant.entry).collect(),
        // Some clients use only the resolver.
        Ask::Lookup(..) => entries.filter(|entry| !entry.limits_requests()).collect(),
    }
}
