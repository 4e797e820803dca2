//! What holds for an agent whichever rules it has: the key to its token, whether it is stopped, its account, and
//! its requests that wait for a reviewer.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::account::Accounts;
use crate::os::FileError;
use crate::policy::{Reason, Refusal};
use crate::review::Desk;
use crate::store::{self, Store};
use crate::token::{self, Grant, Key, Login, StopFile, Watched};

/// Accounts are swept once in this many looks at the files.
const SWEEP_EVERY: usize = 25;

pub struct Roster {
    pub key: Key,
    pub desk: Desk,
    pub store: Option<Arc<Store>>,
    pub(super) state: PathBuf,
    blocks: Watched,
    revocations: Watched,
    /// Whether the store may know of blocks or revocations that those two lack.
    is_behind: AtomicBool,
    refreshing: Mutex<()>,
    pub(super) accounts: Accounts,
    pub(super) changes: watch::Sender<()>,
}

impl Roster {
    pub fn open(own_key: Option<&Path>, state: &Path, store: Option<Arc<Store>>) -> Result<Self, FileError> {
        Ok(Self {
            key: Key::open(own_key, state)?,
            desk: Desk::new(state, store.clone()),
            is_behind: store.is_some().into(),
            refreshing: Mutex::default(),
            store,
            state: state.into(),
            blocks: Watched::new(StopFile::blocks(state)),
            revocations: Watched::new(StopFile::revocations(state)),
            accounts: Accounts::default(),
            changes: watch::Sender::new(()),
        })
    }

    pub fn is_readable(&self) -> bool {
        self.blocks.is_readable() && self.revocations.is_readable() && !self.is_behind.load(Ordering::Acquire)
    }

    /// Whether a token that the key has signed still holds.
    pub fn check_grant(&self, grant: &Grant, now: Timestamp) -> Result<(), Refusal> {
        let fault = match self.revocations.find(grant.ids()) {
            _ if grant.expires <= now => format!("this token expired at {}", grant.expires),
            Ok(None) => return self.check_not_blocked(grant.lineage()),
            Ok(Some(id)) if id == grant.id => "this token was revoked".into(),
            Ok(Some(_)) => "a token that this one was narrowed from was revoked".into(),
            Err(_) => "the gateway cannot read which tokens are revoked, so it takes none".into(),
        };
        Err(Refusal::new(Reason::AuthRequired, fault))
    }

    /// None unless it is a person's token that still holds.
    pub fn log_in(&self, token: &[u8], now: Timestamp) -> Option<Login> {
        let login: Login = self.key.verify(token).ok()??;
        let is_unrevoked = matches!(self.revocations.find([&*login.id].into_iter()), Ok(None));
        (login.expires > now && is_unrevoked && !self.is_behind.load(Ordering::Acquire)).then_some(login)
    }

    /// Takes in a change to the blocks or the revocations.
    pub fn refresh(&self) {
        let _alone = self.refreshing.lock();
        let is_behind = self.store.as_ref().is_some_and(|store| store.is_overdue());
        let has_news = self.blocks.refresh() | self.revocations.refresh();
        if has_news | (self.is_behind.swap(is_behind, Ordering::AcqRel) != is_behind) {
            self.changes.send_replace(());
        }
    }

    /// Gives the store back the parts of budgets that were not used.
    pub fn settle_leases(&self, is_leaving: bool) {
        self.accounts.settle_leases(is_leaving);
    }

    pub(super) fn check_not_blocked<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
        let is_behind = self.is_behind.load(Ordering::Acquire);
        let fault = match self.blocks.find(names) {
            Ok(None) if is_behind => return Err(store::refusal("tell who is blocked")),
            Ok(None) => return Ok(()),
            Ok(Some(name)) => {
                format!("{name} is blocked; an operator can lift that with `egressd agents unblock`")
            }
            Err(_) => "the gateway cannot read which agents are blocked, so it lets none through".into(),
        };
        Err(Refusal::new(Reason::AgentBlocked, fault))
    }

    /// Runs for as long as the gateway does.
    pub async fn upkeep(&self) {
        loop {
            for _ in 0..SWEEP_EVERY {
                tokio::time::sleep(token::POLL).await;
                self.refresh();
            }
            self.accounts.sweep(Instant::now());
        }
    }
}
