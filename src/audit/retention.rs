//! Removes the oldest segments, and signs for it, so that `verify` can tell retention from tampering.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::chain::to_json;
use super::key::{SigningKey, VerifyingKey};
use super::opening::Opening;
use super::reserve::Reserve;
use super::segment::{self, Folder, Listing, Tail};
use super::{Link, Settings};
use crate::os::{self, At, FileError};

/// The content of `audit/retention.json`.
#[derive(Default, Serialize, Deserialize)]
pub struct Removed {
    /// Every stream up to this name is gone altogether.
    pub streams_through: String,
    /// The last removed line of each stream that is gone in part.
    pub lines_through: BTreeMap<String, Link>,
    /// The streams that are gone altogether while one with an earlier name remains.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub streams: BTreeSet<String>,
    /// The `seq` at which a stream crashed, if that stream remains and the line that recorded the crash is gone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub crash_ends: BTreeMap<String, u64>,
}

/// Processes share the folder. One whose config sets no limits must not cut what another's promised to keep.
pub fn agree_on_limits(folder: &Folder, own: Option<Settings>) -> Result<Settings, FileError> {
    let path = folder.path().join("limits.json");
    let stored = fs::read(&path).ok().and_then(|json| serde_json::from_slice::<Settings>(&json).ok());
    match own {
        Some(own) if stored != Some(own) => Reserve::of_folder(folder)
            .with_room(|| os::replace_file(&path, &to_json(&own), 0o640))
            .map(|()| own),
        Some(own) => Ok(own),
        None => {
            let (usual, stored) = (Settings::default(), stored.unwrap_or_default());
            Ok(Settings {
                retain: usual.retain.max(stored.retain),
                max_size: usual.max_size.max(stored.max_size),
            })
        }
    }
}

/// Returns the names of the files that it removed.
pub fn apply(
    folder: &Folder,
    settings: &Settings,
    key: &SigningKey,
    now: SystemTime,
) -> Result<Vec<String>, FileError> {
    let lock = File::open(folder.path()).at("read", folder.path())?;
    if lock.try_lock().is_err() {
        // Another process is at it, or the log is being verified.
        return Ok(Vec::new());
    }
    let listing = folder.list()?;
    let doomed = select(&listing, settings, now)?;
    if doomed.is_empty() {
        return Ok(Vec::new());
    }
    // A forged record is not carried forward: what it excused stays missing.
    let verifying_key = key.verifying_key();
    let mut removed = Removed::load(folder, &verifying_key).unwrap_or_default();
    for Segment { stream, path, is_last, .. } in &doomed {
        if let Some(opening) = Opening::read(path, &verifying_key) {
            removed.crash_ends.extend(opening.crash_ends());
        }
        if *is_last {
            removed.lines_through.remove(stream);
            removed.streams.insert(stream.clone());
        } else if let Some(link) = Tail::of(path)?.last {
            removed.lines_through.insert(stream.clone(), link);
        }
    }
    removed.compact(&listing);
    let signed = Signed { signature: key.sign(&to_json(&removed)), removed };
    Reserve::of_folder(folder)
        .with_room(|| os::replace_file(&record_path(folder), &to_json(&signed), 0o640))?;
    for Segment { path, .. } in &doomed {
        segment::remove(path)?;
        segment::remove(&path.with_extension("torn"))?;
    }
    Ok(doomed.iter().filter_map(|segment| Some(segment.path.file_name()?.to_str()?.into())).collect())
}

impl Removed {
    /// Whether retention removed the whole of this stream.
    pub fn has(&self, stream: &str) -> bool {
        *stream <= *self.streams_through || self.streams.contains(stream)
    }

    /// Folds names into `streams_through`, but never past a stream that remains, whose deletion that would excuse.
    fn compact(&mut self, listing: &Listing) {
        let remains =
            |stream: &String| listing.streams.contains_key(stream) && !self.streams.contains(stream);
        self.crash_ends.retain(|stream, _| remains(stream));
        let first_remaining = listing.streams.keys().find(|stream| remains(stream));
        let later = first_remaining.map(|first| self.streams.split_off(first)).unwrap_or_default();
        if let Some(last) = std::mem::replace(&mut self.streams, later).pop_last() {
            self.streams_through = last.max(std::mem::take(&mut self.streams_through));
        }
    }

    pub fn load(folder: &Folder, key: &VerifyingKey) -> Result<Self, FileError> {
        let path = record_path(folder);
        match fs::read(&path).at("read", &path) {
            Err(error) if error.is_not_found() => Ok(Self::default()),
            json => serde_json::from_slice::<Signed>(&json?)
                .ok()
                .filter(|signed| key.verifies(&to_json(&signed.removed), &signed.signature))
                .map(|signed| signed.removed)
                .ok_or_else(|| FileError::invalid(&path, "it was edited, or signed with another key")),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Signed {
    removed: Removed,
    signature: String,
}

struct Segment {
    stream: String,
    path: PathBuf,
    is_last: bool,
    modified: SystemTime,
    size: u64,
}

fn record_path(folder: &Folder) -> PathBuf {
    folder.path().join("retention.json")
}

fn select(listing: &Listing, settings: &Settings, now: SystemTime) -> Result<Vec<Segment>, FileError> {
    let (mut total, mut segments) = (0, Vec::new());
    for (stream, paths) in &listing.streams {
        // Never earlier than the segment before, so that a stream only ever loses its beginning. Nor than
        // the stream's name, or a backdated file could get a signature that excuses newer streams.
        let Some(mut modified) = segment::start_of(stream) else { continue };
        for path in paths {
            let metadata = fs::metadata(path).at("read", path)?;
            modified = modified.max(metadata.modified().at("read", path)?);
            let (size, is_last) = (metadata.len(), Some(path) == paths.last());
            total += size;
            if !(is_last && listing.claimed.contains(stream)) {
                segments.push(Segment {
                    stream: stream.clone(),
                    path: path.clone(),
                    is_last,
                    modified,
                    size,
                });
            }
        }
    }
    segments.sort_by_key(|segment| segment.modified);
    let is_due = |segment: &Segment| {
        let is_due = total > settings.max_size
            || now.duration_since(segment.modified).is_ok_and(|age| age > settings.retain);
        total -= segment.size;
        is_due
    };
    Ok(segments.into_iter().take_while(is_due).collect())
}
