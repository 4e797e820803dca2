//! Reads all the streams as one, in time order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::fs::File;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Finding;
use super::segment::{self, Folder, Lines};
use crate::os::{At, FileError};
use crate::policy::Feature;

/// A stored event: its line, and the fields that commands filter by, show or judge again.
#[derive(Deserialize)]
pub struct Record {
    #[serde(skip)]
    pub line: String,
    pub node: Option<String>,
    pub stream: Option<String>,
    pub seq: Option<u64>,
    pub hash: Option<String>,
    pub time: Timestamp,
    pub event: String,
    pub id: Option<String>,
    pub verdict: Option<String>,
    pub reason: Option<String>,
    pub would_deny: Option<String>,
    #[serde(default)]
    pub quiet: bool,
    pub agent: Option<String>,
    pub parent: Option<String>,
    pub token: Option<String>,
    pub client: Option<IpAddr>,
    pub action: Option<String>,
    pub actor: Option<String>,
    pub profile: Option<String>,
    pub run: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub provider: Option<String>,
    pub qtype: Option<String>,
    pub server: Option<String>,
    pub tool: Option<String>,
    pub resource: Option<String>,
    pub prompt: Option<String>,
    pub request: Option<String>,
    pub arguments: Option<Box<RawValue>>,
    pub sha256: Option<String>,
    pub mode: Option<String>,
    pub rule: Option<String>,
    pub status: Option<u16>,
    pub bytes_out: Option<u64>,
    pub head_bytes_out: Option<u64>,
    pub bytes_in: Option<u64>,
    pub ms: Option<u64>,
    pub address: Option<IpAddr>,
    #[serde(default)]
    pub stripped: Vec<String>,
    #[serde(default)]
    pub forwarded: Vec<String>,
    #[serde(default)]
    pub findings: Vec<Finding>,
    pub review: Option<String>,
    pub alert: Option<String>,
    pub severity: Option<String>,
    pub payload_sha256: Option<String>,
    pub count: Option<u64>,
    pub protocol: Option<String>,
    pub change: Option<String>,
    pub outcome: Option<String>,
    pub exit_code: Option<u8>,
    pub record_sha256: Option<String>,
    pub detail: Option<String>,
}

/// Yields what has been written so far, and after each `refresh` what has been added since. A line that
/// is no event is an error, after which reading goes on.
pub struct Reader {
    folder: Folder,
    since: SystemTime,
    offsets: HashMap<PathBuf, u64>,
    cursors: Vec<Cursor>,
    /// Cursors whose next record has not been read yet.
    behind: Vec<usize>,
    earliest: BinaryHeap<Reverse<(Timestamp, usize)>>,
}

impl Record {
    pub fn parse(line: String) -> Option<Self> {
        serde_json::from_str(&line).ok().map(|record| Self { line, ..record })
    }

    /// What it asked of a tool server.
    pub fn called(&self) -> Option<(Feature, &str)> {
        let names = [&self.tool, &self.resource, &self.prompt, &self.request];
        Feature::ALL.into_iter().zip(names).find_map(|(feature, name)| Some((feature, name.as_deref()?)))
    }

    /// As in `example.com:443/v1`, or `tickets/close_ticket`.
    pub fn target(&self) -> Option<String> {
        if let Some(server) = &self.server {
            return Some(self.called().map_or(server.clone(), |(_, name)| format!("{server}/{name}")));
        }
        let host = self
            .host
            .as_ref()
            .map(|host| if host.contains(':') { format!("[{host}]") } else { host.clone() });
        let (port, path) =
            (self.port.map(|port| format!(":{port}")).unwrap_or_default(), self.path.as_deref());
        host.map(|host| format!("{host}{port}{}", path.unwrap_or_default())).or(path.map(String::from))
    }
}

impl Reader {
    /// Most of what is before `since` is skipped unread.
    pub fn new(state: &Path, since: Option<Timestamp>) -> Self {
        let since = since.and_then(|time| SystemTime::try_from(time).ok()).unwrap_or(SystemTime::UNIX_EPOCH);
        Self {
            folder: Folder::of_state(state),
            since,
            offsets: HashMap::new(),
            cursors: Vec::new(),
            behind: Vec::new(),
            earliest: BinaryHeap::new(),
        }
    }

    /// Looks for new lines. Call it before the first `next`, and whenever that has returned `None`.
    pub fn refresh(&mut self) -> Result<(), FileError> {
        let has_news = |path: &PathBuf| {
            path.metadata().is_ok_and(|metadata| {
                metadata.len() > self.offsets.get(path).copied().unwrap_or(0)
                    && metadata.modified().is_ok_and(|modified| modified + CLOCK_SLACK >= self.since)
            })
        };
        let listing = self.folder.list()?;
        let start_of = |path: &PathBuf| {
            let since = Timestamp::try_from(self.since.checked_sub(CLOCK_SLACK)?)
                .ok()
                .filter(|since| since.as_second() > 0)?;
            Some((path.clone(), segment::bisect(&File::open(path).ok()?, |time| time < since).ok()?.start))
        };
        let unread = listing
            .streams
            .values()
            .flatten()
            .filter(|path| !self.offsets.contains_key(*path) && has_news(path));
        let starts: Vec<_> = unread.filter_map(start_of).collect();
        let streams = listing.streams.into_values().chain(listing.strays.into_iter().map(|path| vec![path]));
        let cursor = |paths: Vec<PathBuf>| {
            // Everything from the first changed segment on: it may be rotated while it is being read.
            let paths: VecDeque<_> = paths.into_iter().skip_while(|path| !has_news(path)).collect();
            (!paths.is_empty()).then_some(Cursor { paths, lines: None, head: None, has_begun: false })
        };
        self.cursors = streams.filter_map(cursor).collect();
        self.offsets.extend(starts);
        self.behind = (0..self.cursors.len()).collect();
        Ok(())
    }
}

impl Iterator for Reader {
    type Item = Result<Record, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        while let Some(&index) = self.behind.last() {
            let cursor = &mut self.cursors[index];
            let is_first = !std::mem::replace(&mut cursor.has_begun, true);
            match cursor.read(&mut self.offsets) {
                Err(error) => return Some(Err(error)),
                Ok(None) => {}
                Ok(Some(record)) => {
                    self.earliest.push(Reverse((record.time, index)));
                    cursor.head = Some(Box::new(record));
                }
            }
            self.behind.pop();
            // There may be more streams than descriptors; most have to wait long for their turn.
            if is_first {
                cursor.lines = None;
            }
        }
        let Reverse((_, index)) = self.earliest.pop()?;
        self.behind.push(index);
        self.cursors[index].head.take().map(|record| Ok(*record))
    }
}

/// File times come from a coarser clock than ours.
pub(super) const CLOCK_SLACK: Duration = Duration::from_secs(2);

struct Cursor {
    paths: VecDeque<PathBuf>,
    lines: Option<Lines>,
    head: Option<Box<Record>>,
    has_begun: bool,
}

impl Cursor {
    fn read(&mut self, offsets: &mut HashMap<PathBuf, u64>) -> Result<Option<Record>, FileError> {
        while let Some(path) = self.paths.front() {
            let offset = offsets.entry(path.clone()).or_default();
            let start = *offset;
            let read =
                self.lines.take().map_or_else(|| Lines::open(path, start), Ok).and_then(|mut lines| {
                    let line = lines.next().at("read", path)?;
                    *offset = lines.offset;
                    Ok(line.map(|line| (line, lines)))
                });
            match read {
                Ok(Some((line, lines))) => {
                    self.lines = Some(lines);
                    match serde_json::from_str(&line) {
                        Ok(record) => return Ok(Some(Record { line, ..record })),
                        Err(_) if line.is_empty() => {}
                        Err(_) => return Err(FileError::invalid(path, format!("no event at byte {start}"))),
                    }
                }
                ended => {
                    self.paths.pop_front();
                    // Retention may have taken the file since it was listed.
                    if let Some(error) = ended.err().filter(|error| !error.is_not_found()) {
                        return Err(error);
                    }
                }
            }
        }
        Ok(None)
    }
}
