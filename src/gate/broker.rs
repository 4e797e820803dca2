//! Which secrets an exchange may carry.

use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;

use super::Permit;
use crate::credential::{RunSecret, Supply, Vault};
use crate::policy::{Policy, Refusal};
use crate::scan::Catalog;
use crate::service;

/// They are replaced together, so that a credential's name never means what another policy meant by it.
pub struct Rules {
    pub policy: Policy,
    pub vault: Vault,
    pub catalog: Arc<Catalog>,
    /// For the profiles' reviewers.
    pub client: service::Client,
}

/// For a request to a host that has a credential, on whichever of its entries.
pub struct Brokerage<'a> {
    /// The credential named by the allowlist entry that matched, or else the run's subscription login.
    pub supply: Option<Arc<Supply>>,
    pub of_run: Vec<&'a RunSecret>,
    /// Those of all the host's entries, each once.
    pub of_host: Vec<Arc<Supply>>,
    /// False for what only a rollout lets through.
    pub is_allowed: bool,
}

impl Deref for Rules {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.policy
    }
}

impl Permit {
    pub fn brokerage(&self) -> Result<Option<Brokerage<'_>>, Refusal> {
        let (rules, identity, ask) = (self.0.gate.policy.load(), &self.0.identity, self.ask());
        let keys = identity.keys().filter(|keys| !keys.is_empty());
        let Some(to) = ask.destination().filter(|_| !rules.vault.is_empty() || keys.is_some()) else {
            return Ok(None);
        };
        let profile = identity.profile_in(&rules)?;
        let of_run: Vec<_> =
            keys.iter().flat_map(|keys| &keys.secrets).filter(|secret| secret.is_for(to)).collect();
        let login = keys.and_then(|keys| keys.login_for(to));
        let mut of_host: Vec<_> = profile
            .entries_for(&to.host)
            .iter()
            .filter_map(|entry| rules.vault.get(entry.terms.credential.as_ref()?).cloned())
            .collect();
        of_host.extend(login.cloned());
        of_host.sort_by_key(Arc::as_ptr);
        of_host.dedup_by(|one, other| Arc::ptr_eq(one, other));
        if of_run.is_empty() && of_host.is_empty() {
            return Ok(None);
        }
        let ruled_again =
            (*rules.hash() != self.0.policy).then(|| profile.rule(ask, Timestamp::now())).transpose()?;
        let ruling = ruled_again.as_ref().unwrap_or(&self.0.ruling);
        let supply = ruling.entry.terms.credential.as_ref().and_then(|name| rules.vault.get(name));
        let supply = supply.or(login).cloned();
        Ok(Some(Brokerage { supply, of_run, of_host, is_allowed: ruling.would_deny.is_none() }))
    }

    /// Whether any entry of this request's host is a model's API. Its other paths take the same keys.
    pub fn is_for_model_host(&self) -> Result<bool, Refusal> {
        let rules = self.0.gate.policy.load();
        Ok(self.0.identity.profile_in(&rules)?.model_api_of(self.ask().host()).is_some())
    }

    /// Whether the user gave the run this very value with `--env`.
    pub fn is_passed_value(&self, value: &[u8]) -> bool {
        self.0.identity.keys().is_some_and(|keys| keys.passed.contains(value))
    }
}

impl Brokerage<'_> {
    pub fn expects(&self, stand_in: &[u8]) -> bool {
        self.of_run.iter().any(|secret| secret.stand_in.as_bytes().ends_with(stand_in))
            || self.of_host.iter().any(|supply| supply.stand_in.as_bytes() == stand_in)
    }
}
