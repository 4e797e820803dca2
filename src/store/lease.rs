//! A replica's part of an agent's hourly budget. The store counts it as spent before any of it is, so all replicas
//! together never pass the budget, and few requests wait for the store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Lost, Store, key_for};

const PARTS: u64 = 100;
const LIFE: Duration = Duration::from_mins(1);
/// An agent that has spent its budget could otherwise have the store asked for every request.
const ANSWER_LIFE: Duration = Duration::from_secs(1);
/// Lua's numbers are doubles.
const MOST: u64 = 1 << 50;

/// The key is a hash of what was taken in each minute. That may be spent during the next one too, and then counts for
/// an hour.
const RENEW: &str = "
    local key, budget, wanted, unused, taken_in = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
    if unused > 0 and tonumber(redis.call('HGET', key, taken_in) or 0) >= unused then
        redis.call('HINCRBY', key, taken_in, -unused)
    end
    local now = tonumber(redis.call('TIME')[1])
    local minute = math.floor(now / 60)
    local minutes, left, oldest = redis.call('HGETALL', key), budget, minute
    for index = 1, #minutes, 2 do
        local began, taken = tonumber(minutes[index]), tonumber(minutes[index + 1])
        if began + 62 <= minute or taken == 0 then
            redis.call('HDEL', key, minutes[index])
        else
            left, oldest = math.max(left - taken, 0), math.min(oldest, began)
        end
    end
    local granted = math.min(wanted, left)
    if granted > 0 then
        redis.call('HINCRBY', key, minute, granted)
        redis.call('EXPIRE', key, 62 * 60)
    end
    return {granted, minute, left - granted, (oldest + 62) * 60 - now}";

pub struct Lease {
    store: Arc<Store>,
    key: String,
    in_hand: u64,
    /// The store's minute in which it was taken.
    minute: i64,
    asked: Option<Instant>,
    /// What the store had left then, and in how many seconds it would have more.
    beyond: u64,
    pub retry_after: u32,
}

impl Lease {
    pub fn new(store: Arc<Store>, budget: &str, agent: &str) -> Self {
        let key = key_for(budget, &[agent]);
        Self { store, key, in_hand: 0, minute: 0, asked: None, beyond: 0, retry_after: 0 }
    }

    /// What is left of `budget`. If that is `amount` or more, then `amount` is in hand. `more` is known to follow.
    pub fn left(&mut self, budget: u64, amount: u64, more: u64, now: Instant) -> Result<u64, Lost> {
        let must_ask = match self.asked.map(|asked| now.saturating_duration_since(asked)) {
            Some(age) if age < ANSWER_LIFE => self.in_hand < amount && self.beyond > 0,
            Some(age) if age < LIFE => self.in_hand < amount.saturating_add(more),
            _ => true,
        };
        if must_ask {
            self.renew(budget, amount.max(budget / PARTS))?;
            self.asked = Some(now);
        }
        Ok(self.in_hand + self.beyond)
    }

    pub fn spend(&mut self, amount: u64) {
        self.in_hand = self.in_hand.saturating_sub(amount);
    }

    pub fn is_empty(&self) -> bool {
        self.in_hand == 0
    }

    /// Gives back what is in hand, if it is too old to be spent or the replica `is_leaving`.
    pub fn settle(&mut self, is_leaving: bool) {
        if !self.is_empty() && (is_leaving || self.asked.is_some_and(|asked| asked.elapsed() >= LIFE)) {
            self.asked = None;
            let _ = self.renew(0, 0);
        }
    }

    fn renew(&mut self, budget: u64, wanted: u64) -> Result<(), Lost> {
        (self.in_hand, self.minute, self.beyond, self.retry_after) = self.store.with(|link| {
            // If the answer is lost, it must not be given back twice.
            let unused = std::mem::take(&mut self.in_hand);
            self.asked = None;
            redis::cmd("EVAL")
                .arg((RENEW, 1, &self.key))
                .arg((budget.min(MOST), wanted.min(MOST), unused, self.minute))
                .query(link)
        })?;
        Ok(())
    }
}
