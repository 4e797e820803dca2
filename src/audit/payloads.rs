//! What was captured of requests, beside the log. An event has the hash of each, so none can be edited unnoticed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::chain::to_json;
use super::{Settings, segment};
use crate::os::{self, At, FileError};

const VERSION: u32 = 1;

pub struct Payloads {
    folder: PathBuf,
    settings: Settings,
    /// With its size, and when it was begun.
    file: Mutex<Option<(File, u64, Instant)>>,
}

/// A request's head and the beginning of its body, with secrets masked.
pub struct Payload {
    pub bytes: Vec<u8>,
    pub is_cut: bool,
}

#[derive(Serialize, Deserialize)]
struct Line {
    v: u32,
    sha256: String,
    truncated: bool,
    base64: String,
}

impl Payloads {
    pub fn new(state: &Path, settings: Settings) -> Self {
        Self { folder: state.join("payloads"), settings, file: Mutex::default() }
    }

    /// Returns the hash by which it is found again.
    pub fn keep(&self, Payload { bytes, is_cut }: &Payload) -> Option<String> {
        let line = Line {
            v: VERSION,
            sha256: os::sha256(bytes),
            truncated: *is_cut,
            base64: BASE64_STANDARD.encode(bytes),
        };
        let kept = self.append(&[to_json(&line), b"\n".into()].concat());
        kept.inspect_err(|error| tracing::warn!("a payload was not kept: {error}")).ok().map(|()| line.sha256)
    }

    /// Removes the oldest files that are past the log's limits. Their age is measured against `now`.
    pub fn prune(&self, now: SystemTime) {
        let mut total = 0;
        for (path, size, modified) in newest_first(&self.folder) {
            total += size;
            if total > self.settings.max_size
                || now.duration_since(modified).is_ok_and(|age| age > self.settings.retain)
            {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn append(&self, line: &[u8]) -> Result<(), FileError> {
        let mut current = self.file.lock();
        let has_room =
            |(_, size, begun): &(File, u64, Instant)| !self.settings.is_segment_full(*size, begun.elapsed());
        let (mut file, size, begun) = match current.take().filter(has_room) {
            Some(open) => open,
            None => {
                os::create_private_dir(&self.folder)?;
                // Only the size counts here. The keeper, which knows how far to believe the clock, goes by age.
                self.prune(SystemTime::UNIX_EPOCH);
                let path = self.folder.join(format!("{}.jsonl", segment::new_stream_name()));
                let file = File::options().append(true).create_new(true).mode(0o600).open(&path);
                (file.at("create", &path)?, 0, Instant::now())
            }
        };
        // After a failure the next line goes to a new file, and not onto half of this one.
        file.write_all(line).at("write to", &self.folder)?;
        *current = Some((file, size + line.len() as u64, begun));
        Ok(())
    }
}

impl Payload {
    /// None unless it is there, and is what the hash was made of.
    pub fn find(state: &Path, sha256: &str) -> Option<Self> {
        let files = newest_first(&state.join("payloads")).into_iter().flat_map(|(path, ..)| File::open(path));
        let lines = files.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        lines.filter(|line| line.contains(sha256)).find_map(|line| {
            let line: Line = serde_json::from_str(&line).ok()?;
            let bytes =
                BASE64_STANDARD.decode(line.base64).ok().filter(|bytes| os::sha256(bytes) == sha256)?;
            Some(Self { bytes, is_cut: line.truncated })
        })
    }
}

fn newest_first(folder: &Path) -> Vec<(PathBuf, u64, SystemTime)> {
    let describe = |entry: fs::DirEntry| {
        let file = entry.metadata().ok()?;
        Some((entry.path(), file.len(), file.modified().ok()?))
    };
    let mut files: Vec<_> = folder.read_dir().into_iter().flatten().flatten().filter_map(describe).collect();
    files.sort_by_key(|(.., modified)| std::cmp::Reverse(*modified));
    files
}
