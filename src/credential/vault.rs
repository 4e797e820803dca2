//! The credentials of one config, each ready to lend its secret.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use jiff::Timestamp;

use super::cache::{Cache, Fault, Minted};
use super::held::Held;
use super::source::Material;
use super::{Credential, Loan, Source};
use crate::scan::{Catalog, Needles};
use crate::service::{self, Client};

/// Too short for anyone to notice, and long enough that a busy gateway seldom opens the file.
const READ_AGAIN_AFTER: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Vault {
    supplies: HashMap<String, Arc<Supply>>,
    held: Arc<Held>,
}

pub struct Supply {
    pub credential: Credential,
    pub stand_in: String,
    client: Client,
    held: Arc<Held>,
    minted: Arc<Cache<Arc<Loan>>>,
    last_read: ArcSwapOption<Reading>,
}

struct Reading {
    at: Instant,
    material: Material,
    loan: Arc<Loan>,
}

impl Vault {
    /// A credential that has not changed keeps what it has fetched.
    pub fn new(credentials: Vec<Credential>, settings: &service::Settings, previous: &Self) -> Self {
        let supply = |credential: Credential| {
            let kept = previous.get(&credential.name).filter(|supply| supply.credential == credential);
            (
                credential.name.clone(),
                kept.cloned().unwrap_or_else(|| Supply::new(credential, settings, &previous.held)),
            )
        };
        let vault =
            Self { supplies: credentials.into_iter().map(supply).collect(), held: previous.held.clone() };
        vault.read_stored();
        vault
    }

    /// So that the scanner knows a secret before any request has needed it. Nothing is fetched or run for this.
    pub fn read_stored(&self) {
        for (name, supply) in &self.supplies {
            self.held.add(name, &supply.credential.source.stored_secrets());
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.held.catalog()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Supply>> {
        self.supplies.get(name)
    }

    pub fn is_empty(&self) -> bool {
        self.supplies.is_empty()
    }
}

impl Supply {
    fn new(credential: Credential, settings: &service::Settings, held: &Arc<Held>) -> Arc<Self> {
        Arc::new(Self {
            stand_in: credential.stand_in(),
            credential,
            client: Client::new(settings.clone()),
            held: held.clone(),
            minted: Cache::new(Timestamp::now),
            last_read: ArcSwapOption::empty(),
        })
    }

    /// The error names the credential, and may be shown to an agent.
    pub async fn borrow(self: &Arc<Self>) -> Result<Arc<Loan>, String> {
        let loan = if self.credential.source.mints() {
            self.minted.get(|now| self.clone().mint(now)).await
        } else if let Some(loan) = self.just_read() {
            Ok(loan)
        } else {
            Box::pin(self.read()).await.map_err(|fault| fault.cause)
        };
        loan.map_err(|cause| self.credential.blame(&cause))
    }

    /// Mints a token in the place of one that an origin has rejected. A stored secret is read anew in any case.
    pub async fn renew_rejected(self: &Arc<Self>, rejected: &Arc<Loan>) {
        self.minted.renew_rejected(|loan| Arc::ptr_eq(loan, rejected), |now| self.clone().mint(now)).await;
    }

    /// Those of the secret that it last lent. It fetches none for this.
    pub fn needles_in_use(&self) -> Option<Arc<Needles>> {
        let read = || self.last_read.load().as_ref().map(|last| last.loan.clone());
        self.minted.last().or_else(read).map(|loan| loan.needles().clone())
    }

    pub fn signs(&self) -> bool {
        matches!(self.credential.source, Source::Aws(_))
    }

    fn just_read(&self) -> Option<Arc<Loan>> {
        let last = self.last_read.load();
        last.as_ref().filter(|last| last.at.elapsed() < READ_AGAIN_AFTER).map(|last| last.loan.clone())
    }

    async fn read(&self) -> Result<Arc<Loan>, Fault> {
        let at = Instant::now();
        let material = self.credential.source.fetch(&self.client, Timestamp::now()).await?.value;
        // Its needles take far longer to make than the file takes to read.
        let loan = match self.last_read.load_full().filter(|last| last.material == material) {
            Some(last) => last.loan.clone(),
            None => self.lend(&material)?,
        };
        self.last_read.store(Some(Arc::new(Reading { at, material, loan: loan.clone() })));
        Ok(loan)
    }

    fn lend(&self, material: &Material) -> Result<Arc<Loan>, String> {
        self.held.add(&self.credential.name, material.secrets());
        Loan::new(&self.credential, material)
    }

    async fn mint(self: Arc<Self>, now: Timestamp) -> Result<Minted<Arc<Loan>>, Fault> {
        let minted = self
            .credential
            .source
            .fetch(&self.client, now)
            .await
            .and_then(|Minted { value, expires }| Ok(Minted { value: self.lend(&value)?, expires }));
        // Nobody else hears of an early renewal that fails.
        minted.inspect_err(|fault| tracing::warn!("{}", self.credential.blame(&fault.cause)))
    }
}
