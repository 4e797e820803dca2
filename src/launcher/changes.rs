//! Turns what a run changed into `file` events.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::daemon::attach::FileChange as FileEvent;
use crate::record::changes::{FileChange, History};
use crate::sandbox::WORKSPACE;

/// Past this many events, changes are only counted.
const MAX_NAMED: usize = 10_000;

/// The files of an ignored folder share one event for each kind of change, which has their count.
pub fn events(history: &History, workspace: Option<&Path>) -> Vec<FileEvent> {
    let held = history.held.iter().map(|held| (&held.change, "held"));
    let landed = history.landed.files.iter().map(|change| (change, change.verb()));
    let mut named = BTreeSet::new();
    let mut counted: BTreeMap<(Option<String>, &str), u64> = BTreeMap::new();
    for (change, verb) in held.chain(landed).filter(|(change, _)| !change.is_only_a_folder()) {
        let name = |path: &Path| name_in_log(change, path, workspace);
        if named.len() + counted.len() >= MAX_NAMED {
            *counted.entry((None, verb)).or_default() += 1;
        } else if let Some(folder) = change.ignored_folder() {
            *counted.entry((Some(name(&folder)), verb)).or_default() += 1;
        } else {
            named.insert((name(&change.path), verb));
        }
    }
    let named = named.into_iter().map(|(path, verb)| FileEvent {
        change: verb.into(),
        path: Some(path),
        count: None,
    });
    let counted = counted.into_iter().rev().map(|((path, verb), count)| FileEvent {
        change: verb.into(),
        path,
        count: Some(count),
    });
    named.chain(counted).collect()
}

/// A file of the workspace is named by `/workspace`, and one of a mount by its own path.
fn name_in_log(change: &FileChange, path: &Path, workspace: Option<&Path>) -> String {
    let on_host = change.root.join(path);
    let within = workspace.and_then(|workspace| on_host.strip_prefix(workspace).ok());
    within.map_or(on_host.clone(), |within| PathBuf::from(WORKSPACE).join(within)).display().to_string()
}
