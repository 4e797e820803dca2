//! What the first line of a stream says about the streams before it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::chain::{self, GENESIS, Parts};
use super::segment::Lines;
use super::{Link, VerifyingKey};

#[derive(Default, Serialize, Deserialize)]
pub struct Opening {
    /// The ends of earlier streams. Once signed here, they cannot be cut short or deleted unnoticed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub follows: Vec<Link>,
    /// The streams whose writers had died. None in the logs of the first release, which did not record that.
    pub crashed: Option<Vec<String>>,
}

impl Opening {
    /// None unless the segment begins a stream, with a line that is signed with `key`.
    pub fn read(segment: &Path, key: &VerifyingKey) -> Option<Self> {
        let mut lines = Lines::open(segment, 0).ok()?;
        let line = std::iter::from_fn(|| lines.next().ok()?).find(|line| !line.is_empty())?;
        let parts = Parts::of(&line)?;
        let hash = chain::link(&GENESIS, parts.content.as_bytes());
        let is_signed = hash == parts.hash.as_bytes() && key.verifies(&hash, parts.signature?);
        is_signed.then(|| serde_json::from_str(&line).ok())?
    }

    /// Each stream that was found crashed, with the `seq` of its last line, which is 0 if it had none.
    pub fn crash_ends(&self) -> Vec<(String, u64)> {
        let last_seq = |stream: &String| {
            self.follows.iter().find(|link| link.stream == *stream).map_or(0, |link| link.seq)
        };
        match &self.crashed {
            Some(streams) => streams.iter().map(|stream| (stream.clone(), last_seq(stream))).collect(),
            // The first release pinned a crashed stream like any other, so any of these may be one.
            None => self.follows.iter().map(|link| (link.stream.clone(), link.seq)).collect(),
        }
    }
}
