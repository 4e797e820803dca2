//! A run's own folder on the host, which holds all that is made for it and a list of what is made elsewhere.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use super::Share;
use super::janitor::Janitor;
use super::sweep::{self, Leftovers, UnfinishedRun};
use crate::os::{self, At, FileError, set_mode};

pub(super) const NOBODY: u32 = 65534;

/// It is removed when this is dropped. If the launcher is killed, a janitor process removes it.
pub struct Folder {
    path: PathBuf,
    /// Whom the command runs as on the host, if not as the launcher's user.
    stand_in: Option<u32>,
    leftovers: Leftovers,
    staged: usize,
    lock: File,
    janitor: Option<Janitor>,
}

impl Folder {
    pub fn create(run: &str) -> Result<Self, FileError> {
        let stand_in = stand_in();
        // /var/tmp, since /tmp is often in memory and scratch must not be.
        let create_in = |base: &Path| create_beneath(base, run, stand_in).at("make a folder in", base);
        let chosen = std::env::var_os("TMPDIR").and_then(|base| create_in(base.as_ref()).ok());
        let path = chosen
            .map_or_else(|| create_in("/var/tmp".as_ref()).or_else(|_| create_in("/tmp".as_ref())), Ok)?;
        let lock = os::lock_dir(&path)?;
        let mut folder =
            Self { path, stand_in, leftovers: Leftovers::default(), staged: 0, lock, janitor: None };
        folder.leave(|_| {})?;

        folder.janitor = Some(Janitor::hire(&folder.path).at("start a janitor for", &folder.path)?);
        folder.make_dir("own")?;
        folder.make_writable_dir("scratch")?;
        Ok(folder)
    }

    /// It exists only if the run has some.
    pub fn inputs(&self) -> PathBuf {
        self.path.join("inputs")
    }

    pub fn scratch(&self) -> PathBuf {
        self.path.join("scratch")
    }

    /// One that the command owns.
    pub fn make_writable_dir(&self, name: &str) -> Result<PathBuf, FileError> {
        let path = self.make_dir(name)?;
        chown(&path, self.stand_in, self.stand_in).at("hand over", &path).map(|()| path)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn name(&self) -> String {
        format!("egressd-{}", self.path.file_name().unwrap_or_default().display())
    }

    /// Where every run of this user has its folder.
    pub fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(super) fn stand_in(&self) -> Option<u32> {
        self.stand_in
    }

    pub fn make_dir(&self, name: &str) -> Result<PathBuf, FileError> {
        let path = self.path.join(name);
        fs::create_dir_all(&path).and_then(|()| set_mode(&path, 0o755)).at("create", &path).map(|()| path)
    }

    pub(super) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf, FileError> {
        let path = self.path.join(name);
        append(&path, content).and_then(|()| set_mode(&path, 0o644)).at("write", &path).map(|()| path)
    }

    /// Has the janitor land the run's last changes if the launcher is killed.
    pub fn finish_after_kill(&mut self, state: &Path, run: &str) -> Result<(), FileError> {
        let unfinished = UnfinishedRun { state: os::absolute(state), id: run.into() };
        self.leave(|leftovers| leftovers.unfinished = Some(unfinished))
    }

    /// Notes something for removal. Call it before making the thing.
    pub(super) fn leave(&mut self, change: impl FnOnce(&mut Leftovers)) -> Result<(), FileError> {
        change(&mut self.leftovers);
        self.leftovers.store(&self.path)
    }

    /// Where the command's user can reach the share, and own what the share's owner does.
    pub(super) fn stage(&mut self, share: &Share) -> PathBuf {
        let Some(user) = self.stand_in else { return share.source.clone() };
        self.staged += 1;
        let place = self.path.join("mounts").join(self.staged.to_string());
        let _ = self.make_dir("mounts");
        // With no rights, so that an engine which cannot see the mount does not show an empty folder instead.
        let made = if share.source.is_dir() { fs::create_dir(&place) } else { fs::write(&place, "") };
        let mounted = made
            .and_then(|()| set_mode(&place, 0))
            .and_then(|()| os::mount_as(&share.source, &place, user, share.writable));
        mounted.map_or_else(|_| share.source.clone(), |()| place)
    }

    /// This program, where the command's user may run it.
    pub(super) fn own_program(&self) -> Result<PathBuf, FileError> {
        let running = Path::new("/proc/self/exe");
        let is_public = |path: &PathBuf| path.metadata().is_ok_and(|file| file.mode() & 0o005 == 0o005);
        if let Some(path) = running.read_link().ok().filter(is_public) {
            return Ok(path);
        }
        let copy = self.path.join("program");
        fs::copy(running, &copy).and_then(|_| set_mode(&copy, 0o755)).at("write", &copy).map(|()| copy)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let swept = sweep::remove_local(&self.path, &self.leftovers);
        let is_swept = swept.inspect_err(|error| tracing::warn!("{error}")).is_ok();
        let _ = self.lock.unlock();
        if let Some(janitor) = self.janitor.take() {
            janitor.finish(is_swept && self.leftovers.container.is_none());
        }
    }
}

/// A namespace's user still owns the files of the user who made it, and root's are /etc/shadow and the like.
/// Under `unshare -r`, though, root is some other user by another name, and there is nobody else to become.
fn stand_in() -> Option<u32> {
    let has_nobody = |range: &str| match range.split_whitespace().map(str::parse::<u64>).collect::<Vec<_>>()[..]
    {
        [Ok(first), _, Ok(count)] => (first..first + count).contains(&NOBODY.into()),
        _ => false,
    };
    let is_real_root = geteuid().is_root()
        && fs::read_to_string("/proc/self/uid_map").ok().is_none_or(|ranges| ranges.lines().any(has_nobody));
    is_real_root.then_some(NOBODY)
}

fn create_beneath(base: &Path, run: &str, stand_in: Option<u32>) -> io::Result<PathBuf> {
    let base = base.canonicalize()?;
    let is_open_to_all = |folder: &Path| folder.metadata().is_ok_and(|folder| folder.mode() & 1 != 0);
    if stand_in.is_some() && !base.ancestors().all(is_open_to_all) {
        return Err(io::Error::other("the user nobody cannot enter it"));
    }
    let parent = base.join(format!("egressd-{}", geteuid().as_raw()));
    let path = parent.join(run);
    let create = |path: &Path| fs::DirBuilder::new().mode(0o700).create(path);
    let attempt = || {
        create(&parent).or_else(|error| {
            if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
        })?;
        // The name is easy to guess, so another user may have got there first.
        if parent.symlink_metadata().map(|found| !found.is_dir() || found.uid() != geteuid().as_raw())? {
            return Err(io::Error::other(format!("{} is somebody else's", parent.display())));
        }
        set_mode(&parent, 0o711).and_then(|()| create(&path))
    };
    // The last run to end removes the parent, perhaps at this very moment.
    let is_lost_race =
        |result: &io::Result<()>| result.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::NotFound);
    (0..10).map(|_| attempt()).find(|result| !is_lost_race(result)).unwrap_or_else(attempt)?;
    if stand_in.is_some() {
        chown(&path, None, stand_in).and_then(|()| set_mode(&path, 0o710))?;
    }
    Ok(path)
}

/// Truncating or replacing a file would make ext4 write it to disk, which a run should not wait for.
pub(super) fn append(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    File::options().append(true).create(true).open(path)?.write_all(content.as_ref())
}
