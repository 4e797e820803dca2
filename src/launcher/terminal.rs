//! The caller's terminal, for as long as an interactive command is drawn on it.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::sandbox::WindowSize;

/// For the terminal to answer whatever the command last asked it.
const LAST_ANSWERS: Duration = Duration::from_millis(150);
/// Plain colours, a visible cursor, and no reports of the mouse, focus or pastes.
const USUAL_MODES: &str =
    "\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l";
const MAIN_SCREEN: &str = "\x1b[?1047l\r\n";

/// Dropping it puts the terminal back as it was.
pub struct Raw {
    before: Termios,
    /// Whether the command had the chance to tidy the screen.
    pub has_exited: bool,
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

impl Raw {
    /// Every key then goes to the command, Ctrl-C included. None if the input is no terminal.
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self { before, has_exited: false })
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        if io::stdout().is_terminal() {
            let screen = if self.has_exited { "" } else { MAIN_SCREEN };
            let _ = write!(io::stdout(), "{USUAL_MODES}{screen}").and_then(|()| io::stdout().flush());
        }
        // Left unread, those answers would reach the caller's shell as if they had been typed.
        std::thread::sleep(LAST_ANSWERS);
        let _ = tcsetattr(stdin(), OptionalActions::Flush, &self.before);
    }
}
