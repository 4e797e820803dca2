//! Tells whether the files of a configuration have changed since they were read.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Follows links, so that a swapped one counts as a change. A missing file has a stamp too.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

/// Inode, size and time of change, which no tool can set back.
type Stamp = (u64, u64, i64, i64);

impl Stamps {
    /// The same files, as they are now.
    pub fn again(&self) -> Self {
        Self(self.0.iter().map(|(path, _)| (path.clone(), stamp(path))).collect())
    }

    /// Absolute, with their links unresolved.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.0.iter().map(|(path, _)| crate::os::absolute(path)).collect()
    }

    pub(super) fn add(&mut self, path: &Path) {
        self.0.push((path.into(), stamp(path)));
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}
