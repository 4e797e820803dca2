//! Starts the command, with streams of its own: it never holds the caller's terminal, pipes or files.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::{Arc, Once, mpsc};
use std::thread::{self, JoinHandle};

use landlock::{AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope};
use rustix::fs::{Access, Mode, OFlags};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, WaitStatus, getrlimit, setrlimit};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};

use super::bypass::Lookout;
use super::{keys, seccomp, suspend};
use crate::os::{self, Call, Channel, Notifier};
use crate::sandbox::protocol::{Job, Notice, Report, Stream, WindowSize};

pub struct Running {
    pub first: Pid,
    has_terminal: bool,
    /// If it traces the command, it is the one to learn how that ended.
    confined: JoinHandle<io::Result<Option<WaitStatus>>>,
}

/// Answers the system calls that the filter hands over.
struct Judge {
    lookout: Arc<Lookout>,
    launcher: Channel,
    told: Once,
}

impl Judge {
    /// Returns the error number to fail the call with, if it must fail.
    fn judge(&self, call: &Call) -> Option<i32> {
        if !seccomp::MAKING_NAMESPACES.contains(&call.number) {
            return self.lookout.judge(call);
        }
        self.told.call_once(|| drop(self.launcher.send(&Report::Notice(Notice::NamespaceRefused))));
        Some(libc::EPERM)
    }
}

/// Sends the launcher its ends of the streams, and returns the terminal too if there is one.
pub fn prepare(job: &Job, channel: &Channel) -> io::Result<(Command, Option<File>)> {
    let (program, arguments) = job.command.split_first().ok_or(io::Error::other("there is no command"))?;
    std::env::set_current_dir(&job.start_in).map_err(|error| {
        io::Error::other(format!("the sandbox's user cannot enter {}: {error}", job.start_in.display()))
    })?;
    if let Some(path) = job.writable.iter().find(|path| rustix::fs::access(*path, Access::WRITE_OK).is_err())
    {
        let fault = "is to be writable, but the sandbox's user may not write there; start egressd as a user who may, other than root";
        return Err(io::Error::other(format!("{} {fault}", path.display())));
    }
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(job.variables.iter().cloned());

    let hand_over = |stream, end: OwnedFd| channel.send_with(&Report::Stream(stream), vec![end]);
    let Some(size) = job.terminal else {
        let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
        hand_over(Stream::Input, input.1.into())?;
        hand_over(Stream::Output, output.0.into())?;
        hand_over(Stream::Errors, errors.0.into())?;
        command.stderr(if job.merge_streams { output.1.try_clone()? } else { errors.1 });
        os::lead_own_session(&mut command);
        command.stdin(input.0).stdout(output.1);
        return Ok((command, None));
    };
    let (outer, inner) = open_terminal(size)?;
    let launchers_end =
        if job.must_trace { keys::intercept(&outer, &inner)? } else { outer.try_clone()?.into() };
    hand_over(Stream::Terminal, launchers_end)?;
    os::take_terminal(&inner)?;
    os::lead_foreground_group(&mut command);
    command.stdin(inner.try_clone()?).stdout(inner.try_clone()?).stderr(inner);
    Ok((command, Some(outer)))
}

/// Filters hold for the thread that installs them and for what it starts, so that gets a thread to itself.
pub fn start(
    mut command: Command,
    job: &Job,
    lookout: &Arc<Lookout>,
    channel: &Channel,
) -> io::Result<Running> {
    set_resource_limits(job)?;
    let judge = Arc::new(Judge { lookout: lookout.clone(), launcher: channel.clone(), told: Once::new() });
    let (installed, notifier) = mpsc::channel::<Notifier>();
    let answering = judge.clone();
    thread::Builder::new().spawn(move || {
        if let Ok(notifier) = notifier.recv() {
            while notifier.answer_next(|call| answering.judge(call)) {}
            // While it is open, the command can install no listener of its own, which could let calls through.
            std::mem::forget(notifier);
        }
    })?;
    let has_terminal = job.terminal.is_some();
    let can_write_to_host = !job.writable.is_empty();
    let must_trace = job.must_trace;
    let (most_threads, (spawned, first)) = (job.limits.pids_ceiling(), mpsc::channel());
    let confined = thread::Builder::new().spawn(move || {
        rustix::thread::set_no_new_privs(true)?;
        keep_from_outside_sockets().map_err(|error| io::Error::other(format!("Landlock failed: {error}")))?;
        seccomp::refuse_dangerous_calls(can_write_to_host)
            .map_err(|error| io::Error::other(format!("cannot install a seccomp filter: {error}")))?;
        if must_trace {
            os::trace_on_spawn(
                &mut command,
                vec![seccomp::on_watched_calls(libc::SECCOMP_RET_TRACE)?, seccomp::refuse_tracing()?],
            );
        } else if let Ok(notifier) =
            Notifier::install(&seccomp::on_watched_calls(libc::SECCOMP_RET_USER_NOTIF)?)
        {
            let _ = installed.send(notifier);
        } else {
            // Dialling then goes unseen, but what keeps the command in is that there is no route.
            seccomp::refuse_user_namespaces()?;
        }
        let first = command.spawn().map(|child| Pid::from_child(&child)).map_err(|error| {
            io::Error::other(format!(
                "cannot run {} in the sandbox: {error}",
                command.get_program().display()
            ))
        })?;
        // It holds the command's ends of the streams.
        drop(command);
        let _ = spawned.send(first);
        let on_stop = || {
            if has_terminal {
                suspend::report_stop(&judge.launcher);
            }
        };
        must_trace.then(|| os::follow(first, most_threads, |call| judge.judge(call), on_stop)).transpose()
    })?;
    match first.recv() {
        Ok(first) => Ok(Running { first, has_terminal, confined }),
        Err(_) => Err(joined(confined).err().unwrap_or(io::Error::other("the command was lost"))),
    }
}

impl Running {
    /// The exit code, or 128 and the signal. Orphans, which are this process's children too, are reaped meanwhile.
    pub fn wait(self, launcher: &Channel) -> io::Result<u8> {
        let mut ended = joined(self.confined)?;
        let options = if self.has_terminal { WaitOptions::UNTRACED } else { WaitOptions::empty() };
        loop {
            if ended.is_some_and(WaitStatus::stopped) {
                suspend::report_stop(launcher);
            } else if let Some(status) = ended {
                return Ok(
                    status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0)) as u8
                );
            }
            let reaped = rustix::io::retry_on_intr(|| rustix::process::wait(options))?;
            ended = reaped.filter(|(pid, _)| *pid == self.first).map(|(_, status)| status);
        }
    }
}

pub fn resize(terminal: &File, size: WindowSize) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(termios::tcsetwinsize(terminal, size)?)
}

fn joined<T>(thread: JoinHandle<io::Result<T>>) -> io::Result<T> {
    thread.join().map_err(|_| io::Error::other("the command's thread panicked"))?
}

fn open_terminal(size: WindowSize) -> io::Result<(File, File)> {
    let outer = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?);
    pty::unlockpt(&outer)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let inner = File::from(rustix::fs::open(pty::ptsname(&outer, Vec::new())?, flags, Mode::empty())?);
    let mut modes = termios::tcgetattr(&inner)?;
    modes.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&inner, OptionalActions::Now, &modes)?;
    resize(&outer, size).map(|()| (outer, inner))
}

fn set_resource_limits(job: &Job) -> io::Result<()> {
    // A little over, so that the watchdog finds the limit passed and not merely reached.
    let mut limits = vec![(Resource::Core, 0), (Resource::Fsize, job.limits.scratch + 4096)];
    limits.extend(job.has_own_user.then_some((Resource::Nproc, job.limits.pids_ceiling())));
    for (resource, limit) in limits {
        let limit = Some(limit.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

/// As far as the kernel can. Masks cover the sockets that exist at the start; this covers those made later.
fn keep_from_outside_sockets() -> Result<(), Box<dyn std::error::Error>> {
    Ruleset::default()
        .handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?
        .scope(Scope::Signal | Scope::AbstractUnixSocket)?
        .create()?
        // Any ruleset forbids moving a file between folders, unless it says otherwise.
        .add_rule(PathBeneath::new(landlock::PathFd::new("/")?, AccessFs::Refer))?
        .restrict_self()?;
    Ok(())
}
