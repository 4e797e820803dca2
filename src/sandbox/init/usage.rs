//! Measures what the sandbox's processes are using, from within.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Pid;

use crate::os::{self, Locked};
use crate::sandbox::cgroup;
use crate::sandbox::plan::{IN_MEMORY, SCRATCH};

/// What an empty file counts for, so that inodes are bounded too.
const LEAST_FILE_SIZE: u64 = 1024;

pub struct Process {
    pub pid: Pid,
    pub parent: Option<Pid>,
    /// A thread that has not exited.
    pub thread: Pid,
    pub threads: u64,
    /// With its waited-for children's.
    pub cpu: Duration,
    /// Counts shared and file pages in full, so it is never too low.
    pub resident: u64,
    /// The size of its address space.
    pub mapped: u64,
    pub folder: PathBuf,
}

/// Bytes in files that have no name and are still open.
#[derive(Clone, Copy, Default)]
pub struct Nameless {
    pub on_scratch: u64,
    pub in_memory: u64,
}

pub fn processes() -> io::Result<Vec<Process>> {
    let mut found = Vec::new();
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        found.extend(pid.and_then(|pid| Process::read(pid, entry.path())));
    }
    Ok(found)
}

pub fn files_in_memory() -> u64 {
    let used =
        |path| rustix::fs::statvfs(path).map(|fs| fs.f_blocks.saturating_sub(fs.f_bfree) * fs.f_frsize);
    IN_MEMORY.into_iter().flat_map(used).sum()
}

/// A file without a name in a `writable` folder counts as scratch, since nothing outside can see it.
pub fn nameless_files(processes: &[Process], writable: &[PathBuf]) -> Nameless {
    let (mut seen, mut total) = (HashSet::new(), Nameless::default());
    for link in
        processes.iter().flat_map(|process| fs::read_dir(process.folder.join("fd"))).flatten().flatten()
    {
        // By its name, since gVisor does not keep the count of links up to date.
        let name = fs::read_link(link.path()).unwrap_or_default();
        let (name, file) = (name.as_os_str().as_encoded_bytes(), || fs::metadata(link.path()).ok());
        let Some(file) = name.ends_with(b" (deleted)").then(file).flatten() else { continue };
        if !seen.insert((file.dev(), file.ino())) {
            continue;
        } else if name.starts_with(SCRATCH.as_bytes())
            || writable.iter().any(|folder| name.starts_with(folder.as_os_str().as_encoded_bytes()))
        {
            total.on_scratch += file.blocks() * 512;
        } else if name.starts_with(b"/memfd:") {
            total.in_memory += file.blocks() * 512;
        }
    }
    total
}

/// Stops counting once it is past `enough`. A sparse file counts in full, as it would when copied out.
pub fn scratch_size(enough: u64, locked: Locked) -> io::Result<u64> {
    let mut total = 0;
    os::walk(SCRATCH.as_ref(), locked, |found| {
        if let Some(file) = found.stat() {
            let size = (file.st_blocks as u64 * 512).max(file.st_size as u64);
            let names = if found.kind.is_dir() { 1 } else { (file.st_nlink as usize).max(1) };
            total += (size / names as u64).max(LEAST_FILE_SIZE);
        }
        Ok(total <= enough)
    })?;
    Ok(total)
}

/// On the disk that holds the scratch folder.
pub fn free_space() -> u64 {
    rustix::fs::statvfs(SCRATCH).map_or(0, |fs| fs.f_bfree * fs.f_frsize)
}

/// How many processes the kernel has killed for the cgroup's memory limit.
pub fn oom_kills() -> u64 {
    cgroup::OOM_COUNTERS_INSIDE.iter().map(|path| cgroup::oom_kills(Path::new(path))).sum()
}

impl Process {
    pub fn read_again(&self) -> Option<Self> {
        Self::read(self.pid, self.folder.clone())
    }

    /// Whether a thread sleeps where no signal but SIGKILL wakes it, as the caller of `vfork` does.
    pub fn has_blocked_thread(&self) -> bool {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        threads.any(|thread| stat_fields(&thread.path()).is_some_and(|fields| fields.starts_with(" D")))
    }

    fn read(pid: Pid, folder: PathBuf) -> Option<Self> {
        let fields = stat_fields(&folder)?;
        let fields: Vec<_> = fields.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let ticks: u64 = (if pid.is_init() { 16..=17 } else { 14..=17 }).filter_map(field).sum();
        let mut process = Self {
            pid,
            parent: Pid::from_raw(field(4)? as i32),
            thread: folder.file_name()?.to_str()?.parse().ok().and_then(Pid::from_raw)?,
            mapped: field(23)?,
            threads: if pid.is_init() { 0 } else { field(20)? },
            cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
            resident: field(24)? * rustix::param::page_size() as u64,
            folder,
        };
        // Once the first thread has exited, only the others show the memory.
        if fields[0] == "Z" && process.threads > 1 {
            let threads = fs::read_dir(process.folder.join("task")).into_iter().flatten().flatten();
            let mut others =
                threads.filter(|thread| Some(&*thread.file_name()) != process.folder.file_name());
            if let Some(living) = others.find_map(|thread| Self::read(pid, thread.path())) {
                process = Self { cpu: process.cpu, ..living };
            }
        }
        Some(process)
    }
}

/// Returns the fields from the third on. The name comes before them, in brackets, and can hold anything.
fn stat_fields(folder: &Path) -> Option<String> {
    let stat = fs::read(folder.join("stat")).ok()?;
    Some(String::from_utf8_lossy(stat.rsplit(|byte| *byte == b')').next()?).into())
}
