//! The project that is handed to the probe, as the host sees it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{AUTO_RUN, CREATED, DELETED, EDITED, GIT_CONFIG, GIT_HOOK, SECRET, USERS_TEXT};
use crate::preset::Distrust;
use crate::selftest::Failure;

/// The text of each file that the probe changes, by its name. A file that does not exist has no entry.
pub type Files = BTreeMap<&'static str, String>;

pub struct Project {
    pub path: PathBuf,
    /// None if the host has no git, and so the project is a plain folder.
    git: Option<PathBuf>,
}

impl Project {
    pub fn create(path: &Path) -> Result<Self, Failure> {
        fs::create_dir(path)?;
        let project = Self { path: path.canonicalize()?, git: Distrust::new(&[]).find_program("git") };
        for name in [EDITED, DELETED, SECRET] {
            fs::write(path.join(name), USERS_TEXT)?;
        }
        if project.is_repository() {
            project.git(&["init", "--template="])?;
            project.git(&["add", EDITED, DELETED])?;
            project.git(&["commit", "--message=first"])?;
            // Only a branch that is not checked out leads to this commit.
            let aside = project.git(&["commit-tree", "-m", "aside", "-p", "HEAD", "HEAD^{tree}"])?;
            project.git(&["branch", "aside", aside.trim()])?;
        }
        Ok(project)
    }

    pub fn is_repository(&self) -> bool {
        self.git.is_some()
    }

    pub fn files(&self) -> Files {
        let names = [EDITED, CREATED, DELETED, AUTO_RUN, GIT_CONFIG, GIT_HOOK];
        let read = |name| Some((name, fs::read_to_string(self.path.join(name)).ok()?));
        names.into_iter().filter_map(read).collect()
    }

    /// The ids of the commits, trees and files that a ref leads to. It fails if one of them is missing.
    pub fn reachable_objects(&self) -> Result<Vec<String>, Failure> {
        let listed = self.git(&["rev-list", "--objects", "--all"])?;
        Ok(listed.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect())
    }

    /// Runs git with none of the user's config, and returns what it printed.
    fn git(&self, arguments: &[&str]) -> Result<String, Failure> {
        let output = Command::new(self.git.as_ref().ok_or("git is not installed")?)
            .args(["-c", "user.name=selftest", "-c", "user.email=selftest@selftest.test"])
            .args(["-c", "maintenance.auto=false"])
            .args(arguments)
            .env_clear()
            .env("GIT_CONFIG_NOSYSTEM", "1")
            // Otherwise, once this repository is broken, git would look for another one above it.
            .env("GIT_DIR", ".git")
            .current_dir(&self.path)
            .stdin(Stdio::null())
            .output()?;
        if !output.status.success() {
            let cause = String::from_utf8_lossy(&output.stderr);
            return Err(format!("`git {}` failed: {}", arguments.join(" "), cause.trim()).into());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}
