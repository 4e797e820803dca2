//! The writing end of the log.
//!
//! There is no writer thread to wake. A task appends its line to a shared buffer and yields; the first to
//! resume writes the lines of all with one system call. A chain takes one line at a time, so a gateway with many cores
//! writes several.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::fingerprint::Fingerprints;
use super::keeper::Keeper;
use super::payloads::Payloads;
use super::segment::Folder;
use super::stream::Stream;
use super::{Event, Payload, Settings, retention};
use crate::os::{self, At, FileError};

const THREADS_PER_STREAM: usize = 4;
/// Each has a segment open, which retention cannot remove.
const MAX_STREAMS: usize = 4;

/// Sees each event once it is in the chain, and may note others.
pub type Observer = Box<dyn Fn(&Event) + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("the audit log cannot be written, so nothing may leave: {0}")]
pub struct Unavailable(pub(super) String);

/// This process's streams. Dropping it without `seal` leaves their ends unproven, as a crash would.
pub struct Log {
    lanes: Vec<Lane>,
    state: PathBuf,
    /// As agreed with the other processes that use the folder.
    pub settings: Settings,
    pub fingerprints: Fingerprints,
}

struct Lane {
    stream: Arc<Stream>,
    keeper: Mutex<Option<Keeper>>,
    noted: Notify,
}

impl Log {
    /// For a command that writes a few events.
    pub fn open(state: &Path) -> Result<Self, FileError> {
        Self::for_threads(1, state, None, Box::new(|_| ()))
    }

    pub fn for_threads(
        threads: usize,
        state: &Path,
        settings: Option<Settings>,
        observer: Observer,
    ) -> Result<Self, FileError> {
        let folder = Folder::of_state(state);
        os::create_private_dir(state).and_then(|()| os::create_private_dir(folder.path()))?;
        let settings = retention::agree_on_limits(&folder, settings)?;
        let (payloads, observer) = (Arc::new(Payloads::new(state, settings)), Arc::new(observer));
        let lanes = (0..(threads / THREADS_PER_STREAM).clamp(1, MAX_STREAMS)).map(|_| {
            let stream = Arc::new(Stream::open(state, payloads.clone(), observer.clone(), &[])?);
            let keeper = Keeper::start(stream.clone(), settings).at("look after", folder.path())?;
            Ok(Lane { stream, keeper: Some(keeper).into(), noted: Notify::new() })
        });
        Ok(Self {
            lanes: lanes.collect::<Result<_, FileError>>()?,
            state: state.into(),
            settings,
            fingerprints: Fingerprints::new(state),
        })
    }

    /// Returns once the kernel has the event, where no `kill -9` can take it back.
    pub fn commit(&self, event: &Event<'_>) -> impl Future<Output = Result<(), Unavailable>> {
        self.lane().stream.commit(event)
    }

    /// For an event that nothing waits on.
    pub fn note(&self, event: &Event) {
        let lane = self.lane();
        lane.stream.note(event);
        lane.noted.notify_one();
    }

    /// For a refusal, which stands whether or not it can be written yet.
    pub fn note_and_write(&self, event: &Event<'_>) -> impl Future<Output = ()> + use<'_> {
        let stream = &self.lane().stream;
        stream.note(event);
        stream.write_together()
    }

    /// The same, for a thread that may block. All that was noted before is written too.
    pub fn write(&self, event: &Event) {
        self.lane().stream.note(event);
        self.lanes.iter().for_each(|lane| drop(lane.stream.writer.lock().flush()));
    }

    /// Writes noted events as they come. Without it they wait for the next commit, or half a second.
    pub async fn write_notes(&self) {
        let lanes = self.lanes.iter().map(|lane| async {
            loop {
                lane.noted.notified().await;
                lane.stream.write_together().await;
            }
        });
        futures_util::future::join_all(lanes).await;
    }

    /// Returns its hash, for the event that it belongs to.
    pub fn keep(&self, payload: &Payload) -> Option<String> {
        self.lane().stream.payloads.keep(payload)
    }

    pub fn health(&self) -> Result<(), Unavailable> {
        self.lanes.iter().try_for_each(|lane| lane.stream.writer.lock().check())
    }

    /// Ends each stream with a signed checkpoint, which proves that nothing was cut off after it.
    pub fn seal(&self) -> Result<(), FileError> {
        let sealed = self.lanes.iter().filter_map(|lane| {
            lane.keeper.lock().take()?.stop();
            Some(lane.stream.seal().map(|()| lane.stream.name.clone()))
        });
        let sealed: Vec<_> = sealed.collect::<Vec<_>>().into_iter().collect::<Result<_, _>>()?;
        // The next process pins only the latest stream, so that one has to pin these.
        if sealed.len() > 1 {
            let payloads = self.lane().stream.payloads.clone();
            Stream::open(&self.state, payloads, Arc::new(Box::new(|_| ())), &sealed)?.seal()?;
        }
        Ok(())
    }

    fn lane(&self) -> &Lane {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed));
        &self.lanes[NUMBER.with(|number| *number) % self.lanes.len()]
    }
}
