//! Reads and writes files in a folder where an agent may have left links, pipes and locked folders.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::os::{self, At, FileError};

/// No link beneath it is ever followed. Paths are relative to it, and have no `..`.
pub struct UntrustedFolder(PathBuf);

/// What to do where a folder on the way to a file is missing, or something else is in its place.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Missing {
    Fail,
    /// Whatever is in the way is renamed, so that nothing is lost.
    Create,
}

impl UntrustedFolder {
    pub fn new(root: PathBuf) -> Self {
        Self(root)
    }

    pub fn has(&self, path: &Path) -> bool {
        self.open_parent(path, Missing::Fail).is_ok_and(|(folder, name)| kind(&folder, name).is_some())
    }

    /// Returns None unless it is a regular file of at most this size.
    pub fn read(&self, path: &Path, max_size: u64) -> Option<Vec<u8>> {
        let (folder, name) = self.open_parent(path, Missing::Fail).ok()?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&folder, name, flags, Mode::empty()).ok()?);
        file.metadata().ok().filter(|found| found.is_file() && found.len() <= max_size)?;
        let mut content = Vec::new();
        file.take(max_size).read_to_end(&mut content).ok()?;
        Some(content)
    }

    /// Replaces the file in one step, since a run may be reading it.
    pub fn write(&self, path: &Path, content: &[u8], mode: u32) -> Result<(), FileError> {
        let replace = || {
            let (folder, name) = self.open_parent(path, Missing::Create)?;
            if kind(&folder, name).is_some_and(FileType::is_dir) {
                set_aside(&folder, name)?;
            }
            let draft = unused_name(name, "new");
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(fs::openat(&folder, &draft, flags, Mode::from(mode))?).write_all(content)?;
            Ok(fs::renameat(&folder, &draft, &folder, name)?)
        };
        replace().at("write", &self.0.join(path))
    }

    pub fn remove(&self, path: &Path) -> Result<(), FileError> {
        let unlink = || {
            let (folder, name) = self.open_parent(path, Missing::Fail)?;
            Ok(fs::unlinkat(&folder, name, AtFlags::empty())?)
        };
        unlink().at("remove", &self.0.join(path))
    }

    pub fn make_dir(&self, path: &Path) -> Result<(), FileError> {
        self.open(path, Missing::Create).map(drop).at("create", &self.0.join(path))
    }

    /// Returns the folder that a file is in, and the file's name.
    fn open_parent<'a>(&self, path: &'a Path, missing: Missing) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        Ok((self.open(parent, missing)?, name))
    }

    fn open(&self, path: &Path, missing: Missing) -> io::Result<OwnedFd> {
        let mut folder = open_writable(&CWD, self.0.as_os_str())?;
        for step in path {
            if missing == Missing::Create {
                if kind(&folder, step).is_some_and(|kind| !kind.is_dir()) {
                    set_aside(&folder, step)?;
                }
                match fs::mkdirat(&folder, step, Mode::from(0o755)) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            folder = open_writable(&folder, step)?;
        }
        Ok(folder)
    }
}

/// Opens a folder, and gives its owner back the right to write there.
fn open_writable(parent: &impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = fs::openat(parent, name, flags, Mode::empty())?;
    let mode = Mode::from(fs::fstat(&folder)?.st_mode);
    if !mode.contains(Mode::RWXU) {
        fs::chmod(format!("/proc/self/fd/{}", folder.as_raw_fd()), mode | Mode::RWXU)?;
    }
    Ok(folder)
}

fn set_aside(folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    Ok(fs::renameat(folder, name, folder, unused_name(name, "old"))?)
}

fn unused_name(name: &OsStr, label: &str) -> String {
    format!("{}.{label}-{}", name.display(), hex::encode(os::random::<4>()))
}

fn kind(folder: &OwnedFd, name: &OsStr) -> Option<FileType> {
    let found = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some(FileType::from_raw_mode(found.st_mode))
}
