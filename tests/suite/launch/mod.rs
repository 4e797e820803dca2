//! `egressd launch`, and the programs and logins that a run takes from the user's machine.

mod agents;
mod home;
mod logins;
mod programs;
mod recipes;

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::Value;

use crate::lab::{Ran, Rig, Runtime, Server, Tools};

const API_KEY: &str = "sk-made-up-Hn4Rk8Wd2Yc6Tg0Mq5Vb9Xj3";
const PROVIDERS: [&str; 6] = [
    "api.anthropic.com",
    "platform.claude.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "c.test",
];
/// A recipe whose agent is a shell, so that a test can say exactly what the agent does.
const SHELL_RECIPE: &str = "[recipes.shell]\ncommand = ['sh', '-ec']\n";

/// An ordinary user's machine: a home with a git repository in it, and an environment with nothing of this machine's.
struct Developer(Rig);

impl Developer {
    fn new() -> Self {
        Self::on(Runtime::Unprivileged)
    }

    fn on(runtime: Runtime) -> Self {
        let developer = Self(Rig::new(runtime));
        developer.configure(SHELL_RECIPE);
        developer.write(
            "home/.gitconfig",
            "[user]\nname = Developer\nemail = developer@example.com\n[safe]\ndirectory = *",
        );
        developer.write("home/project/greeting.txt", "hello\n");
        developer.git("init -q");
        developer.git("add .");
        developer.git("commit -qm Begin");
        developer
    }

    /// Writes the user's config, which leads to the lab's servers.
    fn configure(&self, more: &str) {
        let config = format!(
            "state_dir = '{}'\nresolver = '{}'\nupstream_ca = '{}'\nallow = 'c.test'\nallow_address = '127.0.0.0/8'\n{more}",
            self.path("state").display(),
            self.names.address,
            self.path("origin-ca.pem").display(),
        );
        self.write("home/.config/egressd/egressd.toml", config);
    }

    fn git(&self, words: &str) -> String {
        Ran::of(self.program("git").args(["-C", "home/project"]).args(words.split(' '))).ok().out
    }

    /// One of egressd's commands, in the project, with `~/.local/bin` on the PATH.
    fn in_project(&self, word: &str) -> Command {
        let mut command = self.launcher_of(word);
        let path = format!("{}:/usr/bin:/bin", self.path("home/.local/bin").display());
        command.current_dir(self.path("home/project")).env("PATH", path);
        command
    }

    /// `flags` are split at spaces, and begin with the recipe's name.
    fn launch(&self, flags: &str, arguments: &[&str]) -> Command {
        let mut command = self.in_project("launch");
        command.args(flags.split_whitespace()).args(["--timeout", "150s", "--"]).args(arguments);
        command
    }

    fn shell(&self, flags: &str, script: &str) -> Ran {
        Ran::of(&mut self.launch(&format!("shell {flags}"), &[script]))
    }

    fn write_program(&self, name: &str, text: &str) {
        fs::set_permissions(self.write(name, text), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// `target` is as the link has it.
    fn link(&self, name: &str, target: impl AsRef<std::path::Path>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        symlink(target, self.path(name)).unwrap();
    }

    /// Puts a shell script in the place of a built-in recipe's agent.
    fn fake_agent(&self, name: &str, script: &str) {
        self.write_program(&format!("home/.local/bin/{name}"), &format!("#!/bin/sh\n{script}\n"));
    }

    /// The presets name port 443, so each test's mock has a loopback address of its own.
    fn start_provider(&self) -> Server<'_> {
        let [high, low] = self.origin.port.to_be_bytes();
        let address = format!("127.44.{high}.{low}");
        for host in PROVIDERS {
            self.names.set(host, &address);
        }
        self.write("origin.pem", &self.origin.identity);
        self.write("requests.jsonl", "");
        let mut python = self.program(&Tools::python().path("python"));
        Server::start(self, python.args(["-c", include_str!("provider.py"), &address, API_KEY]))
    }

    /// The requests that reached the mock, at paths with this ending.
    fn received(&self, ending: &str) -> Vec<Value> {
        let log = self.read("requests.jsonl");
        let requests = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        requests.filter(|request| request["path"].as_str().unwrap().ends_with(ending)).collect()
    }
}

impl Deref for Developer {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}
