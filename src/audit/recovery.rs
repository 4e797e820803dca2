//! What a new stream does about the ones before it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use super::opening::Opening;
use super::segment::{Folder, Tail};
use crate::os::{self, At, FileError};

#[derive(Default)]
pub struct Inheritance {
    /// What the new stream signs in its first line.
    pub opening: Opening,
    /// What was found or repaired, for the log.
    pub notes: Vec<String>,
    /// The stream whose name sorts last.
    latest: Option<String>,
    /// The streams that were marked as unpinned, and that `opening` pins.
    newly_pinned: Vec<String>,
}

/// Pins the latest stream, any that crashed, and those in `sealed`. Trouble with an old stream is noted, and does not stop
/// a new one.
pub fn inherit(folder: &Folder, sealed: &[String]) -> Result<Inheritance, FileError> {
    let listing = folder.list()?;
    let latest = listing.streams.keys().next_back();
    let dead: Vec<_> = listing.claimed.iter().filter(|stream| folder.has_crashed(stream)).collect();
    let to_pin: BTreeSet<_> =
        dead.iter().copied().chain(sealed).chain(&listing.unpinned).chain(latest).collect();

    let mut found = Inheritance { latest: latest.cloned(), ..Inheritance::default() };
    let mut crashed = Vec::new();
    for stream in to_pin {
        let segments = listing.streams.get(stream).map(Vec::as_slice).unwrap_or_default();
        let has_crashed = dead.contains(&stream);
        if let Err(error) = found.take_over(stream, segments, has_crashed) {
            found.notes.push(error.to_string());
            continue;
        }
        if has_crashed {
            crashed.push(stream.clone());
        }
        if listing.unpinned.contains(stream) {
            found.newly_pinned.push(stream.clone());
        }
    }
    found.opening.crashed = Some(crashed);
    Ok(found)
}

impl Inheritance {
    /// Clears the marks of the streams that were taken over. Until the first line of `successor` is on the disk, those marks
    /// are the only evidence of a crash, so they must stay.
    pub fn settle(&self, folder: &Folder, successor: &str, first_segment: &File) -> Result<(), FileError> {
        if self.latest.as_deref().is_some_and(|latest| latest > successor) {
            folder.mark_unpinned(successor)?;
        }
        for stream in self.opening.crashed.iter().flatten() {
            first_segment.sync_data().at("sync", folder.path())?;
            folder.release(stream)?;
        }
        for stream in &self.newly_pinned {
            folder.mark_pinned(stream)?;
        }
        Ok(())
    }

    fn take_over(
        &mut self,
        stream: &str,
        segments: &[impl AsRef<Path>],
        crashed: bool,
    ) -> Result<(), FileError> {
        // The newest segment is empty if the crash came just after a rotation.
        for path in segments.iter().rev().map(AsRef::as_ref) {
            let tail = Tail::of(path)?;
            if crashed && !tail.torn.is_empty() {
                set_aside(path, &tail.torn)?;
                let size = tail.torn.len();
                self.notes.push(format!("moved a torn last line of {size} bytes out of stream {stream}"));
            }
            if let Some(link) = tail.last {
                self.opening.follows.push(link);
                break;
            }
        }
        Ok(())
    }
}

/// No request left on the strength of a line that was not written whole, so it can go; it is kept anyway.
fn set_aside(path: &Path, torn: &[u8]) -> Result<(), FileError> {
    let cut = || {
        let file = File::options().write(true).open(path)?;
        // Two processes may start at once; only one may cut.
        file.lock()?;
        Ok(file)
    };
    let file = cut().at("repair", path)?;
    if Tail::of(path)?.torn != torn {
        return Ok(());
    }
    os::replace_file(&path.with_extension("torn"), torn, 0o640)?;
    file.metadata().and_then(|metadata| file.set_len(metadata.len() - torn.len() as u64)).at("repair", path)
}
