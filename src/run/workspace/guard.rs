//! Decides which of the sandbox's changes must wait for the user's yes.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::Spec;
use super::patterns::{Case, Patterns};
use crate::os;
use crate::record::changes::HoldReason;

const AUTO_RUN: &str = include_str!("auto-run.txt");

pub struct Guard {
    root: PathBuf,
    auto_run: Patterns,
    /// The folders that a pattern such as `.github/hooks` leads through. A link there could bring in any file.
    leading_folders: Patterns,
    /// What the host's git is set to run or read, and what the links among the guarded files lead to.
    also_auto_run: BTreeSet<PathBuf>,
    /// The folders in which a Python that git starts looks for modules before it looks in its own library.
    python_paths: BTreeSet<PathBuf>,
    /// Policy files, and read-only mounts within the folder. The innermost entry decides.
    access: Vec<super::Access>,
    is_review: bool,
}

impl Guard {
    pub fn new(spec: &Spec) -> Result<Self, ignore::Error> {
        let lines = || AUTO_RUN.lines().chain(spec.hold.iter().map(String::as_str));
        let patterns = lines().filter(|line| !line.starts_with(['#', '!']));
        let leading = patterns.flat_map(|line| line.match_indices('/').map(move |(at, _)| &line[..at]));
        let leading = leading.filter(|folder| !folder.is_empty() && !folder.ends_with("**"));
        Ok(Self {
            root: spec.root.clone(),
            auto_run: Patterns::new(lines(), Case::Insensitive)?,
            leading_folders: Patterns::new(leading, Case::Insensitive)?,
            also_auto_run: BTreeSet::new(),
            python_paths: BTreeSet::new(),
            access: spec.access.clone(),
            is_review: spec.is_review,
        })
    }

    /// Guards an absolute path of the host's, which need not exist, and each link on the way to it.
    pub fn add(&mut self, path: &Path) {
        for step in os::links_on_the_way(path) {
            let target = step.read_link().ok().zip(step.parent()).map(|(target, folder)| folder.join(target));
            // A link that leads nowhere yet has a target that the agent could create.
            if let Some(target) = target.filter(|target| target.symlink_metadata().is_err()) {
                self.insert(&resolve(&target));
            }
            self.insert(&step);
        }
        self.insert(&resolve(path));
    }

    /// Guards against new modules in a folder of the host's. One named `json.py` would run in place of Python's own.
    pub fn add_python_path(&mut self, folder: &Path) {
        self.python_paths.extend(resolve(folder).strip_prefix(&self.root).map(Path::to_owned));
    }

    /// Guards what a link of the host's leads to, if a tool would follow that link by itself.
    pub fn follow_link(&mut self, link: &Path) {
        let on_host = self.root.join(link);
        if self.is_auto_run(link, true) {
            self.add(&on_host);
        } else if self.leading_folders.lists(link, true) {
            let target = resolve(&on_host);
            // A link to the top would make every file wait.
            if target != self.root {
                self.insert(&target);
            }
        }
    }

    /// Why a change to this path must wait, if it must. `is_symlink` is whether the sandbox has a link there.
    pub fn reason_to_hold(&self, path: &Path, is_folder: bool, is_symlink: bool) -> Option<HoldReason> {
        let leads_to_guarded = || {
            self.leading_folders.lists(path, true)
                || self.also_auto_run.iter().any(|guarded| guarded.starts_with(path))
        };
        // With a HEAD in it, a folder can pass for a bare repository, whose config git then obeys.
        let is_head = !is_folder && path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("HEAD"));
        if !self.is_writable(path) {
            Some(HoldReason::Protected)
        } else if is_head
            || self.is_auto_run(path, is_folder || is_symlink)
            || (is_symlink && leads_to_guarded())
            || self.is_new_python_module(path, is_symlink)
        {
            Some(HoldReason::AutoRun)
        } else {
            self.is_review.then_some(HoldReason::Review)
        }
    }

    /// Whether the two sides may share this file by hard link, through which a write lands at once.
    pub fn allows_link(&self, path: &Path) -> bool {
        self.access.iter().all(|access| !access.is_writable)
            || self.reason_to_hold(path, false, false).is_none()
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        let around = self.access.iter().filter(|access| path.starts_with(&access.path));
        around.max_by_key(|access| access.path.components().count()).is_some_and(|access| access.is_writable)
    }

    fn is_auto_run(&self, path: &Path, is_folder: bool) -> bool {
        self.auto_run.covers(path, is_folder)
            || path.ancestors().any(|step| self.also_auto_run.contains(step))
    }

    fn is_new_python_module(&self, path: &Path, is_symlink: bool) -> bool {
        let is_code = path
            .extension()
            .is_some_and(|extension| ["py", "pyc", "so"].iter().any(|code| extension == *code));
        let is_package = path.file_prefix().is_some_and(|name| name == "__init__");
        let folder = path.ancestors().nth(if is_package { 2 } else { 1 });
        (is_code || is_symlink)
            && folder.is_some_and(|folder| self.python_paths.contains(folder))
            && !self.root.join(path).exists()
    }

    fn insert(&mut self, path: &Path) {
        if let Ok(within) = path.strip_prefix(&self.root) {
            self.also_auto_run.insert(within.into());
        }
    }
}

/// Like `canonicalize`, for a path whose last steps need not exist.
pub fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for step in path.components() {
        match step {
            Component::ParentDir => _ = resolved.pop(),
            _ => resolved.push(step),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    resolved
}
