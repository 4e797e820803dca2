//! A lab with one way of running `egressd run` in it.

use std::fs;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::{BINARY, Engine, IMAGE, Lab, Ran, eventually, read_until};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Bwrap,
    /// bubblewrap, as a user who can make no cgroup.
    Unprivileged,
    Docker,
    Podman,
    Gvisor,
}

pub struct Rig {
    pub runtime: Runtime,
    pub image: &'static str,
    lab: Lab,
}

impl Rig {
    pub const SOME_USER: u32 = 12345;

    pub fn new(runtime: Runtime) -> Self {
        let rig = Self { runtime, image: IMAGE, lab: Lab::new() };
        fs::create_dir(rig.path("tmp")).unwrap();
        rig.write("allow.toml", "");
        if runtime == Runtime::Unprivileged {
            // By another process: a file that this one is writing is busy for whatever it forks meanwhile.
            Ran::of(rig.program("cp").args([BINARY, "egressd"])).ok();
        }
        rig
    }

    pub fn engine(&self) -> Option<&'static Engine> {
        match self.runtime {
            Runtime::Bwrap | Runtime::Unprivileged => None,
            Runtime::Docker | Runtime::Gvisor => Some(Engine::docker()),
            Runtime::Podman => Some(Engine::podman()),
        }
    }

    /// `egressd run`, up to its flags.
    pub fn launcher(&self) -> Command {
        self.launcher_of("run")
    }

    /// `egressd run`, started from one of the lab's folders.
    pub fn launcher_in(&self, folder: &str) -> Command {
        let mut command = self.egressd_in(folder, "run");
        command.args(self.runtime_flags());
        command
    }

    /// The same for `mcp`, which has its flags.
    pub fn launcher_of(&self, word: &str) -> Command {
        let mut command = self.egressd_beside_engine(word);
        command.args(self.runtime_flags());
        command
    }

    fn runtime_flags(&self) -> Vec<&str> {
        let name = match self.runtime {
            Runtime::Bwrap | Runtime::Unprivileged => return Vec::new(),
            Runtime::Docker => "docker",
            Runtime::Podman => "podman",
            Runtime::Gvisor => "gvisor",
        };
        vec!["--runtime", name, "--image", self.image]
    }

    /// One of its commands, as this runtime's user.
    pub fn egressd_beside_engine(&self, word: &str) -> Command {
        self.egressd_in("", word)
    }

    fn egressd_in(&self, folder: &str, word: &str) -> Command {
        let mut command = match self.engine() {
            Some(engine) => {
                let [program, words @ ..] = engine.beside(&self.path(folder));
                let mut command = self.program(&program);
                command.args(words).args([BINARY, word]);
                command.env("DOCKER_HOST", engine.url()).env("CONTAINER_HOST", engine.url());
                command
            }
            None if self.runtime == Runtime::Bwrap => self.egressd(word),
            None => {
                let mut command = self.as_user(&self.path("egressd").to_string_lossy());
                command.arg(word);
                command
            }
        };
        command.env("TMPDIR", self.path("tmp")).current_dir(self.path(folder));
        command
    }

    /// A program of the host's, as this runtime's user. That user is first given the lab's files that are root's.
    pub fn as_user(&self, program: &str) -> Command {
        let mut command = self.program(program);
        if self.runtime == Runtime::Unprivileged {
            let owner = format!("{0}:{0}", Self::SOME_USER);
            // Its status is not asked, since a live run's files come and go.
            Ran::of(self.program("chown").args(["-hR", "--from=0", &owner, "."]));
            command.uid(Self::SOME_USER).gid(Self::SOME_USER);
        }
        command
    }

    /// Its policy is `allow.toml`.
    pub fn command(&self, flags: &str, script: &str) -> Command {
        let mut command = self.launcher();
        command.args(format!("--allowlist allow.toml {} {flags}", self.upstream_flags()).split_whitespace());
        // Only a test that is failing gets there.
        command.args(["--timeout", "50s"].into_iter().filter(|_| !flags.contains("--timeout")));
        command.args(["--", "sh", "-ec", &self.at(script)]);
        command
    }

    pub fn run(&self, flags: &str, script: &str) -> Ran {
        Ran::of(&mut self.command(flags, script))
    }

    /// As `run`, on a machine where the lab's `folder` is at `place`. Only the run sees that mount.
    pub fn run_with_mount(&self, (folder, place): (&str, &str), flags: &str, script: &str) -> Ran {
        let (run, mount) =
            (self.command(flags, script), format!("mount --bind {folder} {place} && exec \"$@\""));
        let mut command = self.program("unshare");
        command.args(["--mount", "sh", "-c", &mount, "sh"]).arg(run.get_program()).args(run.get_args());
        Ran::of(command.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?)))))
    }

    /// Returns once the script has printed "up".
    pub fn start(&self, flags: &str, script: &str) -> Child {
        Self::until_up(&mut self.command(flags, script))
    }

    pub fn until_up(command: &mut Command) -> Child {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        if catch_unwind(AssertUnwindSafe(|| read_until(child.stdout.as_mut().unwrap(), "up\n"))).is_err() {
            panic!("{:#?}", Ran::from(child.wait_with_output().unwrap()));
        }
        child
    }

    /// Of the last run.
    pub fn record(&self) -> Value {
        self.cli("runs show last --json --state-dir state").ok().rows().remove(0)
    }

    /// Whether the last run still has a folder, a mount, a cgroup, a container or a volume.
    pub fn has_leftovers(&self) -> bool {
        let name = format!("egressd-{}", self.record()["id"].as_str().unwrap());
        let in_engine = self.engine().is_some_and(|engine| {
            ["ps --all --format {{.Names}}", "volume ls --quiet"]
                .iter()
                .any(|list| engine.cli(list).ok().out.contains(&name))
        });
        let cgroups = Ran::of(self.program("find").args(["/sys/fs/cgroup", "-type", "d", "-name", &name]));
        in_engine || !cgroups.out.is_empty() || fs::read_dir(self.path("tmp")).unwrap().next().is_some()
    }

    pub fn await_no_leftovers(&self) {
        eventually(|| !self.has_leftovers());
    }
}

impl Deref for Rig {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}
