//! The one way out: who is asking, what policy says, the record of it, and only then a `Permit`.

mod account;
mod broker;
mod budget;
mod call;
mod client;
mod delegate;
mod descriptors;
mod exchange;
mod findings;
mod flood;
mod identity;
mod permit;
mod provider;
mod reads;
mod review;
mod reviewer;
mod room;
mod roster;
mod signed_blocks;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use tokio::sync::watch;

pub use account::Seat;
pub use broker::{Brokerage, Rules};
pub use client::Client;
pub use delegate::{act_on, event_of};
pub use identity::Identity;
pub use permit::{Direction, Permit, Way};
pub use reads::Reads;
pub use review::Held;
pub use room::Room;
pub use roster::Roster;

use crate::alert::{self, Alerts};
use crate::audit::{Actor, Event, Id, Kind, Log, Verdict};
use crate::os::{self, FileError};
use crate::policy::{Host, Policy, Refusal};
use crate::store::Unkept;
use flood::Flood;

pub struct Gate {
    policy: ArcSwap<Rules>,
    /// Fires when what was allowed may no longer be.
    changes: watch::Sender<()>,
    log: Arc<Log>,
    pub roster: Arc<Roster>,
    pub alerts: Arc<Alerts>,
    /// The run whose own rules these are, if they are not the gateway's.
    owner: Option<Actor>,
    /// The gateway that such a run has joined.
    host: Option<Arc<Gate>>,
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
    /// Whether the host is a model's API, whose clients look for an error in the vendors' form.
    pub is_model_api: bool,
}

impl Gate {
    pub fn new(
        policy: Rules,
        log: Arc<Log>,
        roster: Arc<Roster>,
        alerts: Arc<Alerts>,
        own_listeners: Vec<SocketAddr>,
    ) -> Self {
        let (policy, changes) = (ArcSwap::from_pointee(policy), watch::Sender::new(()));
        Self {
            policy,
            changes,
            log,
            roster,
            alerts,
            owner: None,
            host: None,
            flood: Flood::default(),
            own_listeners,
        }
    }

    /// A gate with a run's own rules, and all else of this one's.
    pub fn for_run(self: &Arc<Self>, policy: Rules, owner: Actor) -> Self {
        let gate = Self::new(
            policy,
            self.log.clone(),
            self.roster.clone(),
            self.alerts.clone(),
            self.own_listeners.clone(),
        );
        Self { owner: Some(owner), host: Some(self.clone()), ..gate }
    }

    pub fn note_loaded(&self) {
        self.note_policy(&self.policy(), "loaded", None);
    }

    /// Only the gateway's own config says what they are.
    pub fn replace_alerts(&self, settings: alert::Settings) {
        if self.owner.is_none() {
            self.alerts.configure(settings);
        }
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    pub fn policy(&self) -> Arc<Rules> {
        self.policy.load_full()
    }

    /// Open connections are judged again, and those that are no longer allowed are closed. It blocks while it
    /// frees the old policy, which takes long enough to stall a request that was left to do it.
    pub fn replace_policy(&self, policy: Rules) {
        self.note_policy(&policy, "reloaded", None);
        let (old, began) = (self.policy.swap(Arc::new(policy)), Instant::now());
        self.changes.send_replace(());
        while Arc::strong_count(&old) > 1 && began.elapsed() < Duration::from_millis(100) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn note_failed_reload(&self, detail: &str) {
        self.note_policy(&self.policy(), detail, Some(Verdict::Error));
    }

    /// Before any client is served.
    pub fn void_approvals(&self) -> Result<(), Unkept> {
        self.roster.desk.void_approvals(|case| {
            let (hearing, detail) = (case.hearing("void"), Some("the gateway has restarted"));
            self.log.write(&Event {
                actor: Some(&case.actor),
                hearing: Some(&hearing),
                detail,
                ..Event::new(Kind::Review)
            });
        })
    }

    /// Logs the denials that have so far only been counted.
    pub fn report_floods(&self) {
        self.flood.report(&self.log);
    }

    /// Runs for as long as the gate is in use.
    pub async fn upkeep(&self) {
        let every_second = async {
            let mut before = Timestamp::now();
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.report_floods();
                self.flood.refill();
                self.policy().vault.read_stored();
                let now = Timestamp::now();
                if self.policy().profiles().iter().any(|profile| profile.has_expiry_between(before, now)) {
                    self.changes.send_replace(());
                }
                before = now;
            }
        };
        let on_stops = async {
            let mut stops = self.roster.changes.subscribe();
            while stops.changed().await.is_ok() {
                self.changes.send_replace(());
            }
        };
        tokio::join!(every_second, on_stops, self.log.write_notes());
    }

    /// Nothing gets through afterwards.
    pub fn close(&self) -> Result<(), FileError> {
        self.report_floods();
        self.alerts.close();
        self.log.seal()
    }

    /// Whether a denial is part of a flood, and has been counted instead of getting an event of its own.
    fn folds_denial(&self, identity: &Identity, denial: &Event) -> bool {
        let is_folded =
            self.flood.folds(Actor { agent: identity.payer().into(), ..identity.actor.clone() }, denial);
        if is_folded {
            self.alerts.observe(denial);
        }
        is_folded
    }

    fn note_policy(&self, policy: &Policy, detail: &str, verdict: Option<Verdict>) {
        let (actor, policy) = (self.owner.as_ref(), Some(&**policy.hash()));
        self.log.note(&Event { actor, verdict, policy, detail: Some(detail), ..Event::new(Kind::Policy) });
    }

    fn is_own_listener(&self, target: SocketAddr) -> bool {
        self.own_listeners.iter().any(|listener| {
            let address = listener.ip().to_canonical();
            listener.port() == target.port()
                && (address == target.ip() || (address.is_unspecified() && os::is_local(target.ip())))
        })
    }
}
