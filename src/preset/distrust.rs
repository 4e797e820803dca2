//! The places that an agent can write, and that a package manager must therefore neither read nor run from.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::os;

pub struct Distrust(Vec<PathBuf>);

impl Distrust {
    /// Adds the project that the user is in, which may be the workspace of an earlier run, or a pull request.
    pub fn new(named: &[PathBuf]) -> Self {
        let here = env::current_dir().unwrap_or_default();
        let is_the_machines = |folder: &Path| home().starts_with(folder) || folder == "/etc";
        let project = here.ancestors().find(|folder| folder.join(".git").exists());
        let folders =
            named.iter().map(PathBuf::as_path).chain(project.filter(|folder| !is_the_machines(folder)));
        Self(folders.flat_map(|path| [os::absolute(path), resolved(path)]).collect())
    }

    pub fn spares(&self, path: &Path) -> bool {
        let resolved = resolved(path);
        !self.0.iter().any(|folder| path.starts_with(folder) || resolved.starts_with(folder))
    }

    /// Returns the first program of this name on the `PATH` that no agent can have written.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        let folders = env::var_os("PATH").unwrap_or(os::SEARCH_PATH.into());
        let folders = env::split_paths(&folders).filter(|folder| self.spares_programs_in(folder));
        folders.map(|folder| folder.join(name)).find(|path| path.is_file() && self.spares(path))
    }

    /// For what a package manager cannot do without. A relative path is in the home.
    pub fn insist_on(&self, path: impl AsRef<Path>) -> Result<PathBuf, String> {
        let path = home().join(path);
        if !self.spares(&path) || self.0.iter().any(|folder| folder.starts_with(&path)) {
            return Err(format!(
                "it would read {}, which overlaps the workspace or a writable mount",
                path.display()
            ));
        }
        Ok(path)
    }

    /// This process's, but for those that lead there.
    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let folders = env::var_os("PATH").unwrap_or(os::SEARCH_PATH.into());
        let folders = env::split_paths(&folders).filter(|folder| self.spares_programs_in(folder));
        let search_path = ("PATH".into(), env::join_paths(folders).unwrap_or_default());
        env::vars_os().filter(|(name, value)| self.spares_variable(name, value)).chain([search_path])
    }

    /// The words before a command that make those places look empty to it. An interpreter has more ways to find code
    /// than can be listed, such as the `.pth` of an editable install.
    pub fn veil(&self) -> Result<Vec<OsString>, String> {
        let mut places: Vec<_> = self.0.iter().flat_map(|path| path.canonicalize()).collect();
        places.sort();
        places.dedup_by(|path, folder| path.starts_with(folder));
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let fault = "hiding the workspace from it takes a working bubblewrap";
        let bubblewrap = os::find_program("bwrap").filter(|program| self.spares(program)).ok_or(fault)?;
        let mut words = vec![bubblewrap.into_os_string()];
        words.extend(["--dev-bind", "/", "/", "--die-with-parent"].map(OsString::from));
        for place in places {
            let cover: &[_] = if place.is_dir() { &["--tmpfs"] } else { &["--ro-bind", "/dev/null"] };
            words.extend(cover.iter().map(OsString::from).chain([place.into()]));
        }
        let mut trial = Command::new(&words[0]);
        trial.args(&words[1..]).arg("/bin/true").env_clear().current_dir("/").stdin(Stdio::null());
        trial.output().is_ok_and(|output| output.status.success()).then_some(words).ok_or(fault.into())
    }

    fn spares_variable(&self, name: &OsStr, value: &OsStr) -> bool {
        // `npm run` and `npx` export the settings of the project's .npmrc.
        let is_from_project =
            name.as_encoded_bytes().starts_with(b"npm_config_") && env::var_os("npm_command").is_some();
        let value = value.to_string_lossy();
        let mut paths = value.split([':', '=', ' ']).chain([&*value]).filter(|word| word.starts_with('/'));
        !is_from_project && paths.all(|path| self.spares(path.as_ref()))
    }

    /// A project's own programs are not trusted even where it has no repository.
    fn spares_programs_in(&self, folder: &Path) -> bool {
        let is_a_projects =
            folder.with_file_name("pyvenv.cfg").exists() || folder.ends_with("node_modules/.bin");
        let is_here = env::current_dir().is_ok_and(|here| resolved(folder).starts_with(here));
        folder.is_absolute() && self.spares(folder) && !(is_a_projects && is_here)
    }
}

fn home() -> PathBuf {
    env::home_dir().unwrap_or("/".into())
}

/// With the links followed, as far as the path exists.
fn resolved(path: &Path) -> PathBuf {
    let path = os::absolute(path);
    let found = path
        .ancestors()
        .find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    found.unwrap_or(path)
}
