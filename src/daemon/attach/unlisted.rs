//! The attempts of a run that were refused only because no entry lists them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::audit::{Event, Verdict};
use crate::policy::Reason;

const MAX_PATHS: usize = 3;
const MAX_PATH_LENGTH: usize = 200;

/// Attempts with the same reason, host, port and method.
#[derive(Serialize, Deserialize)]
pub struct Unlisted {
    pub code: String,
    pub host: String,
    /// None for a DNS query.
    pub port: Option<u16>,
    /// None unless a request was seen, which a refused tunnel does not show.
    pub method: Option<String>,
    /// The first few.
    pub paths: BTreeSet<String>,
    pub has_more_paths: bool,
    /// What the gate said of the first attempt.
    pub detail: String,
    pub count: u64,
}

impl Unlisted {
    /// Returns None for an event that a new entry would not have changed.
    pub fn of(event: &Event) -> Option<Self> {
        use Reason::{HostNotAllowed, MethodNotAllowed, PathNotAllowed};
        let reason = event
            .reason
            .filter(|reason| [HostNotAllowed, MethodNotAllowed, PathNotAllowed].contains(reason))?;
        if event.verdict != Some(Verdict::Deny) || event.outcome.is_some() {
            return None;
        }
        let subject = &event.subject;
        Some(Self {
            code: reason.code().into(),
            host: subject.host?.to_string(),
            port: subject.port,
            method: subject.method.map(String::from),
            paths: subject.path.map(shortened).into_iter().collect(),
            has_more_paths: false,
            detail: event.detail?.into(),
            count: event.count.unwrap_or(1),
        })
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.code == other.code
            && self.host == other.host
            && self.port == other.port
            && self.method == other.method
    }

    pub fn absorb(&mut self, other: Self) {
        self.count += other.count;
        for path in other.paths {
            if self.paths.len() < MAX_PATHS {
                self.paths.insert(path);
            } else if !self.paths.contains(&path) {
                self.has_more_paths = true;
            }
        }
    }
}

fn shortened(path: &str) -> String {
    if path.len() <= MAX_PATH_LENGTH {
        return path.into();
    }
    format!("{}...", &path[..path.floor_char_boundary(MAX_PATH_LENGTH)])
}
