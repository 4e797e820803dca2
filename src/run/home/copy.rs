//! Copies the user's instructions and skills into an agent's home, and keeps the copies up with the originals.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::source::UserHome;
use crate::os::{At, FileError, UntrustedFolder};

/// The limits for one item of `copy`. A link back to a folder above it also ends here.
const MAX_FILES: usize = 20_000;
const MAX_BYTES: u64 = 256 << 20;
const MAX_DEPTH: usize = 32;
/// Files and folders whose names begin so are never copied, because they hold credentials more often than instructions.
const LEFT_OUT: [&str; 2] = [".env", ".git"];

/// Changes whenever a file does.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    size: u64,
    modified_ns: i64,
    /// A store such as Nix's gives all its files the same time.
    inode: u64,
    mode: u32,
}

struct Original {
    /// Where the copy goes, within the home.
    path: PathBuf,
    source: PathBuf,
    metadata: Metadata,
}

/// Returns the stamps of the originals that now have a copy.
pub fn update(
    items: &[PathBuf],
    user: &UserHome,
    home: &UntrustedFolder,
    before: &BTreeMap<PathBuf, Stamp>,
    warnings: &mut Vec<String>,
) -> BTreeMap<PathBuf, Stamp> {
    let mut copied = BTreeMap::new();
    for item in items {
        let mut listing = Listing { user, originals: Vec::new(), bytes: 0, entries: 0, warnings };
        let listed = listing.add(item, &user.locate(item));
        let originals = listing.originals;
        let outcome = listed.and_then(|()| copy_changed(originals, home, before, &mut copied));
        if let Err(error) = outcome {
            warnings.push(format!("{} was not brought into the agent's home: {error}", item.display()));
            let earlier = before.iter().filter(|(path, _)| path.starts_with(item));
            for (path, stamp) in earlier {
                copied.entry(path.clone()).or_insert(stamp.clone());
            }
        }
    }
    for path in before.keys().filter(|path| !copied.contains_key(*path)) {
        // The agent may have removed it already.
        let _ = home.remove(path);
    }
    copied
}

fn copy_changed(
    originals: Vec<Original>,
    home: &UntrustedFolder,
    before: &BTreeMap<PathBuf, Stamp>,
    copied: &mut BTreeMap<PathBuf, Stamp>,
) -> Result<(), FileError> {
    for Original { path, source, metadata } in originals {
        let modified_ns = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
        let mode = if metadata.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
        let stamp = Stamp { size: metadata.len(), modified_ns, inode: metadata.ino(), mode };
        if before.get(&path) != Some(&stamp) || !home.has(&path) {
            home.write(&path, &fs::read(&source).at("read", &source)?, mode)?;
        }
        copied.insert(path, stamp);
    }
    Ok(())
}

/// Gathers the regular files of one item.
struct Listing<'a> {
    user: &'a UserHome,
    originals: Vec<Original>,
    bytes: u64,
    entries: usize,
    warnings: &'a mut Vec<String>,
}

impl Listing<'_> {
    /// `source` may be reached through links.
    fn add(&mut self, path: &Path, source: &Path) -> Result<(), FileError> {
        match self.user.resolve(source) {
            Ok(Some(target)) => return self.add_resolved(path, target),
            Ok(None) => {}
            Err(error) => self.warnings.push(error.to_string()),
        }
        Ok(())
    }

    fn add_resolved(&mut self, path: &Path, source: PathBuf) -> Result<(), FileError> {
        let metadata = source.symlink_metadata().at("read", &source)?;
        self.entries += 1;
        self.bytes += metadata.len();
        if self.entries > MAX_FILES || self.bytes > MAX_BYTES || path.components().count() > MAX_DEPTH {
            return Err(FileError::invalid(
                &source,
                "it is past the limit of 20,000 files, 256 MiB or 32 levels",
            ));
        }
        if metadata.is_symlink() {
            self.add(path, &source)?;
        } else if metadata.is_dir() {
            for entry in source.read_dir().at("read", &source)? {
                let entry = entry.at("read", &source)?;
                // The list of copies is JSON, which has no place for a name that is not UTF-8.
                let Ok(name) = entry.file_name().into_string() else { continue };
                if !LEFT_OUT.iter().any(|start| name.starts_with(start))
                    && !self.user.is_hidden(&entry.path())
                {
                    self.add_resolved(&path.join(name), entry.path())?;
                }
            }
        } else if metadata.is_file() {
            self.originals.push(Original { path: path.into(), source, metadata });
        }
        Ok(())
    }
}
