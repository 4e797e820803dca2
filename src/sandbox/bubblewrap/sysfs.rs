//! The part of `/sys` that programs read to size themselves: the processors, and the run's limits.

use std::path::{Path, PathBuf};

use crate::os::FileError;
use crate::sandbox::cgroup::{CPU_PERIOD, cpu_quota};
use crate::sandbox::{Folder, Limits, Share};

/// The rest of `/sys` names the host's devices, network cards and firmware.
const FROM_THE_HOST: [&str; 3] =
    ["/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage"];

pub fn mounts(limits: &Limits, folder: &Folder) -> Result<Vec<Share>, FileError> {
    let mut mounts = vec![Share {
        source: write_limits(limits, folder)?,
        target: "/sys/fs/cgroup".into(),
        writable: false,
    }];
    for path in FROM_THE_HOST.into_iter().map(Path::new).filter(|path| path.exists()) {
        mounts.push(Share { source: path.into(), target: path.into(), writable: false });
    }
    Ok(mounts)
}

/// Writes the limits as either version of cgroups shows them. They are plain files, so that they are there
/// when the watchdog holds the limits too.
fn write_limits(limits: &Limits, folder: &Folder) -> Result<PathBuf, FileError> {
    let root = folder.make_dir("cgroup")?;
    folder.make_dir("cgroup/cpu")?;
    folder.make_dir("cgroup/memory")?;
    let quota = cpu_quota(limits);
    let files = [
        ("cgroup.controllers", "cpu memory pids".to_owned()),
        ("cpu.max", format!("{quota} {CPU_PERIOD}")),
        ("memory.max", limits.memory.to_string()),
        ("memory.high", "max".to_owned()),
        ("pids.max", limits.pids.to_string()),
        ("cpu/cpu.cfs_quota_us", quota.to_string()),
        ("cpu/cpu.cfs_period_us", CPU_PERIOD.to_string()),
        ("memory/memory.limit_in_bytes", limits.memory.to_string()),
        ("memory/memory.soft_limit_in_bytes", limits.memory.to_string()),
    ];
    for (name, value) in files {
        folder.write(&format!("cgroup/{name}"), value + "\n")?;
    }
    Ok(root)
}
