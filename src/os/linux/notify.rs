//! Seccomp's user notification: a system call waits while another thread looks at it.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;

use rustix::event::PollFlags;
use seccompiler::sock_filter;

pub struct Notifier(OwnedFd);

pub struct Call {
    pub thread: u32,
    pub number: i64,
    pub arguments: [u64; 6],
    /// Whether the thread that looks at the call is the caller's tracer.
    pub is_traced: bool,
}

impl Call {
    /// Writes to the memory of the waiting caller.
    pub fn overwrite(&self, pointer: u64, word: [u8; 8]) -> io::Result<()> {
        // gVisor lets nobody write to that file.
        if self.is_traced {
            return super::trace::poke(self.thread, pointer, word);
        }
        File::options().write(true).open(format!("/proc/{}/mem", self.thread))?.write_all_at(&word, pointer)
    }
}

impl Notifier {
    /// Puts the filter on the calling thread, and on whatever that starts from now on.
    pub fn install(filter: &[sock_filter]) -> io::Result<Self> {
        let program =
            libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
        let install = |flags: libc::c_ulong| {
            let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flags;
            // SAFETY: the kernel only reads the program, whose instructions have the layout of its own.
            match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) }
            {
                // SAFETY: the call made this descriptor, so nothing else owns it.
                fd @ 1.. => Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })),
                _ => Err(io::Error::last_os_error()),
            }
        };
        // The flag, from Linux 5.19, keeps a signal from failing a call that is being looked at.
        install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))
    }

    /// Waits for a call, and fails it if `judge` gives an error number. False once no process has the filter.
    pub fn answer_next(&self, judge: impl FnOnce(&Call) -> Option<i32>) -> bool {
        if !crate::os::wait_for(&self.0, PollFlags::IN).is_ok_and(|ready| ready.contains(PollFlags::IN)) {
            return false;
        }
        // SAFETY: it is made of integers, and the kernel wants it zeroed.
        let mut asked: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request fills one `seccomp_notif`.
        if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut asked) } < 0 {
            // The caller was interrupted or killed.
            return true;
        }
        let error = judge(&Call {
            thread: asked.pid,
            number: asked.data.nr.into(),
            arguments: asked.data.args,
            is_traced: false,
        });
        let flags = if error.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let answer = libc::seccomp_notif_resp { id: asked.id, val: 0, error: -error.unwrap_or(0), flags };
        // SAFETY: the request reads one `seccomp_notif_resp`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
        true
    }
}
