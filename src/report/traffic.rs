//! Turns audit events into exchanges, each counted once.

use std::num::NonZeroUsize;

use jiff::Timestamp;
use lru::LruCache;

use super::Exchange;
use crate::audit::Record;

/// How many allowed exchanges may wait for their `done`. One that waits for longer is counted twice.
const MAX_OPEN: NonZeroUsize = NonZeroUsize::new(16_384).expect("it is not zero");

pub struct Traffic<F> {
    visit: F,
    open: LruCache<String, Exchange>,
    /// Most never get a `done`, and must not push out those that will.
    lookups: LruCache<String, Exchange>,
    coverage: Coverage,
}

/// How much a log had to say.
#[derive(Default)]
pub struct Coverage {
    /// The times of its first and last events.
    pub span: Option<(Timestamp, Timestamp)>,
    pub exchanges: u64,
    /// Attempts that were folded into a count, with no host.
    pub nameless: u64,
}

impl<F: FnMut(Exchange)> Traffic<F> {
    pub fn new(visit: F) -> Self {
        let (open, lookups) = (LruCache::new(MAX_OPEN), LruCache::new(MAX_OPEN));
        Self { visit, open, lookups, coverage: Coverage::default() }
    }

    pub fn add(&mut self, record: Record) {
        let (first, last) = self.coverage.span.unwrap_or((record.time, record.time));
        self.coverage.span = Some((first.min(record.time), last.max(record.time)));
        if !["connect", "request", "dns", "tool", "done"].contains(&&*record.event) || record.quiet {
            return;
        } else if record.host.is_none() {
            self.coverage.nameless += record.count.unwrap_or(0);
        }

        let waiting = if record.qtype.is_some() { &mut self.lookups } else { &mut self.open };
        let complete = match (record.id.clone(), Exchange::of(&record)) {
            (Some(id), exchange) if record.event == "done" => {
                waiting.pop(&id);
                exchange
            }
            (Some(id), Some(exchange)) if exchange.passed => waiting.push(id, exchange).map(|(_, old)| old),
            (_, exchange) => exchange,
        };
        complete.into_iter().for_each(|exchange| self.hand_on(exchange));
    }

    pub fn finish(mut self) -> Coverage {
        while let Some((_, exchange)) = self.open.pop_lru().or_else(|| self.lookups.pop_lru()) {
            self.hand_on(exchange);
        }
        self.coverage
    }

    fn hand_on(&mut self, exchange: Exchange) {
        self.coverage.exchanges += exchange.count;
        (self.visit)(exchange);
    }
}
