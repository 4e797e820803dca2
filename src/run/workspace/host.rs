//! Changes the user's folder. Every change is in the journal, with what it replaces, before it is made.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::stamp::{Kind, Owner, Stamp};
use super::tree::{Place, Tree};
use super::write::Source;
use crate::record::changes::{Content, Entry, FileChange, FileVersion, Journal, Version, same_bytes};

pub struct HostFolder {
    pub tree: Tree,
    pub journal: Journal,
    /// What this process last wrote at each path. While the stamp is the same, the file has none of the user's bytes.
    written: HashMap<PathBuf, Written>,
}

struct Written {
    stamp: Stamp,
    version: Version,
}

impl Written {
    /// The agent writes to a linked file without egressd, so there any change is taken for its own.
    fn is_still(&self, stamp: &Stamp, is_linked: bool) -> bool {
        if is_linked { self.stamp.is_same_inode(stamp) } else { self.stamp.is_same_but_for_names(stamp) }
    }
}

/// One path that is to change.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub path: &'a Path,
    /// What is there now. If that proves wrong, nothing is changed.
    pub expected: Option<Stamp>,
    pub ignored_depth: Option<usize>,
    /// Whether the file that is there is shared by hard link, and so is kept by a link too.
    pub is_linked: bool,
}

/// How the journal keeps a file's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Copy,
    Link,
    Nothing,
}

impl HostFolder {
    pub fn open(root: &Path, journal: Journal) -> io::Result<Self> {
        Ok(Self { tree: Tree::of_host(root)?, journal, written: HashMap::new() })
    }

    /// Creates or replaces a file or link, or creates a folder or sets its mode.
    pub fn put(&mut self, target: Target, source: Source, owner: Option<Owner>) -> io::Result<Stamp> {
        for parent in self.tree.missing_parents(target.path)? {
            let ignored_depth = target.ignored_depth.filter(|depth| *depth <= parent.components().count());
            self.put_folder(Target { path: &parent, expected: None, ignored_depth, ..target }, 0o755, None)?;
        }
        if let Source::Folder { mode } = source {
            return self.put_folder(target, mode, owner);
        }
        let place = self.place(target)?;
        place.check_optional(target.expected)?;
        let keep = if matches!(source, Source::Link(_)) { Keep::Nothing } else { Keep::Copy };
        let draft = place.draft(source, target.expected.map(|stamp| stamp.owner).or(owner))?;
        let after = self.keep(draft.place(), &draft.stamp, keep)?;
        let stamp = self.change(target, &place, after.clone(), || place.commit(draft, target.expected))?;
        self.written.insert(target.path.into(), Written { stamp, version: after });
        Ok(stamp)
    }

    /// Removes a file, a link or an empty folder.
    pub fn remove(&mut self, target: Target) -> io::Result<()> {
        let Some(expected) = target.expected else { return Ok(()) };
        if expected.is_folder() && !self.tree.list(target.path)?.is_empty() {
            return Err(io::ErrorKind::DirectoryNotEmpty.into());
        }
        let place = self.place(target)?;
        place.check_optional(target.expected)?;
        self.change(target, &place, Version::Absent, || place.remove(&expected))
    }

    /// Notes that a file has a new stamp, though nobody but the run has changed it since it was last written.
    pub fn restamp(&mut self, target: Target, stamp: Stamp) -> io::Result<()> {
        let Some(written) = self.written.get_mut(target.path) else { return Ok(()) };
        if !written.is_still(&stamp, true) {
            return Ok(());
        }
        let is_same = written.stamp.is_same_but_for_names(&stamp);
        written.stamp = stamp;
        // Without its bytes, a file's size and time are all that an undo can recognise it by.
        if !is_same && written.version.blob().is_none() && stamp.is_file() {
            let after = file_version(&stamp, Content::NotKept);
            let before = std::mem::replace(&mut written.version, after.clone());
            self.journal.append(&Entry::File(self.describe(target, before, after)))?;
        }
        Ok(())
    }

    /// Whether the file with this stamp is the one that the journal describes.
    pub fn has_version(&self, path: &Path, stamp: Option<Stamp>, version: &Version) -> io::Result<bool> {
        let Some(stamp) = stamp else { return Ok(*version == Version::Absent) };
        Ok(match (stamp.kind, version) {
            (Kind::Folder, Version::Folder { .. }) => true,
            (Kind::Symlink, Version::Symlink { target }) => self.tree.place(path)?.read_link()? == *target,
            (Kind::File, Version::File(file)) if (stamp.mode, stamp.size) == (file.mode, file.size) => {
                match &file.content {
                    Content::Copy(name) => {
                        same_bytes(self.tree.place(path)?.open()?, self.blob(name)?.open()?)?
                    }
                    Content::Link(_) | Content::NotKept => stamp.modified == file.modified,
                }
            }
            _ => false,
        })
    }

    /// Saves what is at a place, on either side, in the journal's blobs.
    pub fn keep(&self, place: &Place, stamp: &Stamp, keep: Keep) -> io::Result<Version> {
        match stamp.kind {
            Kind::Folder => return Ok(Version::Folder { mode: stamp.mode }),
            Kind::Symlink => return Ok(Version::Symlink { target: place.read_link()? }),
            Kind::Special => return Err(io::Error::other("it is a socket, a pipe or a device")),
            Kind::File if keep == Keep::Nothing => return Ok(file_version(stamp, Content::NotKept)),
            Kind::File => {}
        }
        let name = self.journal.new_blob()?;
        let blob = self.blob(&name)?;
        if keep == Keep::Link {
            blob.create(Source::Link(place), None)?;
            return Ok(file_version(stamp, Content::Link(name)));
        }
        blob.create(
            Source::Copy { file: place.open()?, mode: 0o600, modified: stamp.modified_time() },
            None,
        )?;
        Ok(file_version(stamp, Content::Copy(name)))
    }

    pub fn blob(&self, name: &str) -> io::Result<Place> {
        Tree::private(&self.journal.blob_path(""))?.place(name.as_ref())
    }

    pub fn describe(&self, target: Target, before: Version, after: Version) -> FileChange {
        FileChange {
            root: self.tree.root().into(),
            path: target.path.into(),
            before,
            after,
            ignored_depth: target.ignored_depth,
        }
    }

    /// A linked file may be open in the sandbox. What is still written to it is not lost, since the journal links it too.
    fn place(&self, target: Target) -> io::Result<Place> {
        let mut place = self.tree.place(target.path)?;
        place.waits_for_writers = !target.is_linked;
        Ok(place)
    }

    fn put_folder(&mut self, target: Target, mode: u32, owner: Option<Owner>) -> io::Result<Stamp> {
        let place = self.tree.place(target.path)?;
        self.change(target, &place, Version::Folder { mode: mode | 0o700 }, || match target.expected {
            Some(stamp) => place.set_folder_mode(mode).and_then(|()| Ok(place.stat()?.unwrap_or(stamp))),
            None => place.create(Source::Folder { mode }, owner),
        })
    }

    /// Writes a change in the journal and makes it. If it cannot be made, the journal takes it back.
    fn change<T>(
        &mut self,
        target: Target,
        place: &Place,
        after: Version,
        make: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let own = self.written.get(target.path).zip(target.expected);
        let own = own.filter(|(written, expected)| written.is_still(expected, target.is_linked));
        let is_own = own.is_some();
        let before = match (own, target.expected) {
            (Some((written, _)), _) => written.version.clone(),
            (None, None) => Version::Absent,
            (None, Some(stamp)) => {
                self.keep(place, &stamp, if target.is_linked { Keep::Link } else { Keep::Copy })?
            }
        };
        let change = self.describe(target, before, after);
        self.journal.append(&Entry::File(change.clone()))?;
        let made = make();
        if made.is_err() {
            self.journal.append(&Entry::File(change.reversed()))?;
            self.journal.discard(&change.after);
        } else {
            self.written.remove(target.path);
            if is_own {
                self.journal.discard(&change.before);
            }
        }
        made
    }
}

fn file_version(stamp: &Stamp, content: Content) -> Version {
    Version::File(FileVersion { mode: stamp.mode, size: stamp.size, modified: stamp.modified, content })
}
