//! Holds the limit on memory where no cgroup does, and chooses which process dies for it.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

use super::usage::{self, Process};
use crate::os;
use crate::sandbox::protocol::Job;

/// What the kernel adds to a process's share of the limit, in thousandths, when it looks for one to kill.
/// The command has less than its children, and more than this process.
pub const COMMAND_OOM_SCORE: &str = "500";
pub const FIRST_VICTIM_OOM_SCORE: &str = "1000";

pub struct Meter {
    limit: u64,
    /// Under gVisor, the memory that was in use before the command began.
    guest_baseline: Option<u64>,
}

impl Meter {
    pub fn new(job: &Job) -> Self {
        Self { limit: job.limits.memory, guest_baseline: job.must_trace.then(guest_memory).flatten() }
    }

    /// `in_files` is the size of the files that are kept in memory.
    pub fn is_over_limit(&self, processes: &[Process], in_files: u64) -> io::Result<bool> {
        let others = processes.iter().filter(|process| !process.pid.is_init());
        if in_files + others.map(|process| process.resident).sum::<u64>() < self.limit {
            return Ok(false);
        }
        if let (Some(baseline), Some(now)) =
            (self.guest_baseline, self.guest_baseline.and_then(|_| guest_memory()))
        {
            return Ok(now.saturating_sub(baseline) >= self.limit);
        }
        // A process that starts or exits between two readings shifts the others' shares, so it must hold twice.
        Ok(private_memory(processes, in_files) >= self.limit
            && private_memory(&usage::processes()?, in_files) >= self.limit)
    }

    /// Kills the largest process. As with the kernel's choice, the command counts for half the limit less.
    pub fn kill_largest(&self, processes: &[Process], command: Option<Pid>) -> bool {
        let weight = |process: &&Process| {
            process.resident + if Some(process.pid) == command { 0 } else { self.limit / 2 }
        };
        // A process that is already dying has no memory to show, and will soon have given it back.
        let living = processes.iter().filter(|process| !process.pid.is_init() && process.resident > 0);
        living.max_by_key(weight).is_some_and(|largest| kill_process(largest.pid, Signal::KILL).is_ok())
    }
}

/// Makes the kernel kill the command's children before the command, when a cgroup's limit is reached.
#[derive(Default)]
pub struct Victims(HashSet<Pid>);

impl Victims {
    pub fn mark(&mut self, processes: &[Process], command: Option<Pid>) {
        let children =
            processes.iter().map(|process| process.pid).filter(|pid| !pid.is_init() && Some(*pid) != command);
        let children: HashSet<_> = children.collect();
        for pid in children.difference(&self.0) {
            let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), FIRST_VICTIM_OOM_SCORE);
        }
        self.0 = children;
    }
}

/// Memory that the kernel could not take back. An address space that several processes share counts once.
fn private_memory(processes: &[Process], in_files: u64) -> u64 {
    let mut anonymous = 0;
    let mut shared = 0;
    let mut counted = AddressSpaces::default();
    for process in processes.iter().filter(|process| !process.pid.is_init()) {
        let is_counted = counted.insert(process.thread).map(|is_new| !is_new);
        if is_counted.unwrap_or_else(|_| looks_like_vfork(process, processes)) {
            continue;
        }
        let summary = read(&process.folder.join("smaps_rollup"));
        // Read again, since it may have exited or called `exec`.
        let resident = || process.read_again().map_or(0, |now| now.resident);
        anonymous += size(&summary, "Pss_Anon:").unwrap_or_else(resident);
        shared += size(&summary, "Pss_Shmem:").unwrap_or(0);
    }
    // Shared memory is often those same files.
    anonymous + shared.max(in_files)
}

/// One thread of each address space, in the kernel's order of them.
#[derive(Default)]
struct AddressSpaces(Vec<Pid>);

impl AddressSpaces {
    /// Returns whether the thread's address space is a new one. It fails if the process hides its memory.
    fn insert(&mut self, thread: Pid) -> io::Result<bool> {
        os::compare_address_spaces(thread, thread)?;
        let order =
            |known: &Pid| os::compare_address_spaces(*known, thread).unwrap_or(std::cmp::Ordering::Less);
        let Err(place) = self.0.binary_search_by(order) else { return Ok(false) };
        self.0.insert(place, thread);
        Ok(true)
    }
}

/// Judges a process that hides its memory by what anyone may read: its parent waits, and has the very same size.
fn looks_like_vfork(child: &Process, processes: &[Process]) -> bool {
    let parent = processes.iter().find(|process| Some(process.pid) == child.parent);
    let (Some(parent), Some(child)) = (parent.and_then(Process::read_again), child.read_again()) else {
        return false;
    };
    parent.mapped == child.mapped && parent.resident == child.resident && parent.has_blocked_thread()
}

/// gVisor shows no process's share of memory, but its total is the sandbox's alone, with the files in memory.
fn guest_memory() -> Option<u64> {
    size(&read("/proc/meminfo".as_ref()), "AnonPages:")
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// Reads a line such as `Pss_Anon: 12 kB`, and returns bytes.
fn size(table: &str, name: &str) -> Option<u64> {
    let kibibytes = table.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB"))?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}
