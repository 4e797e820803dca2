//! Connects the command's streams to the caller's, and keeps a bounded part of its output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::fs::{Stat, fstat, stat};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};
use tokio::sync::oneshot;

use super::link::Link;
use super::screen::Screen;
use super::script::Taken;
use super::{Tools, feed};
use crate::daemon::attach::{Request, Wrapping};
use crate::os;
use crate::sandbox::Stream;

/// Of the beginning, and as much of the end.
const KEPT: usize = 32 << 10;
/// Twice, since the first only ends the line if that has no newline.
const END_OF_INPUT: &[u8] = b"\x04\x04";

#[derive(Default)]
pub struct Streams {
    pub input: Arc<Mutex<Taken>>,
    pub output: Arc<Mutex<Excerpt>>,
    pub errors: Arc<Mutex<Excerpt>>,
    flowing: Vec<oneshot::Receiver<()>>,
    tools: Option<Tools>,
    is_unfiltered: bool,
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
                let mut keyboard = end.try_clone()?;
                spawn(move || {
                    drop((feed::feed(&keyboard, &Mutex::default()), keyboard.write_all(END_OF_INPUT)))
                })?;
                self.show(end, Some(stdout()), None)
            }
        }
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

    /// Without an excerpt to keep, it is the command's terminal or the tool gate's words, and passes untouched.
    fn show(
        &mut self,
        mut from: File,
        to: Option<BorrowedFd<'static>>,
        excerpt: Option<Arc<Mutex<Excerpt>>>,
    ) -> io::Result<()> {
        let (flowing, done) = oneshot::channel();
        self.flowing.push(done);
        let mut screen = (!self.is_unfiltered && excerpt.is_some() && to.is_some_and(|to| to.is_terminal()))
            .then(Screen::default);
        spawn(move || {
            let (_flowing, mut buffer) = (flowing, vec![0; 64 << 10]);
            while let Ok(size @ 1..) = from.read(&mut buffer) {
                let bytes = &buffer[..size];
                excerpt.iter().for_each(|excerpt| excerpt.lock().add(bytes));
                let filtered = screen.as_mut().map(|screen| screen.filter(bytes));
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
