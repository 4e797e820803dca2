//! The folders in which an earlier run may have written, and so may have left a link for this one to follow.

use std::path::{Path, PathBuf};

use super::project::repository_of;
use crate::os;
use crate::sandbox::Plan;

/// This run's workspace and writable mounts. Any git repository counts too, since it may have been another run's.
pub struct Untrusted(Vec<PathBuf>);

impl Untrusted {
    pub fn of(plan: &Plan) -> Self {
        Self(plan.untrusted_folders())
    }

    /// Whether this canonical path lies in one of this run's own such folders.
    pub fn is_in_run(&self, path: &Path) -> bool {
        self.0.iter().any(|folder| path.starts_with(folder))
    }

    /// The untrusted folder that this canonical path lies in.
    pub fn folder_of<'a>(&'a self, path: &'a Path) -> Option<&'a Path> {
        let of_run = self.0.iter().find(|folder| path.starts_with(folder));
        of_run.map(PathBuf::as_path).or_else(|| repository_of(path.parent()?))
    }

    /// A link on the way to this path that lies in an untrusted folder, and leads out of it.
    pub fn escaping_link(&self, path: &Path) -> Option<PathBuf> {
        os::links_on_the_way(path).into_iter().find(|link| {
            self.folder_of(link)
                .is_some_and(|folder| !link.canonicalize().is_ok_and(|target| target.starts_with(folder)))
        })
    }
}
