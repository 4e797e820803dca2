//! Deny entries, which outrank every allow. A quiet one is for traffic that is unwanted but expected, such as telemetry.

use std::sync::Arc;

use super::index::HostIndex;
use super::{Ask, Citation, Host, HostPattern, PathPattern, Reason, Refusal, doh, path};

/// The ports on which a refused tunnel can be expected to carry HTTP.
pub const WEB_PORTS: [u16; 2] = [80, 443];

/// One `[[deny]]`: a host, or all the hosts of a list. A name covers everything beneath it.
#[derive(Debug)]
pub struct Deny {
    pub hosts: Vec<HostPattern>,
    /// Narrows a quiet deny to some requests. Empty means the whole host.
    pub paths: Vec<PathPattern>,
    pub category: Option<String>,
    /// Whether its refusals are only logged, and raise no alert or advice.
    pub is_quiet: bool,
    pub citation: Arc<Citation>,
}

/// The deny entries of one profile, arranged for lookup.
pub(super) struct Denies {
    pub all: Vec<Arc<Deny>>,
    loud_hosts: HostIndex<Arc<Deny>>,
    quiet_hosts: HostIndex<Arc<Deny>>,
    with_paths: Vec<Arc<Deny>>,
}

impl Denies {
    pub fn new(mut denies: Vec<Deny>) -> Self {
        // Where several entries would do, the one that is cited must not depend on the order of the files.
        denies.sort_by(|a, b| a.citation.cmp(&b.citation));
        let all: Vec<_> = denies.into_iter().map(Arc::new).collect();
        let mut loud_hosts = HostIndex::new();
        let mut quiet_hosts = HostIndex::new();
        let mut with_paths = Vec::new();
        for deny in &all {
            if !deny.paths.is_empty() {
                with_paths.push(deny.clone());
                continue;
            }
            let index = if deny.is_quiet { &mut quiet_hosts } else { &mut loud_hosts };
            for host in &deny.hosts {
                index.cover(host, deny);
            }
        }
        Self { all, loud_hosts, quiet_hosts, with_paths }
    }

    /// Refuses a host that is denied as a whole. A quiet entry never silences a loud one.
    pub fn check_host(&self, host: &Host) -> Result<(), Refusal> {
        if doh::is_provider(host) {
            return Err(encrypted_dns(host));
        }
        match self.loud_hosts.closest(host).or_else(|| self.quiet_hosts.closest(host)) {
            Some(deny) => Err(deny.refusal(host)),
            None => Ok(()),
        }
    }

    /// Refuses a request whose path an origin could take for a denied one.
    pub fn check_path(&self, host: &Host, path: &str) -> Result<(), Refusal> {
        for deny in self.with_paths.iter().filter(|deny| deny.names(host)) {
            if let Err(fault) = path::readings(path) {
                let detail =
                    format!("some paths of {host} are denied, and this path {fault}; send a plain one");
                return Err(Refusal::new(Reason::PathNotAllowed, detail).by(&deny.citation));
            }
            if deny.paths.iter().any(|pattern| pattern.might_match(path)) {
                return Err(deny.refusal(host));
            }
        }
        Ok(())
    }

    /// Whether this lookup or tunnel may be the first step of a request that is denied quietly.
    /// Any other request that follows it is refused as loudly as ever.
    pub fn may_lead_to_quiet_path(&self, ask: &Ask) -> bool {
        let may_lead_to_request = match ask {
            Ask::Lookup(..) => true,
            Ask::Connect(destination) => WEB_PORTS.contains(&destination.port),
            Ask::Request(_) | Ask::Call(_) => false,
        };
        may_lead_to_request && self.with_paths.iter().any(|deny| deny.names(ask.host()))
    }
}

impl Deny {
    /// Whether the host is one of those written. Paths belong to one site, so the names beneath it do not count.
    pub fn names(&self, host: &Host) -> bool {
        self.hosts.iter().any(|pattern| pattern.covers(host))
    }

    fn refusal(&self, host: &Host) -> Refusal {
        if self.category.as_deref() == Some("doh") {
            return encrypted_dns(host).by(&self.citation);
        }
        let Citation { source, purpose, .. } = &*self.citation;
        let what = if self.paths.is_empty() { host.to_string() } else { format!("this path on {host}") };
        let category = self.category.as_ref().map(|name| format!(" as {name}")).unwrap_or_default();
        let detail =
            format!("{what} is denied{category} by {source} ({purpose}), which outranks every allow");
        Refusal { is_quiet: self.is_quiet, ..Refusal::new(Reason::HostDenied, detail).by(&self.citation) }
    }
}

fn encrypted_dns(host: &Host) -> Refusal {
    doh::refusal(format_args!("{host} serves or signals encrypted DNS"))
}
