//! Turns Ctrl-C, Ctrl-\ and Ctrl-Z into signals under gVisor, whose older terminals pass them on as text.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;

use rustix::process::{Signal, kill_process_group};
use rustix::termios::{LocalModes, SpecialCodeIndex, tcgetattr, tcgetpgrp};

const KEYS: [(SpecialCodeIndex, Signal); 3] = [
    (SpecialCodeIndex::VINTR, Signal::INT),
    (SpecialCodeIndex::VQUIT, Signal::QUIT),
    (SpecialCodeIndex::VSUSP, Signal::TSTP),
];

/// Returns a socket for the launcher to use in place of the terminal's `outer` end.
pub fn intercept(outer: &File, inner: &File) -> io::Result<OwnedFd> {
    let (ours, launchers) = UnixStream::pair()?;
    let mut screen = outer.try_clone()?;
    let mut to_launcher = ours.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut screen, &mut to_launcher);
        to_launcher.shutdown(Shutdown::Write)
    })?;
    let keyboard = outer.try_clone()?;
    let terminal = inner.try_clone()?;
    thread::Builder::new().spawn(move || pass_keys(ours, keyboard, &terminal))?;
    Ok(launchers.into())
}

fn pass_keys(mut launcher: UnixStream, mut keyboard: File, terminal: &File) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while let size @ 1.. = launcher.read(&mut buffer)? {
        let modes = tcgetattr(terminal)?;
        let mut text = Vec::with_capacity(size);
        for &byte in &buffer[..size] {
            // A key that is set to zero is turned off.
            let is_special = byte != 0 && modes.local_modes.contains(LocalModes::ISIG);
            match KEYS.iter().find(|(key, _)| is_special && modes.special_codes[*key] == byte) {
                Some((_, signal)) => signal_foreground(terminal, *signal),
                None => text.push(byte),
            }
        }
        keyboard.write_all(&text)?;
    }
    Ok(())
}

fn signal_foreground(terminal: &File, signal: Signal) {
    // The command could give the foreground to this process's group, and `kill` takes that number for everyone.
    if let Some(group) = tcgetpgrp(terminal).ok().filter(|group| !group.is_init()) {
        let _ = kill_process_group(group, signal);
    }
}
