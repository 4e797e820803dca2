//! The gateway under faults and floods, and at its limits. `tests/faults` runs these at full size.

mod agent;
mod crowds;
mod descriptors;
mod disk;
mod floods;
mod frames;
mod gauge;
mod kills;
mod limits;
mod load;
mod lookups;
mod reloads;
mod soak;
mod stalls;

use std::net::TcpListener;
use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::lab::{BINARY, Gateway, Lab};

fn size<T>(quick: T, full: T) -> T {
    if std::env::var_os("FULL_SIZE").is_some() { full } else { quick }
}

/// What an `Agent` needs.
fn allowlist(lab: &Lab) -> String {
    let entries = [
        ("a.test", ""),
        ("h1.test", ""),
        ("c.test", "mode = 'tunnel'"),
        ("*.raw.test", "wildcard = true; mode = 'tcp'"),
    ];
    entries.map(|(host, keys)| lab.allow(host, keys)).concat()
}

/// Of the binary that `EGRESSD` names, if it is set.
fn serve_command(lab: &Lab, more_entries: &str) -> Command {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let mut command = lab.program(&std::env::var("EGRESSD").unwrap_or(BINARY.into()));
    command.arg("serve").args(lab.flags(&(allowlist(lab) + more_entries)).split(' '));
    command.args(["--listen", "--dns-listen", "--admin-listen"].map(|flag| format!("{flag}=127.0.0.1:0")));
    command
}

fn serve<'a>(lab: &'a Lab, more_entries: &str) -> Gateway<'a> {
    Gateway::of(lab, &mut serve_command(lab, more_entries))
}

/// An origin whose kernel takes connections that nobody reads or answers, until it is dropped.
struct Stalled {
    _listener: TcpListener,
    port: u16,
}

impl Stalled {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, 4096).unwrap();
        Self { port: listener.local_addr().unwrap().port(), _listener: listener }
    }

    /// It is `stalled.test`, and `tcp.stalled.test` in that mode.
    fn entries(&self, lab: &Lab) -> String {
        let ports = format!("ports = [{}]", self.port);
        lab.allow("stalled.test", &ports) + &lab.allow("tcp.stalled.test", &format!("{ports}; mode = 'tcp'"))
    }
}
