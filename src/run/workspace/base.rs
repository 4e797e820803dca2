//! The stamps that each path had on both sides when it was last dealt with. What differs from them has changed since.
//!
//! It is a cache on disk, which lets the next run start warm and lets a killed run be finished. Its file is a series
//! of folders, of which the last with each path counts.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::stamp::Stamp;

pub struct Base {
    file: PathBuf,
    /// Each folder's entries, in the order of their names.
    folders: HashMap<PathBuf, Vec<(OsString, Pair)>>,
    unsaved: HashSet<PathBuf>,
    /// How many entries the file holds, those that were superseded included.
    saved_entries: usize,
    /// Whether any file has been shared by hard link since this was loaded.
    pub has_had_links: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    pub host: Option<Stamp>,
    pub copy: Option<Stamp>,
    /// Whether the two sides are known to differ, as when the file is hidden or the sandbox's change is held back.
    pub is_apart: bool,
}

type SavedFolder<'a> = (&'a [u8], Vec<(&'a [u8], Pair)>);

impl Pair {
    pub fn together(host: Option<Stamp>, copy: Option<Stamp>) -> Self {
        Self { host, copy, is_apart: false }
    }

    pub fn apart(host: Option<Stamp>, copy: Option<Stamp>) -> Self {
        Self { host, copy, is_apart: true }
    }

    /// Whether both sides have one file, by hard link.
    pub fn is_linked(&self) -> bool {
        self.host.zip(self.copy).is_some_and(|(host, copy)| host.is_same_inode(&copy))
    }
}

impl Base {
    /// A missing file reads as an empty one, and a last folder that was cut short is left out.
    pub fn load(file: PathBuf) -> io::Result<Self> {
        let bytes = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let mut base = Self {
            file,
            folders: HashMap::new(),
            unsaved: HashSet::new(),
            saved_entries: 0,
            has_had_links: false,
        };
        let mut rest = &bytes[..];
        while let Ok(((folder, entries), after)) = postcard::take_from_bytes::<SavedFolder>(rest) {
            base.saved_entries += entries.len() + 1;
            let entries = entries.into_iter().map(|(name, pair)| (OsStr::from_bytes(name).into(), pair));
            base.folders.insert(OsStr::from_bytes(folder).into(), entries.collect());
            rest = after;
        }
        base.folders.retain(|_, entries| !entries.is_empty());
        Ok(base)
    }

    pub fn entries(&self, folder: &Path) -> &[(OsString, Pair)] {
        self.folders.get(folder).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, path: &Path) -> Pair {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Pair::default() };
        let entries = self.entries(folder);
        position(entries, name).map_or_else(|_| Pair::default(), |at| entries[at].1)
    }

    pub fn set(&mut self, path: &Path, pair: Pair) {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return };
        self.has_had_links |= pair.is_linked();
        let is_empty = pair.host.is_none() && pair.copy.is_none();
        let entries = self.folders.entry(folder.into()).or_default();
        match position(entries, name) {
            Ok(at) if is_empty => _ = entries.remove(at),
            Ok(at) if entries[at].1 == pair => return,
            Ok(at) => entries[at].1 = pair,
            Err(_) if is_empty => return,
            Err(at) => entries.insert(at, (name.into(), pair)),
        }
        self.unsaved.insert(folder.into());
    }

    /// Returns the paths whose pair passes the test.
    pub fn find(&self, test: impl Fn(&Pair) -> bool) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for (folder, entries) in &self.folders {
            found.extend(entries.iter().filter(|(_, pair)| test(pair)).map(|(name, _)| folder.join(name)));
        }
        found
    }

    /// Adds the folders that changed to the file, or writes it anew once most of it is superseded.
    pub fn save(&mut self) -> io::Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let live_entries: usize = self.folders.values().map(|entries| entries.len() + 1).sum();
        let is_rewrite = self.saved_entries > 2 * live_entries;
        let mut folders: Vec<_> = self.unsaved.drain().collect();
        if is_rewrite {
            self.folders.retain(|_, entries| !entries.is_empty());
            folders = self.folders.keys().cloned().collect();
            self.saved_entries = 0;
        }
        let mut bytes = Vec::new();
        for folder in folders {
            let entries = self.entries(&folder).iter().map(|(name, pair)| (name.as_bytes(), *pair));
            let saved: SavedFolder = (folder.as_os_str().as_bytes(), entries.collect());
            let count = saved.1.len() + 1;
            bytes = postcard::to_extend(&saved, bytes).map_err(io::Error::other)?;
            self.saved_entries += count;
        }
        if is_rewrite {
            return crate::os::swap_file(&self.file, &bytes).map_err(io::Error::other);
        }
        File::options().append(true).create(true).open(&self.file)?.write_all(&bytes)
    }
}

fn position(entries: &[(OsString, Pair)], name: &OsStr) -> Result<usize, usize> {
    entries.binary_search_by(|(known, _)| known.as_os_str().cmp(name))
}
