//! Judges what a provider would contact by the rules of the agent that asks for it.

use std::collections::{BTreeMap, HashSet};

use http::Method;
use jiff::Timestamp;

use super::domain_list::is_within;
use super::{ProviderTool, ProviderUrl};
use crate::policy::index::parents;
use crate::policy::{
    AfterSensitive, Ask, Deny, Destination, Entry, Host, HostPattern, Methods, OUT_OF_SCOPE, PathPattern,
    Profile, Reason, Refusal, Ruling, Scope,
};

const HTTPS_PORT: u16 = 443;

/// All that decides where one agent may send, at one moment.
pub struct AgentRules<'a> {
    pub profile: &'a Profile,
    /// What its token was narrowed to.
    pub scope: &'a Scope,
    pub has_read_sensitive_input: bool,
    pub now: Timestamp,
}

/// What a provider's tool can do to a host on its list of domains.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The tool fetches any path.
    Read,
    /// The tool runs the agent's code, which sends any request.
    Any,
}

impl AgentRules<'_> {
    /// Judges a URL as if the agent contacted it, and refuses it if its entry needs the gateway to see the request.
    pub fn judge_url(&self, url: &ProviderUrl) -> Result<Ruling, Refusal> {
        let ask = Ask::Request(url.request.clone());
        let host = ask.host();
        if host.is_own_name() {
            return Err(not_allowed(format!("{host} is the gateway, which a provider cannot reach")));
        }
        self.scope.check(&ask)?;
        let mut ruling = self.profile.foresee(&ask, self.now)?;
        let entry = ruling.entry.clone();
        if self.is_closed_by_sensitive_read(&entry) {
            return Err(Refusal::after_sensitive_read(host).by(&entry.citation));
        }

        let fault = if let Some(key) = key_that_needs_the_gateway(&entry, &url.request.method) {
            format!(
                "the entry for {host} has `{key}`, which holds only when the agent makes the request itself"
            )
        } else if url.logins.iter().any(|name| !entry.terms.forwards(name)) {
            format!(
                "it would send {host} a login of the agent's own; its entry's `forward_headers` can allow that"
            )
        } else {
            return Ok(ruling);
        };
        let refusal = not_allowed(fault).by(&entry.citation);
        if ruling.is_enforced {
            return Err(refusal);
        }
        ruling.would_deny.get_or_insert(refusal);
        Ok(ruling)
    }

    /// Refuses a tool that may reach any host, once the agent itself may reach fewer than its profile allows.
    pub fn check_unrestricted_tool(&self, tool: &ProviderTool) -> Result<(), Refusal> {
        let fault = format!("the provider's tool {} cannot be held to a list of hosts", tool.kind());
        if !tool.is_unrestricted() {
            Ok(())
        } else if self.has_read_sensitive_input {
            let detail = format!("this run has opened a sensitive input, and {fault}; leave the tool out");
            Err(Refusal::new(Reason::SensitiveRead, detail))
        } else if self.scope.hosts.is_some() {
            Err(Refusal::new(Reason::ProviderToolNotAllowed, format!("{fault}, so it {OUT_OF_SCOPE}")))
        } else {
            Ok(())
        }
    }

    /// The hosts that a provider's tool may be given, in the order of their names.
    ///
    /// A vendor's list has no paths or methods, and a name in it covers every name beneath it. So a host is left out
    /// if it is allowed only in part, or if a name beneath it is denied or allowed only in part.
    pub fn open_domains(&self, access: Access) -> Vec<HostPattern> {
        let mut is_open_by_pattern = BTreeMap::new();
        let mut candidates = BTreeMap::new();
        let mut closed_names = HashSet::new();
        for entry in self.profile.entries() {
            let Some(name) = entry.host.base().name() else { continue };
            let is_open = is_open_by_pattern.entry(entry.host.to_string());
            if *is_open.or_insert_with(|| self.is_open(&entry.host, access)) {
                for (pattern, ports) in self.scope.parts_of(entry, self.profile) {
                    if ports.contains(&HTTPS_PORT) {
                        candidates.insert((pattern.base().to_string(), pattern.to_string()), pattern);
                    }
                }
            } else {
                closed_names.insert(name);
                closed_names.extend(parents(name));
            }
        }

        let bases: HashSet<_> = candidates.values().filter_map(|pattern| pattern.base().name()).collect();
        let denied_hosts = self.denies_of_hosts().flat_map(|deny| &deny.hosts);
        for name in denied_hosts.filter_map(|pattern| pattern.base().name()) {
            closed_names.extend([name].into_iter().chain(parents(name)).filter(|name| bases.contains(name)));
        }

        let is_safe = |pattern: &&HostPattern| {
            let base = pattern.base();
            // Anyone can get a name beneath a public suffix, which only a wildcard entry has allowed.
            let opens_a_registry = matches!(pattern, HostPattern::Exact(_)) && is_public_suffix(base);
            !opens_a_registry
                && !base.name().is_some_and(|name| closed_names.contains(name))
                && self.profile.check_not_denied(base).is_ok()
        };
        candidates.into_values().filter(is_safe).cloned().collect()
    }

    /// Says what keeps a host out of `open_domains`. Returns `None` if it only lacks an entry for every path.
    pub fn why_not_open(&self, host: &Host, access: Access) -> Option<Refusal> {
        let tunnel = Ask::Connect(Destination { host: host.clone(), port: HTTPS_PORT });
        if let Err(refusal) = self.profile.check_not_denied(host).and_then(|()| self.scope.check(&tunnel)) {
            return Some(refusal);
        }
        let covers = format!("{host} on the provider's list of domains would cover");
        for deny in self.denies_of_hosts() {
            if let Some(denied) = deny.hosts.iter().find(|denied| is_within(denied.base(), host)) {
                let detail = format!(
                    "{covers} {denied}, which is denied by {} ({})",
                    deny.citation.source, deny.citation.purpose
                );
                return Some(Refusal::new(Reason::HostDenied, detail).by(&deny.citation));
            }
        }
        if is_public_suffix(host) {
            return Some(not_allowed(format!("{covers} names that anyone can get")));
        }

        // An entry for some paths of the host itself is no obstacle, if it lets the provider use those.
        let is_obstacle = |entry: &&Entry| {
            let is_own = entry.host.covers(host);
            (is_own || is_within(entry.host.base(), host))
                && entry.ports.contains(&HTTPS_PORT)
                && !(is_own && self.grants_access(entry, access))
                && !self.is_open(&entry.host, access)
        };
        let entry = self.profile.entries().map(|entry| &**entry).find(is_obstacle)?;
        let refusal = if self.is_closed_by_sensitive_read(entry) {
            Refusal::after_sensitive_read(host)
        } else {
            not_allowed(format!(
                "{covers} {}, which {} allows only in part",
                entry.host, entry.citation.source
            ))
        };
        Some(refusal.by(&entry.citation))
    }

    /// Leaves out the entries with paths. They are all quiet, and only stop an agent's telemetry and updates.
    fn denies_of_hosts(&self) -> impl Iterator<Item = &Deny> {
        self.profile.denies().iter().map(|deny| &**deny).filter(|deny| deny.paths.is_empty())
    }

    /// Whether the agent could use every path of the host over HTTPS in this way, unseen by the gateway.
    fn is_open(&self, pattern: &HostPattern, access: Access) -> bool {
        let mut has_every_path = false;
        for entry in self.profile.entries_for(&pattern.example()) {
            if !entry.ports.contains(&HTTPS_PORT) {
                continue;
            }
            if entry.paths.iter().any(PathPattern::is_everything) {
                has_every_path |= self.grants_access(entry, access);
            } else if !self.grants_access(entry, access) {
                return false;
            }
        }
        has_every_path
    }

    fn grants_access(&self, entry: &Entry, access: Access) -> bool {
        let methods: &[Method] = match access {
            Access::Read => &[Method::GET],
            Access::Any => &[Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE],
        };
        let has_methods = match access {
            Access::Read => entry.terms.methods.admit(&Method::GET),
            Access::Any => entry.terms.methods == Methods::Usual,
        };
        has_methods
            && !entry.is_expired(self.now)
            && !self.is_closed_by_sensitive_read(entry)
            && methods.iter().all(|method| key_that_needs_the_gateway(entry, method).is_none())
    }

    /// A reviewer cannot be shown what a provider sends, so `review` closes an entry as `deny` does.
    fn is_closed_by_sensitive_read(&self, entry: &Entry) -> bool {
        self.has_read_sensitive_input && entry.terms.after_sensitive != AfterSensitive::Allow
    }
}

/// The key of an entry that a request would get past by going through the provider.
fn key_that_needs_the_gateway(entry: &Entry, method: &Method) -> Option<&'static str> {
    let terms = &entry.terms;
    if terms.review.holds(method, method != Method::GET) {
        Some("review")
    } else if terms.mcp.is_some() {
        Some("mcp")
    } else if !terms.redact.is_empty() {
        Some("redact")
    } else if terms.api.is_some() && method != Method::GET {
        Some("api")
    } else if terms.body_protocol().is_some() {
        Some("read_only")
    } else if terms.git_push.is_some() && method != Method::GET {
        Some("git_push")
    } else {
        None
    }
}

fn is_public_suffix(host: &Host) -> bool {
    HostPattern::Beneath(host.clone()).public_suffix().is_some()
}

fn not_allowed(detail: String) -> Refusal {
    Refusal::new(Reason::ProviderUrlNotAllowed, detail)
}
