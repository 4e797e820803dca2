//! Reads a folder that an agent may be changing at this very moment. No link is followed, and no pipe is waited on.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use super::stamp::{Stamp, to_nanos};

pub const MAX_DEPTH: usize = 256;

/// Paths are relative to its root.
pub struct Tree {
    root: PathBuf,
    descriptor: OwnedFd,
    /// Whether it is egressd's own, so that egressd may give itself back the rights that the agent took away.
    is_private: bool,
}

/// A name in a folder that is held open, so that it stays the same place whatever is renamed above it.
pub struct Place {
    pub(super) folder: OwnedFd,
    pub(super) name: OsString,
    is_private: bool,
    /// Whether a file here stays for as long as a program has it open for writing. In a copy it does not, since
    /// gVisor keeps files open long after the agent has closed them.
    pub(super) waits_for_writers: bool,
}

impl Tree {
    /// Opens one of the user's folders.
    pub fn of_host(root: &Path) -> io::Result<Self> {
        let descriptor = fs::open(root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { root: root.into(), descriptor, is_private: false })
    }

    /// Opens a folder that egressd made for a sandbox.
    pub fn private(root: &Path) -> io::Result<Self> {
        Ok(Self { is_private: true, ..Self::of_host(root)? })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn subtree(&self, path: &Path) -> io::Result<Self> {
        Ok(Self { root: self.root.join(path), descriptor: self.open_folder(path)?, ..*self })
    }

    pub fn place(&self, path: &Path) -> io::Result<Place> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidFilename)?;
        Ok(Place {
            folder: self.open_folder(parent)?,
            name: name.into(),
            is_private: self.is_private,
            waits_for_writers: !self.is_private,
        })
    }

    pub fn stat(&self, path: &Path) -> io::Result<Option<Stamp>> {
        match self.place(path) {
            Err(error) if is_missing(&error) => Ok(None),
            place => place?.stat(),
        }
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.stat(path.as_ref()).is_ok_and(|stamp| stamp.is_some())
    }

    /// Returns a folder's entries in the order of their names. A folder that is missing has none.
    /// `before_reading` is given a path that leads to the open folder.
    pub fn list_with(
        &self,
        path: &Path,
        before_reading: impl FnOnce(&Path),
    ) -> io::Result<Vec<(OsString, Stamp)>> {
        let folder = match self.open_folder(path) {
            Err(error) if is_missing(&error) => return Ok(Vec::new()),
            folder => folder?,
        };
        before_reading(&path_of(&folder));
        let mut entries = Vec::new();
        for entry in Dir::new(crate::os::open_folder(&folder, ".".as_ref())?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            match fs::statat(&folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => {}
                stat => entries.push((name.to_owned(), stat?.into())),
            }
        }
        entries.sort_unstable_by(|(one, _), (other, _): &(OsString, Stamp)| one.cmp(other));
        Ok(entries)
    }

    /// Whether a folder has had the same entries since before another file was last changed.
    pub fn is_older(&self, folder: &Path, other: &Stamp) -> bool {
        let stat = self.open_folder(folder).and_then(|folder| Ok(fs::fstat(folder)?));
        stat.is_ok_and(|stat| to_nanos(stat.st_ctime, stat.st_ctime_nsec) < other.changed)
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<(OsString, Stamp)>> {
        self.list_with(path, |_| {})
    }

    /// Returns the entry at `path` and all that is beneath it, each folder before its content.
    pub fn walk(&self, path: &Path) -> io::Result<Vec<(PathBuf, Stamp)>> {
        let mut found: Vec<_> = self.stat(path)?.map(|stamp| (path.to_owned(), stamp)).into_iter().collect();
        let mut next = 0;
        while let Some((path, stamp)) = found.get(next).cloned() {
            if stamp.is_folder() {
                found.extend(self.list(&path)?.into_iter().map(|(name, stamp)| (path.join(name), stamp)));
            }
            next += 1;
        }
        Ok(found)
    }

    /// Returns at most the first `max_size` bytes of a regular file.
    pub fn read(&self, path: impl AsRef<Path>, max_size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.place(path.as_ref())?.open()?.take(max_size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn open_folder(&self, path: &Path) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        self.unlock(&self.descriptor)?;
        let mut folder: Option<OwnedFd> = None;
        for (depth, step) in path.components().enumerate() {
            let Component::Normal(name) = step else { return Err(ErrorKind::InvalidFilename.into()) };
            if depth >= MAX_DEPTH {
                return Err(io::Error::other(format!("it is over {MAX_DEPTH} folders deep")));
            }
            let next = fs::openat(folder.as_ref().unwrap_or(&self.descriptor), name, flags, Mode::empty())?;
            self.unlock(&next)?;
            folder = Some(next);
        }
        folder.map_or_else(|| self.descriptor.try_clone(), Ok)
    }

    fn unlock(&self, folder: &OwnedFd) -> io::Result<()> {
        if self.is_private { grant(folder, Mode::RWXU) } else { Ok(()) }
    }
}

impl Place {
    pub fn stat(&self) -> io::Result<Option<Stamp>> {
        match fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?.into())),
        }
    }

    /// Opens a regular file for reading.
    pub fn open(&self) -> io::Result<File> {
        let handle = self.handle()?;
        if !Stamp::from(fs::fstat(&handle)?).is_file() {
            return Err(io::Error::new(ErrorKind::InvalidData, "it is not a regular file"));
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = || fs::open(path_of(&handle), flags, Mode::empty());
        match open() {
            Err(Errno::ACCESS) if self.is_private => {
                grant(&handle, Mode::RUSR).and_then(|()| Ok(open()?.into()))
            }
            file => Ok(file?.into()),
        }
    }

    pub fn read_link(&self) -> io::Result<PathBuf> {
        let target = fs::readlinkat(&self.folder, &self.name, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// Another name in the same folder.
    pub(super) fn sibling(&self, name: OsString) -> io::Result<Self> {
        Ok(Self { folder: self.folder.try_clone()?, name, ..*self })
    }

    /// Holds on to whatever is there, without opening it.
    pub(super) fn handle(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(&self.folder, &self.name, flags, Mode::empty())?)
    }
}

/// Whether the error means that a folder on the way is absent, or is no folder.
pub fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// A path that leads to an open file, for the calls that take no descriptor.
pub(super) fn path_of(descriptor: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

fn grant(handle: &OwnedFd, rights: Mode) -> io::Result<()> {
    let mode = Mode::from(fs::fstat(handle)?.st_mode);
    if !mode.contains(rights) {
        fs::chmod(path_of(handle), mode | rights)?;
    }
    Ok(())
}
