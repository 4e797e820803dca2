//! Removes the changes of old runs.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::journal::{FOLDER, Journal};
use crate::audit;

/// Git keeps an unreachable commit for as long, so an undo can be reversed for as long as its journal is there.
const MAX_AGE: Duration = Duration::from_hours(14 * 24);
const MAX_TOTAL_SIZE: u64 = 5 << 30;
/// The file that holds the size of a finished run's blobs, so that they are measured only once.
const SIZE: &str = "size";

impl Journal {
    /// Marks the run as finished, after which its changes may be removed to make room.
    pub fn note_size(&self) {
        let Ok(blobs) = fs::read_dir(self.blob_path("")) else { return };
        let size: u64 = blobs.flatten().flat_map(|blob| blob.metadata()).map(|blob| blob.len()).sum();
        let _ = fs::write(self.folder.join(SIZE), size.to_string());
    }
}

/// Removes what is older than 14 days or `keep_days`, and then the oldest until 5 GiB are left.
pub fn remove_old(state: &Path, keep_days: u64) {
    let max_age = MAX_AGE.min(Duration::from_hours(keep_days.max(1) * 24));
    // The clock may have jumped ahead. Finding out reads the log's folder, so it waits until something seems too old.
    let believed_now = LazyCell::new(|| audit::retention_time(state, max_age, Duration::ZERO));
    let is_too_old =
        |ended: SystemTime| ended + max_age < SystemTime::now() && ended + max_age < *believed_now;
    remove_beyond(state, is_too_old, MAX_TOTAL_SIZE);
}

/// The newest run is never removed for its size. Nor is one with changes that wait, since those exist nowhere else.
fn remove_beyond(state: &Path, is_too_old: impl Fn(SystemTime) -> bool, max_total_size: u64) {
    let mut finished = Vec::new();
    for run in fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten() {
        let note = run.path().join(SIZE);
        let size = fs::read_to_string(&note).ok().and_then(|size| size.parse::<u64>().ok());
        if let (Some(size), Ok(ended)) = (size, note.metadata().and_then(|note| note.modified())) {
            finished.push((ended, size, Journal { folder: run.path() }));
        }
    }
    finished.sort_by_key(|(ended, ..)| Reverse(*ended));

    let mut total_size = 0;
    for (index, (ended, size, journal)) in finished.into_iter().enumerate() {
        let is_too_much = index > 0 && total_size + size > max_total_size;
        let nothing_waits =
            || journal.history().is_ok_and(|history| history.held.is_empty() && history.held_git.is_empty());
        if is_too_old(ended) || (is_too_much && nothing_waits()) {
            let _ = fs::remove_dir_all(&journal.folder);
        } else {
            total_size += size;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;
    use crate::record::changes::{Entry, FileChange, HeldChange, HoldReason, Version};

    fn finished_run(state: &Path, name: &str, hours_ago: u64) -> Journal {
        let journal = Journal::of_run(state, name);
        fs::write(journal.blob_path(&journal.new_blob().unwrap()), [0; 100]).unwrap();
        journal.note_size();
        let ended = SystemTime::now() - Duration::from_hours(hours_ago);
        File::open(journal.folder.join(SIZE)).unwrap().set_modified(ended).unwrap();
        journal
    }

    #[test]
    fn the_oldest_go_first_but_not_the_newest_or_one_that_waits_or_runs() {
        let state = tempfile::tempdir().unwrap();
        let [newest, older, waiting, expired] = [("a", 1), ("b", 2), ("c", 3), ("d", 50)]
            .map(|(name, hours_ago)| finished_run(state.path(), name, hours_ago));
        let change = FileChange {
            root: "/p".into(),
            path: ".vscode".into(),
            before: Version::Absent,
            after: Version::Folder { mode: 0o755 },
            ignored_depth: None,
        };
        waiting.append(&Entry::Held(HeldChange { change, reason: HoldReason::AutoRun })).unwrap();
        let running = Journal::of_run(state.path(), "e");
        running.new_blob().unwrap();
        let is_too_old = |ended: SystemTime| ended.elapsed().unwrap() > Duration::from_hours(48);
        let kept = || [&newest, &older, &waiting, &expired, &running].map(Journal::exists);

        remove_beyond(state.path(), is_too_old, 1000);
        assert_eq!(kept(), [true, true, true, false, true]);
        remove_beyond(state.path(), is_too_old, 50);
        assert_eq!(kept(), [true, false, true, false, true]);
    }
}
