//! The log's files. Each process writes one stream, in numbered segments: `audit/STREAM.NUMBER.jsonl`.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use memchr::memmem::Finder;

use super::Link;
use crate::os::{self, At, FileError};

/// Far above any line that the gateway writes.
const MAX_LINE: u64 = 1 << 20;
const PROBE: usize = 16 << 10;

#[derive(Clone)]
pub struct Folder(PathBuf);

#[derive(Default)]
pub struct Listing {
    /// Oldest stream first, each with its segments in order.
    pub streams: BTreeMap<String, Vec<PathBuf>>,
    /// Streams that were begun and not sealed: their writer is running, or crashed.
    pub claimed: Vec<String>,
    /// Streams that were begun with the clock behind an earlier one's, and that no later stream has pinned yet.
    pub unpinned: Vec<String>,
    /// `*.jsonl` files whose names the gateway did not make.
    pub strays: Vec<PathBuf>,
}

/// The whole lines of a segment. One without its newline is still being written, or was torn.
pub struct Lines {
    reader: BufReader<File>,
    pub offset: u64,
    pub is_torn: bool,
}

/// The end of a segment.
pub struct Tail {
    pub last: Option<Link>,
    pub torn: Vec<u8>,
}

/// Sorts by time, and is unique among processes.
pub fn new_stream_name() -> String {
    format!("{}-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S-%6f"), hex::encode(os::random::<2>()))
}

/// The stream and the number of a segment's file.
pub fn parse_name(name: &str) -> Option<(&str, u32)> {
    let (stream, number) = name.strip_suffix(".jsonl")?.split_once('.')?;
    Some((stream, number.parse().ok()?))
}

/// Without parsing it. The chain writes the time before any of an event's own fields.
pub fn time_of(line: &[u8]) -> Option<Timestamp> {
    static FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""time":""#));
    let rest = &line[FIELD.find(line)? + FIELD.needle().len()..];
    str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()?.parse().ok()
}

/// A short stretch of whole lines, before which all are `is_early` and after which none is.
pub fn bisect(file: &File, is_early: impl Fn(Timestamp) -> bool) -> io::Result<Range<u64>> {
    let (mut stretch, mut probe) = (0..file.metadata()?.len(), vec![0; PROBE]);
    while stretch.end - stretch.start > 2 * PROBE as u64 {
        let middle = stretch.start.midpoint(stretch.end);
        file.read_exact_at(&mut probe, middle)?;
        let next = memchr::memchr(b'\n', &probe)
            .and_then(|end| Some((middle + end as u64 + 1, time_of(&probe[end + 1..])?)));
        match next {
            Some((start, time)) if is_early(time) => stretch.start = start,
            Some((start, _)) => stretch.end = start,
            None => break,
        }
    }
    Ok(stretch)
}

pub fn start_of(stream: &str) -> Option<SystemTime> {
    let time = DateTime::strptime("%Y%m%d-%H%M%S", stream.get(..15)?).ok()?;
    Offset::UTC.to_timestamp(time).ok()?.try_into().ok()
}

impl Folder {
    pub fn of_state(state: &Path) -> Self {
        Self(state.join("audit"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The state folder that it is in.
    pub fn state(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    pub fn list(&self) -> Result<Listing, FileError> {
        let mut listing = Listing::default();
        let mut segments = Vec::new();
        for entry in fs::read_dir(&self.0).at("read", &self.0)? {
            let path = entry.at("read", &self.0)?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some(stream) = name.strip_suffix(".open") {
                listing.claimed.push(stream.into());
            } else if let Some(stream) = name.strip_suffix(".unpinned") {
                listing.unpinned.push(stream.into());
            } else if let Some((stream, number)) = parse_name(&name) {
                segments.push((number, stream.to_owned(), path));
            } else if name.ends_with(".jsonl") {
                listing.strays.push(path);
            }
        }
        segments.sort();
        for (_, stream, path) in segments {
            listing.streams.entry(stream).or_default().push(path);
        }
        Ok(listing)
    }

    pub fn create_segment(&self, stream: &str, number: u32) -> Result<File, FileError> {
        let path = self.segment_path(stream, number);
        File::options().append(true).create_new(true).mode(0o640).open(&path).at("create", &path)
    }

    /// Marks the stream as being written until the result is dropped, or the process dies.
    pub fn claim(&self, stream: &str) -> Result<File, FileError> {
        let path = self.claim_path(stream);
        // Locked before it gets its name, or another process could take it for a crashed writer's.
        let draft = path.with_added_extension("new");
        let claim = || {
            let file = File::create(&draft)?;
            file.lock()?;
            fs::rename(&draft, &path).map(|()| file)
        };
        claim().at("create", &path)
    }

    pub fn release(&self, stream: &str) -> Result<(), FileError> {
        remove(&self.claim_path(stream))
    }

    /// Asks the next start to pin this stream, which it would not find by its name.
    pub fn mark_unpinned(&self, stream: &str) -> Result<(), FileError> {
        let path = self.unpinned_path(stream);
        File::create(&path).map(drop).at("create", &path)
    }

    pub fn mark_pinned(&self, stream: &str) -> Result<(), FileError> {
        remove(&self.unpinned_path(stream))
    }

    /// A writer that ends in good order removes its claim before it lets go of the lock.
    pub fn has_crashed(&self, stream: &str) -> bool {
        !self.is_being_written(stream) && self.claim_path(stream).exists()
    }

    pub fn is_being_written(&self, stream: &str) -> bool {
        let claim = File::open(self.claim_path(stream));
        claim.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Makes new and removed names durable.
    pub fn sync(&self) -> Result<(), FileError> {
        File::open(&self.0).and_then(|dir| dir.sync_all()).at("sync", &self.0)
    }

    pub fn segment_path(&self, stream: &str, number: u32) -> PathBuf {
        self.0.join(format!("{stream}.{number:06}.jsonl"))
    }

    pub fn claim_path(&self, stream: &str) -> PathBuf {
        self.0.join(format!("{stream}.open"))
    }

    fn unpinned_path(&self, stream: &str) -> PathBuf {
        self.0.join(format!("{stream}.unpinned"))
    }
}

impl Lines {
    pub fn open(path: &Path, offset: u64) -> Result<Self, FileError> {
        let mut file = File::open(path).at("read", path)?;
        file.seek(SeekFrom::Start(offset)).at("read", path)?;
        Ok(Self { reader: BufReader::with_capacity(32 << 10, file), offset, is_torn: false })
    }

    /// The next line, without what a copy through Windows would add around it.
    pub fn next(&mut self) -> io::Result<Option<String>> {
        let mut line = Vec::new();
        let size = self.reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64;
        if !line.ends_with(b"\n") && size < MAX_LINE {
            self.is_torn = size > 0;
            return Ok(None);
        }
        self.offset += size;
        Ok(Some(String::from_utf8_lossy(line.trim_ascii()).trim_start_matches('\u{feff}').into()))
    }
}

impl Tail {
    pub fn of(path: &Path) -> Result<Self, FileError> {
        let read = || {
            let mut file = File::open(path)?;
            // A link to this end must not outlive it in a power cut.
            file.sync_data()?;
            let size = file.metadata()?.len();
            file.seek(SeekFrom::Start(size.saturating_sub(MAX_LINE)))?;
            let mut end = Vec::new();
            file.read_to_end(&mut end).map(|_| end)
        };
        let end = read().at("read", path)?;
        let mut pieces = end.rsplit(|byte| *byte == b'\n');
        let torn = pieces.next().unwrap_or_default().to_vec();
        Ok(Self { last: pieces.next().and_then(|line| serde_json::from_slice(line).ok()), torn })
    }
}

/// Another process may have got there first.
pub fn remove(path: &Path) -> Result<(), FileError> {
    match fs::remove_file(path).at("remove", path) {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
