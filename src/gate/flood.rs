//! Folds one agent's flood of denials into counted events, so that it cannot fill the disk.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::audit::{Actor, Event, Id, Kind, Log, Subject, Verdict};
use crate::policy::{Host, Reason};

/// How many denials in a row get an event each, and how many more each second.
const BURST: u32 = 200;
const REFILL: u32 = 2;
/// How many hosts keep their name in one second's counts.
const MAX_HOSTS: usize = 8;
/// UDP senders can claim any address. Those past this many share one allowance.
const MAX_AGENTS: usize = 4096;

#[derive(Default)]
pub struct Flood(Mutex<HashMap<Source, Tally>>);

/// Quiet denials have an allowance of their own, so that telemetry cannot crowd out the others.
#[derive(PartialEq, Eq, Hash)]
struct Source {
    actor: Option<Actor>,
    is_quiet: bool,
}

impl Flood {
    /// Whether the denial was counted here, and needs no event of its own. An agent's children share its
    /// allowance, so `payer` is the oldest of the family.
    pub fn folds(&self, payer: Actor, denial: &Event) -> bool {
        let mut agents = self.0.lock();
        let mut source = Source { actor: Some(payer), is_quiet: denial.quiet };
        if agents.len() >= MAX_AGENTS && !agents.contains_key(&source) {
            source.actor = None;
        }
        let tally = agents.entry(source).or_default();
        if tally.spent < BURST {
            tally.spent += 1;
            return false;
        }
        let mut key = Key {
            kind: denial.event,
            reason: denial.reason,
            profile: denial.profile.map(Arc::from),
            host: denial.subject.host.cloned(),
        };
        if tally.counts.len() >= MAX_HOSTS && !tally.counts.contains_key(&key) {
            key.host = None;
        }
        *tally.counts.entry(key).or_default() += denial.count.unwrap_or(1);
        true
    }

    /// Logs the counts.
    pub fn report(&self, log: &Log) {
        for (source, tally) in self.0.lock().iter_mut() {
            for (key, count) in tally.counts.drain() {
                log.note(&Event {
                    id: Some(Id::fresh()),
                    verdict: Some(Verdict::Deny),
                    reason: key.reason,
                    quiet: source.is_quiet,
                    actor: source.actor.as_ref(),
                    profile: key.profile.as_deref(),
                    subject: Subject { host: key.host.as_ref(), ..Subject::default() },
                    count: Some(count),
                    // The alerts saw each as it was folded.
                    is_unwatched: true,
                    ..Event::new(key.kind)
                });
            }
        }
    }

    /// Called once a second.
    pub fn refill(&self) {
        self.0.lock().retain(|_, tally| {
            tally.spent = tally.spent.saturating_sub(REFILL);
            tally.spent > 0 || !tally.counts.is_empty()
        });
    }
}

#[derive(Default)]
struct Tally {
    spent: u32,
    counts: HashMap<Key, u64>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    kind: Kind,
    reason: Option<Reason>,
    profile: Option<Arc<str>>,
    host: Option<Host>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of its denials in a row get an event.
    fn logged(flood: &Flood, agent: usize, denials: usize) -> usize {
        let actor = Actor { agent: agent.to_string().into(), run: None, session: None, client: None };
        (0..denials).filter(|_| !flood.folds(actor.clone(), &Event::new(Kind::Dns))).count()
    }

    #[test]
    fn after_a_burst_two_denials_a_second_get_an_event() {
        let flood = Flood::default();
        assert_eq!(logged(&flood, 0, 201), 200);
        flood.refill();
        assert_eq!(logged(&flood, 0, 3), 2);
    }

    #[test]
    fn the_agents_that_come_too_late_share_one_allowance() {
        let flood = Flood::default();
        (1..4096).for_each(|agent| _ = logged(&flood, agent, 1));
        assert_eq!([4096, 4097, 4098, 1].map(|agent| logged(&flood, agent, 200)), [200, 200, 0, 199]);
    }
}
