//! A writable folder: what lands, what is held back or hidden, and what can be undone.

mod files;
mod git;
mod hiding;
mod holding;
mod random;
mod restoring;

use std::io::Write;
use std::ops::Deref;
use std::process::Child;

use crate::lab::{Ran, Rig, Runtime, read_until, wait_for};

/// A rig whose folder `work` is a repository with one commit, of the file `a`.
pub struct Project<'a> {
    rig: &'a Rig,
}

/// A run that does what it is told, one command after another.
pub struct Session {
    pub launcher: Child,
}

/// An ordinary user, for whom file modes count.
fn user() -> Rig {
    Rig::new(Runtime::Unprivileged)
}

impl<'a> Project<'a> {
    /// `setup` runs on the host, in the repository.
    pub fn new(rig: &'a Rig, setup: &str) -> Self {
        let config = "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n\
                      [protocol \"file\"]\nallow = always\n[advice]\ndetachedHead = false\n";
        rig.write("home/.gitconfig", config);
        rig.write("work/a", "a\n");
        let project = Self { rig };
        project.host(&format!("git init -q; git add a; git commit -qm one; {setup}"));
        project
    }

    /// Runs a script in `work` on the host, as the rig's user, and returns its output.
    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        let mut command = self.rig.as_user("sh");
        Ran::of(command.args(["-ec", script]).current_dir(self.path("work"))).ok().out
    }

    #[track_caller]
    pub fn await_on_host(&self, script: &str, expected: &str) {
        await_text(|| self.host(&format!("({script}) 2>&1 || true")), expected);
    }

    #[track_caller]
    pub fn inside(&self, flags: &str, script: &str) -> Ran {
        self.rig.run(&with_workspace(flags), script).ok()
    }

    pub fn session(&self, flags: &str) -> Session {
        let script = r#"echo up; while read -r line; do (set +e; eval "$line") </dev/null 2>&1 || true; echo @done; done"#;
        Session { launcher: self.rig.start(&with_workspace(flags), script) }
    }

    /// `egressd runs`, from the top of the project.
    pub fn runs(&self, words: &str) -> Ran {
        let mut command = self.rig.egressd_beside_engine("runs");
        command.args(words.split(' ')).arg("--state-dir").arg(self.path("state"));
        Ran::of(&mut command)
    }

    /// Each file with its mode and content, and each link and folder, but for git's own.
    pub fn files(&self) -> String {
        self.host(LIST_FILES)
    }
}

const LIST_FILES: &str = r"find . -name .git -prune -o -printf '%p %y %m %l\n' | sort; grep -r --exclude-dir=.git --exclude=.git '' . | sort";

#[track_caller]
fn await_text(mut read: impl FnMut() -> String, expected: &str) {
    if wait_for(|| (read() == expected).then_some(())).is_none() {
        assert_eq!(read(), expected);
    }
}

fn with_workspace(flags: &str) -> String {
    let workspace = if flags.contains("--workspace") { "" } else { "--workspace work --writable" };
    format!("{workspace} {flags}")
}

impl Deref for Project<'_> {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        self.rig
    }
}

impl Session {
    /// Returns the command's output and errors.
    pub fn run(&mut self, command: &str) -> String {
        writeln!(self.launcher.stdin.as_mut().unwrap(), "{}", command.replace('\n', " ")).unwrap();
        read_until(self.launcher.stdout.as_mut().unwrap(), "@done\n").replace("@done\n", "")
    }

    #[track_caller]
    pub fn await_output(&mut self, command: &str, expected: &str) {
        await_text(|| self.run(command), expected);
    }

    pub fn end(self) -> Ran {
        self.launcher.wait_with_output().unwrap().into()
    }

    pub fn kill(mut self) {
        self.launcher.kill().unwrap();
        self.launcher.wait().unwrap();
    }
}
