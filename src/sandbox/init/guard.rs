//! Notices when a mount that protects a file is lost, which happens when the host replaces that file.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};

pub struct Guard {
    pub path: PathBuf,
    /// Held open, since the command can rename the folders above a workspace that is in `/tmp`.
    parent: OwnedFd,
    mounted: Stat,
}

impl Guard {
    pub fn new(path: &Path) -> io::Result<Self> {
        let parent = fs::open(path.parent().unwrap_or(path), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let mounted = look(&parent, path)?;
        Ok(Self { path: path.into(), parent, mounted })
    }

    pub fn is_lost(&self) -> bool {
        let is_same =
            |found: Stat| found.st_dev == self.mounted.st_dev && found.st_ino == self.mounted.st_ino;
        !look(&self.parent, &self.path).is_ok_and(is_same)
    }
}

fn look(parent: &OwnedFd, path: &Path) -> io::Result<Stat> {
    Ok(fs::statat(parent, path.file_name().unwrap_or_default(), AtFlags::SYMLINK_NOFOLLOW)?)
}
