//! What a run is judged by, and so are the tool servers that are started for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Place;
use crate::config::Settings;
use crate::daemon::Sources;
use crate::gate::Gate;
use crate::upstream::Upstream;

const SERVERS_END: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Footing {
    pub gate: Arc<Gate>,
    pub upstream: Arc<Upstream>,
    /// The gateway's, and then the run's own.
    pub configs: Vec<(Arc<Settings>, watch::Receiver<Sources>)>,
    /// The roots that the run's own rules add, in PEM.
    pub more_roots: String,
    /// Each clone holds it, and so each tool server's thread.
    alive: Arc<()>,
}

impl Footing {
    pub fn new(
        gate: Arc<Gate>,
        upstream: Arc<Upstream>,
        settings: &Settings,
        sources: watch::Receiver<Sources>,
    ) -> Self {
        Self {
            gate,
            upstream,
            configs: vec![(settings.clone().into(), sources)],
            more_roots: String::new(),
            alive: Arc::default(),
        }
    }

    /// The same, with tool servers of its own to wait for.
    pub fn branch(&self) -> Self {
        Self { alive: Arc::default(), ..self.clone() }
    }

    pub fn place(&self, profile: &str) -> Place {
        let places = self
            .configs
            .iter()
            .map(|(settings, sources)| Place::new(profile, settings, sources.borrow().clone()));
        let merged = places.reduce(|mut place, own| {
            place.secrets.extend(own.secrets);
            place.policy_files.extend(own.policy_files);
            Place { setups: own.setups, ..place }
        });
        merged.expect("the gateway has a config")
    }

    /// Blocks until each has its `run_end`, once the hub, which has a clone too, is closed.
    pub fn wait_for_servers(&self) {
        let began = Instant::now();
        while Arc::strong_count(&self.alive) > 2 && began.elapsed() < SERVERS_END {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
