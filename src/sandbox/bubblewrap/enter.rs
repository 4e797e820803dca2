//! The process between the launcher and bubblewrap. It makes the network namespace itself, because in one
//! of bubblewrap's making nothing could bind port 53.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::io::dup;
use rustix::mount::{MountFlags, mount};
use rustix::process::{self, DumpableBehavior, Gid, Uid};
use rustix::thread;
use serde::{Deserialize, Serialize};

use super::USER_ID;
use crate::os::{self, Channel};
use crate::sandbox::plan::SHARED_MEMORY;
use crate::sandbox::protocol::Report;
use crate::sandbox::{MADE_UP, Role, Share, cgroup};

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub bwrap: PathBuf,
    pub options: Vec<OsString>,
    /// This program, which the sandbox has no path to.
    pub program: PathBuf,
    pub entrances: Vec<PathBuf>,
    pub stand_in: Option<u32>,
    /// Folders to mount memory on. bubblewrap's own cannot limit the number of files.
    pub in_memory: Vec<Share>,
    pub room_in_memory: u64,
}

/// Becomes bubblewrap, or reports why it could not. It must be the process's only thread.
pub fn enter(channel: RawFd) -> io::Result<()> {
    let channel = os::adopt_inherited(channel)?;
    os::close_inherited_on_exec()?;
    let (for_init, channel) = (dup(&channel)?, Channel::new(channel.into()));
    let Err(fault) = become_bubblewrap(&channel.receive()?.0, &for_init);
    channel.send(&Report::Failed(fault))
}

fn become_bubblewrap(entry: &Entry, channel: &OwnedFd) -> Result<Infallible, String> {
    let step = |what: &'static str| move |error: io::Error| format!("cannot {what}: {error}");
    entry.entrances.iter().try_for_each(|file| cgroup::write(file, "0")).map_err(step("join a cgroup"))?;
    let program = File::open(&entry.program).and_then(|file| Ok(dup(file)?)).map_err(step("open egressd"))?;
    entry.stand_in.map_or(Ok(()), become_user).map_err(step("become the user nobody"))?;
    isolate()
        .map_err(|error| format!("cannot make a user and network namespace: {error}; {}", namespace_fix()))?;
    entry
        .in_memory
        .iter()
        .try_for_each(|place| mount_memory(place, entry.room_in_memory))
        .map_err(step("mount /tmp"))?;

    let mut bwrap = Command::new(&entry.bwrap);
    bwrap.args(&entry.options).arg("--").arg(format!("/proc/self/fd/{}", program.as_raw_fd()));
    bwrap.args(Role::Init.words()).arg(channel.as_raw_fd().to_string());
    Err(step("run bubblewrap")(bwrap.current_dir("/").exec()))
}

fn become_user(id: u32) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    // Or /proc/self would stay root's.
    Ok(process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

fn isolate() -> io::Result<()> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    os::unshare_namespaces()?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{USER_ID} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{USER_ID} {gid} 1"))?;
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    os::bring_up_loopback()?;
    os::add_local_route(MADE_UP)
}

fn mount_memory(place: &Share, size: u64) -> io::Result<()> {
    let options = CString::new(format!("size={size},nr_inodes={},mode=1777", size / 4096))?;
    let mut flags = MountFlags::NOSUID | MountFlags::NODEV;
    flags.set(MountFlags::NOEXEC, place.target == *SHARED_MEMORY);
    Ok(mount("tmpfs", &place.source, "tmpfs", flags, &*options)?)
}

fn namespace_fix() -> String {
    let switches = [
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("user.max_user_namespaces", "0", "15000"),
        ("user.max_net_namespaces", "0", "15000"),
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ];
    let is_set_to = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")))
            .is_ok_and(|found| found.trim() == value)
    };
    match switches.into_iter().find(|(name, off, _)| is_set_to(name, off)) {
        Some((name, _, on)) => format!("this system forbids them: allow them with `sudo sysctl -w {name}={on}`"),
        None => "user namespaces must be allowed: in a container, start it with `--security-opt seccomp=unconfined \
                 --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
            .into(),
    }
}
