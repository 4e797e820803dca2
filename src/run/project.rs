//! Finds the project that `egressd launch` was started in.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Error;
use crate::os::At;

/// The git repository that the current folder is in, or else that folder. It is never a whole home.
pub fn current_project() -> Result<PathBuf, Error> {
    let current = env::current_dir().at("find", Path::new("the current folder"))?;
    if holds_home(&current) || current.parent().is_none() {
        return Err(Error::NoProject(current.display().to_string()));
    }
    Ok(repository_of(&current).unwrap_or(&current).into())
}

/// The nearest folder at or above this canonical path that has a `.git`, unless that is the home.
pub(super) fn repository_of(path: &Path) -> Option<&Path> {
    // Anyone can make a `.git` in a shared folder such as /tmp.
    let is_shared = |folder: &Path| folder.metadata().is_ok_and(|folder| folder.mode() & libc::S_ISVTX != 0);
    let mut folders = path.ancestors().take_while(|folder| !holds_home(folder) && !is_shared(folder));
    folders.find(|folder| folder.join(".git").symlink_metadata().is_ok())
}

/// Whether this canonical path is the user's home, or a folder above it.
pub(super) fn holds_home(folder: &Path) -> bool {
    user_home().is_some_and(|home| home.starts_with(folder))
}

/// The canonical path of the user's home.
pub(super) fn user_home() -> Option<PathBuf> {
    env::home_dir()?.canonicalize().ok()
}
