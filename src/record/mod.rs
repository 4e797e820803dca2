//! What is kept of each run. Field names are a promise; docs/sandbox.md has them.

pub mod changes;
mod store;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use store::{Integrity, Running, Store, Stored};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub v: u32,
    pub id: String,
    pub agent: String,
    pub session: Option<String>,
    pub profile: String,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,

    pub runtime: String,
    pub image: Option<String>,
    pub image_digest: Option<String>,
    pub network: Option<String>,
    pub command: Vec<String>,
    pub script: Option<String>,
    pub script_sha256: Option<String>,
    /// Names only.
    pub env: Vec<String>,
    pub inputs: Vec<Hashed>,
    pub mounts: Vec<Mount>,
    pub limits: Limits,

    /// None while it runs.
    pub outcome: Option<Outcome>,
    pub stopped_by: Option<Stopper>,
    pub detail: Option<String>,
    pub exit_code: Option<u8>,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
    pub outputs: Vec<Hashed>,
    pub files_changed: u64,
    /// How many files and repositories had changes that waited for `runs apply` at the end.
    #[serde(skip_serializing_if = "is_zero")]
    pub changes_held: u64,
    /// Like `denials`, None unless the gateway saw the run to its end.
    pub hosts: Option<Vec<String>>,
    pub denials: Option<Vec<Denial>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Hashed {
    pub path: String,
    pub sha256: String,
    pub size: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sensitive: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mount {
    pub path: String,
    pub at: String,
    pub writable: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes, like `scratch`.
    pub memory: Limit<u64>,
    pub cpus: Limit<f64>,
    pub pids: Limit<u64>,
    pub scratch: Limit<u64>,
    /// Bytes. None unless the run had a writable folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<Limit<u64>>,
    /// Seconds.
    pub timeout: Limit<f64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Limit<T> {
    pub value: T,
    /// None if the sandbox was never made.
    pub enforced_by: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Denial {
    pub reason: String,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited,
    Timeout,
    Oom,
    Stopped,
    StartFailed,
}

/// What made an outcome `Stopped`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stopper {
    Pids,
    Scratch,
    /// A writable folder grew past its limit.
    Growth,
    Signal,
    /// The sandbox or its launcher died, or a protection was lost.
    Fault,
}

impl Record {
    pub const VERSION: u32 = 1;

    /// Whether the run is known to have had a journal of changes.
    pub fn had_changes(&self) -> bool {
        self.files_changed + self.changes_held > 0
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exited => "exited",
            Self::Timeout => "timeout",
            Self::Oom => "oom",
            Self::Stopped => "stopped",
            Self::StartFailed => "start_failed",
        }
    }
}
