//! Disk space that is set aside in `audit/reserve`, so that a start, retention and a block still work on a full disk.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::segment::Folder;

const SIZE: u64 = 768 << 10;
/// How much is given back at a time. It is little, because a running gateway fills whatever is free.
const SLICE: u64 = 64 << 10;
/// What starts leave for retention and blocks, so that a loop of restarts cannot use up the way out.
const KEPT_FROM_STARTS: u64 = SIZE / 2;
/// A disk with less free space than this counts as full.
const MIN_FREE: u64 = SLICE / 2;

pub struct Reserve {
    folder: PathBuf,
}

impl Reserve {
    pub fn of_state(state: &Path) -> Self {
        Self::of_folder(&Folder::of_state(state))
    }

    pub(super) fn of_folder(folder: &Folder) -> Self {
        Self { folder: folder.path().into() }
    }

    /// Runs `write`, and runs it again with more room for as long as it fails on a full disk.
    pub fn with_room<T, E>(&self, mut write: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        self.release_if_full(0);
        loop {
            match write() {
                Err(_) if self.release_if_full(0) => {}
                result => return result,
            }
        }
    }

    /// On a full disk, frees enough for a process to begin or end its stream.
    pub(super) fn make_room_for_stream(&self) {
        self.release_if_full(KEPT_FROM_STARTS);
    }

    /// Sets the space aside, if the disk can spare it.
    pub(super) fn refill(&self) {
        let is_whole = self.path().metadata().is_ok_and(|file| file.len() >= SIZE);
        if is_whole || self.free_space() < 2 * SIZE {
            return;
        }
        let file = File::options().write(true).create(true).truncate(false).mode(0o640).open(self.path());
        if let Err(error) = file.and_then(|file| Ok(fallocate(file, FallocateFlags::empty(), 0, SIZE)?)) {
            tracing::debug!("no space is set aside for a full disk: {error}");
        }
    }

    /// Returns whether it freed anything. At least `floor` bytes stay set aside.
    fn release_if_full(&self, floor: u64) -> bool {
        let release = || {
            let file = File::options().write(true).open(self.path()).ok()?;
            let size = file.metadata().ok()?.len().checked_sub(SLICE).filter(|size| *size >= floor)?;
            file.set_len(size).and_then(|()| file.sync_all()).ok()
        };
        self.free_space() < MIN_FREE && release().is_some()
    }

    fn free_space(&self) -> u64 {
        statvfs(&self.folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn path(&self) -> PathBuf {
        self.folder.join("reserve")
    }
}
