//! Whether a run has opened one of its sensitive inputs. That is looked up anew before any byte leaves.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::unix::AsyncFd;

use super::Gate;
use crate::alert::Alerts;
use crate::audit::{Actor, Event, Kind, Log, Subject};
use crate::os;
use crate::policy::Ask;

const MAX_LOGGED_FILES: usize = 1000;

pub struct Reads {
    queue: AsyncFd<OwnedFd>,
    #[cfg(target_os = "linux")]
    watches: os::Watches,
    log: Arc<Log>,
    alerts: Arc<Alerts>,
    actor: Actor,
    profile: Arc<str>,
    /// Those that have been logged.
    files: Mutex<HashSet<Option<String>>>,
}

impl Reads {
    #[cfg(target_os = "linux")]
    pub fn new(
        gate: &Gate,
        actor: Actor,
        profile: Arc<str>,
        queue: OwnedFd,
        watches: os::Watches,
    ) -> std::io::Result<Self> {
        Ok(Self {
            queue: os::into_async(queue)?,
            watches,
            log: gate.log.clone(),
            actor,
            profile,
            files: Mutex::default(),
            alerts: gate.alerts.clone(),
        })
    }

    /// Logs reads as they happen, and not only when something is sent.
    pub async fn follow(self: Arc<Self>) {
        while let Ok(mut ready) = self.queue.readable().await {
            if !self.look() {
                ready.clear_ready();
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    /// Whether there was anything new in the queue.
    pub fn look(&self) -> bool {
        // Held while the queue is read, so that nobody finds it empty before what was in it has been noted.
        let files = &mut *self.files.lock();
        #[cfg(target_os = "linux")]
        let opened = os::take_opens(&self.queue, &self.watches);
        #[cfg(not(target_os = "linux"))]
        let opened: [Option<String>; 0] = [];
        for path in &opened {
            if files.len() < MAX_LOGGED_FILES && files.insert(path.clone()) {
                let subject = Subject { path: path.as_deref(), ..Subject::default() };
                self.log.write(&Event {
                    id: self.actor.run,
                    subject,
                    change: Some("read"),
                    ..self.event(Kind::File)
                });
            }
        }
        !opened.is_empty()
    }

    /// Whether this is a send after a read. If it is, the alerts are told.
    pub(super) fn precede(&self, ask: &Ask) -> bool {
        let sends = ask.call().is_some() || (ask.destination().is_some() && !ask.host().is_own_name());
        if !sends || !self.has_happened() {
            return false;
        }
        self.alerts.observe_after_read(&Event { subject: ask.into(), ..self.event(Kind::from(ask)) });
        true
    }

    pub(super) fn has_happened(&self) -> bool {
        let is_known = || !self.files.lock().is_empty();
        if !is_known() {
            self.look();
        }
        is_known()
    }

    fn event(&self, kind: Kind) -> Event<'_> {
        Event { actor: Some(&self.actor), profile: Some(&self.profile), ..Event::new(kind) }
    }
}
