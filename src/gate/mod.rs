//! The one way out: who is asking, what policy says, the record of it, and only then a `Permit`.

mod client;
mod flood;
mod permit;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use tokio::sync::watch;

pub use client::{Client, Identity};
pub use permit::{Direction, Permit};

use crate::audit::{Event, Id, Kind, Log};
use crate::os::{self, FileError};
use crate::policy::{Host, Policy, Refusal};
use flood::Flood;

pub struct Gate {
    policy: ArcSwap<Policy>,
    /// Fires when what was allowed may no longer be.
    changes: watch::Sender<()>,
    log: Log,
    flood: Flood,
    own_listeners: Vec<SocketAddr>,
}

/// A refusal that is on record, as the agent is told of it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{refusal}")]
pub struct Refused {
    pub id: Id,
    pub host: Option<Host>,
    pub refusal: Refusal,
}

impl Gate {
    pub fn new(policy: Policy, log: Log, own_listeners: Vec<SocketAddr>) -> Self {
        note_policy(&log, &policy, "loaded");
        let (policy, changes) = (ArcSwap::from_pointee(policy), watch::Sender::new(()));
        Self { policy, changes, log, flood: Flood::default(), own_listeners }
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    /// Open connections are judged again, and those that are no longer allowed are closed.
    pub fn replace_policy(&self, policy: Policy) {
        note_policy(&self.log, &policy, "reloaded");
        self.policy.store(Arc::new(policy));
        self.changes.send_replace(());
    }

    /// Runs for as long as the gate is in use.
    pub async fn upkeep(&self) {
        let every_second = async {
            let mut before = Timestamp::now();
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.flood.report(&self.log);
                let now = Timestamp::now();
                if self.policy().profiles().iter().any(|profile| profile.has_expiry_between(before, now)) {
                    self.changes.send_replace(());
                }
                before = now;
            }
        };
        tokio::join!(every_second, self.log.write_notes());
    }

    /// Nothing gets through afterwards.
    pub fn close(&self) -> Result<(), FileError> {
        self.flood.report(&self.log);
        self.log.seal()
    }

    fn is_own_listener(&self, target: SocketAddr) -> bool {
        self.own_listeners.iter().any(|listener| {
            let address = listener.ip().to_canonical();
            listener.port() == target.port()
                && (address == target.ip() || (address.is_unspecified() && os::is_local(target.ip())))
        })
    }
}

fn note_policy(log: &Log, policy: &Policy, what: &str) {
    log.note(&Event { policy: Some(policy.hash()), detail: Some(what), ..Event::new(Kind::Policy) });
}
