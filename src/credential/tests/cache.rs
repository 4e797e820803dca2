//! Expiry and renewal, on a clock that the tests move.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::task::yield_now;

use crate::credential::cache::{Cache, Fault, Minted};

thread_local! {
    static SECOND: Cell<i64> = const { Cell::new(0) };
    static CALLS: Cell<u32> = const { Cell::new(0) };
}

#[derive(Clone, Copy)]
enum Answer {
    GoodFor(u64),
    Slow { takes: i64, good_for: u64 },
    Down,
    RetryAfter(u64),
}

const HOUR: Answer = Answer::GoodFor(3600);

fn cache() -> Arc<Cache<u32>> {
    Cache::new(|| Timestamp::from_second(SECOND.get()).unwrap())
}

/// A token is the number of the call that made it.
async fn provider(answer: Answer, now: Timestamp) -> Result<Minted<u32>, Fault> {
    CALLS.set(CALLS.get() + 1);
    yield_now().await;
    let seconds = match answer {
        Answer::GoodFor(seconds) => seconds,
        Answer::Slow { takes, good_for } => {
            SECOND.set(SECOND.get() + takes);
            good_for
        }
        Answer::Down => return Err("down".into()),
        Answer::RetryAfter(seconds) => {
            return Err(Fault { cause: "busy".into(), retry_after: Duration::from_secs(seconds) });
        }
    };
    Ok(Minted { value: CALLS.get(), expires: now + Duration::from_secs(seconds) })
}

/// Also lets a renewal that it starts finish.
async fn ask(cache: &Arc<Cache<u32>>, second: i64, answer: Answer) -> Result<u32, String> {
    SECOND.set(second);
    let token = cache.get(|now| provider(answer, now)).await;
    for _ in 0..5 {
        yield_now().await;
    }
    token
}

#[tokio::test]
async fn a_token_is_kept_and_then_renewed_without_a_wait() {
    let cache = cache();
    for (second, token, calls) in [(0, 1, 1), (2699, 1, 1), (2700, 1, 2), (2701, 2, 2), (5399, 2, 2)] {
        assert_eq!((ask(&cache, second, HOUR).await, CALLS.get()), (Ok(token), calls), "at {second}");
    }
}

#[tokio::test]
async fn a_failed_renewal_keeps_the_old_token_until_just_before_it_expires() {
    let cache = cache();
    for second in [0, 2700, 2700, 3569] {
        assert_eq!(ask(&cache, second, if second == 0 { HOUR } else { Answer::Down }).await, Ok(1));
    }
    assert_eq!((ask(&cache, 3570, HOUR).await, CALLS.get()), (Err("down".into()), 3));
    assert_eq!(ask(&cache, 3571, HOUR).await, Ok(4));
}

#[tokio::test]
async fn all_who_wait_share_one_fetch_even_if_the_first_gives_up() {
    for (second, answer, outcome) in [(0, HOUR, Ok(1)), (9000, Answer::Down, Err("down".into()))] {
        let cache = cache();
        CALLS.set(0);
        assert_eq!(ask(&cache, second, answer).now_or_never(), None);
        let tokens = join_all((0..50).map(|_| ask(&cache, second, answer))).await;
        assert_eq!((tokens, CALLS.get()), (vec![outcome; 50], 1));
    }
}

#[tokio::test]
async fn a_failing_source_is_asked_ever_less_often() {
    let (cache, mut asked_at) = (cache(), Vec::new());
    for second in 0..100 {
        let before = CALLS.get();
        assert_eq!(ask(&cache, second, Answer::Down).await, Err("down".into()));
        asked_at.extend((CALLS.get() > before).then_some(second));
    }
    assert_eq!(asked_at, [0, 1, 3, 7, 15, 31, 61, 91]);
}

#[tokio::test]
async fn a_provider_gets_the_pause_that_it_asks_for_within_reason() {
    for (asked_for, pause) in [(120, 120), (u64::MAX, 900)] {
        let cache = cache();
        assert!(ask(&cache, 0, Answer::RetryAfter(asked_for)).await.is_err());
        assert_eq!(ask(&cache, pause - 1, HOUR).await, Err("busy".into()));
        assert!(ask(&cache, pause, HOUR).await.is_ok());
    }
}

#[tokio::test]
async fn a_token_that_has_expired_on_arrival_is_not_used() {
    for answer in [Answer::GoodFor(0), Answer::Slow { takes: 9, good_for: 10 }] {
        assert!(ask(&cache(), 0, answer).await.unwrap_err().contains("only good until"));
    }
}

#[tokio::test]
async fn a_clock_that_is_set_back_prolongs_nothing() {
    let cache = cache();
    assert_eq!((ask(&cache, 9000, HOUR).await, ask(&cache, 0, HOUR).await), (Ok(1), Ok(2)));
}

#[tokio::test]
async fn a_rejected_token_is_renewed_at_most_every_30_seconds_and_outlives_a_failure() {
    let cache = cache();
    assert_eq!(ask(&cache, 0, HOUR).await, Ok(1));
    for (second, rejected, answer, next) in
        [(1, 1, HOUR, 2), (30, 2, HOUR, 2), (31, 1, HOUR, 2), (31, 2, HOUR, 3), (61, 3, Answer::Down, 3)]
    {
        SECOND.set(second);
        cache.renew_rejected(|token| *token == rejected, |now| provider(answer, now)).await;
        assert_eq!(ask(&cache, second, HOUR).await, Ok(next), "at second {second}");
    }
}
