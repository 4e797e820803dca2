//! Runs the host's git in such a way that it starts no other program.
//!
//! It is only ever pointed at the user's own repository, or at one that egressd has put together from checked files.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::thread;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::preset::Distrust;

const MAX_MEMORY: u64 = 4 << 30;
const MAX_CPU_SECONDS: u64 = 600;
const MAX_OUTPUT: u64 = 256 << 20;
/// These turn off hooks, the file system monitor, upkeep in the background, and fetches for a partial clone.
const SAFE_SETTINGS: [&str; 5] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.allow=never",
];
/// The variables that say where the user's own config is.
const CONFIG_VARIABLES: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

#[derive(Clone)]
pub struct Git {
    program: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

/// Git, pointed at one repository.
#[derive(Clone)]
pub struct Repo {
    git: Git,
    pub git_dir: PathBuf,
    /// The top of the work tree, or `git_dir` for a bare repository.
    pub work_tree: PathBuf,
}

impl Git {
    /// Finds a git that no agent can have written.
    pub fn find(untrusted: &[PathBuf]) -> io::Result<Self> {
        let distrust = Distrust::new(untrusted);
        let program = distrust.find_program("git").ok_or(io::Error::other("git is not installed"))?;
        let mut variables: Vec<_> = distrust.variables().filter(|(name, _)| name == "PATH").collect();
        variables.extend(CONFIG_VARIABLES.iter().filter_map(|name| Some((name.into(), env::var_os(name)?))));
        Ok(Self { program, variables })
    }

    pub fn at(&self, git_dir: &Path, work_tree: &Path) -> Repo {
        Repo { git: self.clone(), git_dir: git_dir.into(), work_tree: work_tree.into() }
    }
}

impl Repo {
    pub fn is_bare(&self) -> bool {
        self.git_dir == self.work_tree
    }

    pub fn text(&self, arguments: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments)?).trim_end().into())
    }

    pub fn run(&self, arguments: &[&str]) -> io::Result<Vec<u8>> {
        self.run_with(arguments, &[])
    }

    /// For the commands that answer "there is none" with the status 1.
    pub fn optional_text(&self, arguments: &[&str]) -> io::Result<Option<String>> {
        let output = execute(&mut self.command(arguments), &[])?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(String::from_utf8_lossy(&check(arguments, output)?).trim_end().into()))
    }

    pub fn run_with(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        check(arguments, execute(&mut self.command(arguments), input)?)
    }

    pub fn run_into(&self, arguments: &[&str], input: &[u8], output: File) -> io::Result<Vec<u8>> {
        check(arguments, execute(self.command(arguments).stdout(output), input)?)
    }

    pub fn run_from(&self, arguments: &[&str], input: File) -> io::Result<Vec<u8>> {
        check(arguments, execute(self.command(arguments).stdin(input), &[])?)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.git.program);
        command.env_clear().envs(self.git.variables.iter().cloned());
        command.env("GIT_DIR", &self.git_dir).env("GIT_OPTIONAL_LOCKS", "0").env("GIT_NO_LAZY_FETCH", "1");
        // A ref whose object is missing is then an error, and is not taken for a deleted one.
        command.env("GIT_REF_PARANOIA", "1").env("GIT_NO_REPLACE_OBJECTS", "1");
        command.args(SAFE_SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        if let Some(owner) = self.other_owner() {
            command.uid(owner.uid()).gid(owner.gid());
        }
        // In a group of its own, so that Ctrl-C does not leave a lock file behind.
        command.current_dir(&self.work_tree).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// As root, git runs as the repository's owner, who must be able to change its files afterwards.
    fn other_owner(&self) -> Option<std::fs::Metadata> {
        let owner = self.git_dir.metadata().ok().filter(|owner| owner.uid() != 0)?;
        let may_enter = |folder: &Path| {
            folder.metadata().is_ok_and(|folder| folder.uid() == owner.uid() || folder.mode() & 1 != 0)
        };
        let mut folders = self.git_dir.ancestors().chain(self.work_tree.ancestors());
        (rustix::process::geteuid().is_root() && folders.all(may_enter)).then_some(owner)
    }
}

/// Runs git within limits, since a small object of the agent's can stand for a huge one.
fn execute(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let mut child = command.spawn()?;
    for (resource, limit) in [(Resource::Data, MAX_MEMORY), (Resource::Cpu, MAX_CPU_SECONDS)] {
        // It fails if git has ended already, or if the user's own limit is lower.
        let _ = prlimit(
            Some(Pid::from_child(&child)),
            resource,
            Rlimit { current: Some(limit), maximum: Some(limit) },
        );
    }
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    thread::scope(|scope| {
        if let Some(mut stdin) = stdin.filter(|_| !input.is_empty()) {
            thread::Builder::new().spawn_scoped(scope, move || stdin.write_all(input))?;
        }
        let errors = thread::Builder::new().spawn_scoped(scope, || read_bounded(stderr))?;
        let stdout = read_bounded(stdout);
        let status = child.wait()?;
        Ok(Output {
            status,
            stdout: stdout?,
            stderr: errors.join().ok().and_then(Result::ok).unwrap_or_default(),
        })
    })
}

/// The pipe is closed afterwards, which ends a git that has more to say.
fn read_bounded(pipe: Option<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT + 1).read_to_end(&mut bytes)?;
    }
    if bytes.len() as u64 > MAX_OUTPUT {
        Err(io::Error::other("git's answer is over 256 MiB"))
    } else {
        Ok(bytes)
    }
}

fn check(arguments: &[&str], output: Output) -> io::Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    let is_cause = |line: &&str| line.starts_with("fatal:") || line.starts_with("error:");
    let cause: String = errors.lines().find(is_cause).unwrap_or(&errors).chars().take(300).collect();
    Err(io::Error::other(format!("`git {}` failed: {}", arguments.first().unwrap_or(&""), cause.trim())))
}
