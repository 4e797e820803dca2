//! What `stat` says of a file: enough to tell later that it has changed.

use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The kernel's clock for files ticks at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// What an empty file counts for, so that a limit on size bounds the number of files too.
const LEAST_SIZE: u64 = 1024;

/// A folder's has no size or times, so it stays the same when the folder's content changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub kind: Kind,
    /// Only the permissions. Setuid and its like never pass from one side to the other.
    pub mode: u32,
    pub owner: Owner,
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    /// Nanoseconds since 1970, like `changed`.
    pub modified: i64,
    /// No program can set this one back.
    pub changed: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Folder,
    Symlink,
    /// A socket, pipe or device, which stays on its own side.
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

impl From<Stat> for Stamp {
    fn from(stat: Stat) -> Self {
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Symlink,
            _ => Kind::Special,
        };
        let stamp = Self {
            kind,
            mode: stat.st_mode & 0o777,
            owner: Owner { user: stat.st_uid, group: stat.st_gid },
            device: stat.st_dev,
            inode: stat.st_ino,
            size: stat.st_size as u64,
            modified: to_nanos(stat.st_mtime, stat.st_mtime_nsec),
            changed: to_nanos(stat.st_ctime, stat.st_ctime_nsec),
        };
        match kind {
            Kind::File | Kind::Symlink => stamp,
            Kind::Folder | Kind::Special => Self { size: 0, modified: 0, changed: 0, ..stamp },
        }
    }
}

impl Stamp {
    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    pub fn is_file(&self) -> bool {
        self.kind == Kind::File
    }

    /// Whether the two are names for one file.
    pub fn is_same_inode(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    /// Like `==`, but a rename or a new hard link makes no difference.
    pub fn is_same_but_for_names(&self, other: &Self) -> bool {
        *self == Self { changed: self.changed, ..*other }
    }

    /// What the file counts for against the limit on growth.
    pub fn cost(&self) -> u64 {
        self.size.max(LEAST_SIZE)
    }

    /// How long ago the file last changed. A time in the future counts as long ago.
    pub fn age(&self) -> Duration {
        let changed = UNIX_EPOCH + Duration::from_nanos(self.changed.max(0) as u64);
        SystemTime::now().duration_since(changed).unwrap_or(Duration::MAX)
    }

    /// Call it before reading the file. A write within the same tick of the clock could leave the stamp as it is.
    pub fn wait_for_next_tick(&self) {
        thread::sleep(CLOCK_TICK.saturating_sub(self.age()));
    }

    pub fn modified_time(&self) -> SystemTime {
        to_time(self.modified)
    }
}

pub fn to_nanos(seconds: i64, nanos: u64) -> i64 {
    seconds.saturating_mul(NANOS_PER_SECOND).saturating_add(nanos as i64)
}

pub fn to_time(nanos: i64) -> SystemTime {
    let distance = Duration::from_nanos(nanos.unsigned_abs());
    if nanos < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
}

/// Whether there is a folder.
pub fn is_folder(stamp: Option<Stamp>) -> bool {
    stamp.is_some_and(|stamp| stamp.is_folder())
}

/// Takes a socket, pipe or device for absent.
pub fn ordinary(stamp: Option<Stamp>) -> Option<Stamp> {
    stamp.filter(|stamp| stamp.kind != Kind::Special)
}
