//! Names a secret in the log. The hash has a key, so that a reader of the log cannot try guesses against it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use arc_swap::ArcSwapOption;
use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};

use crate::os::{self, FileError};

pub struct Fingerprints {
    path: PathBuf,
    key: OnceLock<Key>,
    /// That of all replicas, which takes its place.
    shared: ArcSwapOption<Key>,
}

impl Fingerprints {
    pub fn new(state: &Path) -> Self {
        Self { path: state.join("keys/fingerprint.key"), key: OnceLock::new(), shared: None.into() }
    }

    pub fn share(&self, secret: &str) {
        self.shared.store(Some(Key::new(HMAC_SHA256, secret.as_bytes()).into()));
    }

    /// In hex.
    pub fn of(&self, digest: &[u8]) -> String {
        if let Some(shared) = &*self.shared.load() {
            return hex::encode(hmac::sign(shared, digest));
        }
        let key = self.key.get_or_init(|| {
            let secret = self.load_or_create().unwrap_or_else(|error| {
                tracing::warn!("{error}; fingerprints will not match those of other processes");
                hex::encode(os::random::<32>())
            });
            Key::new(HMAC_SHA256, secret.trim().as_bytes())
        });
        hex::encode(hmac::sign(key, digest))
    }

    fn load_or_create(&self) -> Result<String, FileError> {
        let _lock = os::lock_dir(&self.path.with_file_name(""))?;
        if !self.path.exists() {
            os::replace_file(&self.path, hex::encode(os::random::<32>()).as_bytes(), 0o600)?;
        }
        os::read_text(&self.path)
    }
}
