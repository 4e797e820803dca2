//! Steady traffic, with a thread for each way.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::agent::{Agent, Way};
use crate::lab::eventually;

const REQUESTS_PER_CONNECTION: u32 = 5;

/// Shared by all loads, so that a mark is not used twice.
static VISITS: AtomicUsize = AtomicUsize::new(0);

pub struct Load {
    is_over: Arc<AtomicBool>,
    /// How many requests each has had answered, and its failures.
    workers: Vec<(Arc<AtomicUsize>, JoinHandle<Vec<String>>)>,
}

impl Load {
    /// `pause` follows each request. After `marks` connections, their marks come round again.
    pub fn start(agent: &Agent, ways: &[Way], pause: Duration, marks: usize) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        let workers = ways.iter().map(|&way| {
            let (agent, is_over, answered) = (agent.clone(), is_over.clone(), Arc::new(AtomicUsize::new(0)));
            let counted = answered.clone();
            let work = move || {
                let mut failures = Vec::new();
                while !is_over.load(Relaxed) && failures.len() < 100 {
                    let mark = format!("n{}", VISITS.fetch_add(1, Relaxed) % marks);
                    let visit = agent.visit(way, &mark, REQUESTS_PER_CONNECTION, || {
                        counted.fetch_add(1, Relaxed);
                        thread::sleep(pause);
                    });
                    failures.extend(visit.err().map(|error| format!("{way:?} {mark}: {error}")));
                }
                failures
            };
            (answered, thread::spawn(work))
        });
        Self { workers: workers.collect(), is_over }
    }

    /// Waits until each way has had one more answer.
    #[track_caller]
    pub fn advance(&self) {
        let before: Vec<_> = self.workers.iter().map(|(answered, _)| answered.load(Relaxed)).collect();
        eventually(|| self.workers.iter().zip(&before).all(|((now, _), before)| now.load(Relaxed) > *before));
    }

    /// Returns how many requests were answered, and what went wrong with the others.
    pub fn finish(mut self) -> (usize, Vec<String>) {
        self.is_over.store(true, Relaxed);
        let (counts, threads): (Vec<_>, Vec<_>) = self.workers.drain(..).unzip();
        let failures = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        (counts.iter().map(|count| count.load(Relaxed)).sum(), failures)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
