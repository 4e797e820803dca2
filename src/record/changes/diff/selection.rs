//! Which of a run's changes the paths of a request name.

use std::path::{Path, PathBuf};

use crate::record::changes::{FileChange, GitChange};

/// The paths that the user named. With none, every change is selected and no ignored folder is opened.
pub struct Selection<'a>(pub &'a [PathBuf]);

impl Selection<'_> {
    pub fn has_file(&self, change: &FileChange) -> bool {
        self.0.is_empty() || self.covering(&change.root, &change.path).next().is_some()
    }

    /// A repository's changes go by the name `.git`, as they do for `runs apply`.
    pub fn has_repository(&self, change: &GitChange) -> bool {
        self.0.is_empty() || self.covering(&change.work_tree, Path::new(".git")).next().is_some()
    }

    /// Whether the file is named by a path at or within its ignored folder, and not only by one above that.
    pub fn opens(&self, change: &FileChange, ignored_folder: &Path) -> bool {
        let folder = change.root.join(ignored_folder);
        self.covering(&change.root, &change.path).any(|named| named.starts_with(&folder))
    }

    /// The named paths that are at or above this one, made absolute.
    fn covering(&self, root: &Path, path: &Path) -> impl Iterator<Item = PathBuf> {
        let whole = root.join(path);
        self.0.iter().map(move |named| root.join(named)).filter(move |named| whole.starts_with(named))
    }
}
