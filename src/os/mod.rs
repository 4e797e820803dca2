//! The operating system, and the only module that may use `unsafe`.

mod file;
#[cfg(target_os = "linux")]
mod linux;
mod scarce;
mod sharded;
mod slow_lock;
mod socket;
mod text;

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, getrlimit, getuid, setrlimit};

pub use file::{
    At, FileError, absolute, create_private_dir, links_on_the_way, lock_dir, replace_file, set_mode,
    swap_file, unnamed_file,
};
#[cfg(target_os = "linux")]
pub use linux::*;
pub use scarce::{Places, Share, Shares};
pub use sharded::{SHARDS, Sharded};
pub use slow_lock::SlowLock;
pub use socket::{connect_unix, has_hung_up, is_local, listen, listen_unix, reset_on_close, tune_tcp};
pub use text::read_text;

pub const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// A text that is different after each start of the machine.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// The person at the keyboard, as far as the environment tells.
pub fn user_name() -> String {
    let uid = getuid().as_raw().to_string();
    let from_passwd = || {
        let passwd = std::fs::read_to_string("/etc/passwd").ok()?;
        let line = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid))?;
        line.split(':').next().map(String::from)
    };
    let from_env = ["SUDO_USER", "USER"].iter().filter_map(|name| std::env::var(name).ok());
    from_env.filter(|name| !name.is_empty()).chain(from_passwd()).next().unwrap_or(format!("uid {uid}"))
}

pub fn open_file_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// The usual soft limit of 1,024 descriptors is 500 tunnels.
pub fn raise_open_file_limit() -> std::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // macOS has no hard limit, and refuses more than this.
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum })?)
}

/// A relative `PATH` entry is skipped: an agent may have written there.
pub fn find_program(name: &str) -> Option<PathBuf> {
    find_program_outside(name, &[])
}

/// Skips what lies in one of these canonical folders, or is reached through a link in one.
pub fn find_program_outside(name: &str, untrusted: &[PathBuf]) -> Option<PathBuf> {
    let is_trusted = |program: &PathBuf| {
        let mut steps = links_on_the_way(program).into_iter().chain(program.canonicalize());
        !steps.any(|step| untrusted.iter().any(|folder| step.starts_with(folder)))
    };
    let folders = std::env::var_os("PATH").unwrap_or(SEARCH_PATH.into());
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    std::env::split_paths(&folders)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(|path| is_program(path) && is_trusted(path))
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

/// Returns the SHA-256 and the size of what it wrote, or None as soon as there is more than `limit` to read.
pub fn copy_and_hash(
    mut from: impl Read,
    mut to: impl Write,
    limit: u64,
) -> io::Result<Option<(String, u64)>> {
    let mut digest = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    let mut buffer = vec![0; 128 << 10];
    let mut size = 0;
    loop {
        let read = from.read(&mut buffer)?;
        size += read as u64;
        if read == 0 {
            return Ok(Some((hex::encode(digest.finish()), size)));
        } else if size > limit {
            return Ok(None);
        }
        digest.update(&buffer[..read]);
        to.write_all(&buffer[..read])?;
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("AWS-LC aborts sooner than return without entropy");
    bytes
}

/// The innermost error says what happened; the ones around it only say where.
pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}

pub fn wait_for(file: &impl AsFd, readiness: PollFlags) -> std::io::Result<PollFlags> {
    let mut waiting = [PollFd::new(file, readiness)];
    rustix::io::retry_on_intr(|| poll(&mut waiting, None))?;
    Ok(waiting[0].revents())
}
