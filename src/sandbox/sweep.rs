//! Removes what a run leaves on the host. The launcher does it, or else its janitor, or else a later run's.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::mount::{UnmountFlags, unmount};
use serde::{Deserialize, Serialize};

use super::engine;
use super::folder::append;
use crate::os::{self, At, FileError};

pub const LIST: &str = "leftovers.jsonl";
/// For a sandbox's processes to die, and for an engine to finish making a container that is no longer wanted.
const PATIENCE: Duration = Duration::from_secs(5);
/// For an engine that has gone away to come back.
const ENGINE_PATIENCE: Duration = Duration::from_hours(7 * 24);

#[derive(Default, Serialize, Deserialize)]
pub struct Leftovers {
    pub cgroups: Vec<PathBuf>,
    pub container: Option<engine::Leftover>,
    #[serde(default)]
    pub unfinished: Option<UnfinishedRun>,
}

/// A run whose last changes to the user's folders may not have landed.
#[derive(Serialize, Deserialize)]
pub struct UnfinishedRun {
    pub state: PathBuf,
    pub id: String,
}

impl Leftovers {
    /// The last whole line counts.
    pub fn store(&self, folder: &Path) -> Result<(), FileError> {
        let path = folder.join(LIST);
        serde_json::to_string(self)
            .map_err(io::Error::from)
            .and_then(|line| append(&path, &(line + "\n")))
            .at("write", &path)
    }
}

/// All but a container. While there is one the list stays, for whoever comes next.
pub fn remove_local(folder: &Path, leftovers: &Leftovers) -> Result<(), FileError> {
    // The user's own files are mounted here. Nothing below runs unless each mount point has gone.
    for place in fs::read_dir(folder.join("mounts")).into_iter().flatten().flatten() {
        let _ = unmount(place.path(), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        let place = place.path();
        gone(fs::remove_file(&place).or_else(|_| fs::remove_dir(&place))).at("unmount", &place)?;
    }
    gone(fs::remove_dir(folder.join("mounts"))).at("unmount what is in", folder)?;
    for part in ["scratch", "inputs", "own"].map(|name| folder.join(name)) {
        patiently(|| os::remove_tree(&part)).at("remove", &part)?;
    }
    // Last, since the runtime may still be exiting.
    for cgroup in &leftovers.cgroups {
        patiently(|| gone(fs::remove_dir(cgroup))).at("remove the cgroup", cgroup)?;
    }
    if leftovers.container.is_none() {
        os::remove_tree(folder).at("remove", folder)?;
        folder.parent().map(fs::remove_dir);
    }
    Ok(())
}

/// Call it while holding the folder's lock.
pub fn remove_all(folder: &Path) -> io::Result<()> {
    let list = fs::read_to_string(folder.join(LIST))?;
    let mut leftovers: Leftovers =
        list.lines().rev().find_map(|line| serde_json::from_str(line).ok()).unwrap_or_default();
    if let Some(container) = &leftovers.container {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let is_forgotten =
            fs::metadata(folder.join(LIST))?.modified()?.elapsed().is_ok_and(|age| age > ENGINE_PATIENCE);
        if runtime.block_on(container.remove(folder, PATIENCE)).is_ok() || is_forgotten {
            leftovers.container = None;
        }
    }
    if let Some(UnfinishedRun { state, id }) = &leftovers.unfinished {
        Command::new("/proc/self/exe").args(["runs", "recover", id, "--state-dir"]).arg(state).status()?;
    }
    remove_local(folder, &leftovers).map_err(io::Error::other)
}

fn gone(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn patiently(attempt: impl Fn() -> io::Result<()>) -> io::Result<()> {
    use io::ErrorKind::{DirectoryNotEmpty, ResourceBusy};
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error)
                if matches!(error.kind(), DirectoryNotEmpty | ResourceBusy) && began.elapsed() < PATIENCE =>
            {
                std::thread::sleep(
                    began.elapsed().clamp(Duration::from_micros(100), Duration::from_millis(20)),
                );
            }
            result => return result,
        }
    }
}
