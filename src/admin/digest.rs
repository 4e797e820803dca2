//! Figures that take reading much of the log. They are kept up only while somebody asks for them.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::audit::{Reader, Record};
use crate::report::Agents;

pub const RECENT: Duration = Duration::from_hours(7 * 24);
const PATIENCE: Duration = Duration::from_millis(300);
const BUCKETS: i64 = 60;
const MAX_RULES: usize = 1_000_000;

pub struct Digest<T> {
    figures: Mutex<T>,
    reader: Mutex<Reader>,
    add: fn(&mut T, Record),
}

#[derive(Default)]
pub struct Recent {
    /// By minute since 1970: allowed, denied and alerts.
    minutes: BTreeMap<i64, [u64; 3]>,
    pub agents: Agents,
}

/// By profile and rule.
pub type LastUses = HashMap<(String, String), Timestamp>;

impl<T: Default + Send + 'static> Digest<T> {
    pub fn new(state: &Path, since: Option<Timestamp>, add: fn(&mut T, Record)) -> Arc<Self> {
        Self { figures: Mutex::default(), reader: Reader::new(state, since).into(), add }.into()
    }

    /// Also says whether all the log is in them. If not, the reading goes on.
    pub fn look<R>(self: &Arc<Self>, look: impl FnOnce(&T) -> R) -> (R, bool) {
        let (digest, (done, wait)) = (self.clone(), mpsc::channel());
        let _ = std::thread::Builder::new().name("digest".into()).spawn(move || {
            let Some(mut reader) = digest.reader.try_lock_for(PATIENCE) else { return };
            if reader.refresh().is_ok() {
                reader.by_ref().flatten().for_each(|record| (digest.add)(&mut digest.figures.lock(), record));
                let _ = done.send(());
            }
        });
        let is_complete = wait.recv_timeout(PATIENCE).is_ok();
        (look(&self.figures.lock()), is_complete)
    }
}

impl Recent {
    pub fn add(&mut self, record: Record) {
        let column = match (&*record.event, record.verdict.as_deref()) {
            // Its requests are counted.
            ("connect", Some("allow")) if record.mode.as_deref() == Some("inspect") => None,
            ("connect" | "request" | "dns" | "tool", Some("allow")) => Some(0),
            ("connect" | "request" | "dns" | "tool" | "done" | "bypass", Some("deny")) => Some(1),
            ("alert", _) => Some(2),
            _ => None,
        };
        if let Some(column) = column {
            self.minutes.entry(record.time.as_second() / 60).or_default()[column] +=
                record.count.unwrap_or(1);
            if self.minutes.len() as u64 > RECENT.as_secs() / 60 {
                self.minutes.pop_first();
            }
        }
        self.agents.add(record);
    }

    pub fn chart(&self, span: Duration, now: Timestamp) -> Value {
        let width = (span.min(RECENT).as_secs() / 60).div_ceil(BUCKETS as u64).max(1) as i64;
        let last = now.as_second() / 60 / width;
        let bucket = |index: i64| {
            let minutes = self.minutes.range(index * width..(index + 1) * width);
            let [allowed, denied, alerts] = minutes
                .fold([0; 3], |sums, (_, counts)| [0, 1, 2].map(|column| sums[column] + counts[column]));
            json!({"time": Timestamp::from_second(index * width * 60).ok(), "allowed": allowed, "denied": denied, "alerts": alerts})
        };
        json!({"seconds": width * 60, "buckets": (last + 1 - BUCKETS..=last).map(bucket).collect::<Vec<_>>()})
    }
}

pub fn add_use(uses: &mut LastUses, record: Record) {
    // An inspected CONNECT cites just any entry of its host.
    let is_use = matches!(&*record.event, "request" | "tool")
        || (record.event == "connect" && record.mode.as_deref() != Some("inspect"));
    let is_allowed = record.verdict.as_deref() == Some("allow") && record.would_deny.is_none();
    if let Some(key) = record
        .profile
        .zip(record.rule)
        .filter(|key| is_use && is_allowed && (uses.len() < MAX_RULES || uses.contains_key(key)))
    {
        uses.insert(key, record.time);
    }
}
