//! Finds what changed in a writable workspace, by looking before and after.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use crate::daemon::attach::FileChange;
use crate::os::{self, Locked};
use crate::sandbox::WORKSPACE;

const MAX_NAMED: usize = 10_000;
const MAX_WARNINGS: usize = 5;

pub struct Snapshot {
    root: PathBuf,
    files: HashMap<PathBuf, Stamp>,
}

#[derive(Default)]
pub struct Changes {
    pub count: u64,
    /// Files that can make git run a program, as the sandbox saw them.
    pub git_controls: Vec<String>,
    named: Vec<FileChange>,
    unnamed: BTreeMap<&'static str, u64>,
}

/// Inode, size and time of change, which no program can set back.
type Stamp = (u64, i64, i64, u64);

impl Snapshot {
    pub fn take(root: &Path) -> Self {
        let mut files = HashMap::new();
        look(root, |path, stamp| _ = files.insert(path.into(), stamp));
        Self { root: root.into(), files }
    }

    pub fn compare(mut self) -> Changes {
        let mut changes = Changes::default();
        look(&self.root, |path, stamp| match self.files.remove(path) {
            None => changes.add("created", path),
            Some(before) if before != stamp => changes.add("modified", path),
            Some(_) => {}
        });
        self.files.keys().for_each(|path| changes.add("deleted", path));
        changes
    }
}

impl Changes {
    pub fn events(&self) -> Vec<FileChange> {
        let counted = |(change, count): (&&str, &u64)| FileChange {
            change: (*change).into(),
            path: None,
            count: Some(*count),
        };
        let mut events = self.named.clone();
        events.sort_by(|one, other| one.path.cmp(&other.path));
        events.into_iter().chain(self.unnamed.iter().map(counted)).collect()
    }

    fn add(&mut self, change: &'static str, path: &Path) {
        let inside = Path::new(WORKSPACE).join(path).display().to_string();
        let is_warned_of = change != "deleted" && steers_git(path) && self.git_controls.len() < MAX_WARNINGS;
        self.git_controls.extend(is_warned_of.then(|| inside.clone()));
        self.count += 1;
        if self.named.len() < MAX_NAMED || is_warned_of {
            self.named.push(FileChange { change: change.into(), path: Some(inside), count: None });
        } else {
            *self.unnamed.entry(change).or_default() += 1;
        }
    }
}

/// A folder that cannot be looked into stands for all that it holds.
fn look(root: &Path, mut see: impl FnMut(&Path, Stamp)) {
    let _ = os::walk(root, Locked::Skip, |found| {
        let Some(file) = found.stat() else { return Ok(false) };
        let is_open = found.kind.is_dir() && !found.is_too_deep() && file.st_mode & 0o500 == 0o500;
        if !is_open {
            see(found.path, (file.st_ino, file.st_size, file.st_ctime, file.st_ctime_nsec));
        }
        Ok(is_open)
    });
}

/// Not every such file can be made read-only, since one that is absent cannot be mounted over.
fn steers_git(path: &Path) -> bool {
    let mut within = path.iter().skip_while(|name| *name != ".git").peekable();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if path.starts_with(".husky") || path.starts_with(".githooks") {
        return true;
    }
    within.peek().is_some()
        && (matches!(&*name, ".git" | "config" | "config.worktree" | "commondir" | "git-rebase-todo")
            || (within.any(|name| name == "hooks") && !name.ends_with(".sample")))
}
