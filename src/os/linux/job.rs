//! Sessions, process groups and stopping: what a shell's job control is made of.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{self, Signal};
use rustix::{stdio, termios};

#[derive(Clone, Copy)]
pub enum Stop {
    ThisProcess,
    /// This process's group, as Ctrl-Z would stop it.
    WholeJob,
}

/// Returns at once if no shell could continue the process. Call it on the main thread, which gets the signal.
pub fn stop_until_continued(stop: Stop) {
    // SAFETY: it is made of integers, and all zeroes ask for the signal's default action.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    let mut swap_action = || {
        let wanted = action;
        // SAFETY: both are valid, and the only handler that this installs is the one that it took out.
        unsafe { libc::sigaction(libc::SIGTSTP, &wanted, &mut action) };
    };
    swap_action();
    let _ = match stop {
        Stop::ThisProcess => process::kill_process(process::getpid(), Signal::TSTP),
        Stop::WholeJob => process::kill_current_process_group(Signal::TSTP),
    };
    swap_action();
}

/// Makes the terminal that of this process's session.
pub fn take_terminal(terminal: impl AsFd) -> io::Result<()> {
    // It fails if the runtime has made this process a session's leader already.
    let _ = start_session();
    Ok(process::ioctl_tiocsctty(terminal)?)
}

pub fn lead_own_session(command: &mut Command) {
    // SAFETY: it makes a bare system call, and neither allocates nor locks.
    unsafe { command.pre_exec(start_session) };
}

/// Puts the command in the foreground of the terminal that is its standard input, as a shell would.
/// The kernel would not let Ctrl-Z stop it if it led the session itself.
pub fn lead_foreground_group(command: &mut Command) {
    let lead = || {
        process::setpgid(None, None)?;
        // Or taking the foreground from the background would stop it.
        // SAFETY: no handler is installed, here or below.
        unsafe { libc::signal(libc::SIGTTOU, libc::SIG_IGN) };
        termios::tcsetpgrp(stdio::stdin(), process::getpid())?;
        for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
            // SAFETY: as above.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: it makes bare system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(lead) };
}

fn start_session() -> io::Result<()> {
    // SAFETY: it takes no arguments. rustix's own would panic at gVisor's answer, which is 0.
    if unsafe { libc::setsid() } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
