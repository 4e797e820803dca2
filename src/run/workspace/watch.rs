//! Learns from the kernel in which folders something has happened, so that the rest need not be scanned.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

pub struct Watcher {
    queue: OwnedFd,
    /// The folder that each watch was last seen at. The host's and the copy's have the same path.
    folders: Mutex<HashMap<i32, PathBuf>>,
    /// Whether the user's limit on watches was reached.
    is_incomplete: AtomicBool,
}

pub enum Activity {
    In(BTreeSet<PathBuf>),
    /// More happened than the kernel's queue holds.
    Anywhere,
}

impl Watcher {
    pub fn new() -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { queue, folders: Mutex::default(), is_incomplete: AtomicBool::new(false) })
    }

    /// Watches the folder that `opened` leads to, and reports its changes as those of `folder`.
    pub fn add(&self, opened: &Path, folder: &Path) {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO;
        let contents = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        match inotify::add_watch(&self.queue, opened, names | contents | WatchFlags::EXCL_UNLINK) {
            Ok(watch) => _ = self.folders.lock().insert(watch, folder.into()),
            Err(rustix::io::Errno::NOSPC) => self.is_incomplete.store(true, Ordering::Relaxed),
            Err(_) => {}
        }
    }

    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete.load(Ordering::Relaxed)
    }

    /// Returns what has happened since the last call.
    pub fn take_activity(&self) -> Activity {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        let mut folders = self.folders.lock();
        let mut watches = BTreeSet::new();
        let mut has_overflowed = false;
        // The bound keeps an agent that never rests from holding this thread here.
        for _ in 0..100_000 {
            let Ok(event) = events.next() else { break };
            has_overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if event.events().contains(ReadFlags::IGNORED) {
                folders.remove(&event.wd());
            }
            watches.insert(event.wd());
        }
        if has_overflowed {
            return Activity::Anywhere;
        }
        Activity::In(watches.iter().filter_map(|watch| folders.get(watch).cloned()).collect())
    }
}
