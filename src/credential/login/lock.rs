//! A lock that is a folder, as Claude Code takes it: whoever creates the folder holds the lock.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use crate::os::{At, FileError};

/// A holder touches its lock every few seconds, so an older one was left by a process that died.
const STALE_AFTER: Duration = Duration::from_mins(1);
const MAX_WAIT: Duration = Duration::from_secs(25);
const POLL: Duration = Duration::from_millis(50);

pub struct FolderLock(PathBuf);

impl FolderLock {
    pub async fn acquire(path: PathBuf) -> Result<Self, FileError> {
        let began = Instant::now();
        loop {
            match fs::create_dir(&path) {
                Ok(()) => return Ok(Self(path)),
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    return Err(error).at("lock", &path);
                }
                Err(_) if began.elapsed() > MAX_WAIT => {
                    return Err(io::Error::other("another program holds it")).at("lock", &path);
                }
                Err(_) => {}
            }
            let touched = path.metadata().and_then(|folder| folder.modified());
            if touched.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE_AFTER)) {
                let _ = fs::remove_dir(&path);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
