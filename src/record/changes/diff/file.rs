//! Compares the two versions of one file or link.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::escape::quote_path;
use super::hunks::Hunks;
use crate::record::changes::{Content, FileChange, FileVersion, Journal, Version};

/// A larger file is not shown line by line.
const MAX_SIZE: u64 = 1 << 20;
/// The largest file that is shown line by line if it waits because a tool would run it.
const MAX_AUTO_RUN_SIZE: u64 = 8 << 20;
/// As in git, a file is binary if this many bytes at its start have a NUL among them.
const SNIFFED: usize = 8000;

#[derive(Serialize, Deserialize)]
pub struct FileDiff {
    /// Relative to the section's folder, and quoted as git quotes it.
    pub path: String,
    /// None if the run created the file.
    pub before: Option<Side>,
    /// None if the run deleted the file.
    pub after: Option<Side>,
    pub added: usize,
    pub removed: usize,
    /// The hunks of a unified diff, without the file's header.
    pub patch: String,
    /// Whether the hunks have characters that are shown as escapes, so that they are not the file's own bytes.
    pub escaped: bool,
    pub omitted: Option<Omission>,
    /// What `escaped` or `omitted` means, as a sentence.
    pub note: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Side {
    /// In octal, such as `100644`, or `120000` for a symbolic link.
    pub mode: String,
    pub size: u64,
}

/// Why a file has no patch.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Omission {
    Binary,
    TooLarge,
    NotKept,
    /// The kept version was removed or edited after the journal named it.
    Gone,
    Unreadable,
    /// The request's limit of size or time was reached.
    Cut,
}

pub struct Comparison<'a> {
    path: &'a Path,
    before: &'a Version,
    after: &'a Version,
    is_auto_run: bool,
}

impl<'a> Comparison<'a> {
    /// As in git, a file that becomes a link, or the reverse, is a deletion and a creation.
    pub fn of(FileChange { path, before, after, .. }: &'a FileChange, is_auto_run: bool) -> Vec<Self> {
        let between = |before, after| Self { path, before, after, is_auto_run };
        match (before, after) {
            (Version::File(_), Version::Symlink { .. }) | (Version::Symlink { .. }, Version::File(_)) => {
                vec![between(before, &Version::Absent), between(&Version::Absent, after)]
            }
            _ => vec![between(before, after)],
        }
    }

    pub fn read(&self, journal: &Journal, is_stat: bool) -> FileDiff {
        let hunks = match self.hunks(journal) {
            Ok(hunks) => hunks,
            Err(omission) => return self.without_patch(omission),
        };
        let mut file = FileDiff { added: hunks.added, removed: hunks.removed, ..self.header() };
        if !is_stat {
            file.patch = hunks.text;
            file.escaped = hunks.has_escapes;
            file.note =
                hunks.has_escapes.then(|| "Control and invisible characters are shown as escapes.".into());
        }
        file
    }

    pub fn without_patch(&self, omission: Omission) -> FileDiff {
        let note = match omission {
            Omission::Binary => "The file is binary.".into(),
            Omission::TooLarge => {
                format!("Files over {} MiB are not shown line by line.", self.max_size() >> 20)
            }
            Omission::NotKept => "The content was not kept, since the file is ignored.".into(),
            Omission::Gone => "This version has been replaced or removed, so it cannot be shown.".into(),
            Omission::Unreadable => "The kept content cannot be read.".into(),
            Omission::Cut => {
                "The patch is left out, since the diff reached its limit of size or time.".into()
            }
        };
        FileDiff { omitted: Some(omission), note: Some(note), ..self.header() }
    }

    fn header(&self) -> FileDiff {
        FileDiff {
            path: quote_path(self.path),
            before: Side::of(self.before),
            after: Side::of(self.after),
            added: 0,
            removed: 0,
            patch: String::new(),
            escaped: false,
            omitted: None,
            note: None,
        }
    }

    fn hunks(&self, journal: &Journal) -> Result<Hunks, Omission> {
        let before = self.content(journal, self.before)?;
        let after = self.content(journal, self.after)?;
        let is_binary = |bytes: &[u8]| bytes[..bytes.len().min(SNIFFED)].contains(&0);
        // A shell runs a script that has a NUL in it, so one must not hide a file that waits for a yes.
        if before != after && !self.is_auto_run && (is_binary(&before) || is_binary(&after)) {
            return Err(Omission::Binary);
        }
        Ok(Hunks::between(&before, &after))
    }

    fn content(&self, journal: &Journal, version: &Version) -> Result<Vec<u8>, Omission> {
        match version {
            Version::Absent | Version::Folder { .. } => Ok(Vec::new()),
            Version::Symlink { target } => Ok(target.as_os_str().as_encoded_bytes().into()),
            Version::File(file) if file.size > self.max_size() => Err(Omission::TooLarge),
            Version::File(file) => {
                let name = version.blob().ok_or(Omission::NotKept)?;
                self.read_blob(&journal.blob_path(name), file)
            }
        }
    }

    fn read_blob(&self, path: &Path, version: &FileVersion) -> Result<Vec<u8>, Omission> {
        let blob = File::open(path)?;
        let mut bytes = Vec::new();
        (&blob).take(self.max_size() + 1).read_to_end(&mut bytes)?;
        // A blob that is a hard link changes whenever the file is edited in place under its other name.
        if matches!(version.content, Content::Link(_)) {
            let now = blob.metadata()?;
            let modified = now.mtime().saturating_mul(1_000_000_000).saturating_add(now.mtime_nsec());
            if now.len() != version.size || modified != version.modified {
                return Err(Omission::Gone);
            }
        }
        if bytes.len() as u64 > self.max_size() { Err(Omission::TooLarge) } else { Ok(bytes) }
    }

    fn max_size(&self) -> u64 {
        if self.is_auto_run { MAX_AUTO_RUN_SIZE } else { MAX_SIZE }
    }
}

impl Side {
    fn of(version: &Version) -> Option<Self> {
        match version {
            Version::Absent | Version::Folder { .. } => None,
            Version::Symlink { target } => {
                Some(Self { mode: "120000".into(), size: target.as_os_str().len() as u64 })
            }
            Version::File(file) => Some(Self { mode: format!("10{:04o}", file.mode), size: file.size }),
        }
    }
}

impl From<io::Error> for Omission {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound { Self::Gone } else { Self::Unreadable }
    }
}
