//! The place in the state folder where a folder's private copy is kept from one run to the next.
//!
//! One run uses a slot at a time, so two runs in one project each have their own. A slot is only a cache, and can be
//! deleted whenever no run is alive.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Spec;
use super::stamp::Stamp;
use crate::os;

const FOLDER: &str = "copies";
/// The copy itself.
pub const TREE: &str = "tree";
/// What is kept of each repository for the length of a run.
pub const GIT: &str = "git";
const BASE: &str = "base-1";
/// The file with the path of the folder that is copied. It is rewritten at each use.
const ROOT: &str = "root";
/// The file that is there from a run's start until all its changes have been dealt with.
const SPEC: &str = "run.json";
/// The file that spares the next run a look at each file of the copy.
const EXACT: &str = "exact";
/// How the names of the files begin whose loss shows that someone is deleting the slot.
const TRIPWIRE: &str = "tripwire-";
const MAX_IDLE: Duration = Duration::from_hours(7 * 24);

pub struct Slot {
    pub path: PathBuf,
    _lock: File,
}

impl Slot {
    /// Takes the first of the folder's slots that no live run has.
    pub fn acquire(state: &Path, root: &Path) -> io::Result<Self> {
        let name = &os::sha256(root.as_os_str().as_encoded_bytes())[..16];
        let mut number = 0;
        loop {
            let path = state.join(FOLDER).join(format!("{name}-{number}"));
            os::create_private_dir(&path).map_err(io::Error::other)?;
            if let Some(slot) = Self::try_lock(path.canonicalize()?)? {
                fs::write(slot.path.join(ROOT), root.as_os_str().as_encoded_bytes())?;
                return Ok(slot);
            }
            number += 1;
        }
    }

    pub fn try_lock(path: PathBuf) -> io::Result<Option<Self>> {
        let lock = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            lock => lock?,
        };
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { path, _lock: lock })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn all(state: &Path) -> Vec<PathBuf> {
        fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten().map(|slot| slot.path()).collect()
    }

    /// The run that is using the slot at this path, or that was killed while it did.
    pub fn run_at(path: &Path) -> Option<Spec> {
        serde_json::from_slice(&fs::read(path.join(SPEC)).ok()?).ok()
    }

    /// Makes the folder for the copy, and files that a recursive delete of the slot meets before it.
    pub fn make_tree(&self) -> io::Result<()> {
        fs::write(self.path.join(format!("{TRIPWIRE}0")), "")?;
        fs::create_dir_all(self.path.join(TREE))?;
        // A folder is listed in the order of creation, in the reverse, or in that of a hash.
        for number in 1..10_000 {
            if self.is_intact() {
                return Ok(());
            }
            fs::write(self.path.join(format!("{TRIPWIRE}{number}")), "")?;
        }
        Err(io::Error::other("the state folder lists its files in no steady order"))
    }

    /// Whether the copy can be believed. If someone deletes the state folder during a run, the files that vanish from
    /// the copy must not be deleted on the host.
    pub fn is_intact(&self) -> bool {
        let names = fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let names: Vec<_> = names.collect();
        let Some(position) = names.iter().position(|name| name == TREE) else { return false };
        let is_tripwire = |name: &OsString| name.as_encoded_bytes().starts_with(TRIPWIRE.as_bytes());
        names[..position].iter().any(is_tripwire)
    }

    pub fn base_file(&self) -> PathBuf {
        self.path.join(BASE)
    }

    pub fn begin_run(&self, spec: &Spec) -> io::Result<()> {
        os::swap_file(&self.path.join(SPEC), &serde_json::to_vec(spec)?).map_err(io::Error::other)
    }

    pub fn end_run(&self) -> io::Result<()> {
        fs::remove_file(self.path.join(SPEC))
    }

    /// Notes that the base describes the copy exactly.
    pub fn mark_exact(&self) -> io::Result<()> {
        fs::write(self.path.join(EXACT), os::boot_id())
    }

    /// Returns the stamp of that note and removes it. After a restart it counts for nothing, as files may have been lost.
    pub fn take_exact_mark(&self) -> Option<Stamp> {
        let path = self.path.join(EXACT);
        let stamp = rustix::fs::stat(&path).ok()?.into();
        let is_same_boot = fs::read_to_string(&path).is_ok_and(|boot| boot == os::boot_id());
        fs::remove_file(path).ok().filter(|()| is_same_boot).map(|()| stamp)
    }

    /// Empties the slot, so that the next run starts cold.
    pub fn clear(&self) -> io::Result<()> {
        // In this order, a kill in between leaves nothing that a later run could take for deletions by the agent.
        for file in [EXACT, SPEC, BASE] {
            let _ = fs::remove_file(self.path.join(file));
        }
        os::remove_tree(&self.path.join(GIT))?;
        os::remove_tree(&self.path.join(TREE))
    }

    /// Removes the slots that have not been used for a week, or whose folder is gone.
    pub fn remove_unused(state: &Path) {
        for path in Self::all(state) {
            let note = path.join(ROOT);
            let last_used = note.metadata().and_then(|note| note.modified());
            let is_idle = last_used.is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle > MAX_IDLE));
            let is_orphan = fs::read_to_string(&note).is_ok_and(|root| !Path::new(&root).exists());
            if (is_idle || is_orphan)
                && let Ok(Some(slot)) = Self::try_lock(path)
                && (is_orphan || Self::run_at(&slot.path).is_none())
            {
                let _ = slot.clear().and_then(|()| os::remove_tree(&slot.path));
            }
        }
    }
}
