//! Control groups for a sandbox, in either version, and only ever beneath the launcher's own.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::Folder;
use super::plan::{Held, Limits};
use crate::os::{FileError, set_mode};

/// Where bubblewrap is told to show it, and where engines show each version's.
pub const OOM_COUNTERS_INSIDE: [&str; 3] =
    ["/run/memory.events", "/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
/// In microseconds.
pub const CPU_PERIOD: u64 = 100_000;

#[derive(Default)]
pub struct Groups {
    pub held: Held,
    /// A process joins by writing 0 to each.
    pub entrances: Vec<PathBuf>,
    pub oom_counter: Option<PathBuf>,
}

impl Groups {
    /// Makes those that this user may.
    pub fn make(limits: &Limits, folder: &mut Folder) -> Result<Self, FileError> {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let (memberships, mounts) = (read("/proc/self/cgroup"), read("/proc/self/mountinfo"));
        let parents = ["memory", "cpu", "pids"].map(|name| Parent::find(name, &memberships, &mounts));
        let name = folder.name();
        folder.leave(|left| {
            left.cgroups = parents.iter().flatten().map(|parent| parent.path.join(&name)).collect()
        })?;

        let mut groups = Self::default();
        let [memory, cpus, pids] = parents.map(|parent| {
            let parent = parent?;
            let group = parent.make_child(&name, limits).ok()?;
            // Moving one thread by way of `tasks` spares the kernel a pause of many milliseconds.
            groups.entrances.push(group.join(if parent.is_unified { "cgroup.procs" } else { "tasks" }));
            Some(group.join(if parent.is_unified { "memory.events" } else { "memory.oom_control" }))
        });
        groups.entrances.dedup();
        groups.held = Held { memory: memory.is_some(), cpus: cpus.is_some(), pids: pids.is_some() };
        groups.oom_counter = memory;
        Ok(groups)
    }
}

pub fn oom_kills(counter: &Path) -> u64 {
    let counts = fs::read_to_string(counter).unwrap_or_default();
    counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

pub fn cpu_quota(limits: &Limits) -> u64 {
    (limits.cpus * CPU_PERIOD as f64) as u64
}

/// The launcher's own group, for one controller.
#[derive(Debug, PartialEq)]
struct Parent {
    controller: &'static str,
    path: PathBuf,
    is_unified: bool,
}

impl Parent {
    fn find(controller: &'static str, memberships: &str, mounts: &str) -> Option<Self> {
        let has = |list: &str| list.split(',').any(|name| name == controller);
        let memberships = || memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (list, own) = memberships()
            .find(|(list, _)| has(list))
            .or_else(|| memberships().find(|(list, _)| list.is_empty()))?;
        let is_unified = list.is_empty();
        let path = mounts.lines().rev().find_map(|line| {
            let (place, system) = line.split_once(" - ")?;
            let (place, system): (Vec<_>, Vec<_>) = (place.split(' ').collect(), system.split(' ').collect());
            let is_right = if is_unified {
                system[0] == "cgroup2"
            } else {
                system[0] == "cgroup" && has(system.get(2)?)
            };
            let beneath = Path::new(own)
                .strip_prefix(place.get(3)?)
                .ok()
                .filter(|_| is_right && !own.contains(".."))?;
            Some(Path::new(place.get(4)?).join(beneath))
        })?;
        Some(Self { controller, path, is_unified })
    }

    fn make_child(&self, name: &str, limits: &Limits) -> io::Result<PathBuf> {
        if self.is_unified {
            self.hand_down()?;
        }
        let group = self.path.join(name);
        if !group.exists() {
            fs::create_dir(&group).and_then(|()| set_mode(&group, 0o755))?;
        }
        let set = |file, value: &dyn ToString| write(&group.join(file), &value.to_string());
        match (self.controller, self.is_unified) {
            ("memory", true) => set("memory.max", &limits.memory).map(|()| drop(set("memory.swap.max", &0))),
            ("memory", false) => set("memory.limit_in_bytes", &limits.memory).map(|()| {
                drop((set("memory.memsw.limit_in_bytes", &limits.memory), set("memory.swappiness", &0)))
            }),
            ("cpu", true) => set("cpu.max", &format!("{} {CPU_PERIOD}", cpu_quota(limits))),
            ("cpu", false) => set("cpu.cfs_quota_us", &cpu_quota(limits)),
            _ => set("pids.max", &limits.pids_ceiling()),
        }?;
        Ok(group)
    }

    /// In version 2, only the root and a group with no processes of its own can give its children a controller.
    fn hand_down(&self) -> io::Result<()> {
        let lists_it = |file| {
            fs::read_to_string(self.path.join(file))
                .map(|list| list.split_whitespace().any(|name| name == self.controller))
        };
        if !lists_it("cgroup.controllers")? {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let members = fs::read_to_string(self.path.join("cgroup.procs"))?;
        if self.path.join("cgroup.type").exists() && !members.is_empty() {
            if !members.lines().all(is_this_process_or_its_child) {
                return Err(io::ErrorKind::ResourceBusy.into());
            }
            let leaf = self.path.join("launcher");
            fs::create_dir_all(&leaf)?;
            members.lines().try_for_each(|pid| write(&leaf.join("cgroup.procs"), pid))?;
        }
        write(&self.path.join("cgroup.subtree_control"), &format!("+{}", self.controller))
    }
}

fn is_this_process_or_its_child(pid: &str) -> bool {
    let own = std::process::id().to_string();
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    pid == own
        || status.lines().any(|line| line.strip_prefix("PPid:").is_some_and(|parent| parent.trim() == own))
}

/// Never creates the file, so that a folder which is no cgroup cannot pass for one.
pub fn write(path: &Path, value: &str) -> io::Result<()> {
    io::Write::write_all(&mut fs::File::options().write(true).open(path)?, value.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_launchers_own_group_is_found_in_either_version_or_not_at_all() {
        let unified = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        let split = "31 23 0:27 /docker/c1 /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
                     32 23 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset";
        for (memberships, mounts, expected) in [
            ("0::/user.slice/a:b.scope", unified, Some(("/sys/fs/cgroup/user.slice/a:b.scope", true))),
            (
                "3:cpuset:/x\n2:cpu,cpuacct:/docker/c1/job\n0::/",
                split,
                Some(("/sys/fs/cgroup/cpu,cpuacct/job", false)),
            ),
            ("2:cpu,cpuacct:/elsewhere", split, None),
            ("0::/../outside", unified, None),
            ("0::/", split, None),
        ] {
            let expected = expected.map(|(path, is_unified)| Parent {
                controller: "cpu",
                path: path.into(),
                is_unified,
            });
            assert_eq!(Parent::find("cpu", memberships, mounts), expected, "{memberships}");
        }
    }
}
