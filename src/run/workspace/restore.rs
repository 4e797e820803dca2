//! `runs apply` and `runs undo`: makes changes from a run's journal in the user's folders.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Error;
use super::git::{self, Direction};
use super::guard::resolve;
use super::host::{HostFolder, Target};
use super::stamp::{Stamp, is_folder, to_time};
use super::write::Source;
use crate::os::{self, At};
use crate::record::changes::{
    Content, Entry, FileChange, GitChange, GitUpdate, HeldChange, HoldReason, Journal, Version,
};

/// A larger file is not merged line by line.
const MAX_MERGED: u64 = 8 << 20;

#[derive(Default)]
pub struct Restored {
    /// What became of each file and link. Folders are left out, unless something went wrong.
    pub files: Vec<(FileChange, Outcome)>,
    pub git_updates: Vec<GitUpdate>,
    /// What else the user should know of git. Each is a whole sentence.
    pub git_notes: Vec<String>,
    /// What could not be done in git. Each is a whole sentence.
    pub git_problems: Vec<String>,
    /// Whether an undo has reversed an earlier one.
    pub is_redo: bool,
    /// Whether something met a fault, which a second attempt may get past.
    pub has_failed: bool,
    /// Whether the next undo goes on with this one, and does not reverse it.
    pub is_unfinished: bool,
}

pub enum Outcome {
    Done,
    /// The user had changed other lines, and the file now has both changes.
    Merged,
    /// The user had changed the same lines, and the file now has both between conflict markers.
    ConflictMarkers,
    /// The user's version stays, and the run's is at this path.
    SavedBeside(PathBuf),
    /// The user has changed the file since, so it is left as it is.
    ChangedSince,
    /// The user changed the file during the run, so it went back only to that version.
    BackToUsersVersion,
    Failed(io::Error),
}

impl Restored {
    pub fn is_clean(&self) -> bool {
        let is_clean = |outcome: &Outcome| matches!(outcome, Outcome::Done | Outcome::Merged);
        self.git_problems.is_empty() && self.files.iter().all(|(_, outcome)| is_clean(outcome))
    }
}

/// Lands the changes that wait: those at or beneath `paths`, or else all but those to hidden and read-only files.
pub fn apply(state: &Path, run: &str, paths: &[PathBuf]) -> Result<Restored, Error> {
    let journal = Journal::of_run(state, run);
    let _lock = journal.lock()?;
    let history = journal.history()?;
    if history.has_unfinished_undo {
        return Err(Error::PartlyUndone);
    } else if history.is_undone {
        return Err(Error::Undone);
    }
    for typed in paths {
        let is_held = history.held.iter().any(|held| names(typed, &held.change.root, &held.change.path))
            || history.held_git.iter().any(|held| names(typed, &held.work_tree, ".git".as_ref()));
        if !is_held {
            return Err(Error::NotHeld(typed.clone()));
        }
    }
    let is_chosen = |HeldChange { change, reason }: &HeldChange| match paths {
        [] => *reason != HoldReason::Protected,
        _ => paths.iter().any(|typed| names(typed, &change.root, &change.path)),
    };
    let chosen: Vec<_> = history.held.into_iter().filter(is_chosen).map(|held| held.change).collect();
    journal.append(&Entry::Apply).at("write to", state)?;

    let mut restored = Restored::default();
    for (change, mut outcome) in make_changes(&journal, chosen) {
        if matches!(outcome, Outcome::ChangedSince) {
            let host = HostFolder::open(&change.root, journal.clone());
            outcome =
                host.and_then(|mut host| merge(&mut host, &change, run)).unwrap_or_else(Outcome::Failed);
        }
        if !matches!(outcome, Outcome::Failed(_)) {
            journal.append(&Entry::Released { path: change.host_path() }).at("write to", state)?;
        }
        restored.add(change, outcome);
    }
    for change in history.held_git {
        if paths.is_empty() || paths.iter().any(|typed| names(typed, &change.work_tree, ".git".as_ref())) {
            git::restore(&journal, run, &change, Direction::Forward, &mut restored);
        }
    }
    Ok(restored)
}

/// Reverses what the run did, or what the last undo did.
pub fn undo(state: &Path, run: &str) -> Result<Restored, Error> {
    let journal = Journal::of_run(state, run);
    let _lock = journal.lock()?;
    let history = journal.history()?;
    if history.landed.files.is_empty() && history.landed.git.is_empty() {
        return Err(Error::NothingLanded);
    }
    let to_reverse = if history.is_undone { &history.last_undo } else { &history.landed };
    journal.append(&Entry::Undo).at("write to", state)?;
    let mut restored = Restored { is_redo: history.is_undone, ..Restored::default() };

    // Only a file's last change is reversed, since that one began from the user's latest version.
    let mut last_changes = BTreeMap::new();
    let mut interrupted = BTreeSet::new();
    for change in &to_reverse.files {
        interrupted
            .extend(last_changes.insert(change.host_path(), change.reversed()).map(|_| change.host_path()));
    }
    let undo_git = |direction, restored: &mut Restored| {
        for change in &to_reverse.git {
            let updates = change.updates.iter().map(|update| update.reversed()).collect();
            git::restore(&journal, run, &GitChange { updates, ..change.clone() }, direction, restored);
        }
    };
    // A repository that the run made goes before its folder does, and comes back after it.
    if !history.is_undone {
        undo_git(Direction::Back, &mut restored);
    }
    for (change, outcome) in make_changes(&journal, last_changes.into_values().collect()) {
        let is_interrupted = matches!(outcome, Outcome::Done) && interrupted.contains(&change.host_path());
        restored.add(change, if is_interrupted { Outcome::BackToUsersVersion } else { outcome });
    }
    if history.is_undone {
        undo_git(Direction::Forward, &mut restored);
    }
    // After a second attempt it counts as complete, so that a fault which stays does not keep it from being reversed.
    restored.is_unfinished = restored.has_failed && !history.has_unfinished_undo;
    if !restored.is_unfinished {
        journal.append(&Entry::Undone).at("write to", state)?;
    }
    Ok(restored)
}

impl Restored {
    fn add(&mut self, change: FileChange, outcome: Outcome) {
        self.has_failed |= matches!(outcome, Outcome::Failed(_));
        if !change.is_only_a_folder() || matches!(outcome, Outcome::Failed(_)) {
            self.files.push((change, outcome));
        }
    }
}

/// Whether a path that the user typed, from here or from the top of the folder, is this one or a folder above it.
fn names(typed: &Path, root: &Path, path: &Path) -> bool {
    let meanings = [os::absolute(typed), root.join(typed)];
    let with_real_parent = |meant: &PathBuf| Some(resolve(meant.parent()?).join(meant.file_name()?));
    meanings
        .iter()
        .any(|meant| root.join(path).starts_with(with_real_parent(meant).unwrap_or(resolve(meant))))
}

/// Makes each change whose file is still as the change expects. They must be in the order of their paths.
fn make_changes(journal: &Journal, changes: Vec<FileChange>) -> Vec<(FileChange, Outcome)> {
    let open = |change: &FileChange| HostFolder::open(&change.root, journal.clone());
    let mut removals = Vec::new();
    for change in changes.iter().rev() {
        removals.push(open(change).and_then(|mut host| make_way(&mut host, change)));
    }
    let mut results = Vec::new();
    for (change, has_made_way) in changes.into_iter().zip(removals.into_iter().rev()) {
        let outcome =
            has_made_way.and_then(|has_made_way| make_change(&mut open(&change)?, &change, has_made_way));
        results.push((change, outcome.unwrap_or_else(Outcome::Failed)));
    }
    results
}

/// Removes what is there if the change deletes it, or turns a file into a folder or back. Returns whether it did.
fn make_way(host: &mut HostFolder, change: &FileChange) -> io::Result<bool> {
    let must_go = change.after == Version::Absent || change.after.is_folder() != change.before.is_folder();
    let current = host.tree.stat(&change.path)?;
    if !must_go || current.is_none() || !host.has_version(&change.path, current, &change.before)? {
        return Ok(false);
    }
    match host.remove(target(change, current)) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(false),
        removed => removed.map(|()| true),
    }
}

fn make_change(host: &mut HostFolder, change: &FileChange, has_made_way: bool) -> io::Result<Outcome> {
    let current = host.tree.stat(&change.path)?;
    let is_new_mode = change.before.is_folder() && change.after.is_folder() && is_folder(current);
    if !is_new_mode && host.has_version(&change.path, current, &change.after)? {
        return Ok(Outcome::Done);
    }
    let expected = if has_made_way { &Version::Absent } else { &change.before };
    let is_blocked = is_folder(current) && !is_new_mode;
    if is_blocked || !host.has_version(&change.path, current, expected)? {
        return Ok(Outcome::ChangedSince);
    }
    put_version(host, target(change, current), &change.after).map(|()| Outcome::Done)
}

/// A file gets the present time, so that build tools see it as changed.
fn put_version(host: &mut HostFolder, target: Target, version: &Version) -> io::Result<()> {
    let blob = version.blob().map(|name| host.blob(name)).transpose()?;
    let source = match (version, &blob) {
        (Version::Absent, _) => return host.remove(target),
        (Version::Folder { mode }, _) => Source::Folder { mode: *mode },
        (Version::Symlink { target }, _) => Source::Symlink(target.clone()),
        (Version::File(_), None) => return Err(io::Error::other("its content was too large to keep")),
        (Version::File(file), Some(blob)) => match file.content {
            Content::Link(_)
                if blob.stat()?.is_some_and(|kept| kept.modified_time() == to_time(file.modified)) =>
            {
                Source::Link(blob)
            }
            _ => Source::Copy { file: blob.open()?, mode: file.mode, modified: SystemTime::now() },
        },
    };
    host.put(target, source, None).map(drop)
}

/// Keeps both the user's version and the run's: in one file if they are text with a common start, or else side by side.
fn merge(host: &mut HostFolder, change: &FileChange, run: &str) -> io::Result<Outcome> {
    if !change.after.has_content() {
        return Ok(Outcome::ChangedSince);
    }
    let current = host.tree.stat(&change.path)?;
    let kept_text = |version: &Version| read_text(host.blob(version.blob()?).and_then(|blob| blob.open()));
    let users_text = read_text(host.tree.place(&change.path).and_then(|place| place.open()));
    let (Some(original), Some(users), Some(runs), Some(stamp)) =
        (kept_text(&change.before), users_text, kept_text(&change.after), current)
    else {
        let beside = change.path.with_added_extension(format!("run-{}", &run[..run.len().min(8)]));
        put_version(host, Target { path: &beside, ..target(change, None) }, &change.after)?;
        return Ok(Outcome::SavedBeside(change.root.join(beside)));
    };
    let (bytes, outcome) = match diffy::merge_bytes(&original, &users, &runs) {
        Ok(merged) => (merged, Outcome::Merged),
        Err(marked) => (marked, Outcome::ConflictMarkers),
    };
    let mode = match (&change.before, &change.after) {
        (Version::File(before), Version::File(after)) if before.mode != after.mode => after.mode,
        _ => stamp.mode,
    };
    host.put(target(change, current), Source::Bytes { bytes: &bytes, mode }, None).map(|_| outcome)
}

/// Returns None for a file that is too large to merge, or that is not text.
fn read_text(file: io::Result<std::fs::File>) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.ok()?.take(MAX_MERGED + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= MAX_MERGED && !bytes.contains(&0)).then_some(bytes)
}

fn target(change: &FileChange, current: Option<Stamp>) -> Target<'_> {
    let is_linked = |version: &Version| matches!(version, Version::File(file) if !matches!(file.content, Content::Copy(_)));
    Target {
        path: &change.path,
        expected: current,
        ignored_depth: change.ignored_depth,
        is_linked: is_linked(&change.before) || is_linked(&change.after),
    }
}
