//! Finds the folders that make up one of the host's repositories.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// All its paths are canonical.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// The top of the work tree, or `git_dir` for a bare repository.
    pub work_tree: PathBuf,
    /// What belongs to this work tree alone, such as HEAD and the index.
    pub git_dir: PathBuf,
    /// What all linked worktrees share, such as objects, refs and config.
    pub common_dir: PathBuf,
}

impl Layout {
    /// Follows the `.git` of a work tree, which is a file in a linked worktree or a submodule.
    pub fn of_work_tree(work_tree: &Path) -> io::Result<Self> {
        let dot_git = work_tree.join(".git");
        let git_dir = if dot_git.is_file() {
            let text = fs::read_to_string(&dot_git)?;
            work_tree.join(named_git_dir(&text).ok_or(io::Error::other("it does not name a repository"))?)
        } else {
            dot_git
        };
        Ok(Self { work_tree: work_tree.into(), ..Self::of_git_dir(&git_dir.canonicalize()?)? })
    }

    pub fn of_git_dir(git_dir: &Path) -> io::Result<Self> {
        if !is_git_dir(git_dir) {
            return Err(io::Error::other("it is not a repository"));
        }
        let common = fs::read_to_string(git_dir.join("commondir")).unwrap_or_default();
        let common_dir = git_dir.join(common.trim_end()).canonicalize()?;
        Ok(Self { work_tree: git_dir.into(), git_dir: git_dir.into(), common_dir })
    }

    /// Whether the repository knows of this work tree. A `.git` file that came with a download could name any.
    pub fn is_acknowledged(&self, core_worktree: Option<&str>) -> bool {
        let linked = fs::read_to_string(self.git_dir.join("gitdir")).ok();
        let linked = linked.map(|path| self.git_dir.join(path.trim_end()).with_file_name(""));
        let mut named = linked.into_iter().chain(core_worktree.map(|path| self.git_dir.join(path)));
        self.git_dir.starts_with(&self.work_tree)
            || named.any(|path| path.canonicalize().is_ok_and(|path| path == self.work_tree))
    }

    /// The other folders of objects that this repository borrows from, as after `git clone --reference`.
    pub fn alternates(&self) -> Vec<PathBuf> {
        let mut folders = vec![self.common_dir.join("objects")];
        let mut next = 0;
        while let Some(folder) = folders.get(next).cloned() {
            let listed = fs::read_to_string(folder.join("info/alternates")).unwrap_or_default();
            for other in listed.lines().flat_map(|line| folder.join(line).canonicalize()) {
                if other.ends_with("objects") && !folders.contains(&other) {
                    folders.push(other);
                }
            }
            next += 1;
        }
        folders.split_off(1)
    }
}

pub fn is_git_dir(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}

/// The path in a `.git` file.
pub fn named_git_dir(text: &str) -> Option<&str> {
    text.strip_prefix("gitdir:").map(str::trim)
}
