//! What each agent has used of its ration.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::budget::Sent;
use crate::os::Sharded;
use crate::policy::{Ask, Mode, Rate, Ration, Reason, Refusal};
use crate::store::{Lease, Store};

/// UDP senders can claim any address. Those past this many in a shard share one account.
const MAX_ACCOUNTS: usize = 8192;
/// One request may take two lookups and a CONNECT.
const PRELUDES_PER_REQUEST: u32 = 4;
/// So that a burst over `max_connections` is told 429, and only a flood is reset.
const SPARE_ARRIVALS: u32 = 256;
const MINTING: Rate = Rate { count: 120, per: Duration::from_secs(60) };

/// Looked at once for a connection, and not for each request.
#[derive(Default)]
pub struct Accounts(Sharded<HashMap<Box<str>, Arc<Account>>>);

#[derive(Default)]
pub struct Account {
    requests: Bucket,
    /// Lookups and inspected CONNECTs, which only lead up to requests.
    preludes: Bucket,
    tokens: Bucket,
    connections: Arc<AtomicU32>,
    /// Connections that have not been counted as anyone's yet.
    arrivals: Arc<AtomicU32>,
    /// Requests that wait for a reviewer.
    waiting: Arc<AtomicU32>,
    /// The bytes that its bodies take.
    pub in_memory: Arc<AtomicU64>,
    pub on_disk: Arc<AtomicU64>,
    pub lookups: OnceLock<Box<Semaphore>>,
    pub sent: Sent,
    calls: Sent,
}

/// Given back when it is dropped.
pub struct Seat(Arc<AtomicU32>);

impl Accounts {
    pub fn of(&self, agent: &str, store: Option<&Arc<Store>>) -> Arc<Account> {
        let mut shard = self.0.lock(agent);
        let key = if shard.len() < MAX_ACCOUNTS || shard.contains_key(agent) { agent } else { "" };
        let [sent, calls] = ["uploads", "calls"]
            .map(|budget| move || Sent::new(store.map(|store| Lease::new(store.clone(), budget, key))));
        let open = || Arc::new(Account { sent: sent(), calls: calls(), ..Account::default() });
        shard.entry(key.into()).or_insert_with(open).clone()
    }

    /// It blocks.
    pub fn settle_leases(&self, is_leaving: bool) {
        let all: Vec<_> = self.0.each().flat_map(|shard| Vec::from_iter(shard.values().cloned())).collect();
        all.iter()
            .flat_map(|account| [&account.sent, &account.calls])
            .for_each(|sent| sent.settle_lease(is_leaving));
    }

    /// Forgets those that are as good as new.
    pub fn sweep(&self, now: Instant) {
        for mut shard in self.0.each() {
            shard.retain(|_, account| {
                let buckets = [&account.requests, &account.preludes, &account.tokens];
                let seats = [&account.connections, &account.arrivals, &account.waiting];
                Arc::strong_count(account) > 1
                    || seats.iter().any(|seats| Arc::strong_count(seats) > 1)
                    || [&account.in_memory, &account.on_disk].iter().any(|room| Arc::strong_count(room) > 1)
                    || !buckets.iter().all(|bucket| bucket.is_empty(now))
                    || !account.sent.is_empty(now)
                    || !account.calls.is_empty(now)
            });
        }
    }
}

impl Account {
    pub fn charge(&self, rate: Rate, ask: &Ask, mode: Mode) -> Result<(), Refusal> {
        let spent = if let (Ask::Lookup(..), _) | (Ask::Connect(_), Mode::Inspect) = (ask, mode) {
            let count = rate.count.saturating_mul(PRELUDES_PER_REQUEST);
            self.preludes.spend(Rate { count, ..rate }, Instant::now())
        } else {
            self.requests.spend(rate, Instant::now())
        };
        spent.map_err(|wait| Refusal::rate_limited(format!("this agent is over its `rate` of {rate}"), wait))
    }

    pub fn charge_for_call(&self, ration: Ration) -> Result<(), Refusal> {
        let budget = ration.calls_an_hour();
        self.calls.spend(1, 0, budget.into(), Instant::now()).map_err(|mut refusal| {
            if refusal.reason == Reason::BudgetSpent {
                refusal.detail = format!(
                    "this agent has made its `tool_budget` of {budget} calls an hour; stop, and tell the user"
                );
            }
            refusal
        })
    }

    pub fn charge_for_token(&self) -> Result<(), Refusal> {
        let spent = self.tokens.spend(MINTING, Instant::now());
        spent.map_err(|wait| {
            Refusal::rate_limited(format!("an agent can get tokens at a rate of {MINTING}"), wait)
        })
    }

    pub fn arrive(&self, limit: u32) -> Result<Seat, Refusal> {
        Seat::among(&self.arrivals, limit.saturating_add(SPARE_ARRIVALS)).ok_or_else(|| crowded(limit))
    }

    pub fn wait(&self, limit: u32) -> Option<Seat> {
        Seat::among(&self.waiting, limit)
    }

    /// Counts the connection as this account's, in place of whatever it was counted as.
    pub fn sit(&self, seat: &mut Option<Seat>, limit: u32) -> Result<(), Refusal> {
        if seat.as_ref().is_none_or(|seat| !Arc::ptr_eq(&seat.0, &self.connections)) {
            *seat = Some(Seat::among(&self.connections, limit).ok_or_else(|| crowded(limit))?);
        }
        Ok(())
    }
}

fn crowded(limit: u32) -> Refusal {
    let detail = format!("this agent is at its `max_connections` of {limit}; close one first");
    Refusal::rate_limited(detail, Duration::from_secs(1))
}

/// A leaky bucket.
#[derive(Default)]
struct Bucket(Mutex<Option<Level>>);

impl Bucket {
    /// Or says how long it is until there is room.
    fn spend(&self, rate: Rate, now: Instant) -> Result<(), Duration> {
        let mut level = self.0.lock();
        let empty_at = level.map_or(now, |level| level.empty_at(rate, now));
        let empty_at = empty_at + rate.per / rate.count;
        match (empty_at - now).saturating_sub(rate.per) {
            Duration::ZERO => {
                *level = Some(Level { rate, empty_at });
                Ok(())
            }
            wait => Err(wait),
        }
    }

    fn is_empty(&self, now: Instant) -> bool {
        self.0.lock().is_none_or(|level| level.empty_at <= now)
    }
}

impl Seat {
    pub(super) fn among(taken: &Arc<AtomicU32>, limit: u32) -> Option<Self> {
        let add_one = |count| (count < limit).then(|| count + 1);
        taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add_one).ok().map(|_| Self(taken.clone()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy)]
struct Level {
    rate: Rate,
    empty_at: Instant,
}

impl Level {
    /// What was spent stays spent under another rate, as after a reload, or with a token of another profile.
    fn empty_at(self, rate: Rate, now: Instant) -> Instant {
        if rate == self.rate {
            return self.empty_at.max(now);
        }
        let left = self.empty_at.saturating_duration_since(now).div_duration_f64(self.rate.per);
        now + rate.per.mul_f64((left * f64::from(self.rate.count) / f64::from(rate.count)).min(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::SHARDS;

    const RATE: Rate = Rate { count: 3, per: Duration::from_secs(60) };

    #[test]
    fn a_bucket_takes_a_burst_and_then_one_for_each_that_has_leaked() {
        let (bucket, start) = (Bucket::default(), Instant::now());
        let at =
            |second| bucket.spend(RATE, start + Duration::from_secs(second)).map_err(|wait| wait.as_secs());
        assert_eq!(
            [0, 0, 0, 0, 5, 20, 20].map(at),
            [Ok(()), Ok(()), Ok(()), Err(20), Err(15), Ok(()), Err(20)]
        );
        assert_eq!([900; 4].map(at), [Ok(()), Ok(()), Ok(()), Err(20)]);
    }

    #[test]
    fn changing_between_two_rates_refills_nothing() {
        let (bucket, now) = (Bucket::default(), Instant::now());
        let rates = [RATE, Rate { count: 5, per: Duration::from_secs(100) }];
        assert!((4..=5).contains(
            &rates.iter().cycle().take(30).filter(|rate| bucket.spend(**rate, now).is_ok()).count()
        ));
    }

    #[test]
    fn the_table_is_bounded_and_forgets_only_what_is_paid_off() {
        let (accounts, now) = (Accounts::default(), Instant::now());
        let size = || accounts.0.each().map(|shard| shard.len()).sum::<usize>();
        accounts.of("busy", None).requests.spend(RATE, now).unwrap();
        (0..2 * SHARDS * MAX_ACCOUNTS).for_each(|number| drop(accounts.of(&number.to_string(), None)));
        assert_eq!(size(), SHARDS * (MAX_ACCOUNTS + 1));
        accounts.sweep(now);
        assert_eq!(size(), 1);
        accounts.sweep(now + RATE.per);
        assert_eq!(size(), 0);
    }
}
