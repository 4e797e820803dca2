//! Remembers the digests of the signed strings that providers have sent, for every process with this state folder.
//!
//! Nothing is kept in memory. A digest is a line of hex in the file that is named after its first three digits, and a
//! file that is full loses its older half.

use std::fs::File;
use std::io::{Read, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::Permit;
use crate::os::{self, At, FileError};
use crate::policy::model_api::{BlockDigest, signed_strings};

const FOLDER: &str = "signed-blocks/v1";
const NAME_DIGITS: usize = 3;
const LINE_BYTES: usize = 65;
/// The 4096 files hold 32 MiB at most, and keep the last 250,000 digests or so.
const MAX_FILE_BYTES: usize = 126 * LINE_BYTES;

struct SignedBlocks {
    folder: PathBuf,
}

impl Permit {
    /// Notes that this exchange's provider has sent the strings with these digests.
    pub fn remember_signed_strings(&self, digests: &[BlockDigest]) {
        let blocks = SignedBlocks::new(&self.0.gate.roster.state);
        if let Err(error) = digests.iter().try_for_each(|digest| blocks.insert(digest)) {
            tracing::warn!("{error}; a model's signed block will be scanned like any other text");
        }
    }

    /// Where a request has signed strings that its provider is known to have sent.
    pub fn known_signed_strings(&self, json: &[u8]) -> Vec<Range<usize>> {
        let blocks = SignedBlocks::new(&self.0.gate.roster.state);
        let mut spans = Vec::new();
        for string in signed_strings(self.ask().host(), json) {
            match blocks.contains(&string.digest) {
                Ok(true) => spans.push(string.span),
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!("{error}; a model's signed block is scanned like any other text");
                    break;
                }
            }
        }
        spans
    }
}

impl SignedBlocks {
    fn new(state: &Path) -> Self {
        Self { folder: state.join(FOLDER) }
    }

    fn insert(&self, digest: &BlockDigest) -> Result<(), FileError> {
        os::create_private_dir(&self.folder)?;
        self.refresh(digest, true).map(drop)
    }

    fn contains(&self, digest: &BlockDigest) -> Result<bool, FileError> {
        match self.refresh(digest, false) {
            Err(error) if error.is_not_found() => Ok(false),
            found => found,
        }
    }

    /// Returns whether the digest was there. If it was, or `is_new`, it is then in the newer half of its file, so a
    /// conversation that goes on keeps its blocks.
    fn refresh(&self, digest: &BlockDigest, is_new: bool) -> Result<bool, FileError> {
        let line = hex::encode(digest) + "\n";
        let path = self.folder.join(&line[..NAME_DIGITS]);
        let update = || {
            let mut file = File::options().read(true).append(true).create(is_new).mode(0o600).open(&path)?;
            file.lock()?;
            let mut lines = Vec::new();
            file.read_to_end(&mut lines)?;
            let newer_half = lines.len().saturating_sub(MAX_FILE_BYTES / 2);
            let position = memmem::rfind(&lines, line.as_bytes());
            if position.map_or(is_new, |position| position < newer_half) {
                if lines.len() >= MAX_FILE_BYTES {
                    file.set_len(0)?;
                    file.write_all(&lines[newer_half..])?;
                }
                file.write_all(line.as_bytes())?;
            }
            Ok(position.is_some())
        };
        update().at("update", &path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All of these belong in one file.
    fn digest(number: u16) -> BlockDigest {
        let mut digest = [0; 32];
        digest[30..].copy_from_slice(&number.to_be_bytes());
        digest
    }

    #[test]
    fn a_full_file_forgets_the_digests_that_were_not_used() {
        let state = tempfile::tempdir().unwrap();
        let blocks = SignedBlocks::new(state.path());
        assert!(!blocks.contains(&digest(0)).unwrap());
        for number in 0..1000 {
            blocks.insert(&digest(number)).unwrap();
            assert!(blocks.contains(&digest(0)).unwrap());
        }
        assert!(blocks.contains(&digest(950)).unwrap());
        assert!(!blocks.contains(&digest(1)).unwrap());
        assert!(blocks.folder.join("000").metadata().unwrap().len() <= MAX_FILE_BYTES as u64);
    }
}
