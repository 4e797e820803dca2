//! The few calls that a sandbox needs and that have no safe form.

use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use tokio::io::unix::AsyncFd;

/// Takes over the one descriptor that the parent process left open for this one.
pub fn adopt_inherited(fd: RawFd) -> io::Result<OwnedFd> {
    static ADOPTED: AtomicBool = AtomicBool::new(false);
    // SAFETY: `F_GETFD` touches no memory, and fails on a number that is not open.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFD) };
    if fd <= libc::STDERR_FILENO || flags != 0 || ADOPTED.swap(true, Ordering::Relaxed) {
        return Err(io::Error::other(format!("descriptor {fd} was not inherited")));
    }
    // SAFETY: it is open, and has no owner here: all that this program opens is close-on-exec.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// A socket that the caller's shell left open would be a way out of the sandbox.
pub fn close_inherited_on_exec() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let fd = entry?.file_name().to_string_lossy().parse::<RawFd>().map_err(io::Error::other)?;
        // SAFETY: `F_SETFD` touches no memory and closes nothing in this process.
        if fd > libc::STDERR_FILENO && unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// User, network and mounts.
pub fn unshare_namespaces() -> io::Result<()> {
    // SAFETY: the hazard of `unshare` is `FILES`, which splits the descriptor table between threads.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNET | UnshareFlags::NEWNS) }?)
}

/// Orders two threads by their address space. They are equal if they share it, as after `vfork`.
pub fn compare_address_spaces(one: Pid, other: Pid) -> io::Result<std::cmp::Ordering> {
    const KCMP_VM: i32 = 1;
    // SAFETY: it takes only numbers.
    match unsafe { libc::syscall(libc::SYS_kcmp, one.as_raw_pid(), other.as_raw_pid(), KCMP_VM, 0, 0) } {
        0 => Ok(std::cmp::Ordering::Equal),
        1 => Ok(std::cmp::Ordering::Less),
        2 => Ok(std::cmp::Ordering::Greater),
        _ => Err(io::Error::last_os_error()),
    }
}

/// It is killed when the thread that spawns it ends.
pub fn tie_to_this_thread(command: &mut Command) {
    // SAFETY: it makes one bare system call.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

pub fn into_async(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it lives.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Spares the millisecond in which the allocator would give back memory that the kernel is about to take anyway.
pub fn exit_at_once(code: u8) -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(code.into()) }
}

pub fn ignore_signal(signal: i32) {
    // SAFETY: no handler is installed, so no code runs on the signal.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

pub fn bring_up_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as libc::c_short },
    };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    // SAFETY: `SIOCSIFFLAGS` reads one `ifreq`, which outlives the call.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
