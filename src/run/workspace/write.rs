//! Creates, replaces and removes files without ever losing a write that someone else makes at the same moment.
//!
//! The old file is first moved aside, in one step with its replacement. Only then is it compared with what the
//! caller expected, and it is put back if it differs or if a program still has it open for writing.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, RenameFlags, Uid};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::stamp::{Kind, Owner, Stamp};
use super::tree::{Place, Tree, path_of};
use crate::os;

/// How the name of a file begins while it is being put in place or taken away.
const DRAFT_PREFIX: &str = ".egressd-draft-";

/// What a new file is made from.
pub enum Source<'a> {
    Copy {
        file: File,
        mode: u32,
        modified: SystemTime,
    },
    /// A hard link, or a copy if the file is on another file system.
    Link(&'a Place),
    Bytes {
        bytes: &'a [u8],
        mode: u32,
    },
    Symlink(PathBuf),
    Folder {
        mode: u32,
    },
}

/// A new file beside the one that it is to replace. It is removed if this is dropped.
pub struct Draft {
    place: Place,
    pub stamp: Stamp,
}

impl<'a> Source<'a> {
    /// Whatever is at `place`, with its mode and time.
    pub fn copy_of(place: &Place, stamp: &Stamp) -> io::Result<Self> {
        Ok(match stamp.kind {
            Kind::Folder => Self::Folder { mode: stamp.mode },
            Kind::Symlink => Self::Symlink(place.read_link()?),
            Kind::File | Kind::Special => {
                Self::Copy { file: place.open()?, mode: stamp.mode, modified: stamp.modified_time() }
            }
        })
    }

    pub fn text(text: &'a str) -> Self {
        Self::Bytes { bytes: text.as_bytes(), mode: 0o644 }
    }
}

impl Place {
    /// Fails if something is there already. As root, the file goes to `owner`, or else to the folder's owner.
    pub fn create(&self, source: Source, owner: Option<Owner>) -> io::Result<Stamp> {
        match source {
            Source::Copy { mut file, mode, modified } => {
                // A file that an agent keeps adding to would otherwise be copied for ever.
                let size = file.metadata()?.len();
                let mut copy = self.create_file(mode)?;
                io::copy(&mut io::Read::take(&mut file, size), &mut copy)?;
                copy.set_modified(modified)?;
            }
            Source::Bytes { bytes, mode } => self.create_file(mode)?.write_all(bytes)?,
            Source::Symlink(target) => fs::symlinkat(&target, &self.folder, &self.name)?,
            Source::Folder { mode } => {
                fs::mkdirat(&self.folder, &self.name, Mode::RWXU)?;
                self.set_folder_mode(mode)?;
            }
            Source::Link(original) => return self.link_or_copy(original, owner),
        }
        if geteuid().is_root() {
            let Owner { user, group } = owner.unwrap_or(Stamp::from(fs::fstat(&self.folder)?).owner);
            let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
            // A file system without owners, or a user namespace without that user, leaves the file root's.
            let _ = fs::chownat(&self.folder, &self.name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
        }
        self.stat()?.ok_or_else(changed_meanwhile)
    }

    pub fn draft(&self, source: Source, owner: Option<Owner>) -> io::Result<Draft> {
        let place = self.unused_sibling()?;
        match place.create(source, owner) {
            Ok(stamp) => Ok(Draft { place, stamp }),
            Err(error) => {
                let _ = place.unlink();
                Err(error)
            }
        }
    }

    /// Puts the draft in the place of `expected`, and returns its stamp there.
    pub fn commit(&self, draft: Draft, expected: Option<Stamp>) -> io::Result<Stamp> {
        let flags = if expected.is_some() { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
        match (draft.place.rename(self, flags), expected) {
            (Ok(()), None) => {}
            (Ok(()), Some(expected)) => {
                if let Err(error) = draft.place.check(&expected) {
                    draft.place.rename(self, flags)?;
                    return Err(error);
                }
            }
            // Some file systems, such as NFS, have only the plain rename.
            (Err(Errno::INVAL), _) => {
                self.check_optional(expected)?;
                draft.place.rename(self, RenameFlags::empty())?;
            }
            (Err(Errno::EXIST | Errno::NOENT), _) => return Err(changed_meanwhile()),
            (Err(error), _) => return Err(error.into()),
        }
        // If someone has written to it already, the stamp that is returned must not vouch for that.
        let placed = self.stat()?.filter(|placed| placed.is_same_but_for_names(&draft.stamp));
        Ok(placed.unwrap_or(draft.stamp))
    }

    pub fn replace(
        &self,
        source: Source,
        owner: Option<Owner>,
        expected: Option<Stamp>,
    ) -> io::Result<Stamp> {
        self.check_optional(expected)?;
        match source {
            Source::Folder { .. } => self.create(source, owner),
            _ => self.commit(self.draft(source, owner)?, expected),
        }
    }

    /// Whether a program has the file open for writing.
    pub fn is_being_written(&self) -> bool {
        self.open().is_ok_and(|file| os::is_open_for_writing(&file))
    }

    /// Gives a file of the copy's new content in place, so that a program which has it open goes on writing to it.
    pub fn overwrite(&self, mut content: impl io::Read, mode: u32, expected: &Stamp) -> io::Result<()> {
        let handle = self.handle()?;
        let stat = fs::fstat(&handle)?;
        if !expected.is_file() || Stamp::from(stat) != *expected || stat.st_nlink > 1 {
            return Err(changed_meanwhile());
        }
        fs::chmod(path_of(&handle), Mode::from(mode | 0o200))?;
        let mut file = File::options().write(true).open(path_of(&handle))?;
        let size = io::copy(&mut content, &mut file)?;
        if size < expected.size {
            file.set_len(size)?;
        }
        Ok(fs::fchmod(&file, Mode::from(mode))?)
    }

    /// Removes a file, a link or an empty folder, if it is still as expected.
    pub fn remove(&self, expected: &Stamp) -> io::Result<()> {
        if expected.is_folder() {
            return Ok(fs::unlinkat(&self.folder, &self.name, AtFlags::REMOVEDIR)?);
        }
        self.check(expected)?;
        let aside = self.unused_sibling()?;
        self.rename(&aside, RenameFlags::empty())?;
        if let Err(error) = aside.check(expected) {
            aside.rename(self, RenameFlags::NOREPLACE)?;
            return Err(error);
        }
        aside.unlink()
    }

    /// Fails unless the file is as expected, and no program has it open for writing.
    pub fn check_optional(&self, expected: Option<Stamp>) -> io::Result<()> {
        match expected {
            Some(expected) => self.check(&expected),
            None => self.stat()?.map_or(Ok(()), |_| Err(changed_meanwhile())),
        }
    }

    /// Removes whatever is there, unless it is a folder.
    pub fn unlink(&self) -> io::Result<()> {
        Ok(fs::unlinkat(&self.folder, &self.name, AtFlags::empty())?)
    }

    /// Removes whatever is there, with all that is in it. Call it only once the sandbox has ended.
    pub fn remove_all(&self) -> io::Result<()> {
        match self.stat()? {
            Some(stamp) if stamp.is_folder() => os::remove_tree(&path_of(&self.folder).join(&self.name)),
            Some(_) => self.unlink(),
            None => Ok(()),
        }
    }

    /// The owner always keeps the right to enter the folder and write in it. A setgid bit stays as it is.
    pub fn set_folder_mode(&self, mode: u32) -> io::Result<()> {
        let handle = self.handle()?;
        let stat = fs::fstat(&handle)?;
        if !Stamp::from(stat).is_folder() {
            return Err(changed_meanwhile());
        }
        ignore_unsupported(fs::chmod(path_of(&handle), Mode::from(stat.st_mode & 0o3000 | mode | 0o700)))
    }

    fn create_file(&self, mode: u32) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.folder, &self.name, flags, Mode::RUSR | Mode::WUSR)?;
        ignore_unsupported(fs::fchmod(&file, Mode::from(mode)))?;
        Ok(file.into())
    }

    fn link_or_copy(&self, original: &Place, owner: Option<Owner>) -> io::Result<Stamp> {
        let handle = original.handle()?;
        let stamp = Stamp::from(fs::fstat(&handle)?);
        let link =
            || fs::linkat(fs::CWD, path_of(&handle), &self.folder, &self.name, AtFlags::SYMLINK_FOLLOW);
        if stamp.is_file() && link().is_ok() {
            return self.stat()?.ok_or_else(changed_meanwhile);
        }
        let (file, modified) = (original.open()?, stamp.modified_time());
        self.create(Source::Copy { file, mode: stamp.mode, modified }, owner)
    }

    fn check(&self, expected: &Stamp) -> io::Result<()> {
        // Writers are looked for first. One that closes the file after that has changed its stamp by then.
        if self.waits_for_writers && expected.is_file() && self.is_being_written() {
            return Err(io::Error::new(ErrorKind::ResourceBusy, "a program has it open for writing"));
        }
        self.stat()?
            .filter(|found| found.is_same_but_for_names(expected))
            .map(drop)
            .ok_or_else(changed_meanwhile)
    }

    fn rename(&self, to: &Self, flags: RenameFlags) -> Result<(), Errno> {
        fs::renameat_with(&self.folder, &self.name, &to.folder, &to.name, flags)
    }

    fn unused_sibling(&self) -> io::Result<Self> {
        self.sibling(format!("{DRAFT_PREFIX}{}", hex::encode(os::random::<6>())).into())
    }
}

impl Draft {
    pub fn place(&self) -> &Place {
        &self.place
    }
}

impl Drop for Draft {
    /// After a commit, this removes the file that was replaced.
    fn drop(&mut self) {
        let _ = self.place.unlink();
    }
}

impl Tree {
    /// Creates the missing folders above `path`, and returns its place.
    pub fn place_with_parents(&self, path: &Path) -> io::Result<Place> {
        for parent in self.missing_parents(path)? {
            match self.place(&parent)?.create(Source::Folder { mode: 0o755 }, None) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        self.place(path)
    }

    /// Returns the folders above `path` that do not exist, the outermost first.
    pub fn missing_parents(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let mut missing = Vec::new();
        for parent in path.ancestors().skip(1).take_while(|parent| *parent != "") {
            if self.stat(parent)?.is_some() {
                break;
            }
            missing.insert(0, parent.into());
        }
        Ok(missing)
    }

    /// Creates or overwrites a small file.
    pub fn write(&self, path: impl AsRef<Path>, text: &str) -> io::Result<()> {
        let place = self.place_with_parents(path.as_ref())?;
        place.replace(Source::text(text), None, place.stat()?).map(drop)
    }
}

pub fn is_draft(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes())
}

/// Whether the error means that someone else was at work on the file, so that a later attempt may succeed.
pub fn is_contended(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::AlreadyExists | ErrorKind::NotFound)
}

pub fn changed_meanwhile() -> io::Error {
    io::Error::new(ErrorKind::ResourceBusy, "it changed at the same moment")
}

/// A file system without modes, such as FAT, refuses to set one.
fn ignore_unsupported(result: Result<(), Errno>) -> io::Result<()> {
    match result {
        Err(Errno::PERM | Errno::NOTSUP) => Ok(()),
        result => Ok(result?),
    }
}
