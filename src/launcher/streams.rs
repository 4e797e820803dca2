//! Connects the command's streams to the caller's, and keeps a bounded part of its output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::fs::{Stat, fstat, stat};
use rustix::io::{Errno, ioctl_fionread};
use rustix::stdio::{stderr, stdout};
use tokio::sync::{MutexGuard, oneshot};
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::screen::{Access, Screen};
use super::script::Taken;
use super::{Tools, feed};
use crate::daemon::attach::{Request, Wrapping};
use crate::os;
use crate::sandbox::Stream;

/// Of the beginning, and as much of the end.
const KEPT: usize = 32 << 10;
/// Twice, since the first only ends the line if that has no newline.
const END_OF_INPUT: &[u8] = b"\x04\x04";
/// How long a stopped command's last output is waited for: so many pauses of this length.
const SETTLE_PAUSE: Duration = Duration::from_millis(20);
const SETTLE_PAUSES: u32 = 50;

#[derive(Default)]
pub struct Streams {
    pub input: Arc<Mutex<Taken>>,
    pub output: Arc<Mutex<Excerpt>>,
    pub errors: Arc<Mutex<Excerpt>>,
    flowing: Vec<oneshot::Receiver<()>>,
    tools: Option<Tools>,
    is_unfiltered: bool,
    has_dropped_clipboard: Arc<AtomicBool>,
    /// The launcher's end of the command's own terminal.
    terminal: Option<File>,
    /// Locked while output from that terminal is on its way.
    output_turn: Arc<tokio::sync::Mutex<()>>,
    /// A tool server's, until its output comes too.
    server_input: Option<OwnedFd>,
}

#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    pub left_out: u64,
}

impl Streams {
    pub fn new(request: &super::Request) -> Self {
        Self { tools: request.tools.clone(), is_unfiltered: request.unfiltered_terminal, ..Self::default() }
    }

    pub fn are_gated(&self) -> bool {
        self.tools.is_some()
    }

    pub fn connect(&mut self, stream: Stream, end: OwnedFd, gateway: &Link) -> io::Result<()> {
        let (end, input) = (File::from(end), self.input.clone());
        match stream {
            Stream::Input if self.are_gated() => {
                self.server_input = Some(end.into());
                Ok(())
            }
            Stream::Output if self.are_gated() => self.gate(end.into(), gateway),
            // They would land among the gateway's own words.
            Stream::Errors if matches!(self.tools, Some(Tools::Hosted)) => {
                self.show(end, None, Some(self.errors.clone()))
            }
            Stream::Input => spawn(move || drop(feed::feed(&end, &input))),
            Stream::Output => self.show(end, Some(stdout()), Some(self.output.clone())),
            Stream::Errors => self.show(end, Some(stderr()), Some(self.errors.clone())),
            Stream::Terminal => {
                self.terminal = Some(end.try_clone()?);
                let mut keyboard = end.try_clone()?;
                spawn(move || {
                    drop((feed::feed(&keyboard, &Mutex::default()), keyboard.write_all(END_OF_INPUT)))
                })?;
                self.show(end, Some(stdout()), None)
            }
        }
    }

    pub fn has_dropped_clipboard(&self) -> bool {
        self.has_dropped_clipboard.load(Ordering::Relaxed)
    }

    /// Lets what a stopped command wrote to its terminal through, and holds back the rest until the result is dropped.
    pub async fn hold_output(&self) -> Option<MutexGuard<'_, ()>> {
        let terminal = self.terminal.as_ref()?;
        for _ in 0..SETTLE_PAUSES {
            sleep(SETTLE_PAUSE).await;
            if ioctl_fionread(terminal).unwrap_or(0) == 0 {
                break;
            }
        }
        timeout(SETTLE_PAUSE * SETTLE_PAUSES, self.output_turn.lock()).await.ok()
    }

    /// Completes when all that the command wrote has been passed on.
    pub async fn drained(&mut self) {
        while let Some(flowing) = self.flowing.last_mut() {
            let _ = flowing.await;
            self.flowing.pop();
        }
    }

    /// No transcript is kept: the log has each call, with its secrets masked.
    fn gate(&mut self, server_output: OwnedFd, gateway: &Link) -> io::Result<()> {
        let mut ends: Vec<_> = [server_output].into_iter().chain(self.server_input.take()).collect();
        let wrapping =
            if let Some(Tools::Wrapped(wrapping)) = &self.tools { Some(wrapping.clone()) } else { None };
        if let Some(Wrapping { listing, .. }) = wrapping {
            let (asked, answered) = (io::pipe()?, io::pipe()?);
            ends.extend([asked.0.into(), answered.1.into()]);
            if listing.is_none() {
                spawn(move || drop(feed::pump(&OwnedFd::from(asked.1).into())))?;
            }
            self.show(OwnedFd::from(answered.0).into(), Some(stdout()), None)?;
        }
        gateway.pass_on(&Request::Tools(wrapping), ends);
        Ok(())
    }

    fn show(
        &mut self,
        mut from: File,
        to: Option<BorrowedFd<'static>>,
        excerpt: Option<Arc<Mutex<Excerpt>>>,
    ) -> io::Result<()> {
        let (flowing, done) = oneshot::channel();
        self.flowing.push(done);
        let access = if self.terminal.is_some() { Access::FullScreen } else { Access::Lines };
        // What a command draws on its own terminal is bound for the user's, even by way of `tee`.
        let reaches_terminal = self.terminal.is_some() || to.is_some_and(|to| to.is_terminal());
        let mut screen = (reaches_terminal && !self.is_unfiltered).then(|| Screen::new(access));
        let turn = self.output_turn.clone();
        let has_dropped_clipboard = self.has_dropped_clipboard.clone();
        let is_terminal = self.terminal.is_some();
        spawn(move || {
            let _flowing = flowing;
            let mut buffer = vec![0; 64 << 10];
            while os::wait_for(&from, PollFlags::IN).is_ok() {
                let _turn = is_terminal.then(|| turn.blocking_lock());
                let Ok(size @ 1..) = from.read(&mut buffer) else { return };
                let bytes = &buffer[..size];
                if let Some(excerpt) = &excerpt {
                    excerpt.lock().add(bytes);
                }
                let filtered = screen.as_mut().map(|screen| screen.filter(bytes));
                if screen.as_ref().is_some_and(|screen| screen.has_dropped_clipboard) {
                    has_dropped_clipboard.store(true, Ordering::Relaxed);
                }
                // If the reader has left, the command learns of it as it would without us.
                if to.is_some_and(|to| write_all(to, filtered.as_deref().unwrap_or(bytes)).is_err()) {
                    return;
                }
            }
        })
    }
}

const GAP_START: &str = "\n[";
const GAP_END: &str = " bytes left out]\n";

impl Excerpt {
    pub fn text(&self) -> String {
        let gap =
            if self.left_out > 0 { format!("{GAP_START}{}{GAP_END}", self.left_out) } else { String::new() };
        let (older, newer) = self.tail.as_slices();
        String::from_utf8_lossy(&[&self.head, gap.as_bytes(), older, newer].concat()).into()
    }

    fn add(&mut self, bytes: &[u8]) {
        let (early, late) = bytes.split_at(bytes.len().min(KEPT - self.head.len()));
        self.head.extend(early);
        self.tail.extend(late);
        let excess = self.tail.len().saturating_sub(KEPT);
        self.tail.drain(..excess);
        self.left_out += excess as u64;
    }
}

/// Whether the caller's output and errors go to one place, where their order matters.
pub fn are_merged() -> bool {
    let identity = |file: Stat| (file.st_dev, file.st_ino);
    let [output, errors] = [stdout(), stderr()].map(|end| fstat(end).ok().map(identity));
    output == errors && output != stat("/dev/null").ok().map(identity)
}

/// Where an excerpt's text says that something was left out.
pub fn gaps(text: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    text.match_indices(GAP_END).filter_map(|(at, _)| {
        let start = text[..at].trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(GAP_START)?.len();
        Some(start..at + GAP_END.len())
    })
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(work).map(drop)
}

/// The caller may have left the descriptor non-blocking.
fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => drop(os::wait_for(&to, PollFlags::OUT)?),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
