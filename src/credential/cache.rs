//! Keeps what a source minted, renews it early, and spares a source that is failing.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// A token must still be good when it reaches the origin, whose clock may be ahead.
const MAX_MARGIN: SignedDuration = SignedDuration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const MAX_PAUSE_ASKED_FOR: Duration = Duration::from_mins(15);
/// An agent may be able to provoke a 401, and must not be able to flood the source that way.
const BETWEEN_REJECTIONS: Duration = Duration::from_secs(30);

pub struct Cache<T> {
    /// The wall clock, since the monotonic one stands still while a machine sleeps.
    clock: fn() -> Timestamp,
    lease: ArcSwapOption<Lease<T>>,
    /// Locked for as long as a fetch takes.
    turn: Arc<Mutex<Option<Setback>>>,
    /// When a value was last renewed because an origin had rejected it.
    last_rejection: ArcSwapOption<Timestamp>,
}

pub struct Minted<T> {
    pub value: T,
    pub expires: Timestamp,
}

/// Why nothing was minted, in words that an agent may see.
#[derive(Debug)]
pub struct Fault {
    pub cause: String,
    pub retry_after: Duration,
}

struct Lease<T> {
    value: T,
    from: Timestamp,
    renew_at: Timestamp,
    until: Timestamp,
}

struct Setback {
    cause: String,
    at: Timestamp,
    pause: Duration,
}

type Turn = OwnedMutexGuard<Option<Setback>>;

impl<T: Clone + Send + Sync + 'static> Cache<T> {
    pub fn new(clock: fn() -> Timestamp) -> Arc<Self> {
        Arc::new(Self {
            clock,
            lease: ArcSwapOption::empty(),
            turn: Arc::default(),
            last_rejection: ArcSwapOption::empty(),
        })
    }

    /// Only a caller that finds nothing valid waits. `mint` runs as a task, so it outlives one that gives up.
    pub async fn get<F>(self: &Arc<Self>, mint: impl FnOnce(Timestamp) -> F) -> Result<T, String>
    where
        F: Future<Output = Result<Minted<T>, Fault>> + Send + 'static,
    {
        let now = (self.clock)();
        if let Some((value, is_due)) = self.valid(now) {
            if is_due
                && let Ok(turn) = self.turn.clone().try_lock_owned()
                && turn.as_ref().is_none_or(|setback| setback.is_over(now))
                && self.valid(now).is_some_and(|(_, is_still_due)| is_still_due)
            {
                tokio::spawn(self.clone().renew(turn, now, mint(now)));
            }
            return Ok(value);
        }
        let turn = self.turn.clone().lock_owned().await;
        let now = (self.clock)();
        match (self.valid(now), &*turn) {
            (Some((value, _)), _) => Ok(value),
            (None, Some(setback)) if !setback.is_over(now) => Err(setback.cause.clone()),
            (None, _) => {
                let renewal = tokio::spawn(self.clone().renew(turn, now, mint(now)));
                renewal.await.map_err(|_| "the gateway is stopping")?
            }
        }
    }

    /// Renews a value that an origin has rejected, unless it has been replaced since. If that fails, it stays in use.
    pub async fn renew_rejected<F>(
        self: &Arc<Self>,
        is_rejected: impl FnOnce(&T) -> bool,
        mint: impl FnOnce(Timestamp) -> F,
    ) where
        F: Future<Output = Result<Minted<T>, Fault>> + Send + 'static,
    {
        let turn = self.turn.clone().lock_owned().await;
        let now = (self.clock)();
        let is_too_soon = self
            .last_rejection
            .load_full()
            .is_some_and(|last| now.duration_since(*last).unsigned_abs() < BETWEEN_REJECTIONS);
        let is_paused = turn.as_ref().is_some_and(|setback| !setback.is_over(now));
        if is_too_soon || is_paused || !self.last().is_some_and(|value| is_rejected(&value)) {
            return;
        }
        self.last_rejection.store(Some(Arc::new(now)));
        let _ = tokio::spawn(self.clone().renew(turn, now, mint(now))).await;
    }

    /// Valid or not.
    pub fn last(&self) -> Option<T> {
        self.lease.load().as_ref().map(|lease| lease.value.clone())
    }

    /// With whether it is time to renew it. Nothing is valid once the clock has been set back to before it was made.
    fn valid(&self, now: Timestamp) -> Option<(T, bool)> {
        let lease = self.lease.load();
        let lease = lease.as_ref().filter(|lease| (lease.from..lease.until).contains(&now))?;
        Some((lease.value.clone(), now >= lease.renew_at))
    }

    async fn renew(
        self: Arc<Self>,
        mut turn: Turn,
        from: Timestamp,
        minting: impl Future<Output = Result<Minted<T>, Fault>>,
    ) -> Result<T, String> {
        let minted = minting.await;
        let now = (self.clock)();
        match minted.and_then(|minted| Lease::new(minted, from, now)) {
            Ok(lease) => {
                let value = lease.value.clone();
                self.lease.store(Some(Arc::new(lease)));
                *turn = None;
                Ok(value)
            }
            Err(Fault { cause, retry_after }) => {
                let pause = turn.as_ref().map_or(FIRST_PAUSE, |last| MAX_PAUSE.min(last.pause * 2));
                let pause = pause.max(retry_after.min(MAX_PAUSE_ASKED_FOR));
                *turn = Some(Setback { cause: cause.clone(), at: now, pause });
                Err(cause)
            }
        }
    }
}

impl<T> Minted<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Minted<U> {
        Minted { value: change(self.value), expires: self.expires }
    }
}

impl<T> Lease<T> {
    fn new(Minted { value, expires }: Minted<T>, from: Timestamp, now: Timestamp) -> Result<Self, Fault> {
        let life = expires.duration_since(from).max(SignedDuration::ZERO);
        let until = expires - MAX_MARGIN.min(life / 10);
        if until <= now {
            return Err(format!("what it gave was only good until {expires:.0}, and it is {now:.0}").into());
        }
        Ok(Self { value, from, renew_at: expires - life / 4, until })
    }
}

impl Setback {
    fn is_over(&self, now: Timestamp) -> bool {
        now.duration_since(self.at).unsigned_abs() >= self.pause
    }
}

impl<S: Into<String>> From<S> for Fault {
    fn from(cause: S) -> Self {
        Self { cause: cause.into(), retry_after: Duration::ZERO }
    }
}
