//! What a gateway with a `[store]` does beside its requests.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use crate::gate::Gate;
use crate::store::{Mirror, Store};

/// A block waits for one poll where it is made, and for one on every other replica.
const POLL: Duration = Duration::from_millis(100);
const SETTLE_EVERY: Duration = Duration::from_secs(5);
const LAST_WORDS: Duration = Duration::from_secs(3);

pub struct Replica {
    /// Each thread ends once its sender is dropped.
    running: Vec<Sender<()>>,
    ended: Receiver<()>,
}

/// An empty file, by which commands know that a state folder is a replica's.
pub fn replica_mark_in(state: &Path) -> PathBuf {
    state.join("replica")
}

impl Replica {
    /// Returns once the store has been tried, so that a gateway which says that it is ready knows who is blocked.
    pub fn start(store: Arc<Store>, state: &Path, gate: &Arc<Gate>) -> io::Result<Self> {
        gate.alerts.share(store.clone())?;
        let (mut mirror, mut trouble) = (Mirror::new(store, state), None);
        let (roster, gate) = (gate.roster.clone(), gate.clone());
        let mut catch_up = move |_| {
            let now = mirror.catch_up().err().map(|error| error.to_string());
            match (&trouble, &now) {
                (None, Some(error)) => {
                    tracing::error!("{error}; what depends on it is refused until it is back")
                }
                (Some(_), None) => tracing::info!("the store is back"),
                _ => {}
            }
            trouble = now;
            gate.log().fingerprints.share(&mirror.fingerprint_key);
            gate.roster.refresh();
        };
        catch_up(false);
        let (alive, ended) = mpsc::channel();
        let running = vec![
            repeat(POLL, alive.clone(), catch_up)?,
            repeat(SETTLE_EVERY, alive, move |is_last| roster.settle_leases(is_last))?,
        ];
        Ok(Self { running, ended })
    }

    pub fn leave(self) {
        drop(self.running);
        let _ = self.ended.recv_timeout(LAST_WORDS);
    }
}

/// `chore` is told when it runs for the last time, and `alive` is dropped after that.
fn repeat(
    pause: Duration,
    alive: Sender<()>,
    mut chore: impl FnMut(bool) + Send + 'static,
) -> io::Result<Sender<()>> {
    let (running, stopped) = mpsc::channel();
    thread::Builder::new().name("store".into()).spawn(move || {
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            chore(false);
        }
        chore(true);
        drop(alive);
    })?;
    Ok(running)
}
