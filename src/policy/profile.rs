//! One task's rules, and their decision on a host and its addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;

use super::choice::{decide_request, first_unexpired, on_port};
use super::deny::Denies;
use super::index::HostIndex;
use super::{Ask, Deny, Entry, Host, ModelApi, Oversight, Ration, Reason, Refusal, Tools, doh, non_public};

/// All the rules of one task.
pub struct Profile {
    name: Arc<str>,
    pub ration: Ration,
    pub oversight: Oversight,
    pub tools: Tools,
    /// The names of the client certificates that get it.
    pub certificates: Vec<String>,
    pub(super) allowed: HostIndex<Vec<Arc<Entry>>>,
    pub(super) denies: Denies,
    pub(super) is_enforced: bool,
    /// What any host may resolve to, while nothing is enforced.
    pub(super) rollout_addresses: Vec<IpNet>,
    /// Sorted.
    expiries: Vec<Timestamp>,
}

impl Profile {
    pub fn new(name: &str, mut entries: Vec<Entry>, denies: Vec<Deny>) -> Self {
        // Where several rules would do, the one that is cited must not depend on the order of the files.
        entries.sort_by(|a, b| a.citation.cmp(&b.citation));

        let mut expiries: Vec<_> = entries.iter().filter_map(|entry| entry.terms.expires).collect();
        expiries.sort();
        let mut allowed = HostIndex::new();
        for entry in entries {
            allowed.get_or_insert(&entry.host, || Vec::with_capacity(1)).push(Arc::new(entry));
        }
        Self {
            name: name.into(),
            ration: Ration::default(),
            oversight: Oversight::default(),
            tools: Tools::default(),
            certificates: Vec::new(),
            allowed,
            denies: Denies::new(denies),
            is_enforced: true,
            rollout_addresses: Vec::new(),
            expiries,
        }
    }

    pub fn unenforced(self, rollout_addresses: Vec<IpNet>) -> Self {
        Self { is_enforced: false, rollout_addresses, ..self }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.allowed.values().flatten()
    }

    /// The names that any entry has in `provider_tools`, in lower case.
    pub fn provider_tools(&self) -> BTreeSet<&str> {
        self.entries().flat_map(|entry| &entry.terms.provider_tools).map(String::as_str).collect()
    }

    /// Those that the host would be judged by.
    pub fn entries_for(&self, host: &Host) -> &[Arc<Entry>] {
        self.allowed.closest(host).map_or(&[], Vec::as_slice)
    }

    /// The model API that an entry says the host speaks.
    pub fn model_api_of(&self, host: &Host) -> Option<ModelApi> {
        self.entries_for(host).iter().find_map(|entry| entry.terms.api)
    }

    pub fn has_expiry_between(&self, after: Timestamp, until: Timestamp) -> bool {
        let next = self.expiries.partition_point(|expiry| *expiry <= after);
        self.expiries.get(next).is_some_and(|expiry| *expiry <= until)
    }

    /// The entry that allows `ask`, or why none does.
    pub fn decide(&self, ask: &Ask, now: Timestamp) -> Result<&Arc<Entry>, Refusal> {
        if let Ask::Call(call) = ask {
            return self.decide_call(call, now);
        }
        self.check_not_denied(ask.host())?;
        if let Some(request) = ask.request() {
            self.denies.check_path(ask.host(), &request.path)?;
        }
        if ask.destination().is_some_and(|destination| destination.port == doh::PORT) {
            return Err(doh::refusal(format_args!("port {} is for DNS over TLS", doh::PORT)));
        }
        let entries = self.allowed.closest(ask.host()).ok_or_else(|| self.unlisted(ask))?;
        match ask {
            Ask::Lookup(..) | Ask::Call(_) => first_unexpired(&entries.iter().collect::<Vec<_>>(), now),
            Ask::Connect(destination) => first_unexpired(&on_port(entries, destination)?, now),
            Ask::Request(request) => decide_request(&on_port(entries, &request.destination)?, request, now),
        }
    }

    /// Checks an address that the host of `ask` resolved to, once `entry` has allowed the name.
    pub fn check_address(
        &self,
        ask: &Ask,
        entry: &Entry,
        address: IpAddr,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let (host, address) = (ask.host(), address.to_canonical());
        self.check_not_denied(&address.into())?;
        let Some(kind) = non_public(address) else { return Ok(()) };

        let names_it = |entry: &Entry| entry.terms.addresses.iter().any(|range| range.contains(&address));
        // A DNS query has no port or path to choose an entry by, so any of the host's will do.
        let siblings = self.allowed.closest(host).filter(|_| matches!(ask, Ask::Lookup(..)));
        let fix = if address.is_unspecified() {
            "it is never dialled".into()
        } else if names_it(entry) || siblings.into_iter().flatten().any(|e| !e.is_expired(now) && names_it(e))
        {
            return Ok(());
        } else if entry.citation.source.starts_with("preset ") {
            format!("if that is expected, pass --allow-address {address}")
        } else {
            format!(
                "if that is expected, give its entry addresses = [\"{address}\"], \
                 or beside --allow pass --allow-address {address}"
            )
        };
        let detail = format!("{host} is at {address}, {kind}; {fix}");
        Err(Refusal::new(Reason::AddressNotAllowed, detail).by(&entry.citation))
    }

    pub fn check_not_denied(&self, host: &Host) -> Result<(), Refusal> {
        self.denies.check_host(host)
    }

    fn unlisted(&self, ask: &Ask) -> Refusal {
        let host = ask.host();
        let flag = match ask.destination() {
            Some(destination) if destination.port != 443 => destination.to_string(),
            _ => host.to_string(),
        };
        let detail = format!(
            "{host} is not on the allowlist of profile {}; add an entry, or pass --allow {flag}",
            self.name
        );
        let is_quiet = self.denies.may_lead_to_quiet_path(ask);
        Refusal { is_quiet, ..Refusal::new(Reason::HostNotAllowed, detail) }
    }
}
