//! Adds a journal's lines up to what the run changed, what still waits, and what the last undo did.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use super::{Entry, FileChange, GitChange, GitPart, GitUpdate, HeldChange, Version};

type AreAlike<'a> = dyn Fn(&Version, &Version) -> bool + 'a;

#[derive(Default)]
pub struct History {
    /// What the run and `runs apply` did to the user's folders.
    pub landed: ChangeSet,
    /// What the last complete `runs undo` did.
    pub last_undo: ChangeSet,
    /// The changes that wait for `runs apply`, in the order of their paths.
    pub held: Vec<HeldChange>,
    pub held_git: Vec<GitChange>,
    pub is_undone: bool,
    /// Whether an undo was killed, or met a fault.
    pub has_unfinished_undo: bool,
}

#[derive(Default)]
pub struct ChangeSet {
    /// In the order of their paths. A path comes several times, oldest first, if the user changed it in between.
    pub files: Vec<FileChange>,
    /// A ref comes several times in a repository's updates, oldest first, if the user moved it in between.
    pub git: Vec<GitChange>,
}

/// Joins each change with the one before it, if it begins where that one ended. It also does if it begins where that
/// one began, which means that a kill came between that line and its change.
#[derive(Default)]
struct Joiner {
    files: BTreeMap<PathBuf, Vec<FileChange>>,
    /// The version that each path's last line began from.
    file_starts: HashMap<PathBuf, Version>,
    git: BTreeMap<PathBuf, JoinedRepository>,
}

#[derive(Default)]
struct JoinedRepository {
    work_tree: PathBuf,
    users_tips: BTreeSet<String>,
    updates: BTreeMap<(GitPart, String), Vec<GitUpdate>>,
    starts: BTreeMap<(GitPart, String), Option<String>>,
}

impl History {
    /// A change between two versions that are alike, such as an edit that was taken back, is left out.
    pub(super) fn new(entries: Vec<Entry>, are_alike: &AreAlike) -> Self {
        let changes_nothing = |change: &FileChange| are_alike(&change.before, &change.after);
        let mut landed = Joiner::default();
        let mut last_undo = Joiner::default();
        let mut unfinished_undo: Option<Joiner> = None;
        let mut held = BTreeMap::new();
        let mut held_git = BTreeMap::new();
        let mut is_undone = false;
        for entry in entries {
            unfinished_undo.as_mut().unwrap_or(&mut landed).add(&entry, are_alike);
            match entry {
                Entry::Held(change) => _ = held.insert(change.change.host_path(), change),
                Entry::Released { path } => _ = held.remove(&path),
                Entry::HeldGit(change) => _ = held_git.insert(change.git_dir.clone(), change),
                Entry::ReleasedGit { git_dir } => _ = held_git.remove(&git_dir),
                Entry::Undo => _ = unfinished_undo.get_or_insert_default(),
                Entry::Undone => {
                    last_undo = unfinished_undo.take().unwrap_or_default();
                    is_undone = !is_undone;
                }
                Entry::Start { .. } | Entry::Apply | Entry::File(_) | Entry::Git(_) => {}
            }
        }
        Self {
            landed: landed.finish(changes_nothing),
            last_undo: last_undo.finish(changes_nothing),
            held: held.into_values().filter(|held| !changes_nothing(&held.change)).collect(),
            held_git: held_git.into_values().collect(),
            is_undone,
            has_unfinished_undo: unfinished_undo.is_some(),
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
        let last_start = self.file_starts.insert(change.host_path(), change.before.clone());
        let is_repeat = || last_start.as_ref().is_some_and(|start| are_alike(start, &change.before));
        let changes = self.files.entry(change.host_path()).or_default();
        match changes.last_mut() {
            Some(last) if are_alike(&last.after, &change.before) || is_repeat() => {
                last.after = change.after.clone()
            }
            _ => changes.push(change.clone()),
        }
    }

    fn add_git(&mut self, change: &GitChange) {
        let repository = self.git.entry(change.git_dir.clone()).or_default();
        repository.work_tree.clone_from(&change.work_tree);
        repository.users_tips.extend(change.users_tips.iter().cloned());
        for update in &change.updates {
            let key = (update.part, update.name.clone());
            let is_repeat =
                repository.starts.insert(key.clone(), update.before.clone()).as_ref() == Some(&update.before);
            let updates = repository.updates.entry(key).or_default();
            match updates.last_mut() {
                Some(last) if last.after == update.before || is_repeat => {
                    last.after.clone_from(&update.after)
                }
                _ => updates.push(update.clone()),
            }
        }
    }

    fn finish(self, changes_nothing: impl Fn(&FileChange) -> bool) -> ChangeSet {
        let files = self.files.into_values().flatten().filter(|change| !changes_nothing(change)).collect();
        let mut git = Vec::new();
        for (git_dir, JoinedRepository { work_tree, users_tips, updates, .. }) in self.git {
            let updates: Vec<_> =
                updates.into_values().flatten().filter(|update| update.before != update.after).collect();
            if !updates.is_empty() {
                git.push(GitChange {
                    git_dir,
                    work_tree,
                    updates,
                    users_tips: users_tips.into_iter().collect(),
                    pack: None,
                });
            }
        }
        ChangeSet { files, git }
    }
}
