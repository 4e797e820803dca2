//! Container engines of the tests' own, each started once and gone with the test process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use super::{Ran, eventually};

/// BusyBox, with the machine's curl and perl. It has no /etc, no /tmp and no users.
pub const IMAGE: &str = "localhost/lab:1";

const TOOLS: &str =
    "mkdir bin && cp /bin/busybox bin && for name in $(bin/busybox --list | grep -vx busybox); do
    ln -s busybox bin/$name; done; add /usr/bin/curl /usr/bin/git /usr/bin/perl
    mkdir -p usr/share/git-core/templates";
/// Copies programs with their libraries.
const ADD: &str =
    "add() { cp -L --parents \"$@\" $(ldd \"$@\" | grep -o '/[^ :]* (' | tr -d '(' | sort -u) .; }";

pub struct Engine {
    process: Child,
    folder: PathBuf,
}

impl Engine {
    pub fn docker() -> &'static Self {
        static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::start("docker"));
        &ENGINE
    }

    pub fn podman() -> &'static Self {
        static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::start("podman"));
        &ENGINE
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("socket")
    }

    pub fn url(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// The words that run a command where the engine sees its mounts.
    pub fn beside(&self, folder: &Path) -> [String; 3] {
        [
            "nsenter".into(),
            format!("--mount=/proc/{}/ns/mnt", self.process.id()),
            format!("--wdns={}", folder.display()),
        ]
    }

    /// `words` are for the `docker` command, split at spaces.
    pub fn cli(&self, words: &str) -> Ran {
        Ran::of(Command::new("docker").args(["--host", &self.url()]).args(words.split_whitespace()))
    }

    /// `script` fills an empty folder, and `changes` are Dockerfile lines.
    pub fn import(&self, name: &str, script: &str, changes: &[&str]) {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("{ADD}; mkdir -m 755 root; cd root; {script}; tar -cf ../image.tar .");
        Ran::of(Command::new("sh").args(["-ec", &script]).current_dir(&folder)).ok();
        let mut import = Command::new("docker");
        import
            .args(["--host", &self.url(), "import"])
            .args(changes.iter().flat_map(|line| ["--change", line]));
        Ran::of(import.arg(folder.path().join("image.tar")).arg(name)).ok();
    }

    pub fn import_with_tools(&self, name: &str, script: &str, changes: &[&str]) {
        self.import(name, &format!("{TOOLS}; {script}"), changes);
    }

    /// One that no other test uses, and that ends when it is dropped.
    pub fn start(kind: &str) -> Self {
        assert!(rustix::process::geteuid().is_root(), "a container engine needs root; tests/run uses sudo");
        let folder = tempfile::tempdir().unwrap().keep();
        let log = File::create(folder.join("log")).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engine"));
        command.arg(kind).arg(&folder).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        let engine = Self { process: command.spawn().unwrap(), folder };
        let started = std::panic::catch_unwind(|| eventually(|| engine.cli("ps").code == 0));
        assert!(
            started.is_ok(),
            "{kind} did not start:\n{:?}",
            fs::read_to_string(engine.folder.join("log"))
        );
        engine.import_with_tools(IMAGE, ":", &[]);
        engine
    }
}
