//! Watches audit events for the signs of a hijacked agent, and logs an `alert` for each.

mod baseline;
mod detector;
mod memory;
mod settings;
mod shared;
#[cfg(test)]
mod tests;
mod watch;

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use jiff::Timestamp;

pub use settings::{Alert, Burst, Hours, PolicyAlert, Response, Settings, names};

use crate::audit::{Act, Actor, Alarm, Event, Finding, Id, Kind, Log};
use crate::store::Store;
use crate::token::StopFile;
use detector::Detector;
use shared::Queue;
use watch::Raised;

const SAVE_EVERY: Duration = Duration::from_secs(10);
const SAVES_PER_PRUNING: usize = 360;

pub struct Alerts {
    detector: Detector,
    blocks: StopFile,
    log: OnceLock<Weak<Log>>,
}

impl Alerts {
    pub fn new(state: &Path, settings: Settings) -> Self {
        Self {
            detector: Detector::new(state, settings),
            blocks: StopFile::blocks(state),
            log: OnceLock::new(),
        }
    }

    /// The log that it watches.
    pub fn write_to(&self, log: &Arc<Log>) {
        self.log.get_or_init(|| Arc::downgrade(log));
    }

    /// From now on, what other replicas see counts too, and an alert that one has raised is not raised again.
    pub fn share(self: &Arc<Self>, store: Arc<Store>) -> std::io::Result<()> {
        Queue::start(Arc::downgrade(self), store).map(|queue| _ = self.detector.queue.set(queue))
    }

    pub fn configure(&self, settings: Settings) {
        self.detector.settings.store(settings.into());
    }

    pub fn observe(&self, event: &Event) {
        self.raise_all(event, self.detector.observe(event, Timestamp::now()));
    }

    /// `attempt` follows a sensitive read, so it raises an alert if it is refused.
    pub fn observe_after_read(&self, attempt: &Event) {
        self.detector.note_read(attempt, Timestamp::now());
    }

    /// Each replica raises its own, since each reads its own files.
    pub fn raise_about_policy(&self, alert: PolicyAlert, detail: &str) {
        let Some(log) = self.log.get().and_then(Weak::upgrade) else { return };
        let alarm = Alarm {
            alert: alert.name(),
            severity: alert.severity(),
            evidence: &[],
            suppressed: 0,
            blocked: false,
        };
        log.note(&Event {
            id: Some(Id::fresh()),
            alarm: Some(&alarm),
            detail: Some(detail),
            ..Event::new(Kind::Alert)
        });
    }

    /// `exchange` is still open, and has sent this many more bytes.
    pub fn observe_sending(&self, exchange: &Event, bytes: u64) {
        self.raise_all(exchange, self.detector.observe_sending(exchange, bytes, Timestamp::now()));
    }

    /// It does not wait for the `done` of `exchange`, which the other end could put off.
    pub fn observe_finding(&self, exchange: &Event, finding: &Finding) {
        self.raise_all(exchange, self.detector.observe_finding(exchange, finding, Timestamp::now()));
    }

    /// Runs for as long as the gateway does.
    pub async fn upkeep(self: Arc<Self>) {
        for round in 1.. {
            tokio::time::sleep(SAVE_EVERY).await;
            let alerts = self.clone();
            let save = move || {
                alerts.detector.save(false);
                if round % SAVES_PER_PRUNING == 1 {
                    alerts.detector.memory.prune();
                }
            };
            let _ = tokio::task::spawn_blocking(save).await;
        }
    }

    pub fn close(&self) {
        self.detector.queue.get().into_iter().for_each(Queue::flush);
        self.detector.save(true);
    }

    fn raise_all(&self, cause: &Event, all: Vec<Raised>) {
        for raised in all {
            let at_once = match self.detector.queue.get() {
                Some(queue) if raised.needs_claim() => queue.claim(cause, raised),
                _ => Some(raised),
            };
            at_once.into_iter().for_each(|raised| self.raise(cause, raised));
        }
    }

    fn raise(&self, cause: &Event, Raised { alert, detail, evidence, suppressed, blocks, .. }: Raised) {
        let (Some(log), Some(actor)) = (self.log.get().and_then(Weak::upgrade), cause.actor) else { return };
        let by = format!("alert {}", alert.name());
        // A blocked child's parent could make another.
        let family = Actor { agent: cause.payer.unwrap_or(&actor.agent).into(), ..actor.clone() };
        let blocked = blocks && {
            let edited = self.blocks.add(&family.agent, &by);
            edited.inspect_err(|error| tracing::error!("an alert could not block its agent: {error}")).is_ok()
        };
        let about = |kind| Event {
            actor: Some(actor),
            parent: cause.parent,
            profile: cause.profile,
            ..Event::new(kind)
        };
        let alarm = Alarm {
            alert: alert.name(),
            severity: alert.severity(),
            evidence: &evidence,
            suppressed,
            blocked,
        };
        log.note(&Event {
            id: Some(Id::fresh()),
            alarm: Some(&alarm),
            subject: cause.subject,
            detail: Some(&detail),
            ..about(Kind::Alert)
        });
        if blocked {
            let act = Act::new("agent_block", Some(&by));
            log.note(&Event { actor: Some(&family), parent: None, act: Some(&act), ..about(Kind::Admin) });
        }
    }
}
