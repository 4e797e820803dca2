//! Checks every stream against its hashes, its signatures and what other streams say about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::chain::{self, GENESIS, Parts, VERSION};
use super::opening::Opening;
use super::retention::Removed;
use super::segment::{Folder, Lines};
use super::{Link, VerifyingKey};
use crate::os::{At, FileError};

#[derive(Debug, Serialize)]
pub struct Report {
    pub stream: String,
    #[serde(rename = "status")]
    pub end: End,
    /// How many lines check out.
    pub events: u64,
    /// How many of those, at the end, no signature covers.
    pub unsigned: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    /// Signed from its first line to its last, which says that it is the last.
    Sealed,
    /// Its writer is still running.
    Open,
    /// The stream's writer died, a later start recorded that, and the stream still ends where that start found it.
    Recovered,
    /// The stream stops without a seal, and no start has recorded a crash there. Lines may have been cut off.
    Unproven,
    Broken,
}

/// One report a stream, oldest first. `witnessed` are lines of this log that were kept elsewhere.
pub fn verify(state: &Path, key: &VerifyingKey, witnessed: Vec<Link>) -> Result<Vec<Report>, FileError> {
    let folder = Folder::of_state(state);
    // Holds retention off.
    let _lock = File::open(folder.path())
        .and_then(|dir| dir.lock_shared().map(|()| dir))
        .at("read", folder.path())?;
    let removed = Removed::load(&folder, key)?;
    let listing = folder.list()?;

    // This is asked at once, because a writer may go on to an unlisted segment and end while the others are read.
    let live: BTreeSet<_> = listing.claimed.iter().filter(|stream| folder.is_being_written(stream)).collect();

    // After a wrong clock, a stream may vouch for one with a later name, so all first lines are read before any walk.
    let mut expected = Expected::default();
    let mut crash_ends: BTreeSet<_> = removed.crash_ends.clone().into_iter().collect();
    for opening in listing.streams.values().filter_map(|segments| Opening::read(segments.first()?, key)) {
        crash_ends.extend(opening.crash_ends());
        expected.add(opening.follows);
    }
    expected.add(witnessed);

    let mut reports = Vec::new();
    for (stream, segments) in &listing.streams {
        let pinned = expected.0.remove(stream).unwrap_or_default();
        let mut walk = Walk::new(stream, key, removed.lines_through.get(stream), pinned);
        let problem = walk.through(segments).err();
        let crashed_at = |seq| crash_ends.contains(&(stream.clone(), seq));
        let end = match problem {
            Some(_) => End::Broken,
            None if walk.is_sealed => End::Sealed,
            None if live.contains(stream) => End::Open,
            None if crashed_at(walk.seq) || (walk.events == 0 && crashed_at(0)) => End::Recovered,
            None => End::Unproven,
        };
        let unsigned = walk.events.min(walk.seq - walk.signed_through);
        reports.push(Report { stream: stream.clone(), end, events: walk.events, unsigned, problem });
    }

    let missing = expected.0.into_keys().filter(|stream| !removed.has(stream));
    let missing = missing.chain(removed.lines_through.keys().cloned());
    for stream in missing.filter(|stream| !listing.streams.contains_key(stream)) {
        reports.push(Report::broken(stream, "its files are gone, and not through retention".into()));
    }
    for path in listing.strays {
        reports.push(Report::broken("?".into(), format!("{} is not named as a segment is", path.display())));
    }
    reports.sort_by(|a, b| a.stream.cmp(&b.stream));
    Ok(reports)
}

impl Report {
    fn broken(stream: String, problem: String) -> Self {
        Self { stream, end: End::Broken, events: 0, unsigned: 0, problem: Some(problem) }
    }
}

/// The hashes that lines must have, by stream and position.
#[derive(Default)]
struct Expected(BTreeMap<String, BTreeMap<u64, String>>);

impl Expected {
    fn add(&mut self, links: Vec<Link>) {
        for link in links {
            self.0.entry(link.stream).or_default().insert(link.seq, link.hash);
        }
    }
}

#[derive(Deserialize)]
struct Fields<'a> {
    v: u32,
    stream: &'a str,
    seq: u64,
    event: &'a str,
    kind: Option<&'a str>,
}

struct Walk<'a> {
    stream: &'a str,
    key: &'a VerifyingKey,
    pinned: BTreeMap<u64, String>,
    seq: u64,
    hash: Vec<u8>,
    events: u64,
    signed_through: u64,
    is_sealed: bool,
}

impl<'a> Walk<'a> {
    fn new(
        stream: &'a str,
        key: &'a VerifyingKey,
        start: Option<&Link>,
        pinned: BTreeMap<u64, String>,
    ) -> Self {
        let (seq, hash) = start.map_or((0, GENESIS.into()), |link| (link.seq, link.hash.clone().into()));
        Self { stream, key, pinned, seq, hash, events: 0, signed_through: seq, is_sealed: false }
    }

    fn through(&mut self, segments: &[PathBuf]) -> Result<(), String> {
        for path in segments {
            let mut lines = Lines::open(path, 0).map_err(|error| error.to_string())?;
            let mut number = 1;
            let at = |number: u64, fault: &str| format!("{}:{number}: {fault}", path.display());
            while let Some(line) = lines.next().map_err(|error| at(number, &error.to_string()))? {
                if !line.is_empty() {
                    self.step(&line).map_err(|fault| at(number, &fault))?;
                }
                number += 1;
            }
            if lines.is_torn && (self.is_sealed || Some(path) != segments.last()) {
                return Err(at(number, "this unfinished line is where no crash could have left one"));
            }
        }
        match self.pinned.last_key_value() {
            Some((seq, _)) if *seq > self.seq => Err(format!(
                "it ends at event {}, but is known to have reached {seq}: it was cut short",
                self.seq
            )),
            _ => Ok(()),
        }
    }

    fn step(&mut self, line: &str) -> Result<(), String> {
        let (Some(parts), Ok(fields)) = (Parts::of(line), serde_json::from_str::<Fields>(line)) else {
            return Err("this line is not an event".into());
        };
        let (seq, hash) = (self.seq + 1, chain::link(&self.hash, parts.content.as_bytes()));
        if fields.v > VERSION {
            return Err(format!("format version {} needs a newer egressd", fields.v));
        } else if self.is_sealed {
            return Err("this line comes after the seal".into());
        } else if fields.stream != self.stream {
            return Err("this line belongs to another stream".into());
        } else if fields.seq != seq {
            return Err(format!(
                "event {seq} should be here, not {}: lines were removed or reordered",
                fields.seq
            ));
        } else if hash != parts.hash.as_bytes() {
            return Err("this line was edited: its hash does not match".into());
        } else if self.pinned.get(&seq).is_some_and(|pinned| pinned != parts.hash) {
            return Err("this is not the line that was seen here before: the log was written anew".into());
        }

        if fields.event == "checkpoint" || seq == 1 || parts.signature.is_some() {
            if !parts.signature.is_some_and(|signature| self.key.verifies(&hash, signature)) {
                return Err("this checkpoint is not signed with the key: the log was written anew".into());
            }
            self.signed_through = seq;
            self.is_sealed = fields.kind == Some("seal");
        }
        (self.seq, self.hash, self.events) = (seq, hash.into(), self.events + 1);
        Ok(())
    }
}
