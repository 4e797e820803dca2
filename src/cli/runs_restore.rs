//! `egressd runs apply` and `egressd runs undo`

use std::collections::BTreeSet;
use std::error::Error;
use std::path::PathBuf;

use super::output::{inert, print, say};
use super::workspace_text::short_path;
use super::{Outcome, exit_code, state_dir};
use crate::config::PlaceFlags;
use crate::record::Store;
use crate::record::changes::{FileChange, GitPart, GitUpdate, Journal};
use crate::run::workspace::{self, Outcome as FileOutcome, Restored};

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    run: Run,
    /// Only the changes at or beneath these paths; `.git` stands for commits, branches and the index [default: all]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Run {
    /// A run's id, enough of its beginning, or `last`
    id: String,
    #[command(flatten)]
    place: PlaceFlags,
}

pub fn apply(Apply { run, paths }: Apply) -> Outcome {
    let (state, id) = find_ended(run)?;
    let restored = workspace::apply(&state, &id, &paths)?;
    if restored.files.is_empty() && restored.git_updates.is_empty() && restored.is_clean() {
        say("egressd: nothing of this run waits to be applied");
    }
    report(&restored)
}

pub fn undo(run: Run) -> Outcome {
    let (state, id) = find_ended(run)?;
    let restored = workspace::undo(&state, &id)?;
    let code = report(&restored);
    let which = if restored.is_clean() { "the run's changes" } else { "the run's other changes" };
    let now = if restored.is_redo { "back" } else { "undone" };
    let next = if restored.is_unfinished { "tries the rest again" } else { "reverses this" };
    say(format_args!("egressd: {which} are {now}; `egressd runs undo {id}` {next}"));
    code
}

/// What the janitor runs after a launcher was killed.
pub fn recover(Run { id, place }: Run) -> Outcome {
    workspace::recover(&state_dir(place)?, &id)?;
    Ok(exit_code(true))
}

/// Returns the state folder and the run's whole id.
fn find_ended(Run { id, place }: Run) -> Result<(PathBuf, String), Box<dyn Error>> {
    let state = state_dir(place)?;
    let stored = Store::read(&Store::of_state(&state).find(&id)?)?;
    let Some(record) = stored.map(|stored| stored.record).filter(|record| record.outcome.is_some()) else {
        return Err(format!(
            "that run is still going; wait for its end, or use `egressd runs stop {}`",
            inert(&id)
        )
        .into());
    };
    workspace::recover(&state, &record.id)?;
    if !Journal::of_run(&state, &record.id).exists() {
        let why = if record.had_changes() { "its changes are no longer kept" } else { "it changed nothing" };
        return Err(format!("there is nothing to do for run {}: {why}", inert(&record.id)).into());
    }
    Ok((state, record.id))
}

/// Prints a line for each file, or for each ignored folder. The status is 1 if the user has something to look at.
fn report(restored: &Restored) -> Outcome {
    let is_done = |outcome: &FileOutcome| matches!(outcome, FileOutcome::Done);
    let folder = |change: &FileChange| change.ignored_folder().map(|folder| change.root.join(folder));
    let is_alike = |(one, outcome): &(FileChange, FileOutcome), (other, next): &(FileChange, FileOutcome)| {
        is_done(outcome) && is_done(next) && folder(one).is_some() && folder(one) == folder(other)
    };
    for group in restored.files.chunk_by(is_alike) {
        let (change, outcome) = &group[0];
        let path = inert(&short_path(&change.host_path()));
        match (outcome, folder(change)) {
            (FileOutcome::Done, Some(folder)) if group.len() > 1 => {
                print(format_args!(
                    "{:9} {}/ ({} files)",
                    "changed",
                    inert(&short_path(&folder)),
                    group.len()
                ))?;
            }
            (FileOutcome::Done, _) => print(format_args!("{:9} {path}", change.verb()))?,
            (FileOutcome::Merged, _) => print(format_args!("{:9} {path}", "merged"))?,
            (FileOutcome::ConflictMarkers, _) => {
                say(format_args!(
                    "egressd: {path}: you changed the same lines, so it has both between conflict markers"
                ));
            }
            (FileOutcome::SavedBeside(beside), _) => {
                say(format_args!(
                    "egressd: {path}: yours is kept, and the run's is {}",
                    inert(&short_path(beside))
                ));
            }
            (FileOutcome::ChangedSince, _) => {
                say(format_args!("egressd: {path}: changed since, so it is left as it is"))
            }
            (FileOutcome::BackToUsersVersion, _) => {
                say(format_args!(
                    "egressd: {path}: changed by you during the run, so it is back at that version"
                ));
            }
            (FileOutcome::Failed(error), _) => {
                say(format_args!("egressd: {path}: {}", inert(&error.to_string())))
            }
        }
    }
    let in_git: BTreeSet<_> = restored.git_updates.iter().map(describe_git_update).collect();
    for part in in_git {
        print(format_args!("{:9} {}", "updated", inert(&part)))?;
    }
    for problem in restored.git_notes.iter().chain(&restored.git_problems) {
        say(format_args!("egressd: {}", inert(problem)));
    }
    Ok(exit_code(restored.is_clean()))
}

fn describe_git_update(GitUpdate { part, name, .. }: &GitUpdate) -> String {
    match part {
        GitPart::Ref if name.starts_with("refs/remotes/") => "git's remote branches".into(),
        GitPart::Ref | GitPart::Head | GitPart::Config | GitPart::Merge | GitPart::Repository => name.clone(),
        GitPart::Index => "git's index".into(),
        GitPart::Stash => "git's stashes".into(),
    }
}
