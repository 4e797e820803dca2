//! Drafts and reviews of policy, made from the audit log and from the lists of other proxies.

mod agents;
mod calls;
mod draft;
mod drift;
mod exchange;
mod finding;
mod import;
mod indirect;
mod keys;
mod learn;
mod matrix;
mod name_search;
mod probe;
mod regrant;
mod replay;
mod reviews;
#[cfg(test)]
mod tests;
mod traffic;
mod uploads;
mod usage;
mod widening;

use std::sync::Arc;

pub use agents::{Agent, Agents};
pub use calls::Callee;
pub use draft::Drafts;
pub use drift::Drift;
pub use exchange::Exchange;
pub use finding::{Finding, expiring};
pub use import::{ImportOptions, import};
pub use keys::{Keys, Row, inventory};
pub use learn::Learner;
pub use matrix::matrix;
pub use name_search::NameSearch;
pub use replay::{Change, Replay, Verdict};
pub use reviews::{Approval, Reviewer, Reviews};
pub use traffic::{Coverage, Traffic};
pub use widening::{Baseline, widenings};

use crate::policy::{Host, Policy, Profile, non_public};

/// The profile that would now judge what was logged under `name`. Flags alone make only `default`, which
/// then stands for any.
pub fn judge_of<'a>(policy: &'a Policy, name: &str) -> Option<&'a Arc<Profile>> {
    policy
        .profile(name)
        .or_else(|| policy.profile("default").filter(|_| written_profiles(policy).count() == 1))
}

/// All but the empty ones that tool servers get by naming none.
pub fn written_profiles(policy: &Policy) -> impl Iterator<Item = &Arc<Profile>> {
    policy.profiles().iter().filter(|profile| {
        let server = profile.name().strip_prefix("mcp-").and_then(|name| policy.servers.get(name));
        let is_empty = profile.entries().next().is_none() && profile.tools.all().next().is_none();
        !(is_empty
            && profile.is_enforced()
            && server.is_some_and(|server| *server.profile == **profile.name()))
    })
}

/// The first few, for a sentence.
fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(8).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// As far as can be told without a lookup.
fn is_internal(host: &Host) -> bool {
    let is_known =
        |name: &str| name.rsplit('.').next() == Some("localhost") || name == "metadata.google.internal";
    host.address().and_then(non_public).is_some() || host.name().is_some_and(is_known)
}
