//! The closing words of a run: what was refused or stripped, and what would allow it.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::output::inert;
use crate::audit::{Event, Id};
use crate::policy::Reason;

const MAX_LINES: usize = 20;

#[derive(Default)]
pub struct Summary(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    counts: BTreeMap<String, u64>,
    others: u64,
}

impl Summary {
    pub fn observe(&self, event: &Event) {
        let count = event.count.unwrap_or(1);
        match (event.reason, event.detail) {
            (None | Some(Reason::ClientClosed), _) => {}
            (Some(reason), Some(detail)) => self.add(format!("{}: {detail}", reason.code()), count),
            (Some(_), None) => self.0.lock().others += count,
        }
        if let (Some(outcome), Some(host)) = (event.outcome, event.subject.host)
            && !outcome.stripped.is_empty()
        {
            let names = outcome.stripped.join(", ");
            self.add(
                format!(
                    "stripped {names} from a request to {host}; its entry's `forward_headers` can keep that"
                ),
                1,
            );
        }
    }

    /// None if nothing was in the way.
    pub fn lines(&self, run: Id) -> Vec<String> {
        let Tally { counts, others } = &*self.0.lock();
        let times = |count: u64| if count == 1 { String::new() } else { format!(" ({count} times)") };
        let mut lines: Vec<_> =
            counts.iter().map(|(what, count)| format!("egressd: {}{}", inert(what), times(*count))).collect();
        if *others > 0 {
            lines.push(format!("egressd: and {others} more; see `egressd log show --run {run}`"));
        }
        lines
    }

    fn add(&self, what: String, count: u64) {
        let Tally { counts, others } = &mut *self.0.lock();
        if counts.len() < MAX_LINES || counts.contains_key(&what) {
            *counts.entry(what).or_default() += count;
        } else {
            *others += count;
        }
    }
}
