//! Decides how far retention may believe the clock.
//!
//! A clock that is a year ahead looks like a machine that was off for a year. Deleting cannot be undone, so a long gap in
//! the log does not count towards the age of anything until the log has gone on for a while after it.

use std::path::Path;
use std::time::{Duration, SystemTime};

use super::segment::Folder;

/// The longest gap that is believed at once. A running gateway begins a file every day.
const MAX_ORDINARY_GAP: Duration = Duration::from_hours(2 * 24);
/// How long the log must go on after a longer gap before that gap counts.
const MAX_PROBATION: Duration = Duration::from_hours(7 * 24);

/// The time against which to measure the age of what is kept for `retain`. It is never later than the clock.
/// `uptime` is how long the caller has been running, by a clock that cannot be set.
pub fn retention_time(state: &Path, retain: Duration, uptime: Duration) -> SystemTime {
    let Ok(listing) = Folder::of_state(state).list() else { return SystemTime::UNIX_EPOCH };
    let segments = listing.streams.values().flatten();
    let writes = segments.filter_map(|path| path.metadata().ok()?.modified().ok());
    without_unconfirmed_gaps(SystemTime::now(), writes.collect(), retain, uptime)
}

/// `writes` are the times at which the log is known to have been written, in any order.
fn without_unconfirmed_gaps(
    now: SystemTime,
    mut writes: Vec<SystemTime>,
    retain: Duration,
    uptime: Duration,
) -> SystemTime {
    let ordinary_gap = MAX_ORDINARY_GAP.min(retain / 4);
    let probation = MAX_PROBATION.min(retain);
    let mut believed = now;
    let mut observed = uptime;
    let mut later = now - uptime;
    writes.sort_unstable();
    for write in writes.into_iter().rev() {
        if observed >= probation {
            break;
        }
        let Ok(gap) = later.duration_since(write) else { continue };
        if gap > ordinary_gap {
            believed -= gap;
        }
        observed += gap.min(ordinary_gap);
        later = write;
    }
    believed
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All arguments and the result are in days, and `retain` is the default.
    fn believed_day(now: u64, writes: impl IntoIterator<Item = u64>, uptime: u64) -> u64 {
        let days = |count: u64| Duration::from_hours(24 * count);
        let day = |number: u64| SystemTime::UNIX_EPOCH + days(number);
        let writes = writes.into_iter().map(day).collect();
        let believed = without_unconfirmed_gaps(day(now), writes, days(400), days(uptime));
        believed.duration_since(day(0)).unwrap().as_secs() / 86_400
    }

    #[test]
    fn starts_with_the_clock_far_ahead_age_nothing() {
        assert_eq!(believed_day(501, 1..=100, 0), 100);
        assert_eq!(believed_day(501, (1..=100).chain([501; 50]), 0), 100);
        assert_eq!(believed_day(503, (1..=100).chain(501..=503), 2), 102);
    }

    #[test]
    fn a_gap_counts_once_the_log_has_gone_on_for_a_week() {
        assert_eq!(believed_day(508, 1..=100, 7), 508);
        assert_eq!(believed_day(508, (1..=100).chain(501..=508), 0), 508);
    }

    #[test]
    fn a_log_that_is_written_only_now_and_then_still_ages() {
        assert_eq!(believed_day(700, (0..=700).step_by(7), 0), 700 - 4 * 7);
    }

    #[test]
    fn files_from_a_clock_that_was_put_right_change_nothing() {
        assert_eq!(believed_day(101, (1..=100).chain([501]), 0), 101);
    }
}
