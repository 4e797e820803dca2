//! The limits in docs/limits.md that no other test tries on both sides.

mod admin;
mod credentials;
mod http;
mod origins;
mod payloads;
mod resolver;
mod runs;
mod settings;
mod times;
mod tools;
mod waits;

use std::time::{Duration, Instant};

use crate::lab::{Gateway, Lab};

/// `holds` must be true of the limit, and false of one more.
#[track_caller]
fn assert_edge(limit: usize, mut holds: impl FnMut(usize) -> bool) {
    assert_eq!([holds(limit), holds(limit + 1)], [true, false], "at {limit}, and past it");
}

/// Returns how long it took.
#[track_caller]
fn assert_lasts(milliseconds: u64, wait: impl FnOnce()) -> Duration {
    let (began, limit) = (Instant::now(), Duration::from_millis(milliseconds));
    wait();
    // At full size, no other test runs beside it.
    let (took, slack) =
        (began.elapsed(), super::size(crate::lab::PATIENCE, Duration::from_secs(2) + limit / 5));
    assert!((limit..limit + slack).contains(&took), "it took {took:?}, and not {limit:?}");
    took
}

/// The template, made this long with more of the filler in place of `…`.
fn padded(template: &str, filler: char, size: usize) -> String {
    template.replace('…', &filler.to_string().repeat(size + '…'.len_utf8() - template.len()))
}

/// `keys` are those of the entry for `a.test`.
fn configured<'a>(lab: &'a Lab, keys: &str, config: &str) -> Gateway<'a> {
    lab.write("egressd.toml", config);
    Gateway::start(lab, &format!("--config egressd.toml {}", lab.flags(&lab.allow("a.test", keys))))
}
