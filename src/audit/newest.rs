//! Reads the log from its end, so that a page of it costs the same however long the log is.

use std::collections::BinaryHeap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;

use super::read::CLOCK_SLACK;
use super::segment::{self, Folder};
use super::{Query, Record};
use crate::os::FileError;

const FIRST_BLOCK: u64 = 8 << 10;
const MAX_BLOCK: u64 = 1 << 20;

#[derive(Default)]
pub struct Page {
    /// The newest first.
    pub records: Vec<Record>,
    /// If there may be more: the `until` with which to go on.
    pub next: Option<Timestamp>,
}

/// A segment, with the whole lines that have been read from the part before `offset`.
struct Backwards {
    path: PathBuf,
    /// None until it is opened.
    offset: Option<u64>,
    block: u64,
    lines: Vec<u8>,
    head: Option<String>,
}

/// It stops at `limit` records or at the `deadline`, but never between two events of the same moment.
pub fn newest(state: &Path, query: &Query, limit: usize, deadline: Instant) -> Result<Page, FileError> {
    let folder = Folder::of_state(state);
    let mut streams = folder.list()?.streams;
    let has_begun = |stream: &str| {
        segment::start_of(stream)
            .zip(query.until)
            .is_none_or(|(start, until)| SystemTime::try_from(until).is_ok_and(|until| start <= until))
    };
    // A name dates only the first segment. A later one may have been begun because the clock was set back.
    for (stream, paths) in streams.iter_mut().filter(|(stream, _)| !has_begun(stream)) {
        paths.retain(|path| *path != folder.segment_path(stream, 1));
    }
    let (mut segments, mut latest) = (Vec::new(), BinaryHeap::new());
    for path in streams.into_values().flatten() {
        let modified = path
            .metadata()
            .and_then(|file| file.modified())
            .ok()
            .and_then(|time| Timestamp::try_from(time + CLOCK_SLACK).ok());
        latest.push((modified.unwrap_or(Timestamp::MAX), segments.len()));
        segments.push(Backwards { path, offset: None, block: FIRST_BLOCK, lines: Vec::new(), head: None });
    }

    let (mut page, mut last, needles) = (Page::default(), None::<Timestamp>, query.needles());
    while let Some((time, index)) =
        latest.pop().filter(|(time, _)| query.since.is_none_or(|since| *time >= since))
    {
        if last.is_some_and(|last| time < last) && (page.records.len() >= limit || Instant::now() >= deadline)
        {
            page.next = last.and_then(|last| last.checked_sub(Duration::from_micros(1)).ok());
            break;
        }
        let segment = &mut segments[index];
        if let Some(line) = segment.head.take().filter(|_| query.until.is_none_or(|until| time <= until)) {
            last = Some(time);
            let is_likely = needles.iter().all(|needle| needle.find(line.as_bytes()).is_some());
            page.records.extend(
                is_likely.then(|| Record::parse(line)).flatten().filter(|record| query.selects(record)),
            );
        }
        latest.extend(segment.step_back(query.until).map(|time| (time, index)));
    }
    Ok(page)
}

impl Backwards {
    /// Returns the time of the new head.
    fn step_back(&mut self, until: Option<Timestamp>) -> Option<Timestamp> {
        loop {
            if self.lines.is_empty() {
                self.read_block(until)?;
            }
            let start = memchr::memrchr(b'\n', &self.lines[..self.lines.len().saturating_sub(1)])
                .map_or(0, |end| end + 1);
            let line = &self.lines[start..];
            let head = segment::time_of(line).zip(str::from_utf8(line.trim_ascii()).ok().map(String::from));
            self.lines.truncate(start);
            if let Some((time, line)) = head {
                self.head = Some(line);
                return Some(time);
            }
        }
    }

    /// It keeps no descriptor, as there may be more segments than those.
    fn read_block(&mut self, until: Option<Timestamp>) -> Option<()> {
        let file = File::open(&self.path).ok()?;
        let end = match (self.offset, until) {
            (Some(offset), _) => offset,
            (None, Some(until)) => segment::bisect(&file, |time| time <= until).ok()?.end,
            (None, None) => file.metadata().ok()?.len(),
        };
        let start = end.checked_sub(self.block.min(end).max(1))?;
        self.lines = vec![0; (end - start) as usize];
        file.read_exact_at(&mut self.lines, start).ok()?;
        // The first line may have begun earlier, and the last may still be being written.
        let first = if start == 0 { 0 } else { memchr::memchr(b'\n', &self.lines).map_or(0, |end| end + 1) };
        self.lines.truncate(memchr::memrchr(b'\n', &self.lines).map_or(0, |end| end + 1));
        self.lines.drain(..first);
        let is_overlong = self.lines.is_empty() && (self.block == MAX_BLOCK || start == 0);
        (self.offset, self.block) = (
            Some(if is_overlong {
                start
            } else if self.lines.is_empty() {
                end
            } else {
                start + first as u64
            }),
            MAX_BLOCK.min(self.block * 4),
        );
        Some(())
    }
}
