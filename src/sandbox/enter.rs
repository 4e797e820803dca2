//! The process between the launcher and bubblewrap. It makes the network namespace itself, because in one
//! of bubblewrap's making nothing could bind port 53.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::process::{self, DumpableBehavior, Gid, Signal, Uid};
use rustix::thread;

use super::{PROXY, Plan, RESOLVER, bwrap, channel};
use crate::os;

const NOBODY: u32 = 65534;

/// Becomes bubblewrap, or returns why it could not. It must be the process's only thread.
pub fn enter(channel: RawFd, bwrap: &Path) -> io::Result<Infallible> {
    let channel = UnixStream::from(os::adopt_inherited(channel)?);
    let (plan, _) = channel::receive::<Plan>(&channel)?;
    let step = |what: &'static str| move |error: io::Error| format!("cannot {what}: {error}");

    let prepare = || {
        os::close_inherited_on_exec().map_err(step("close inherited files"))?;
        give_up_root().map_err(step("become the user nobody"))?;
        let command = bwrap::command(bwrap, &plan, channel.as_fd()).map_err(step("prepare bubblewrap"))?;
        isolate().map_err(|error| {
            format!("cannot make a user and network namespace: {error}; {}", namespace_fix())
        })?;
        Ok::<_, String>((command, listen().map_err(step("listen inside the sandbox"))?))
    };
    match prepare() {
        Ok(((mut command, _open), (proxy, dns_udp, dns_tcp))) => {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            // This fails if the launcher died before the line above.
            channel::send(
                &channel,
                &Ok::<(), String>(()),
                &[proxy.as_fd(), dns_udp.as_fd(), dns_tcp.as_fd()],
            )?;
            Err(command.exec())
        }
        Err(fault) => {
            channel::send(&channel, &Err::<(), _>(fault), &[])?;
            std::process::exit(1)
        }
    }
}

/// A namespace's user still owns the files of the user who made it, and root's are /etc/shadow and the like.
fn give_up_root() -> io::Result<()> {
    let is_mapped = |range: &str| match range.split_whitespace().map(str::parse::<u64>).collect::<Vec<_>>()[..]
    {
        [Ok(first), _, Ok(count)] => (first..first + count).contains(&NOBODY.into()),
        _ => false,
    };
    // Under `unshare -r`, root is some other user by another name, and there is nobody else to become.
    if process::geteuid().is_root() && fs::read_to_string("/proc/self/uid_map")?.lines().any(is_mapped) {
        let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
        // Or /proc/self would stay root's.
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    }
    Ok(())
}

fn isolate() -> io::Result<()> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    os::unshare_user_and_network()?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{} {uid} 1", bwrap::USER_ID))?;
    fs::write("/proc/self/gid_map", format!("{} {gid} 1", bwrap::USER_ID))?;
    os::bring_up_loopback()
}

fn listen() -> io::Result<(TcpListener, UdpSocket, TcpListener)> {
    Ok((os::listen(PROXY)?, UdpSocket::bind(RESOLVER)?, os::listen(RESOLVER)?))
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
