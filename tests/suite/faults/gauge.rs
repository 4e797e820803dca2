//! What a gateway's process holds, as `/proc` has it.

use std::fs;
use std::time::Duration;

use super::agent::Agent;
use crate::lab::{Gateway, eventually};

/// Idle connections to origins, which the pool keeps for a minute.
const POOLED: usize = 16;

pub struct Gauge {
    folder: String,
    /// When the gauge was made.
    memory_at_rest: f64,
    pub descriptors_at_rest: usize,
}

impl Gauge {
    /// Once the agent has been served, so that all that is made on first use is there.
    pub fn new(gateway: &Gateway, agent: &Agent) -> Self {
        agent.assert_served();
        let folder = format!("/proc/{}", gateway.process.id());
        let gauge = Self { folder, memory_at_rest: 0.0, descriptors_at_rest: 0 };
        Self { memory_at_rest: gauge.memory(), descriptors_at_rest: gauge.descriptors(), ..gauge }
    }

    /// Resident, in MiB.
    fn memory(&self) -> f64 {
        self.mebibytes("VmRSS:")
    }

    /// Without the binary's pages, which the kernel may take back, and so hide a leak.
    pub fn own_memory(&self) -> f64 {
        self.mebibytes("RssAnon:")
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("{}/fd", self.folder)).unwrap().count()
    }

    /// Waits until the gateway has done all that it can, and takes next to no CPU.
    pub fn settle(&self) {
        let ticks = || {
            let stat = fs::read_to_string(format!("{}/stat", self.folder)).unwrap();
            stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
        };
        let is_quiet = |_| {
            let before = ticks();
            std::thread::sleep(Duration::from_millis(400));
            ticks() <= before + 1
        };
        assert!((0..500).any(is_quiet), "it never came to rest");
    }

    /// Returns the figures, if memory has never been more than this many MiB above what it was at rest.
    #[track_caller]
    pub fn assert_grew_under(&self, most: f64) -> String {
        let (rest, peak) = (self.memory_at_rest, self.mebibytes("VmHWM:"));
        let figures = format!("{rest:.1} MiB at rest and {peak:.1} at most");
        assert!(peak - rest < most, "{figures}, where it may grow by {most:.0}");
        figures
    }

    #[track_caller]
    pub fn assert_recovers(&self, agent: &Agent) {
        eventually(|| self.descriptors() <= self.descriptors_at_rest + POOLED);
        agent.assert_served();
    }

    fn mebibytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("{}/status", self.folder)).unwrap();
        let value = status.split_once(field).unwrap().1.split_whitespace().next();
        value.unwrap().parse::<f64>().unwrap() / 1024.0
    }
}
