//! Passes the caller's standard input to the command.
//!
//! From a pipe or a file it takes only what the command has read, so that a run within `while read` leaves the
//! loop its lines. Handing over the descriptor itself would let the command open it again, for writing.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::io::{Errno, ioctl_fionread};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};

use super::script::Taken;
use crate::os::{self, wait_for};

const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

/// Returns at the end of the input, or when the command has closed its own. `taken` is locked while the command
/// has bytes that are not accounted for.
pub fn feed(to: &File, taken: &Mutex<Taken>) -> io::Result<()> {
    let from = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let kind = from.metadata()?.file_type();
    // With room for one page, a pipe is writable exactly when it is empty.
    let page = rustix::param::page_size();
    if (kind.is_fifo() || kind.is_file()) && fcntl_setpipe_size(to, page).is_ok() {
        lend(&from, to, page, taken)
    } else {
        copy(&from, to, |bytes| taken.lock().add(bytes))
    }
}

/// All of it, as it comes.
pub fn pump(to: &File) -> io::Result<()> {
    copy(&io::stdin().as_fd().try_clone_to_owned()?.into(), to, |_| ())
}

fn lend(mut from: &File, mut to: &File, page: usize, taken: &Mutex<Taken>) -> io::Result<()> {
    let mut buffer = vec![0; page];
    loop {
        wait_for(from, PollFlags::IN)?;
        let mut taken = taken.lock();
        let lent = match from.stream_position() {
            Ok(position) => from.read_at(&mut buffer, position).and_then(|size| to.write(&buffer[..size]))?,
            Err(_) => match tee(from, to, page, SpliceFlags::NONBLOCK) {
                Err(Errno::AGAIN) => continue,
                lent => lent?,
            },
        };
        let has_closed = lent == 0 || wait_for(to, PollFlags::OUT)?.contains(PollFlags::ERR);
        let used = &mut buffer[..lent.saturating_sub(ioctl_fionread(to)? as usize)];
        from.read_exact(used)?;
        taken.add(used);
        if has_closed {
            return Ok(());
        }
    }
}

fn copy(mut from: &File, mut to: &File, note: impl Fn(&[u8])) -> io::Result<()> {
    // Or reading the terminal from the background would stop the launcher.
    os::ignore_signal(libc::SIGTTIN);
    let mut buffer = vec![0; 64 << 10];
    loop {
        let readiness = wait_for(from, PollFlags::IN)?;
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(size) => {
                note(&buffer[..size]);
                to.write_all(&buffer[..size])?;
            }
            Err(error) if error.raw_os_error() == Some(libc::EIO) && readiness == PollFlags::IN => {
                std::thread::sleep(BACKGROUND_PAUSE);
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
}
