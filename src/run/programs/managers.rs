//! Version managers put a shim on PATH, which needs the user's home to work. So the manager is asked for the real program.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::os;
use crate::run::untrusted::Untrusted;

/// Each answers `NAME which PROGRAM`.
struct Manager {
    name: &'static str,
    /// Its folder within the home, and the variable that moves it.
    root: &'static str,
    root_variable: &'static str,
    /// The folder of its shims, within its own.
    shims: &'static str,
}

const MANAGERS: [Manager; 7] = [
    Manager { name: "asdf", root: ".asdf", root_variable: "ASDF_DATA_DIR", shims: "shims" },
    Manager { name: "mise", root: ".local/share/mise", root_variable: "MISE_DATA_DIR", shims: "shims" },
    Manager { name: "nodenv", root: ".nodenv", root_variable: "NODENV_ROOT", shims: "shims" },
    Manager { name: "pyenv", root: ".pyenv", root_variable: "PYENV_ROOT", shims: "shims" },
    Manager { name: "rbenv", root: ".rbenv", root_variable: "RBENV_ROOT", shims: "shims" },
    Manager { name: "rustup", root: ".cargo", root_variable: "CARGO_HOME", shims: "bin" },
    Manager { name: "volta", root: ".volta", root_variable: "VOLTA_HOME", shims: "bin" },
];

/// Returns the program itself if it is no shim, and None for a shim that cannot be resolved.
pub fn resolve(program: &Path, untrusted: &Untrusted) -> Option<PathBuf> {
    if !is_shim(program) {
        return Some(program.into());
    }
    let folder = program.parent()?.canonicalize().ok()?;
    // Only a manager at its own place is run. One elsewhere on PATH could be a file that an agent wrote.
    let manager = MANAGERS
        .iter()
        .find(|manager| manager.root().is_some_and(|root| root.join(manager.shims) == folder))?;
    let own = manager.root()?.join("bin").join(manager.name).canonicalize().ok();
    let installed = || {
        let found = os::find_program(manager.name).filter(|path| untrusted.escaping_link(path).is_none())?;
        found.canonicalize().ok().filter(|file| untrusted.folder_of(file).is_none())
    };
    let executable = own.or_else(installed).filter(|file| !untrusted.is_in_run(file))?;

    // From /, so that no file of the project's can steer it, and with none of the project's folders on PATH.
    let mut which = Command::new(executable);
    which.arg("which").arg(program.file_name()?).current_dir("/").env("PATH", os::SEARCH_PATH);
    which.env_remove("PWD").env("RUSTUP_AUTO_INSTALL", "0").stdin(Stdio::null());
    let answer = which.output().ok().filter(|output| output.status.success())?;
    Some(PathBuf::from(String::from_utf8(answer.stdout).ok()?.trim())).filter(|path| path.is_absolute())
}

fn is_shim(program: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_same_as =
        |name: &str| !program.ends_with(name) && identity(&program.with_file_name(name)) == identity(program);
    program.parent().is_some_and(|folder| folder.ends_with("shims"))
        || is_same_as("rustup")
        || is_same_as("volta-shim")
}

impl Manager {
    fn root(&self) -> Option<PathBuf> {
        let root = env::var_os(self.root_variable)
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(self.root)));
        root?.canonicalize().ok()
    }
}
