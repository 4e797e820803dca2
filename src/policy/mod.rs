//! What an agent may reach. Everything here is a pure function of plain values, time included, so the
//! daemon and `explain` cannot disagree.

mod address;
mod arguments;
mod ask;
mod call;
mod choice;
mod deny;
mod destination;
mod doh;
mod entry;
mod explain;
mod glob;
mod headers;
mod host;
mod index;
mod lifted;
mod lint;
pub mod model_api;
mod path;
mod payload;
mod profile;
mod ration;
pub mod read_only;
mod redirect;
mod refs;
mod refusal;
mod ruling;
mod scope;
mod server;
mod survey;
#[cfg(test)]
mod tests;
mod tools;

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use ipnet::IpNet;

pub use address::{non_public, parse_range};
pub use arguments::{Limit, Wildcard};
pub use ask::{Ask, BodySize, Request};
pub use call::{Call, Feature, ShownCall, parse_server_name};
pub use deny::{Deny, WEB_PORTS};
pub use destination::{Authority, Destination, Scheme, split_url};
pub use doh::{PORT as DOT_PORT, check_response_type, is_doh_request};
pub use entry::{Citation, Entry, HostPattern, Methods, Mode, Terms, is_read};
pub use headers::{KEY_HEADERS, is_credential, is_login_header, needing_leave};
pub use host::{Host, InvalidHost};
pub use lint::Finding;
pub use model_api::{ModelApi, parse_provider_tool};
pub use path::PathPattern;
pub use payload::{AfterSensitive, OnSecret, Oversight, Review};
pub use profile::Profile;
pub use ration::{Rate, Ration};
pub use refs::RefPattern;
pub use refusal::{Failure, Reason, Refusal};
pub use ruling::{MCP_PATH, OWN_NAME, Ruling, TOKENS_PATH};
pub use scope::{OUT_OF_SCOPE, Reach, Scope};
pub use server::{ToolServer, ToolServers};
pub use tools::{ToolGrant, Tools};

/// Every profile in force, and the client addresses and certificates that get each one.
pub struct Policy {
    pub servers: ToolServers,
    hash: Arc<str>,
    profiles: Vec<Arc<Profile>>,
    /// Longest prefix first.
    clients: Vec<(IpNet, Arc<Profile>)>,
    certificates: HashMap<String, Arc<Profile>>,
    by_name: HashMap<Arc<str>, Arc<Profile>>,
    by_range: HashMap<IpNet, Arc<Profile>>,
    /// Those of the ranges, each once and the longest first.
    prefix_lengths: Vec<u8>,
}

impl Policy {
    pub fn new(hash: String, members: Vec<(Profile, Vec<IpNet>)>) -> Self {
        let (mut profiles, mut clients, mut certificates) = (Vec::new(), Vec::new(), HashMap::new());
        for (profile, ranges) in members {
            let profile = Arc::new(profile);
            clients.extend(ranges.into_iter().map(|range| (range, profile.clone())));
            certificates.extend(profile.certificates.iter().map(|name| (name.clone(), profile.clone())));
            profiles.push(profile);
        }
        clients.sort_by_key(|(range, _)| std::cmp::Reverse(range.prefix_len()));
        let by_name = profiles.iter().map(|profile| (profile.name().clone(), profile.clone())).collect();
        let by_range =
            clients.iter().rev().map(|(range, profile)| (range.trunc(), profile.clone())).collect();
        let mut prefix_lengths: Vec<_> = clients.iter().map(|(range, _)| range.prefix_len()).collect();
        prefix_lengths.dedup();
        let (servers, hash) = (ToolServers::new(), hash.into());
        Self { servers, hash, profiles, clients, certificates, by_name, by_range, prefix_lengths }
    }

    /// Identifies this policy in the audit log.
    pub fn hash(&self) -> &Arc<str> {
        &self.hash
    }

    pub fn profiles(&self) -> &[Arc<Profile>] {
        &self.profiles
    }

    pub fn profile(&self, name: &str) -> Option<&Arc<Profile>> {
        self.by_name.get(name)
    }

    /// For a person, who is told what there is to choose from.
    pub fn choose(&self, name: &str) -> Result<&Arc<Profile>, String> {
        self.profile(name).ok_or_else(|| {
            let names: Vec<_> = self.profiles.iter().map(|profile| &**profile.name()).collect();
            format!("choose a profile with --profile; the config has {}", names.join(", "))
        })
    }

    pub fn profile_for_certificate(&self, name: &str) -> Option<&Arc<Profile>> {
        self.certificates.get(name)
    }

    pub fn profile_for_client(&self, address: IpAddr) -> Option<&Arc<Profile>> {
        let ranges =
            self.prefix_lengths.iter().flat_map(|length| IpNet::new(address.to_canonical(), *length));
        ranges.map(|range| range.trunc()).find_map(|range| self.by_range.get(&range))
    }
}
