//! What a run says of the user's folders, at its start and at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::output::{counted, inert, say};
use crate::record::changes::{FileChange, GitPart, History, HoldReason};
use crate::run::workspace::{MAX_COPIED, Notices};

/// How many paths a line at the start names, and how many one at the end does.
const NAMED_AT_START: usize = 8;
const NAMED_AT_END: usize = 50;

pub fn announce(Notices { secrets, too_large, unmatched }: &Notices) {
    let names =
        |paths: &[PathBuf]| inert(&list(paths.iter().map(|path| short_path(path)).collect(), NAMED_AT_START));
    if !secrets.is_empty() {
        say(format_args!("egressd: hidden, as likely secrets: {}; --show PATH reveals one", names(secrets)));
    }
    if !unmatched.is_empty() {
        say(format_args!("egressd: --hide matches nothing yet: {}", names(unmatched)));
    }
    if !too_large.is_empty() {
        say(format_args!(
            "egressd: ignored and over {} MiB, so `runs undo` cannot reverse an edit within a file there: {}",
            MAX_COPIED >> 20,
            names(too_large)
        ));
    }
}

/// The lines may quote the agent, and are not yet made safe for a terminal.
pub fn closing_lines(history: &History, run: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let landed = count(history.landed.files.iter());
    let git_updates = history.landed.git.iter().flat_map(|change| &change.updates);
    let refs = git_updates
        .filter(|update| matches!(update.part, GitPart::Ref | GitPart::Head | GitPart::Stash))
        .count();
    let parts = [landed, (refs > 0).then(|| counted(refs, "git ref", "git refs"))];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if !parts.is_empty() {
        lines.push(format!("{} changed; see `egressd runs diff {run}`, or `runs undo`", parts.join(" and ")));
    }

    let mut by_reason: BTreeMap<HoldReason, Vec<&FileChange>> = BTreeMap::new();
    for held in history.held.iter().filter(|held| !held.change.is_only_a_folder()) {
        by_reason.entry(held.reason).or_default().push(&held.change);
    }
    let in_review = by_reason.remove(&HoldReason::Review).and_then(|changes| count(changes.into_iter()));
    let in_review = [in_review, (!history.held_git.is_empty()).then(|| "the run's work in git".into())];
    let in_review: Vec<_> = in_review.into_iter().flatten().collect();
    if !in_review.is_empty() {
        lines.push(format!("waiting for review: {}", in_review.join(" and ")));
    }
    for (reason, changes) in &by_reason {
        let why = match reason {
            HoldReason::AutoRun => "tools run or obey them by themselves",
            HoldReason::Protected => "they are hidden or read-only",
            HoldReason::Conflict => "they changed on the host at the same moment",
            HoldReason::Failed | HoldReason::Review => {
                "they could not be written, or a program had them open"
            }
        };
        lines.push(format!("held back, since {why}: {}", list(names(changes), NAMED_AT_END)));
    }
    if !in_review.is_empty() || !by_reason.is_empty() {
        lines.push(format!("read them with `egressd runs diff {run}`, and accept them with `egressd runs apply {run} [PATH...]`"));
    }
    lines
}

/// From the current folder, if the path is beneath it.
pub fn short_path(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).ok().filter(|path| *path != "").unwrap_or(path).display().to_string()
}

/// Such as "3 files" or "3 files (2456 more in ignored folders)".
fn count<'a>(changes: impl Iterator<Item = &'a FileChange>) -> Option<String> {
    let files = changes.filter(|change| !change.is_only_a_folder());
    let files: BTreeMap<_, _> =
        files.map(|change| (change.host_path(), change.ignored_depth.is_some())).collect();
    let ignored = files.values().filter(|is_ignored| **is_ignored).count();
    match (files.len() - ignored, ignored) {
        (0, 0) => None,
        (plain, 0) => Some(counted(plain, "file", "files")),
        (0, _) => Some(format!("{} in ignored folders", counted(ignored, "file", "files"))),
        (plain, _) => {
            Some(format!("{} ({ignored} more in ignored folders)", counted(plain, "file", "files")))
        }
    }
}

/// Names each file, but an ignored folder only once if it has several, as installed packages often do.
fn names(changes: &[&FileChange]) -> Vec<String> {
    const NAMED_IN_FOLDER: usize = 3;
    let mut by_folder: BTreeMap<Option<PathBuf>, BTreeSet<PathBuf>> = BTreeMap::new();
    for change in changes {
        let folder = change.ignored_folder().map(|folder| change.root.join(folder));
        by_folder.entry(folder).or_default().insert(change.host_path());
    }
    let mut names = Vec::new();
    for (folder, files) in by_folder {
        match folder.filter(|_| files.len() > NAMED_IN_FOLDER) {
            Some(folder) => names.push(format!("{} files in {}", files.len(), short_path(&folder))),
            None => names.extend(files.iter().map(|file| short_path(file))),
        }
    }
    names
}

fn list(names: Vec<String>, most: usize) -> String {
    match names.len().checked_sub(most) {
        Some(more @ 1..) => format!("{} and {more} more", names[..most].join(", ")),
        _ => names.join(", "),
    }
}
