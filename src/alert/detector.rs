//! Gives each event to its agent's watch, which subagents share. The least lately seen are kept only on disk.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::OnceLock;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use lru::LruCache;

use super::memory::Memory;
use super::shared::Queue;
use super::watch::{Raised, Sighting, Watch};
use super::{Alert, Settings};
use crate::audit::{Event, Finding, Kind, Verdict};
use crate::os::Sharded;
use crate::policy::Reason;

pub(super) const AGENTS_PER_SHARD: usize = 8192;

pub struct Detector {
    pub settings: ArcSwap<Settings>,
    pub memory: Memory,
    /// Only a replica has one.
    pub queue: OnceLock<Queue>,
    pub(super) shards: Sharded<LruCache<String, Watched>>,
    hasher: RandomState,
}

pub(super) struct Watched {
    watch: Watch,
    /// False for a run that is named after its id, and so never comes back.
    may_return: bool,
}

impl Detector {
    pub fn new(state: &Path, settings: Settings) -> Self {
        // Bounded by hand, since a bounded one takes all its room at once.
        let shards = Sharded::new(LruCache::unbounded);
        Self {
            settings: ArcSwap::from_pointee(settings),
            memory: Memory::new(state),
            queue: OnceLock::new(),
            shards,
            hasher: RandomState::new(),
        }
    }

    pub fn observe(&self, event: &Event, now: Timestamp) -> Vec<Raised> {
        let is_traffic = matches!(
            event.event,
            Kind::Connect | Kind::Request | Kind::Dns | Kind::Done | Kind::Bypass | Kind::Tool
        );
        if !is_traffic || event.is_unwatched || event.quiet || event.reason == Some(Reason::AgentBlocked) {
            return Vec::new();
        }
        self.with_watch(event, now, |watch, sighting| {
            let goes_out =
                matches!(event.event, Kind::Connect | Kind::Request) && event.verdict == Some(Verdict::Allow);
            if let Some((profile, host)) =
                event.profile.zip(event.subject.host).filter(|(_, host)| goes_out && !host.is_own_name())
            {
                let pair = self.hasher.hash_one((profile, host));
                // While there is no room for its alert, a host stays new.
                if watch.last_host != pair && !watch.is_crowded(Alert::NewHost, sighting) {
                    watch.last_host = pair;
                    if self.memory.learn_host(profile, host) {
                        watch.raise(sighting, Alert::NewHost, &host.to_string(), &[], || {
                            format!("profile {profile} has not used {host} before")
                        });
                    }
                }
            }
            watch.observe(sighting);
        })
    }

    /// Remembers that the run of `attempt` has opened a sensitive input.
    pub fn note_read(&self, attempt: &Event, now: Timestamp) {
        if let Some(run) = attempt.actor.and_then(|actor| actor.run) {
            self.with_watch(attempt, now, |watch, _| watch.note_read(run));
        }
    }

    pub fn observe_sending(&self, exchange: &Event, bytes: u64, now: Timestamp) -> Vec<Raised> {
        self.with_watch(exchange, now, |watch, sighting| watch.weigh([0, bytes], sighting))
    }

    pub fn observe_finding(&self, exchange: &Event, finding: &Finding, now: Timestamp) -> Vec<Raised> {
        let Some(fingerprint) = &finding.fingerprint else { return Vec::new() };
        self.with_watch(exchange, now, |watch, sighting| {
            watch.raise(sighting, Alert::Secret, fingerprint, &[], || {
                format!("a request had {finding}; on_secret is {}", finding.action)
            });
        })
    }

    /// What has changed much, or `all`.
    pub fn save(&self, all: bool) {
        for mut shard in self.shards.each() {
            let due = |(agent, watched): (&String, &mut Watched)| {
                Some((
                    agent.clone(),
                    (std::mem::take(&mut watched.watch.has_news) || all).then(|| watched.stored())??,
                ))
            };
            let due: Vec<_> = shard.iter_mut().filter_map(due).collect();
            drop(shard);
            due.iter().for_each(|(agent, stored)| self.memory.store(agent, stored));
        }
    }

    pub fn with_watch(
        &self,
        event: &Event,
        now: Timestamp,
        look: impl FnOnce(&mut Watch, &mut Sighting),
    ) -> Vec<Raised> {
        let (Some(actor), settings) = (event.actor, self.settings.load()) else {
            return Vec::new();
        };
        let agent = event.payer.unwrap_or(&actor.agent);
        let tallies = self.queue.get().map(|_| Vec::new());
        let mut sighting = Sighting { event, settings: &settings, now, raised: Vec::new(), tallies };
        let mut shard = self.shards.lock(agent);
        let watched = shard.get_or_insert_mut_ref(agent, || {
            let may_return = !actor.is_named_after_its_run();
            Watched {
                watch: may_return.then(|| self.memory.load(agent)).flatten().unwrap_or_default(),
                may_return,
            }
        });
        look(&mut watched.watch, &mut sighting);
        if shard.len() > AGENTS_PER_SHARD
            && let Some((agent, Some(stored))) =
                shard.pop_lru().map(|(agent, watched)| (agent, watched.stored()))
        {
            self.memory.store(&agent, &stored);
        }
        drop(shard);
        if let Some((queue, tallies)) = self.queue.get().zip(sighting.tallies) {
            tallies.into_iter().for_each(|tally| queue.count(event, tally));
        }
        sighting.raised
    }
}

impl Watched {
    fn stored(&self) -> Option<Vec<u8>> {
        (self.may_return && self.watch.is_worth_keeping()).then(|| Memory::encode(&self.watch))
    }
}
