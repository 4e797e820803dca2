//! A second look at past approvals, and at how those who gave them go about it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::Callee;
use crate::audit::Record;
use crate::os;

pub struct Reviews {
    size: usize,
    /// By a random key, so that the lowest are a fair draw.
    drawn: BTreeMap<u64, Approval>,
    /// By reviewer: how many were denied, and how long each approval took.
    answers: BTreeMap<String, (u64, Vec<u64>)>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "approval")]
pub struct Approval {
    pub id: Option<String>,
    pub time: Timestamp,
    pub actor: String,
    pub agent: Option<String>,
    pub method: Option<String>,
    pub host: Option<String>,
    pub path: Option<String>,
    #[serde(flatten)]
    pub callee: Option<Callee>,
    pub ms: u64,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "reviewer")]
pub struct Reviewer {
    pub actor: String,
    pub approved: u64,
    pub denied: u64,
    pub approval_rate: f64,
    /// From the hold to the approval.
    pub median_ms: Option<u64>,
    pub fastest_ms: Option<u64>,
}

impl Reviews {
    pub fn new(size: usize) -> Self {
        Self { size, drawn: BTreeMap::new(), answers: BTreeMap::new() }
    }

    pub fn add(&mut self, record: Record) {
        let callee = Callee::logged(&record);
        let Record { event, action, actor, ms, review, time, agent, method, host, path, .. } = record;
        let Some((actor, ms)) = actor.zip(ms).filter(|_| event == "review") else { return };
        let (denied, approved) = self.answers.entry(actor.clone()).or_default();
        if action.as_deref() != Some("approve") {
            return *denied += 1;
        }
        approved.push(ms);
        self.drawn.insert(
            u64::from_ne_bytes(os::random()),
            Approval { id: review, time, actor, agent, method, host, path, callee, ms },
        );
        if self.drawn.len() > self.size {
            self.drawn.pop_last();
        }
    }

    pub fn finish(self) -> (Vec<Approval>, Vec<Reviewer>) {
        let mut drawn: Vec<_> = self.drawn.into_values().collect();
        drawn.sort_by_key(|approval| approval.time);
        let reviewers = self.answers.into_iter().map(|(actor, (denied, mut times))| {
            times.sort_unstable();
            let (approved, median_ms, fastest_ms) =
                (times.len() as u64, times.get(times.len() / 2).copied(), times.first().copied());
            Reviewer {
                actor,
                approved,
                denied,
                approval_rate: approved as f64 / (approved + denied) as f64,
                median_ms,
                fastest_ms,
            }
        });
        (drawn, reviewers.collect())
    }
}
