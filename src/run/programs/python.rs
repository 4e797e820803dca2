//! What a Python program needs: its virtualenv, the Python that this was made with, or the user's own packages.

use std::path::{Path, PathBuf};

use super::Found;
use crate::os;
use crate::run::project::user_home;

const CONFIG: &str = "pyvenv.cfg";

/// The virtualenv that has this file or link in its `bin`.
pub fn virtualenv_of(program: &Path) -> Option<&Path> {
    let root = program.parent().filter(|folder| folder.ends_with("bin"))?.parent()?;
    is_virtualenv(root).then_some(root)
}

/// The virtualenvs at the usual places in a project. A link there is not followed.
pub fn project_virtualenvs(project: &Path) -> Vec<PathBuf> {
    let folders = [".venv", "venv"].map(|name| project.join(name));
    folders.into_iter().filter(|folder| !folder.is_symlink() && is_virtualenv(folder)).collect()
}

/// The real Pythons that a virtualenv names, by its link and in its config.
pub fn base_interpreters(virtualenv: &Path) -> Vec<PathBuf> {
    let config = os::read_text(&virtualenv.join(CONFIG)).unwrap_or_default();
    let home = config.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home");
    let in_home =
        home.map(|(_, folder)| Path::new(folder.trim()).join("python3")).filter(|path| path.is_absolute());
    // The config must name the Python itself, and not another virtualenv, which would be shown for it.
    let in_home =
        in_home.filter(|path| os::links_on_the_way(path).iter().all(|link| virtualenv_of(link).is_none()));
    let named = [virtualenv.join("bin/python")].into_iter().chain(in_home);
    named.filter(|path| path.canonicalize().is_ok_and(|file| is_interpreter(&file))).collect()
}

/// Whether this canonical file is a Python with its standard library beside it.
pub fn is_interpreter(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let prefix = file.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent);
    (name.starts_with("python") || name.starts_with("pypy"))
        && prefix.is_some_and(|prefix| libraries(prefix).any(|library| library.join("os.py").is_file()))
}

/// Shows the packages of `pip install --user` for a script that it installed. The sandbox has another home, so a
/// `.pth` file there leads Python to them.
pub fn add_user_site(script: &Path, found: &mut Found) {
    let Some(home) =
        user_home().filter(|home| script.parent() == home.join(".local/bin").canonicalize().ok().as_deref())
    else {
        return;
    };
    for packages in libraries(&home.join(".local")).map(|library| library.join("site-packages")) {
        if let (Ok(real), Ok(within_home)) = (packages.canonicalize(), packages.strip_prefix(&home)) {
            found.home_files.push((within_home.join("host-packages.pth"), format!("{}\n", real.display())));
            found.mounts.insert(real);
        }
    }
}

/// The config is a regular file, so that reading it cannot block or lead elsewhere.
fn is_virtualenv(folder: &Path) -> bool {
    folder.join(CONFIG).symlink_metadata().is_ok_and(|config| config.is_file())
}

/// The folders such as `lib/python3.12` beneath a prefix.
pub fn libraries(prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("py")).map(|entry| entry.path())
}
