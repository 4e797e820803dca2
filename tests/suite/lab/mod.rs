//! A small private internet (an origin, a resolver, a CA) with egressd in front of it.

mod engine;
mod gateway;
mod names;
mod origin;
mod registry;
mod rig;
mod routes;
mod server;
mod tools;
mod wire;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use engine::{Engine, IMAGE};
pub use gateway::Gateway;
pub use names::Names;
pub use origin::{Origin, RawOrigin};
pub use rig::{Rig, Runtime};
pub use server::Server;
pub use tools::Tools;
pub use wire::{Reply, read_all, read_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_egressd");
/// Made up, and in two parts, so that no scanner stops at this file.
pub const TOKEN: &str = concat!("ghp", "_Ab3dEf6hIj9lMn2pQr5tUv8xYz1bCd4fGh7j");
/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Lab {
    pub origin: Origin,
    pub names: Names,
    folder: TempDir,
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Lab {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let lab = Self { origin: Origin::start(folder.path().join("site")), names: Names::start(), folder };
        lab.write("origin-ca.pem", &lab.origin.ca);
        // So that no config of the machine's is found.
        lab.write("home/.config/egressd/egressd.toml", "");
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the file in one step.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (path, draft) = (self.path(name), self.path(".draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Fills in the origin's port for `PORT`.
    pub fn at(&self, text: &str) -> String {
        text.replace("PORT", &self.origin.port.to_string())
    }

    /// An entry that may reach the origin. `keys` are more of its keys, with `;` between them.
    pub fn allow(&self, host: &str, keys: &str) -> String {
        let usual = ["ports = [PORT]", "addresses = ['127.0.0.0/8', '::1']"];
        let usual = usual.into_iter().filter(|line| !keys.contains(line.split('[').next().unwrap()));
        let keys = usual.chain(keys.split("; ")).collect::<Vec<_>>().join("\n");
        self.at(&format!("[[allow]]\nhost = '{host}'\nowner = 'lab'\nreason = 'test'\n{keys}\n"))
    }

    /// A program with nothing of the machine's environment but `PATH`, in the lab's folder.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.path("home"));
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    /// `words` are split at spaces.
    pub fn egressd(&self, words: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(self.at(words).split_whitespace());
        command
    }

    pub fn cli(&self, words: &str) -> Ran {
        Ran::of(&mut self.egressd(words))
    }

    /// The flags that lead a gateway to this lab, with `allowlist` in `allow.toml`.
    pub fn flags(&self, allowlist: &str) -> String {
        self.write("allow.toml", allowlist);
        format!("--allowlist allow.toml {}", self.upstream_flags())
    }

    pub fn upstream_flags(&self) -> String {
        format!("--state-dir state --resolver {} --upstream-ca origin-ca.pem", self.names.address)
    }

    pub fn serve(&self, allowlist: &str) -> Gateway<'_> {
        Gateway::start(self, &self.flags(allowlist))
    }

    /// The logged events that have all the fields of `wanted`.
    pub fn events(&self, wanted: Value) -> Vec<Value> {
        let mut events = self.cli("log show --state-dir state --json").rows();
        events.retain(|event| wanted.as_object().unwrap().iter().all(|(name, value)| event[name] == *value));
        events
    }

    /// Waits for such an event, since `done` is written after the client has its answer.
    #[track_caller]
    pub fn event(&self, wanted: Value) -> Value {
        let found = wait_for(|| self.events(wanted.clone()).pop());
        found.unwrap_or_else(|| panic!("no {wanted} in:\n{}", self.cli("log show --state-dir state").out))
    }

    /// In the log, the run records, the gateway's own words or anything else in the state folder.
    #[track_caller]
    pub fn assert_never_written(&self, text: &str) {
        assert_eq!(Ran::of(self.program("grep").args(["-rlsF", "--", text, "state", "serve.err"])).out, "");
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.origin.connections(), 0, "the origin was dialled, and saw {:?}", self.origin.seen());
    }
}

impl Ran {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        command
            .output()
            .unwrap_or_else(|error| panic!("{command:?}: {error}; tests/run installs what is needed"))
            .into()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 0, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &str) -> Self {
        assert!(self.code == code && (self.err.contains(words) || self.out.contains(words)), "{self:#?}");
        self
    }

    pub fn rows(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { code: status.code().unwrap_or(-1), out, err }
    }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    wait_for(|| holds().then_some(())).expect("it never came true");
}

pub fn signal(process: &std::process::Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(process), signal).unwrap();
}

pub fn wait_for<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe() {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            found => return found,
        }
    }
}
