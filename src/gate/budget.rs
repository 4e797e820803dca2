//! What an agent has sent in the last hour, by the minute.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use super::account::Seat;
use crate::os::SlowLock;
use crate::policy::{Reason, Refusal};
use crate::store::{self, Lease};

const HOUR: Duration = Duration::from_hours(1);
const MINUTE: Duration = Duration::from_mins(1);
/// Each that waits for a slow store takes one of the 512 threads that all agents share.
const MAX_WAITING: u32 = 256;

#[derive(Default)]
pub struct Sent {
    books: SlowLock<Books>,
    /// Counted only where there is a store.
    waiting: Option<Arc<AtomicU32>>,
}

#[derive(Default)]
struct Books {
    /// Each with when it began. It counts until an hour after it has ended.
    minutes: VecDeque<(Instant, u64)>,
    /// Among replicas, there must be room in this too.
    lease: Option<Box<Lease>>,
}

impl Sent {
    pub fn new(lease: Option<Lease>) -> Self {
        let waiting = lease.is_some().then(Arc::default);
        Self { books: SlowLock::new(Books { minutes: VecDeque::new(), lease: lease.map(Box::new) }), waiting }
    }

    /// Counts `bytes`, if there is room for them and for the `more` that are known to follow.
    pub fn spend(&self, bytes: u64, more: u64, budget: u64, now: Instant) -> Result<(), Refusal> {
        self.add(now, budget, [bytes, more], |left| {
            (bytes.saturating_add(more) <= left).then_some(bytes).ok_or(0)
        })
    }

    /// What is cut in mid-flight uses up the rest, so that it cannot go on in smaller pieces.
    pub fn spend_in_flight(&self, bytes: u64, budget: u64, now: Instant) -> Result<(), Refusal> {
        self.add(now, budget, [bytes, 0], |left| (bytes <= left).then_some(bytes).ok_or(left))
    }

    pub fn is_empty(&self, now: Instant) -> bool {
        self.books.try_lock().is_some_and(|books| {
            books.minutes.back().is_none_or(|(began, _)| *began + HOUR + MINUTE <= now)
                && books.lease.as_ref().is_none_or(|lease| lease.is_empty())
        })
    }

    pub fn settle_lease(&self, is_leaving: bool) {
        self.books.lock().lease.iter_mut().for_each(|lease| lease.settle(is_leaving));
    }

    /// `charge` is told what is left, and says what counts whether or not it is refused.
    fn add(
        &self,
        now: Instant,
        budget: u64,
        [asked, more]: [u64; 2],
        charge: impl FnOnce(u64) -> Result<u64, u64>,
    ) -> Result<(), Refusal> {
        let lost = || store::refusal("count this against the agent's budget");
        let crowded = || {
            let detail =
                format!("{MAX_WAITING} of this agent's requests are waiting for the gateway's store");
            Refusal::rate_limited(detail, Duration::from_secs(1))
        };
        let seat = |waiting| Seat::among(waiting, MAX_WAITING).ok_or_else(crowded);
        let _seat = self.waiting.as_ref().map(seat).transpose()?;
        let Books { minutes, lease } = &mut *self.books.lock();
        minutes.retain(|(began, _)| *began + HOUR + MINUTE > now);
        let mut left = budget.saturating_sub(minutes.iter().map(|(_, bytes)| bytes).sum());
        if let Some(lease) = lease {
            left = left.min(lease.left(budget, asked, more, now).map_err(|_| lost())?);
        }
        let charged @ (Ok(bytes) | Err(bytes)) = charge(left);
        lease.iter_mut().for_each(|lease| lease.spend(bytes));
        match minutes.back_mut().filter(|(began, _)| *began + MINUTE > now) {
            Some((_, sent)) => *sent += bytes,
            None => minutes.extend((bytes > 0).then_some((now, bytes))),
        }
        charged.map(drop).map_err(|_| {
            let detail = format!("this is more than the {left} bytes that are left of the agent's `upload_budget` of {budget} an hour");
            let retry_after = minutes.front().map(|(began, _)| (*began + HOUR + MINUTE - now).as_secs() as u32 + 1);
            let retry_after = lease.as_ref().map(|lease| lease.retry_after).or(retry_after);
            Refusal { retry_after, ..Refusal::new(Reason::BudgetSpent, detail) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_hour_holds_more_than_the_budget() {
        let (sent, start) = (Sent::default(), Instant::now());
        let at = |(minute, bytes, more)| sent.spend(bytes, more, 100, start + MINUTE * minute).is_ok();
        let tries = [
            (0, 60, 41),
            (0, 60, 40),
            (30, 41, 0),
            (30, 40, 0),
            (60, 1, 0),
            (61, 61, 0),
            (61, 60, 0),
            (91, 40, 0),
        ];
        assert_eq!(tries.map(at), [false, true, false, true, false, false, true, true]);
        assert!(!sent.is_empty(start + MINUTE * 151) && sent.is_empty(start + MINUTE * 152));
    }

    #[test]
    fn only_so_many_wait_for_a_slow_store() {
        let waiting = Arc::<AtomicU32>::default();
        let sent = Sent { waiting: Some(waiting.clone()), ..Sent::default() };
        let spend = || sent.spend(1, 0, 1000, Instant::now()).map_err(|refusal| refusal.reason);
        std::thread::scope(|threads| {
            let _renewing = sent.books.lock();
            (0..MAX_WAITING).for_each(|_| drop(threads.spawn(|| spend().unwrap())));
            while Arc::strong_count(&waiting) < MAX_WAITING as usize + 2 {
                std::thread::yield_now();
            }
            assert_eq!(spend(), Err(Reason::RateLimited));
        });
        assert_eq!(spend(), Ok(()));
    }

    #[test]
    fn a_cut_leaves_nothing_for_smaller_pieces() {
        let (sent, now) = (Sent::default(), Instant::now());
        assert_eq!(
            [60, 60, 1].map(|bytes| sent.spend_in_flight(bytes, 100, now).is_ok()),
            [true, false, false]
        );
    }
}
