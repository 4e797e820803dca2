//! Asks the kernel whether any process has a file open for writing.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// The `libc` crate lacks this one for glibc.
const F_SETSIG: i32 = 10;

/// `file` must be open for reading only. The answer is no if the file is another user's, or on NFS.
pub fn is_open_for_writing(file: &File) -> bool {
    // SAFETY: these commands take only a number.
    let control = |command: i32, argument: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
    // Whoever opens the file during the lease causes a signal. The usual one would end this process.
    if control(F_SETSIG, libc::SIGURG) != 0 {
        return false;
    }
    if control(libc::F_SETLEASE, libc::F_RDLCK) == 0 {
        control(libc::F_SETLEASE, libc::F_UNLCK);
        return false;
    }
    let is_refused = io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN);
    // A network file system gives the same answer whenever its server has not lent it the file.
    let is_remote = |kind| [0x6969, 0xff53_4d42, 0xfe53_4d42].contains(&kind);
    is_refused && !rustix::fs::fstatfs(file).is_ok_and(|system| is_remote(system.f_type as u32))
}
