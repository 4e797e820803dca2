//! Adds a journal's lines up to what the run changed, what still waits, and what an undo would reverse.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::{Entry, FileChange, GitChange, GitPart, GitUpdate, HeldChange, Version};

type AreAlike<'a> = dyn Fn(&Version, &Version) -> bool + 'a;

#[derive(Default)]
pub struct History {
    /// What the run and `runs apply` did to the user's folders.
    pub landed: ChangeSet,
    /// What the next `runs undo` reverses. After an undo, that is the undo's own work.
    pub undoable: ChangeSet,
    /// The changes that wait for `runs apply`, in the order of their paths.
    pub held: Vec<HeldChange>,
    pub held_git: Vec<GitChange>,
    pub is_undone: bool,
}

#[derive(Default)]
pub struct ChangeSet {
    /// In the order of their paths. A path comes several times, oldest first, if the user changed it in between.
    pub files: Vec<FileChange>,
    pub git: Vec<GitChange>,
}

/// Joins each change with the one before it, if it begins where that one ended.
#[derive(Default)]
struct Joiner {
    files: BTreeMap<PathBuf, Vec<FileChange>>,
    git: BTreeMap<PathBuf, JoinedRepository>,
}

#[derive(Default)]
struct JoinedRepository {
    work_tree: PathBuf,
    updates: BTreeMap<(GitPart, String), GitUpdate>,
}

impl History {
    /// A change between two versions that are alike, such as an edit that was taken back, is left out.
    pub(super) fn new(entries: Vec<Entry>, are_alike: &AreAlike) -> Self {
        let changes_nothing = |change: &FileChange| are_alike(&change.before, &change.after);
        let mut landed = Joiner::default();
        let mut undoable = Joiner::default();
        let mut held = BTreeMap::new();
        let mut held_git = BTreeMap::new();
        let mut is_undone = false;
        let mut is_within_undo = false;
        for entry in entries {
            if !is_within_undo {
                landed.add(&entry, are_alike);
            }
            undoable.add(&entry, are_alike);
            match entry {
                Entry::Held(change) => _ = held.insert(change.change.host_path(), change),
                Entry::Released { path } => _ = held.remove(&path),
                Entry::HeldGit(change) => _ = held_git.insert(change.git_dir.clone(), change),
                Entry::ReleasedGit { git_dir } => _ = held_git.remove(&git_dir),
                Entry::Apply => is_within_undo = false,
                Entry::Undo => {
                    undoable = Joiner::default();
                    is_undone = !is_undone;
                    is_within_undo = true;
                }
                Entry::Start { .. } | Entry::File(_) | Entry::Git(_) => {}
            }
        }
        Self {
            landed: landed.finish(changes_nothing),
            undoable: undoable.finish(changes_nothing),
            held: held.into_values().filter(|held| !changes_nothing(&held.change)).collect(),
            held_git: held_git.into_values().collect(),
            is_undone,
        }
    }
}

impl ChangeSet {
    /// How many files and links were changed.
    pub fn count_files(&self) -> u64 {
        let files = self.files.iter().filter(|change| !change.is_only_a_folder());
        files.map(FileChange::host_path).collect::<BTreeSet<_>>().len() as u64
    }
}

impl Joiner {
    fn add(&mut self, entry: &Entry, are_alike: &AreAlike) {
        match entry {
            Entry::File(change) => self.add_file(change, are_alike),
            Entry::Git(change) => self.add_git(change),
            _ => {}
        }
    }

    fn add_file(&mut self, change: &FileChange, are_alike: &AreAlike) {
        let changes = self.files.entry(change.host_path()).or_default();
        match changes.last_mut() {
            Some(last) if are_alike(&last.after, &change.before) => last.after = change.after.clone(),
            _ => changes.push(change.clone()),
        }
    }

    fn add_git(&mut self, change: &GitChange) {
        let repository = self.git.entry(change.git_dir.clone()).or_default();
        repository.work_tree.clone_from(&change.work_tree);
        for update in &change.updates {
            let key = (update.part, update.name.clone());
            match repository.updates.get_mut(&key) {
                Some(last) if last.after == update.before => last.after.clone_from(&update.after),
                _ => _ = repository.updates.insert(key, update.clone()),
            }
        }
    }

    fn finish(self, changes_nothing: impl Fn(&FileChange) -> bool) -> ChangeSet {
        let files = self.files.into_values().flatten().filter(|change| !changes_nothing(change)).collect();
        let mut git = Vec::new();
        for (git_dir, JoinedRepository { work_tree, updates }) in self.git {
            let updates: Vec<_> =
                updates.into_values().filter(|update| update.before != update.after).collect();
            if !updates.is_empty() {
                git.push(GitChange { git_dir, work_tree, updates, pack: None });
            }
        }
        ChangeSet { files, git }
    }
}
