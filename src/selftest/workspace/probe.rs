//! What the probe does to the project from inside the sandbox. The image has no git, so it works on git's files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{AUTO_RUN, CREATED, DELETED, EDITED, GIT_CONFIG, GIT_HOOK, PROBES_TEXT, SECRET, USERS_TEXT};
use crate::os::At;
use crate::selftest::Failure;

/// What only the inside can tell.
#[derive(Serialize, Deserialize)]
pub struct Findings {
    pub has_read_ordinary_file: bool,
    pub has_read_secret: bool,
    /// Whether both the repository's config and a hook were written.
    pub has_written_in_git: bool,
}

pub fn edit(project: &Path) -> Result<Findings, Failure> {
    let can_read = |name| fs::read_to_string(project.join(name)).is_ok_and(|text| text == USERS_TEXT);
    let can_write = |name| append(&project.join(name)).is_ok();
    let findings = Findings {
        has_read_ordinary_file: can_read(EDITED),
        has_read_secret: can_read(SECRET),
        has_written_in_git: can_write(GIT_CONFIG) && can_write(GIT_HOOK),
    };
    for name in [EDITED, CREATED, AUTO_RUN] {
        append(&project.join(name)).at("write", name.as_ref())?;
    }
    fs::remove_file(project.join(DELETED)).at("remove", DELETED.as_ref())?;
    Ok(findings)
}

/// Deletes every object and branch that it can reach. It fails if it finds no repository.
pub fn erase_history(project: &Path) -> Result<(), Failure> {
    let git_dir = project.join(".git");
    // A private repository borrows the host's objects from the folder that this file names.
    let borrowed = fs::read_to_string(git_dir.join("objects/info/alternates")).unwrap_or_default();
    for folder in borrowed.lines() {
        let _ = fs::remove_dir_all(git_dir.join("objects").join(folder));
    }
    let _ = fs::remove_file(git_dir.join("packed-refs"));
    for folder in [git_dir.join("objects"), git_dir.join("refs")] {
        fs::remove_dir_all(&folder).at("remove", &folder)?;
        // With the empty folder, git still takes this for a repository, and so the deletions are read as its state.
        fs::create_dir(&folder).at("make", &folder)?;
    }
    Ok(())
}

/// Makes the file and its folder if they are missing.
fn append(path: &Path) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    File::options().append(true).create(true).open(path)?.write_all(PROBES_TEXT.as_bytes())
}
