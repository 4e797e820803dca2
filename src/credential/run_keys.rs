//! The keys that one run is started with.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Login, Offer, RunSecret, Supply, Vault, catalog_of};
use crate::policy::Destination;
use crate::scan::Catalog;
use crate::{os, service};

/// What a launcher tells its gateway about a run's keys.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeyOffers {
    pub secrets: Vec<Offer>,
    pub login: Option<Login>,
    pub passed: PassedValues,
}

/// The SHA-256 of each value of `--env`. One of them may be a key that the user has given the agent itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PassedValues(BTreeSet<String>);

/// A run's keys as its gateway holds them.
#[derive(Default)]
pub struct RunKeys {
    pub secrets: Vec<RunSecret>,
    pub passed: PassedValues,
    login: Option<Login>,
    /// Lends the login's current token.
    vault: Vault,
    catalog: Arc<Catalog>,
}

impl PassedValues {
    pub fn add(&mut self, value: &[u8]) {
        self.0.insert(os::sha256(value.trim_ascii()));
    }

    pub fn contains(&self, value: &[u8]) -> bool {
        self.0.contains(&os::sha256(value))
    }
}

impl RunKeys {
    /// `outside` is the way to the endpoint that refreshes the login.
    pub fn new(secrets: Vec<RunSecret>, offers: KeyOffers, outside: &service::Settings) -> Self {
        let KeyOffers { login, passed, .. } = offers;
        let catalog = catalog_of(secrets.iter().map(|secret| (&*secret.variable, &secret.secret)));
        let vault = Vault::new(login.iter().map(Login::credential).collect(), outside, &Vault::default());
        Self { secrets, passed, login, vault, catalog }
    }

    /// Whether the gateway adds no key for this run.
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty() && self.login.is_none()
    }

    /// The source of the subscription login's token, if it goes to this destination.
    pub fn login_for(&self, to: &Destination) -> Option<&Arc<Supply>> {
        let login = self.login.as_ref().filter(|login| login.is_for(to))?;
        self.vault.get(login.name())
    }

    /// The secrets that the scanner must look for in this run's requests.
    pub fn catalogs(&self) -> impl Iterator<Item = Arc<Catalog>> {
        let of_login = self.login.as_ref().map(|_| self.vault.catalog());
        [self.catalog.clone()].into_iter().chain(of_login)
    }
}
