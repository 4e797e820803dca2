//! The operating system, and the only module that may use `unsafe`.

mod file;
#[allow(unsafe_code)]
mod isolate;
mod socket;
mod text;

use rustix::process::{Resource, Rlimit, getrlimit, getuid, setrlimit};

pub use file::{At, FileError, create_private_dir, lock_dir, replace_file};
pub use isolate::{adopt_inherited, bring_up_loopback, close_inherited_on_exec, unshare_user_and_network};
pub use socket::{is_local, listen, reset_on_close, tune_tcp};
pub use text::read_text;

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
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

/// The usual soft limit of 1,024 descriptors is 500 tunnels.
pub fn raise_open_file_limit() -> std::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("AWS-LC aborts sooner than return without entropy");
    bytes
}
