//! The blocks or the revocations, as a gateway holds them in memory.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

use super::{Stamp, StopFile, StopList};

/// How often a gateway looks for a change.
pub const POLL: Duration = Duration::from_millis(200);

/// A file as it was when it was last looked at.
pub struct Watched {
    file: StopFile,
    /// None while it cannot be read.
    list: ArcSwapOption<StopList>,
    stamp: Mutex<Stamp>,
}

impl Watched {
    pub fn new(file: StopFile) -> Self {
        let list = ArcSwapOption::from_pointee(StopList::new());
        let watched = Self { file, list, stamp: Mutex::new(Err(ErrorKind::NotFound)) };
        watched.refresh();
        watched
    }

    /// Whether it has changed.
    pub fn refresh(&self) -> bool {
        let stamp = self.file.stamp();
        let is_new = std::mem::replace(&mut *self.stamp.lock(), stamp) != stamp;
        if !is_new && self.is_readable() {
            return false;
        }
        let list = self.file.read();
        if let (Err(error), true) = (&list, is_new) {
            tracing::error!("{error}; until that is mended, all that it might name are refused");
        }
        self.list.store(list.ok().map(Arc::new));
        is_new || self.is_readable()
    }

    pub fn is_readable(&self) -> bool {
        self.list.load().is_some()
    }

    /// The first of `keys` that is listed, or an error while there is no telling.
    pub fn find<'a>(&self, mut keys: impl Iterator<Item = &'a str>) -> Result<Option<&'a str>, Unreadable> {
        let list = self.list.load();
        let list = list.as_ref().ok_or(Unreadable)?;
        Ok(keys.find(|key| list.contains_key(*key)))
    }
}

pub struct Unreadable;
