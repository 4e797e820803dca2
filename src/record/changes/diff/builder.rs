//! Sorts a run's history into the sections of a diff, within the limits of the request.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;

use super::escape::quote_path;
use super::file::{Comparison, FileDiff, Omission};
use super::selection::Selection;
use super::{Diff, IgnoredFolder, Request, Section, git};
use crate::record::Record;
use crate::record::changes::{FileChange, GitChange, History, HoldReason, Journal};

pub struct Builder<'a> {
    journal: &'a Journal,
    record: &'a Record,
    request: &'a Request,
    selection: Selection<'a>,
    deadline: Option<Instant>,
    list_budget: Budget,
    patch_budget: Budget,
    has_cut_patch: bool,
    /// How many changes had no room even for their names.
    unlisted: usize,
    sections: Vec<Section>,
}

/// How many more bytes of JSON may be added.
struct Budget(usize);

impl<'a> Builder<'a> {
    pub fn new(journal: &'a Journal, record: &'a Record, request: &'a Request, began: Instant) -> Self {
        Self {
            journal,
            record,
            request,
            selection: Selection(&request.paths),
            deadline: request.max_time.map(|time| began + time),
            list_budget: Budget(request.max_size / 2),
            patch_budget: Budget(request.max_size / 2),
            has_cut_patch: false,
            unlisted: 0,
            sections: Vec::new(),
        }
    }

    /// The changes that wait are added first, so that no flood of other changes can use up their room.
    pub fn build(mut self, history: &History) -> Diff {
        let mut held: BTreeMap<(HoldReason, &Path), Vec<&FileChange>> = BTreeMap::new();
        for waiting in &history.held {
            held.entry((waiting.reason, &waiting.change.root)).or_default().push(&waiting.change);
        }
        let mut landed: BTreeMap<&Path, Vec<&FileChange>> = BTreeMap::new();
        for change in &history.landed.files {
            landed.entry(&change.root).or_default().push(change);
        }
        let roots: BTreeSet<_> = held.keys().map(|(_, root)| root).chain(landed.keys()).collect();
        let writable_mounts = self.record.mounts.iter().filter(|mount| mount.writable).count();
        let names_folders = roots.len() > 1 || writable_mounts > 1;

        for ((reason, root), changes) in held {
            self.add_files(Section::of_files(root, Some(reason), names_folders), &changes);
        }
        for change in &history.held_git {
            self.add_git(change, true);
        }
        for (root, changes) in landed {
            self.add_files(Section::of_files(root, None, names_folders), &changes);
        }
        for change in &history.landed.git {
            self.add_git(change, false);
        }
        self.finish(history.is_undone)
    }

    fn add_files(&mut self, mut section: Section, changes: &[&FileChange]) {
        // A person must be able to read what a tool would run, wherever it is and whatever bytes it has.
        let is_auto_run = section.reason == Some(HoldReason::AutoRun);
        let mut listed = Vec::new();
        let mut ignored: BTreeMap<PathBuf, IgnoredFolder> = BTreeMap::new();
        for change in changes {
            if change.is_only_a_folder() || !self.selection.has_file(change) {
                continue;
            }
            match change.ignored_folder() {
                Some(folder) if !is_auto_run && !self.selection.opens(change, &folder) => {
                    ignored.entry(folder).or_default().count(change);
                }
                _ => listed.push(change),
            }
        }
        listed.sort_by_key(|change| change.ignored_depth.is_some());
        for comparison in listed.into_iter().flat_map(|change| Comparison::of(change, is_auto_run)) {
            match self.compare(&comparison) {
                Some(file) => section.files.push(file),
                None => self.unlisted += 1,
            }
        }
        for (path, counts) in ignored {
            let folder = IgnoredFolder { path: quote_path(&path), ..counts };
            if self.list_budget.spend(&folder) {
                section.ignored.push(folder);
            } else {
                self.unlisted += 1;
            }
        }
        if !section.files.is_empty() || !section.ignored.is_empty() {
            self.sections.push(section);
        }
    }

    /// Returns None if the list has no room for the file.
    fn compare(&mut self, comparison: &Comparison) -> Option<FileDiff> {
        let unread = comparison.without_patch(Omission::Cut);
        if !self.list_budget.spend(&unread) {
            return None;
        }
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            self.has_cut_patch = true;
            return Some(unread);
        }
        let file = comparison.read(self.journal, self.request.is_stat);
        if file.patch.is_empty() || self.patch_budget.spend(&file.patch) {
            return Some(file);
        }
        self.has_cut_patch = true;
        Some(FileDiff { added: file.added, removed: file.removed, ..unread })
    }

    fn add_git(&mut self, change: &GitChange, is_held: bool) {
        if !self.selection.has_repository(change) {
            return;
        }
        let mut section = Section::of_repository(&change.work_tree, is_held);
        let lines = git::describe(&change.updates);
        if !self.list_budget.spend(&section) {
            self.unlisted += lines.len();
            return;
        }
        for line in lines {
            if self.list_budget.spend(&line) {
                section.git.push(line);
            } else {
                self.unlisted += 1;
            }
        }
        if !section.git.is_empty() {
            self.sections.push(section);
        }
    }

    fn finish(self, undone: bool) -> Diff {
        let running = self.record.outcome.is_none();
        let expired = self.record.had_changes() && !self.journal.exists();
        let truncated = self.has_cut_patch || self.unlisted > 0;
        let mut notes = Vec::new();
        if running {
            notes.push("This run is still going, so there may be more changes.".into());
        }
        if undone {
            notes.push("This run is undone. These are the changes that it had made.".into());
        }
        if expired {
            notes.push("This run changed files, but its changes are no longer kept.".into());
        } else if self.sections.is_empty() && !truncated {
            let note = match (self.request.paths.is_empty(), running) {
                (false, _) => "This run changed nothing at the paths that were named.",
                (true, true) => "It has changed nothing so far.",
                (true, false) => "This run changed nothing.",
            };
            notes.push(note.into());
        }
        if truncated {
            let missing = match self.unlisted {
                0 => "some files have no patch".into(),
                unlisted => format!("it leaves out {unlisted} of the changes"),
            };
            notes.push(format!("This diff was cut at its limit: {missing}. Name a path to see more of it."));
        }
        Diff {
            run: self.record.id.clone(),
            running,
            undone,
            expired,
            truncated,
            notes,
            sections: self.sections,
        }
    }
}

impl Budget {
    /// Returns false, and spends nothing, if the value does not fit.
    fn spend(&mut self, value: &impl Serialize) -> bool {
        let size_with_comma = serde_json::to_vec(value).map_or(usize::MAX, |json| json.len() + 1);
        let Some(left) = self.0.checked_sub(size_with_comma) else { return false };
        self.0 = left;
        true
    }
}

impl Section {
    fn of_files(root: &Path, reason: Option<HoldReason>, names_folder: bool) -> Self {
        let folder = quote_path(root);
        let place = if names_folder { format!(" in {folder}") } else { String::new() };
        let held_back = |why| format!("Held back{place}, since {why}");
        let title = match reason {
            None => format!("Changed{place}"),
            Some(HoldReason::Review) => format!("Waiting for review{place}"),
            Some(HoldReason::AutoRun) => held_back("tools run or obey these files by themselves"),
            Some(HoldReason::Protected) => held_back("these files are hidden or read-only"),
            Some(HoldReason::Conflict) => held_back("you changed these files at the same moment"),
            Some(HoldReason::Failed) => held_back("these files could not be written"),
        };
        Self { reason, ..Self::empty(title, folder, reason.is_some()) }
    }

    fn of_repository(work_tree: &Path, is_held: bool) -> Self {
        let folder = quote_path(work_tree);
        let state = if is_held { "Waiting for review" } else { "Changed" };
        Self::empty(format!("{state} in the git repository {folder}"), folder, is_held)
    }

    fn empty(title: String, folder: String, held: bool) -> Self {
        Self { title, folder, held, reason: None, files: Vec::new(), ignored: Vec::new(), git: Vec::new() }
    }
}

impl IgnoredFolder {
    fn count(&mut self, change: &FileChange) {
        match (change.before.has_content(), change.after.has_content()) {
            (false, _) => self.created += 1,
            (true, true) => self.modified += 1,
            (true, false) => self.deleted += 1,
        }
    }
}
