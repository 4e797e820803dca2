//! All that one host was refused.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::fit;
use super::need::Need;
use crate::policy::{Host, Profile};
use crate::report::draft::Remark;
use crate::report::{Drafts, Exchange};

/// More than this is a port scan.
const MAX_PORTS: usize = 16;

pub struct Seen {
    host: Host,
    count: u64,
    lookups: u64,
    ports: BTreeMap<u16, Need>,
    bar: Option<String>,
    /// By cause: how often, and the words of the first.
    left_out: BTreeMap<String, (u64, String)>,
}

/// What one refusal means for the draft.
pub enum Lesson {
    Draft,
    /// A code, and words.
    LeaveOut(String, String),
    /// Nothing at all is drafted for the host.
    Bar(String),
}

impl Seen {
    pub fn new(host: &Host) -> Self {
        let (ports, left_out) = (BTreeMap::new(), BTreeMap::new());
        Self { host: host.clone(), count: 0, lookups: 0, ports, bar: None, left_out }
    }

    pub fn size(&self) -> usize {
        self.ports.values().map(Need::size).sum()
    }

    pub fn add(&mut self, exchange: &Exchange, lesson: Lesson) {
        self.count += exchange.count;
        let (cause, words) = match lesson {
            Lesson::Bar(why) => return self.bar = Some(why),
            Lesson::LeaveOut(code, why) => (code, why),
            Lesson::Draft => match self.want(exchange) {
                Ok(()) => return,
                Err(why) => (why.clone(), why),
            },
        };
        self.left_out.entry(cause).or_insert((0, words)).0 += exchange.count;
    }

    pub fn draft(mut self, profile: &Profile, now: Timestamp, drafts: &mut Drafts) {
        let mut left_out: Vec<_> = self.left_out.into_values().collect();
        if let Some(why) = self.bar {
            left_out = vec![(self.count, why)];
        } else {
            if self.ports.is_empty() && self.lookups > 0 {
                self.ports.insert(443, Need::of_lookups(self.lookups));
            }
            drafts.allow(fit::entries(profile, &self.host, self.ports, now, &mut left_out));
        }
        let host = Some(self.host.to_string());
        let remark =
            |(count, detail)| Remark { host: host.clone(), count: Some(count), detail, ..Remark::default() };
        drafts.remarks.extend(left_out.into_iter().map(remark));
    }

    fn want(&mut self, exchange: &Exchange) -> Result<(), String> {
        let Some(to) = exchange.ask.destination() else {
            self.lookups += exchange.count;
            return Ok(());
        };
        if self.ports.len() >= MAX_PORTS && !self.ports.contains_key(&to.port) {
            return Err(format!("over {MAX_PORTS} ports were tried, which looks like a scan"));
        }
        self.ports.entry(to.port).or_default().add(exchange)
    }
}
