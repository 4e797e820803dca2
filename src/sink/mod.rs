//! Delivers the audit log to other systems. Each sink reads it from disk on a thread of its own, so none can slow a request.

mod cef;
mod ecs;
mod format;
mod held;
mod http;
mod local;
mod ocsf;
mod settings;
mod slack;
mod splunk_ack;
mod syslog;
mod worker;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

pub use format::Format;
pub use settings::{Selection, Settings, Target};
pub use syslog::{Transport, parse_syslog_url};
pub use worker::test;

use crate::service;

pub struct Sinks {
    pub statuses: Statuses,
    stopping: CancellationToken,
    /// Nothing is sent on it. It closes when the last worker has ended.
    running: mpsc::Receiver<()>,
}

/// By name.
pub type Statuses = Arc<[(String, Arc<Status>)]>;

/// For the metrics.
#[derive(Default)]
pub struct Status {
    pub delivered: AtomicU64,
    pub failures: AtomicU64,
    pub rejected: AtomicU64,
    pub unread_bytes: AtomicU64,
    /// When the oldest event that is on its way happened, in seconds since 1970. Zero if there is none.
    pub waiting_since: AtomicU64,
}

/// Why a batch was not taken.
enum Failure {
    /// It is worth trying again, after this long if the service says so.
    Unavailable(String, Option<Duration>),
    /// It never will be as it is. With the event that is at fault, if the service says which; it has those before.
    Refused(String, Option<usize>),
}

/// Those of a batch that was taken which the service will not keep, each with why.
type Rejected = Vec<(usize, String)>;

impl Sinks {
    /// `outside` makes each its own way out, which does not depend on the gateway's runtime.
    pub fn start(
        sinks: Vec<Settings>,
        state: &Path,
        outside: impl Fn() -> service::Settings,
    ) -> std::io::Result<Self> {
        let (stopping, (alive, running), mut statuses) =
            (CancellationToken::new(), mpsc::channel(), Vec::new());
        for settings in sinks {
            let (name, status, alive) = (settings.name.clone(), Arc::<Status>::default(), alive.clone());
            let work = worker::prepare(settings, state, outside(), status.clone(), stopping.clone())?;
            std::thread::Builder::new().name("sink".into()).spawn(move || (work(), drop(alive)))?;
            statuses.push((name, status));
        }
        Ok(Self { statuses: statuses.into(), stopping, running })
    }

    /// Gives them this long for what is left. The rest waits in the log for the next start.
    pub fn stop(self, patience: Duration) {
        self.stopping.cancel();
        let _ = self.running.recv_timeout(patience);
        for (name, _) in
            self.statuses.iter().filter(|(_, status)| status.waiting_since.load(Ordering::Relaxed) > 0)
        {
            tracing::warn!("sink {name} is behind, and gets the rest when egressd next runs with it");
        }
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Unavailable(cause, None)
    }
}
