//! The audit log: events, the hash chain that links them, and its files. docs/audit-log.md has the format.

mod chain;
mod clock;
mod copy;
mod details;
mod event;
mod fingerprint;
mod follower;
mod id;
mod keeper;
mod key;
mod log;
mod newest;
mod opening;
mod payloads;
mod query;
mod read;
mod recovery;
mod reserve;
mod retention;
mod segment;
mod stream;
#[cfg(test)]
mod tests;
mod verify;
mod witness;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use chain::{Chain, Link};
pub use clock::retention_time;
pub use copy::read_copy;
pub use details::{
    Act, Alarm, Clue, FINGERPRINT_DIGITS, Finding, Hearing, Outcome, RunEnd, Unfilled, can_be_allowed,
};
pub use event::{Actor, Event, Kind, Subject, Verdict};
pub use follower::Follower;
pub use id::Id;
pub use key::VerifyingKey;
pub use log::{Log, Observer};
pub use newest::newest;
pub use payloads::Payload;
pub use query::{Query, is_in_family};
pub use read::{Reader, Record};
pub use reserve::Reserve;
pub use verify::{End, Report, verify};
pub use witness::read_witnessed;

/// `[audit]` in egressd.toml.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub retain: Duration,
    pub max_size: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { retain: Duration::from_hours(400 * 24), max_size: 10 << 30 }
    }
}
