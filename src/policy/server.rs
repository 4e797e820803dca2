//! The tool servers that the gateway starts itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::Profile;

pub type ToolServers = BTreeMap<Arc<str>, Arc<ToolServer>>;

/// One `[mcp.NAME]`.
#[derive(Debug, PartialEq, Eq)]
pub struct ToolServer {
    pub name: Arc<str>,
    pub command: Vec<String>,
    /// That of its own sandbox.
    pub profile: String,
    /// Those of `run`, each without its dashes, and with its value if it takes one.
    pub flags: Vec<(&'static str, Option<String>)>,
    pub source: String,
}

impl ToolServer {
    /// Without a grant it is not even started, in a rollout too.
    pub fn is_offered_to(&self, profile: &Profile) -> bool {
        profile.tools.of(&self.name).iter().any(|grant| !grant.entry.is_expired(Timestamp::now()))
    }
}
