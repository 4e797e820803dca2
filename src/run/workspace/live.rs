//! Keeps a folder and its copy in step while the sandbox runs, on a thread of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::Stop;
use super::mirror::Mirror;
use super::scan::Moment;
use super::watch::{Activity, Watcher};

/// A run that is over by then never pays for watching.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const GIT_PAUSE: Duration = Duration::from_millis(200);
/// How often all is scanned anyway, for the changes that the kernel does not report, as on a network file system.
const FULL_SCAN_PAUSE: Duration = Duration::from_secs(5);
/// Each kind of work rests this many times as long as it took, which leaves the processors to the agent.
const REST_FACTOR: u32 = 15;

pub struct Live {
    thread: JoinHandle<Mirror>,
    is_stopping: Arc<AtomicBool>,
}

/// Why a pause between two passes has ended.
enum Wake {
    PauseOver,
    GitChanged,
    Stopping,
}

impl Live {
    /// `stops` is told if the run must end.
    pub fn start(mut mirror: Mirror, stops: UnboundedSender<Stop>) -> io::Result<Self> {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let stopping = is_stopping.clone();
        let thread = thread::Builder::new().name("workspace".into()).spawn(move || {
            if let Err(stop) = keep_in_step(&mut mirror, &stopping) {
                let _ = stops.send(stop);
            }
            mirror
        })?;
        Ok(Self { thread, is_stopping })
    }

    pub fn stop(self) -> io::Result<Mirror> {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.thread.thread().unpark();
        self.thread.join().map_err(|_| io::Error::other("the thread that copies its changes panicked"))
    }
}

fn keep_in_step(mirror: &mut Mirror, is_stopping: &AtomicBool) -> Result<(), Stop> {
    if !rest(FIRST_PAUSE, is_stopping) {
        return Ok(());
    }
    let watcher = Watcher::new().ok();
    let mut next_full_scan = Instant::now();
    let mut next_git = Instant::now();
    let mut next_look = Instant::now();
    loop {
        let began = Instant::now();
        let mut folders = std::mem::take(&mut mirror.postponed);
        let is_full_scan = match watcher.as_ref().map(Watcher::take_activity) {
            Some(Activity::In(active)) => {
                folders.extend(active);
                began >= next_full_scan
            }
            Some(Activity::Anywhere) | None => true,
        };
        if is_full_scan || !folders.is_empty() {
            let folders: Vec<_> = folders.into_iter().collect();
            let folders = (!is_full_scan).then_some(&folders[..]);
            let findings = mirror.scan(Moment::Live, folders, watcher.as_ref(), is_stopping);
            if is_stopping.load(Ordering::Relaxed) {
                break;
            }
            if is_full_scan {
                next_full_scan = match watcher.as_ref().is_some_and(Watcher::is_incomplete) {
                    true => began + began.elapsed() * REST_FACTOR,
                    false => began + FULL_SCAN_PAUSE.max(began.elapsed() * REST_FACTOR * 10),
                };
            }
            mirror.sync(findings).map_err(|error| Stop::Fault(mirror.spec.root.clone(), error))?;
        }
        let pause = (began.elapsed() * REST_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);

        if Instant::now() >= next_git {
            let began = Instant::now();
            mirror.sync_git();
            next_git = began + GIT_PAUSE.max(began.elapsed() * REST_FACTOR);
        }
        if mirror.growth.is_exceeded {
            return Err(Stop::Growth(mirror.spec.root.clone()));
        }
        match wait(mirror, pause, &mut next_look, is_stopping) {
            Wake::PauseOver => {}
            Wake::GitChanged => next_git = Instant::now(),
            Wake::Stopping => break,
        }
    }
    // Closing the kernel's queue takes a while, and the end of the run need not wait for it.
    let _ = thread::Builder::new().spawn(move || drop(watcher));
    Ok(())
}

/// Waits for the next pass. A commit cuts the pause short, since the user looks for it as soon as the agent says that
/// it is done. `next_look` is when the repositories may next be looked at.
fn wait(mirror: &Mirror, pause: Duration, next_look: &mut Instant, is_stopping: &AtomicBool) -> Wake {
    let next_pass = Instant::now() + pause;
    while rest(SHORTEST_PAUSE, is_stopping) {
        let began = Instant::now();
        if began >= *next_look {
            let has_news = mirror.repositories.has_news();
            *next_look = began + began.elapsed() * REST_FACTOR;
            if has_news {
                return Wake::GitChanged;
            }
        }
        if Instant::now() >= next_pass {
            return Wake::PauseOver;
        }
    }
    Wake::Stopping
}

/// Sleeps, and returns whether the run goes on.
fn rest(pause: Duration, is_stopping: &AtomicBool) -> bool {
    thread::park_timeout(pause);
    !is_stopping.load(Ordering::Relaxed)
}
