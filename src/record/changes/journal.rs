//! The files that hold one run's changes: `journal.jsonl`, which only grows, and `blobs`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::{Content, Entry, History, Version};
use crate::os::{self, At, FileError};

pub(super) const FOLDER: &str = "changes";
const LINES: &str = "journal.jsonl";
const BLOBS: &str = "blobs";
const VERSION: u32 = 1;

/// Nothing is created until there is a change to keep.
#[derive(Clone)]
pub struct Journal {
    pub(super) folder: PathBuf,
}

impl Journal {
    pub fn of_run(state: &Path, run: &str) -> Self {
        Self { folder: state.join(FOLDER).join(run) }
    }

    /// False if the run changed nothing, or if its changes are no longer kept.
    pub fn exists(&self) -> bool {
        self.lines().exists()
    }

    /// The size of the lines, without the blobs.
    pub fn length(&self) -> u64 {
        self.lines().metadata().map_or(0, |lines| lines.len())
    }

    /// Keeps a second `runs apply` or `runs undo` waiting until the result is dropped.
    pub fn lock(&self) -> Result<File, FileError> {
        os::lock_dir(&self.folder)
    }

    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        // Each line begins with a line break, so that it cannot join one that a kill cut short.
        let mut line = vec![b'\n'];
        serde_json::to_writer(&mut line, entry)?;
        let open = || File::options().append(true).open(self.lines());
        match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.create().and_then(|()| open()),
            opened => opened,
        }?
        .write_all(&line)
    }

    /// Returns a name for a new blob, which the caller creates at `blob_path`.
    pub fn new_blob(&self) -> io::Result<String> {
        if !self.exists() {
            self.create()?;
        }
        Ok(hex::encode(os::random::<8>()))
    }

    pub fn blob_path(&self, name: &str) -> PathBuf {
        self.folder.join(BLOBS).join(name)
    }

    /// Removes the blob of a version that a newer one has replaced.
    pub fn discard(&self, version: &Version) {
        if let Some(name) = version.blob() {
            let _ = fs::remove_file(self.blob_path(name));
        }
    }

    /// A run that changed nothing has an empty history.
    pub fn history(&self) -> Result<History, FileError> {
        let path = self.lines();
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(History::default()),
            opened => opened.at("read", &path)?,
        };
        let mut entries = Vec::new();
        for line in BufReader::new(file).split(b'\n') {
            match serde_json::from_slice(&line.at("read", &path)?) {
                Ok(Entry::Start { v }) if v > VERSION => {
                    return Err(FileError::invalid(&path, "a newer egressd wrote it"));
                }
                Ok(entry) => entries.push(entry),
                // The line was cut short, so the change that it announced was never made.
                Err(error) if error.is_eof() => {}
                Err(error) => return Err(FileError::invalid(&path, format!("it is damaged: {error}"))),
            }
        }
        Ok(History::new(entries, &|one, other| self.are_alike(one, other)))
    }

    /// Whether two versions have the same kind, mode and bytes.
    fn are_alike(&self, one: &Version, other: &Version) -> bool {
        let (Version::File(one), Version::File(other)) = (one, other) else { return one == other };
        if (one.mode, one.size) != (other.mode, other.size) {
            return false;
        }
        match (&one.content, &other.content) {
            (Content::Copy(one), Content::Copy(other)) => {
                let open = |name| File::open(self.blob_path(name));
                one == other || open(one).and_then(|one| same_bytes(one, open(other)?)).unwrap_or(false)
            }
            _ => one.modified == other.modified,
        }
    }

    fn lines(&self) -> PathBuf {
        self.folder.join(LINES)
    }

    fn create(&self) -> io::Result<()> {
        os::create_private_dir(&self.folder.join(BLOBS)).map_err(io::Error::other)?;
        let mut file = File::options().append(true).create(true).mode(0o600).open(self.lines())?;
        file.write_all(&serde_json::to_vec(&Entry::Start { v: VERSION })?)
    }
}

pub fn same_bytes(one: File, other: File) -> io::Result<bool> {
    let mut one = BufReader::with_capacity(1 << 16, one);
    let mut other = BufReader::with_capacity(1 << 16, other);
    loop {
        let left = one.fill_buf()?;
        let right = other.fill_buf()?;
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
