//! Walks and removes folders that an agent has shaped: by descriptor, and never through a link.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

const MAX_DEPTH: usize = 256;

pub struct Found<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a OsStr,
    /// From where the walk began.
    pub path: &'a Path,
    pub kind: FileType,
}

/// What to do about a folder that its owner has made unreadable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Locked {
    Fail,
    Skip,
    Open,
}

impl Found<'_> {
    /// None if it has gone.
    pub fn stat(&self) -> Option<Stat> {
        fs::statat(self.folder, self.name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    pub fn is_too_deep(&self) -> bool {
        self.path.components().count() > MAX_DEPTH
    }
}

/// `visit` says whether to go into a folder. What vanishes meanwhile is no error; too deep a folder is.
pub fn walk(
    root: &Path,
    locked: Locked,
    mut visit: impl FnMut(&Found) -> io::Result<bool>,
) -> io::Result<()> {
    descend(CWD, root.as_os_str(), &mut PathBuf::new(), locked, &mut visit)
}

pub fn open_folder(parent: impl AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(parent, name, flags, Mode::empty())
}

/// Whatever the modes in it, and however deep it goes.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    if let Ok(()) | Err(Errno::NOENT) = fs::rmdir(root) {
        return Ok(());
    }
    fs::chmod(root, Mode::RWXU)?;
    let mut has_hoisted = true;
    while std::mem::take(&mut has_hoisted) {
        walk(root, Locked::Open, |found| {
            if found.kind != FileType::Directory {
                return Ok(false);
            }
            fs::chmodat(found.folder, found.name, Mode::RWXU, AtFlags::empty())?;
            if found.is_too_deep() {
                fs::renameat(
                    found.folder,
                    found.name,
                    CWD,
                    root.join(hex::encode(crate::os::random::<8>())),
                )?;
                has_hoisted = true;
            }
            Ok(!found.is_too_deep())
        })?;
    }
    std::fs::remove_dir_all(root)
}

fn descend(
    parent: BorrowedFd,
    name: &OsStr,
    path: &mut PathBuf,
    locked: Locked,
    visit: &mut impl FnMut(&Found) -> io::Result<bool>,
) -> io::Result<()> {
    // Without the right to search it, a folder can be listed but its files not looked at.
    let open = || open_folder(parent, name).and_then(|folder| open_folder(folder, ".".as_ref()));
    let opened = match open() {
        Err(Errno::ACCESS) if locked == Locked::Open => {
            let unlock = || fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty());
            // The parent may have been locked since it was opened.
            let again = |error| {
                if error == Errno::ACCESS && *path != *"" {
                    fs::fchmod(parent, Mode::RWXU)
                } else {
                    Err(error)
                }
            };
            unlock().or_else(|error| again(error).and_then(|()| unlock())).and_then(|()| open())
        }
        opened => opened,
    };
    let mut entries = match opened {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
        Err(Errno::ACCESS) if locked == Locked::Skip => return Ok(()),
        opened => Dir::new(opened?)?,
    };
    while let Some(entry) = entries.read().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        path.push(name);
        let mut found = Found { folder: entries.fd()?, name, path, kind: entry.file_type() };
        if found.kind == FileType::Unknown {
            found.kind = found.stat().map_or(found.kind, |stat| FileType::from_raw_mode(stat.st_mode));
        }
        if visit(&found)? && found.kind == FileType::Directory {
            if found.is_too_deep() {
                return Err(io::Error::other(format!("it has folders over {MAX_DEPTH} deep")));
            }
            descend(entries.fd()?, name, path, locked, visit)?;
        }
        path.pop();
    }
    Ok(())
}
