//! Ends the sandbox when it passes a limit, and holds the limits that no cgroup does.
//!
//! In a session that is to be kept, only the memory hog dies, and forks merely fail.

use std::io;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal};

use super::guard::Guard;
use super::memory::{Meter, Victims};
use super::usage::{self, Nameless, Process};
use super::{signal_all, suspend};
use crate::os::Locked;
use crate::sandbox::protocol::{Breach, Job};
use crate::sandbox::{Limits, WORKSPACE};

const PAUSE: Duration = Duration::from_millis(50);
const KILL_PAUSE: Duration = Duration::from_millis(200);
const NAMELESS_PAUSE: Duration = Duration::from_millis(500);
/// Unless the disk is filling, the scratch folder is measured for one part in so many of the time.
const WALK_SHARE: u32 = 100;
const KILLED: u8 = 128 + libc::SIGKILL as u8;

pub struct Watchdog(Mutex<State>);

struct State {
    limits: Limits,
    watch_memory: bool,
    watch_cpus: bool,
    is_sparing: bool,
    guards: Vec<Guard>,
    writable: Vec<PathBuf>,
    began: Instant,
    has_ended: bool,
    breach: Option<Breach>,
    command: Option<Pid>,
    memory: Meter,
    victims: Victims,
    last_kill: Option<Instant>,
    oom_kills_before: u64,
    nameless: (Nameless, Instant),
    scratch: Measured,
    cpu: (Duration, Instant),
    /// CPU time that was used beyond the allowance.
    cpu_debt: Duration,
}

struct Measured {
    size: u64,
    most_free_since: u64,
    next_due: Instant,
}

impl Watchdog {
    pub fn new(job: &Job) -> io::Result<Self> {
        let guards = job.guards.iter().map(|path| Guard::new(path));
        let now = Instant::now();
        Ok(Self(Mutex::new(State {
            limits: job.limits,
            watch_memory: job.watch_memory,
            watch_cpus: job.watch_cpus,
            is_sparing: job.limits.keep_session,
            guards: guards.collect::<io::Result<_>>()?,
            writable: job.writable.iter().cloned().chain([WORKSPACE.into()]).collect(),
            began: now,
            has_ended: false,
            breach: None,
            command: None,
            memory: Meter::new(job),
            victims: Victims::default(),
            last_kill: None,
            oom_kills_before: usage::oom_kills(),
            nameless: (Nameless::default(), now),
            scratch: Measured { size: 0, most_free_since: usage::free_space(), next_due: now },
            cpu: (Duration::ZERO, now),
            cpu_debt: Duration::ZERO,
        })))
    }

    /// Names the command's own process, which is killed for memory only after its children.
    pub fn spare(&self, command: Pid) {
        self.0.lock().command = Some(command);
    }

    pub fn has_killed_for_memory(&self) -> bool {
        self.0.lock().has_killed_for_memory()
    }

    /// Waits a little, and looks once.
    pub fn watch(&self) {
        sleep(PAUSE);
        let mut state = self.0.lock();
        if state.breach.is_none() && state.began.elapsed() >= state.limits.timeout {
            state.breach = Some(Breach::Timeout);
        }
        state.look();
        if state.breach.is_some() {
            signal_all(Signal::KILL);
        } else if !state.cpu_debt.is_zero() {
            let rest = state.cpu_debt.div_f64(state.limits.cpus).min(Duration::from_secs(1));
            drop(state);
            suspend::pause_for(rest);
        }
    }

    /// When the command has exited with `code`, perhaps because it met a limit since the last look.
    pub fn last_look(&self, code: u8) -> Option<Breach> {
        let mut state = self.0.lock();
        state.has_ended = true;
        state.look();
        let was_the_hog = code == KILLED && state.has_killed_for_memory();
        state.breach.clone().or(was_the_hog.then_some(Breach::Memory))
    }
}

impl State {
    fn look(&mut self) {
        if self.breach.is_none() {
            self.breach = self.find_breach().unwrap_or_else(|fault| Some(Breach::Fault(fault.to_string())));
        }
    }

    fn find_breach(&mut self) -> io::Result<Option<Breach>> {
        if let Some(guard) = self.guards.iter().find(|guard| guard.is_lost()) {
            let path = guard.path.display();
            return Err(io::Error::other(format!(
                "{path} was replaced from outside, which ends its protection; edit it in place, or keep it in a \
                 folder of its own and name the folder"
            )));
        }
        let processes = usage::processes()?;
        if !self.is_sparing && processes.iter().map(|process| process.threads).sum::<u64>() > self.limits.pids
        {
            return Ok(Some(Breach::Pids));
        }
        if self.nameless.1.elapsed() >= NAMELESS_PAUSE || self.is_disk_filling() {
            self.nameless = (usage::nameless_files(&processes, &self.writable), Instant::now());
        }
        if self.is_out_of_memory(&processes)? {
            return Ok(Some(Breach::Memory));
        }
        if self.watch_cpus {
            self.account_for_cpu(&processes);
        }
        Ok(self.is_scratch_full()?.then_some(Breach::Scratch))
    }

    fn is_out_of_memory(&mut self, processes: &[Process]) -> io::Result<bool> {
        if !self.watch_memory {
            if self.is_sparing {
                self.victims.mark(processes, self.command);
            }
            return Ok(!self.is_sparing && usage::oom_kills() > self.oom_kills_before);
        }
        let in_files = usage::files_in_memory() + self.nameless.0.in_memory;
        if !self.memory.is_over_limit(processes, in_files)? {
            return Ok(false);
        }
        if !self.is_sparing {
            return Ok(true);
        }
        // A killed process takes a moment to give its memory back, and no other must die for that.
        if self.last_kill.is_none_or(|killed| killed.elapsed() >= KILL_PAUSE)
            && self.memory.kill_largest(processes, self.command)
        {
            self.last_kill = Some(Instant::now());
        }
        Ok(false)
    }

    fn has_killed_for_memory(&self) -> bool {
        self.last_kill.is_some() || usage::oom_kills() > self.oom_kills_before
    }

    fn account_for_cpu(&mut self, processes: &[Process]) {
        let now = (processes.iter().map(|process| process.cpu).sum::<Duration>(), Instant::now());
        let (used_before, then) = std::mem::replace(&mut self.cpu, now);
        let allowance = (now.1 - then).mul_f64(self.limits.cpus);
        self.cpu_debt = (self.cpu_debt + now.0.saturating_sub(used_before)).saturating_sub(allowance);
    }

    /// Whether the disk has lost so much room that the limit may have been passed.
    fn is_disk_filling(&mut self) -> bool {
        let free = usage::free_space();
        self.scratch.most_free_since = self.scratch.most_free_since.max(free);
        self.scratch.size + (self.scratch.most_free_since - free) > self.limits.scratch
    }

    fn is_scratch_full(&mut self) -> io::Result<bool> {
        let (began, is_urgent) = (Instant::now(), self.has_ended || self.is_disk_filling());
        if is_urgent || began >= self.scratch.next_due {
            let most_free_since = usage::free_space();
            // Opening a folder that the command has locked changes its mode, so that waits until it matters.
            match usage::scratch_size(
                self.limits.scratch,
                if is_urgent { Locked::Open } else { Locked::Fail },
            ) {
                Ok(size) => {
                    (self.scratch.size, self.scratch.most_free_since) =
                        (size + self.nameless.0.on_scratch, most_free_since)
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !is_urgent => {}
                Err(error) => return Err(io::Error::other(format!("cannot measure /scratch: {error}"))),
            }
            self.scratch.next_due = began + (began.elapsed() * WALK_SHARE).min(Duration::from_mins(1));
        }
        Ok(self.scratch.size > self.limits.scratch)
    }
}
