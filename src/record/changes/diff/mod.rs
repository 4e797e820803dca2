//! A run's changes as a person reads them, for `runs diff`, the API and the console.
//!
//! The agent chose the names and the contents, so every string in a `Diff` has passed through `escape`. The names of
//! the fields are a promise; docs/console.md has them.

mod builder;
pub mod escape;
mod file;
mod git;
mod hunks;
mod selection;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use file::{FileDiff, Omission};

use super::{HoldReason, Journal};
use crate::os::FileError;
use crate::record::Record;
use builder::Builder;

/// A live run discards the versions that it replaces. If one vanishes, the journal is read again this many times.
const RETRIES: usize = 3;
/// A diff that has already taken this long is not begun again.
const RETRY_TIME: Duration = Duration::from_secs(2);

pub struct Request {
    /// Only changes at or beneath these are shown, or all if there are none. A relative one starts from each folder.
    pub paths: Vec<PathBuf>,
    /// Whether lines are only counted.
    pub is_stat: bool,
    /// The most bytes of JSON. Half is for patches and half for the list, so that large patches hide no file's name.
    pub max_size: usize,
    /// No more files are read after this long.
    pub max_time: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub struct Diff {
    pub run: String,
    pub running: bool,
    pub undone: bool,
    /// Whether the run changed files, but its journal has been removed since.
    pub expired: bool,
    /// Whether a limit of the request left out a patch or a change.
    pub truncated: bool,
    /// Sentences that say what the four fields above do, or why there is nothing to show.
    pub notes: Vec<String>,
    /// The changes that wait come first.
    pub sections: Vec<Section>,
}

/// The changes to one folder or one repository that have landed, or that wait for the same reason.
#[derive(Serialize, Deserialize)]
pub struct Section {
    pub title: String,
    pub folder: String,
    /// Whether the changes wait for `runs apply`.
    pub held: bool,
    /// Why the files wait. The journal gives no reason for work in git.
    pub reason: Option<HoldReason>,
    pub files: Vec<FileDiff>,
    pub ignored: Vec<IgnoredFolder>,
    /// A line for each change to the repository.
    pub git: Vec<String>,
}

/// How many files changed in a folder such as `.venv`.
#[derive(Default, Serialize, Deserialize)]
pub struct IgnoredFolder {
    pub path: String,
    pub created: u64,
    pub modified: u64,
    pub deleted: u64,
}

impl Diff {
    /// Reads and compares the files of a run. This blocks the calling thread.
    pub fn read(journal: &Journal, record: &Record, request: &Request) -> Result<Self, FileError> {
        let began = Instant::now();
        let build = || Ok(Builder::new(journal, record, request, began).build(&journal.history()?));
        let mut diff: Self = build()?;
        for _ in 0..RETRIES {
            if !diff.has_vanished_content() || began.elapsed() > RETRY_TIME {
                break;
            }
            diff = build()?;
        }
        Ok(diff)
    }

    fn has_vanished_content(&self) -> bool {
        let mut files = self.sections.iter().flat_map(|section| &section.files);
        files.any(|file| file.omitted == Some(Omission::Gone))
    }
}
