//! Looks at system calls by tracing, under a kernel that has no user notification. gVisor's has none.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{
    PTRACE_CONT, PTRACE_DETACH, PTRACE_GETREGSET, PTRACE_LISTEN, PTRACE_SEIZE, PTRACE_SETREGSET,
    PTRACE_TRACEME,
};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions, WaitStatus, kill_process, waitpid};
use seccompiler::BpfProgram;

use super::Call;

const OPTIONS: i32 = libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE;

/// One of the `filters` chooses the calls. The thread that spawns the command must then `follow` it.
pub fn trace_on_spawn(command: &mut Command, filters: Vec<BpfProgram>) {
    let prepare = move || {
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        request(PTRACE_TRACEME, None, 0)?;
        filters
            .iter()
            .try_for_each(|filter| seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error()))
    };
    // SAFETY: it makes bare system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Follows the command and all that it starts, until it ends, and reaps every other child too. A call fails if
/// `judge` gives an error number. Threads past `most_threads` are killed as they are born.
/// `on_stop` is called when the command itself is stopped.
pub fn follow(
    first: Pid,
    most_threads: u64,
    judge: impl Fn(&Call) -> Option<i32>,
    on_stop: impl Fn(),
) -> io::Result<WaitStatus> {
    let wait = |pid: Option<Pid>| {
        let options = WaitOptions::UNTRACED | WaitOptions::from_bits_retain(libc::__WALL as u32);
        let wait = || if pid.is_some() { waitpid(pid, options) } else { rustix::process::wait(options) };
        rustix::io::retry_on_intr(wait)?.ok_or(io::Error::from(io::ErrorKind::NotFound))
    };
    // Only a process that was seized can be left stopped, as job control needs. So it is let go, and seized.
    wait(Some(first))?;
    request(PTRACE_DETACH, Some(first), libc::SIGSTOP)?;
    wait(Some(first))?;
    request(PTRACE_SEIZE, Some(first), OPTIONS)?;
    kill_process(first, Signal::CONT)?;
    let mut threads = HashSet::new();
    let mut has_continued = false;
    loop {
        let (thread, status) = wait(None)?;
        if !status.stopped() {
            threads.remove(&thread);
        } else if threads.insert(thread) && threads.len() as u64 > most_threads {
            let _ = kill_process(thread, Signal::KILL);
        }
        let (action, signal) = match (status.stopping_signal(), status.as_raw() >> 16) {
            (None, _) if thread == first => return Ok(status),
            (None, _) => continue,
            (Some(signal), 0) => {
                has_continued |= signal == libc::SIGCONT;
                (PTRACE_CONT, signal)
            }
            (Some(signal), libc::PTRACE_EVENT_STOP) if signal != libc::SIGTRAP => {
                if thread == first && has_continued {
                    on_stop();
                }
                (PTRACE_LISTEN, 0)
            }
            (Some(_), libc::PTRACE_EVENT_SECCOMP) => {
                let _ = put_on_trial(thread, &judge);
                (PTRACE_CONT, 0)
            }
            (Some(_), _) => (PTRACE_CONT, 0),
        };
        // It may have been killed meanwhile.
        let _ = request(action, Some(thread), signal);
    }
}

pub(super) fn poke(thread: u32, pointer: u64, word: [u8; 8]) -> io::Result<()> {
    // SAFETY: the request writes to the traced process, and touches none of this one's memory.
    match unsafe { libc::ptrace(libc::PTRACE_POKEDATA, thread, pointer, u64::from_ne_bytes(word)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn request(action: libc::c_uint, thread: Option<Pid>, number: i32) -> io::Result<()> {
    // SAFETY: each request that is made here takes a number, and touches no memory.
    match unsafe { libc::ptrace(action, Pid::as_raw(thread), 0_usize, number as usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn put_on_trial(thread: Pid, judge: impl Fn(&Call) -> Option<i32>) -> Option<()> {
    // SAFETY: it is made of integers.
    let mut saved: libc::user_regs_struct = unsafe { std::mem::zeroed() };
    exchange(PTRACE_GETREGSET, thread, &mut saved)?;
    #[cfg(target_arch = "x86_64")]
    let (arguments, number, result) = (
        [saved.rdi, saved.rsi, saved.rdx, saved.r10, saved.r8, saved.r9],
        &mut saved.orig_rax,
        &mut saved.rax,
    );
    #[cfg(target_arch = "aarch64")]
    let (arguments, [result, _, _, _, _, _, _, _, number, ..]) =
        (*saved.regs.first_chunk()?, &mut saved.regs);
    let error = judge(&Call {
        thread: thread.as_raw_pid() as u32,
        number: *number as i64,
        arguments,
        is_traced: true,
    })?;
    // With no number, the call is skipped.
    (*number, *result) = (u64::MAX, -i64::from(error) as u64);
    exchange(PTRACE_SETREGSET, thread, &mut saved)
}

fn exchange(action: libc::c_uint, thread: Pid, saved: &mut libc::user_regs_struct) -> Option<()> {
    let mut place = libc::iovec { iov_len: size_of_val(saved), iov_base: std::ptr::from_mut(saved).cast() };
    // SAFETY: the request reads or writes no more than `iov_len` bytes of `saved`.
    (unsafe { libc::ptrace(action, thread.as_raw_pid(), libc::NT_PRSTATUS as usize, &mut place) } == 0)
        .then_some(())
}
