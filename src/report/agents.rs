//! Who has been active, by the log, and who is blocked.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::audit::Record;
use crate::token::StopList;

/// At this many, the half that was least lately seen is forgotten.
const MAX_AGENTS: usize = 100_000;

#[derive(Default)]
pub struct Agents {
    seen: BTreeMap<String, Agent>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Agent {
    pub agent: String,
    pub parent: Option<String>,
    pub profile: Option<String>,
    pub client: Option<IpAddr>,
    pub last_seen: Option<Timestamp>,
    pub allowed: u64,
    pub denied: u64,
    /// By its own name, an ancestor's, or the address that it last came from.
    pub blocked: bool,
}

impl Agents {
    pub fn add(&mut self, record: Record) {
        let is_its_doing =
            ["connect", "request", "dns", "tool", "bypass", "run_start"].contains(&&*record.event);
        let Some(name) = record.agent.filter(|_| is_its_doing) else { return };
        if self.seen.len() >= MAX_AGENTS {
            let mut times: Vec<_> = self.seen.values().map(|agent| agent.last_seen).collect();
            let median = *times.select_nth_unstable(MAX_AGENTS / 2).1;
            self.seen.retain(|_, agent| agent.last_seen > median);
        }
        let agent = self.seen.entry(name).or_default();
        match record.verdict.as_deref() {
            Some("allow") => agent.allowed += 1,
            Some("deny") => agent.denied += record.count.unwrap_or(1),
            _ => {}
        }
        agent.profile = record.profile.or(agent.profile.take());
        (agent.parent, agent.client, agent.last_seen) = (record.parent, record.client, Some(record.time));
    }

    /// By name, so that children follow their parent.
    pub fn list(&self, blocks: &StopList, since: Timestamp) -> Vec<Agent> {
        let mut seen: BTreeMap<_, _> = blocks.keys().map(|name| (name.clone(), Agent::default())).collect();
        let is_listed =
            |(name, agent): &(&String, &Agent)| agent.last_seen >= Some(since) || blocks.contains_key(*name);
        seen.extend(self.seen.iter().filter(is_listed).map(|(name, agent)| (name.clone(), agent.clone())));
        let finish = |(name, agent): (String, Agent)| {
            let ancestors =
                name.match_indices('/').filter(|_| agent.parent.is_some()).map(|(end, _)| &name[..end]);
            let address = agent.client.map(|address| address.to_string());
            let blocked =
                ancestors.chain([&*name]).chain(address.as_deref()).any(|key| blocks.contains_key(key));
            Agent { agent: name, blocked, ..agent }
        };
        seen.into_iter().map(finish).collect()
    }
}
