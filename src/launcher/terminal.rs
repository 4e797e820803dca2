//! The caller's terminal, for as long as an interactive command is drawn on it.

use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::ioctl_fionbio;
use rustix::stdio::{dup2_stderr, stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr};

use crate::sandbox::WindowSize;

/// For the terminal to answer whatever the command last asked it.
const LAST_ANSWERS: Duration = Duration::from_millis(150);
/// Plain colours, a visible cursor, and no reports of the mouse, focus or pastes.
const USUAL_MODES: &str =
    "\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l";
const MAIN_SCREEN: &str = "\x1b[?1047l\r\n";

/// Dropping it puts the terminal back as it was.
pub struct Raw {
    /// None while the shell has the terminal.
    before: Option<Termios>,
    /// Whether the command had the chance to tidy the screen.
    pub has_exited: bool,
    _errors: Option<HeldErrors>,
}

pub fn size() -> WindowSize {
    let found =
        [stdout(), stdin()].into_iter().find_map(|end| tcgetwinsize(end).ok().filter(|size| size.ws_row > 0));
    found.map_or(WindowSize { rows: 24, columns: 80 }, |size| WindowSize {
        rows: size.ws_row,
        columns: size.ws_col,
    })
}

/// It stops being true when the terminal is closed.
pub fn is_present() -> bool {
    io::stdin().is_terminal() || io::stderr().is_terminal()
}

pub fn is_in_background() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
}

impl Raw {
    /// Every key then goes to the command, Ctrl-C included. None if the input is no terminal.
    pub fn enter() -> Option<Self> {
        let before = Some(make_raw()?);
        let errors = io::stderr().is_terminal().then(HeldErrors::begin).and_then(Result::ok);
        Some(Self { before, has_exited: false, _errors: errors })
    }

    /// Gives the terminal back to the user's shell, until `take_back`.
    pub fn give_back(&mut self) {
        self.restore("");
    }

    pub fn take_back(&mut self) {
        self.before = make_raw();
    }

    fn restore(&mut self, tidying: &str) {
        let Some(before) = self.before.take() else { return };
        if io::stdout().is_terminal() {
            let _ = write!(io::stdout(), "{USUAL_MODES}{tidying}").and_then(|()| io::stdout().flush());
        }
        // Left unread, those answers would reach the caller's shell as if they had been typed.
        std::thread::sleep(LAST_ANSWERS);
        let _ = tcsetattr(stdin(), OptionalActions::Flush, &before);
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        self.restore(if self.has_exited { "" } else { MAIN_SCREEN });
    }
}

/// Returns the settings that the terminal had.
fn make_raw() -> Option<Termios> {
    let before = tcgetattr(stdin()).ok()?;
    let mut raw = before.clone();
    raw.make_raw();
    tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| before)
}

/// Keeps what the launcher, its gateway and their helpers print off the command's screen, and prints it when dropped.
struct HeldErrors {
    terminal: OwnedFd,
    /// Nothing waits on this pipe, so what does not fit in it is lost.
    held: PipeReader,
}

impl HeldErrors {
    fn begin() -> io::Result<Self> {
        let terminal = stderr().try_clone_to_owned()?;
        let (held, writer) = io::pipe()?;
        ioctl_fionbio(&held, true)?;
        ioctl_fionbio(&writer, true)?;
        dup2_stderr(writer)?;
        Ok(Self { terminal, held })
    }
}

impl Drop for HeldErrors {
    fn drop(&mut self) {
        let _ = dup2_stderr(&self.terminal);
        let mut words = Vec::new();
        let _ = self.held.read_to_end(&mut words);
        let _ = io::stderr().write_all(&words);
    }
}
