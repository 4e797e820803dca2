//! What a new stream does about the ones before it.

use std::fs::File;
use std::path::Path;

use super::Link;
use super::segment::{Folder, Tail};
use crate::os::{self, At, FileError};

#[derive(Default)]
pub struct Inheritance {
    /// The ends of the latest stream and of any that crashed. The new stream signs them, so that they
    /// cannot later be cut short or deleted unnoticed.
    pub follows: Vec<Link>,
    /// What was found or repaired, for the log.
    pub notes: Vec<String>,
}

/// Trouble with an old stream is noted, and does not stop a new one. `sealed` are pinned too.
pub fn inherit(folder: &Folder, sealed: &[String]) -> Result<Inheritance, FileError> {
    let listing = folder.list()?;
    let mut found = Inheritance::default();
    let crashed: Vec<_> = listing.claimed.iter().filter(|stream| !folder.is_being_written(stream)).collect();
    let latest = listing.streams.keys().next_back().filter(|latest| !crashed.contains(latest));
    let others = sealed.iter().filter(|stream| Some(*stream) != latest && !crashed.contains(stream));

    for stream in crashed.iter().copied().chain(others).chain(latest) {
        let segments = listing.streams.get(stream).map(Vec::as_slice).unwrap_or_default();
        let has_crashed = crashed.contains(&stream);
        if let Err(error) = found.take_over(stream, segments, has_crashed) {
            found.notes.push(error.to_string());
        } else if has_crashed {
            folder.release(stream)?;
        }
    }
    Ok(found)
}

impl Inheritance {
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
                self.follows.push(link);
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
