//! The process that removes a run's leftovers if its launcher cannot.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::{Role, sweep};

/// A shell waits for its input to end, which the launcher's death brings about. It starts in a third of the time
/// that this program does, and nearly always has nothing to do. It holds this program open as its output, since the
/// path may lead to something else by then.
const WAIT: &str = r#"read -r _; exec /proc/self/fd/1 "$@""#;

pub struct Janitor {
    process: Child,
    has_other_work: bool,
}

impl Janitor {
    pub fn hire(folder: &Path) -> io::Result<Self> {
        let program = File::open("/proc/self/exe")?;
        let start = |command: &mut Command| {
            command.args(Role::Janitor.words()).arg(folder).current_dir("/");
            // In a group of its own, so that what kills the launcher's spares it.
            command
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(program.try_clone()?)
                .stderr(Stdio::null())
                .spawn()
        };
        let has_other_work = abandoned_beside(folder).next().is_some();
        let waiting =
            (!has_other_work).then(|| start(Command::new("/bin/sh").args(["-c", WAIT, "egressd"])).ok());
        let process =
            waiting.flatten().map_or_else(|| start(Command::new("/proc/self/exe").arg0("egressd")), Ok)?;
        Ok(Self { process, has_other_work })
    }

    /// Call it after letting go of the folder.
    pub fn finish(mut self, is_swept: bool) {
        match (is_swept, self.has_other_work) {
            // That can take long, and this run need not wait for it.
            (true, true) => drop(self.process.try_wait()),
            (true, false) => drop(self.process.kill().and_then(|()| self.process.wait())),
            (false, _) => drop(self.process.wait()),
        }
    }
}

/// Waits for the launcher to let go of the folder, which it does even when it is killed.
pub fn work(folder: &Path) -> io::Result<()> {
    for (other, _lock) in abandoned_beside(folder) {
        let _ = sweep::remove_all(&other);
    }
    let lock = File::open(folder)?;
    lock.lock()?;
    sweep::remove_all(folder)
}

/// The folders of runs whose launcher and janitor were both killed, each with its lock.
fn abandoned_beside(folder: &Path) -> impl Iterator<Item = (PathBuf, File)> {
    let others = folder.parent().and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten().flatten();
    // The list is written once the folder is locked, so one without it may be just beginning.
    others
        .map(|other| other.path())
        .filter(move |other| other != folder && other.join(sweep::LIST).exists())
        .filter_map(|other| {
            let lock = File::open(&other).ok().filter(|lock| lock.try_lock().is_ok())?;
            Some((other, lock))
        })
}
