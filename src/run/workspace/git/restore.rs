//! Makes a journal's changes to a repository, which may mean creating the repository or taking it away again.

use std::collections::BTreeMap;
use std::io;

use super::command::{Git, Repo};
use super::state::{self, State};
use super::update::{Direction, Updated, Updater};
use crate::os;
use crate::record::changes::{Entry, GitChange, GitPart, GitUpdate, Journal, path_to_text};
use crate::run::workspace::Restored;
use crate::run::workspace::tree::Tree;
use crate::run::workspace::write::Source;

/// For `runs apply` and `runs undo`.
pub fn restore(
    journal: &Journal,
    run: &str,
    change: &GitChange,
    direction: Direction,
    restored: &mut Restored,
) {
    let make = || {
        let git = Git::find(std::slice::from_ref(&change.work_tree))?;
        let updated = make_change(&git, journal, run, change, direction)?;
        if change.pack.is_some() {
            journal.append(&Entry::ReleasedGit { git_dir: change.git_dir.clone() })?;
        }
        io::Result::Ok(updated)
    };
    let in_repository = |sentence: String| format!("in {}, {sentence}", change.work_tree.display());
    match make() {
        Ok(mut updated) => {
            restored.git_updates.append(&mut updated.made);
            restored.git_problems.extend(updated.problems.into_iter().map(in_repository));
            restored.git_notes.extend(updated.notes.into_iter().map(in_repository));
        }
        Err(error) => {
            restored.has_failed = true;
            restored.git_problems.push(in_repository(error.to_string()));
        }
    }
}

pub fn make_change(
    git: &Git,
    journal: &Journal,
    run: &str,
    change: &GitChange,
    direction: Direction,
) -> io::Result<Updated> {
    // Git would follow a link that a later run has put on the way.
    if change.work_tree.canonicalize()? != change.work_tree {
        return Err(io::Error::other("the folder has been replaced by a link"));
    }
    let repo = git.at(&change.git_dir, &change.work_tree);
    let updater =
        Updater { repo: &repo, journal, run, direction, has_hosts_rebase: false, own_tips: &BTreeMap::new() };
    let repository = change.updates.iter().find(|update| update.part == GitPart::Repository);
    if let Some(creation) = repository.filter(|update| update.after.is_some() && !change.git_dir.exists()) {
        updater.note(vec![creation.clone()], Vec::new())?;
        create(&repo, journal, creation, &change.updates)?;
    }
    if let Some(pack) = &change.pack {
        updater.import(&journal.blob_path(pack))?;
    }
    let mut now = state::read(&repo, None)?;
    now.append(&mut state::read_index(&repo)?.entries);
    let last_of_each: BTreeMap<_, _> =
        change.updates.iter().map(|update| (state::key(update), update)).collect();
    let is_last = |update: &&GitUpdate| last_of_each.get(&state::key(update)) == Some(update);
    let mut wanted: Vec<_> = change.updates.iter().filter(is_last).cloned().collect();
    // A repository always has a HEAD, so its first one is not taken back.
    wanted
        .retain(|update| update.part != GitPart::Head || (update.before.is_some() && update.after.is_some()));
    let head_after = commit_after(&wanted, &now).filter(|_| direction == Direction::Back);
    let keeps_runs_commits =
        head_after.filter(|head| change.updates.iter().any(|update| is_built_on(&repo, head, update)));
    if let Some(commit) = &keeps_runs_commits {
        match_index_to(&repo, commit, &mut wanted)?;
    }
    let mut updated = updater.update(&wanted, &now)?;
    if keeps_runs_commits.is_some() && updated.problems.is_empty() {
        updated
            .problems
            .push("commits of the run's stay in your branch, since you have built on them".into());
    }
    if direction == Direction::Back {
        updater.keep_merged(&updated.made, &change.users_tips)?;
    }
    updated.notes.extend(updater.prune_kept_refs()?);
    if let Some(removal) = repository.filter(|update| update.after.is_none()) {
        if state::refs(&repo)?.is_empty() && state::read_index(&repo)?.entries.is_empty() {
            updater.note(vec![removal.clone()], Vec::new())?;
            move_folder(&repo.git_dir, &set_aside_path(&repo, journal))?;
        } else {
            updated.problems.push("the repository was left, since it has work of yours".into());
        }
    }
    Ok(updated)
}

/// The commit that HEAD will be at, once those of the updates are made that find the value which they expect.
fn commit_after(updates: &[GitUpdate], now: &State) -> Option<String> {
    let value_after = |key: state::Key| {
        let update = updates
            .iter()
            .find(|update| state::key(update) == key && update.before.as_ref() == now.get(&key));
        update.map_or(now.get(&key).cloned(), |update| update.after.clone())
    };
    let head = value_after(state::head_key())?;
    if state::is_id(&head) { Some(head) } else { value_after((GitPart::Ref, head)) }
}

/// Whether a commit contains those that this update takes off a branch.
fn is_built_on(repo: &Repo, commit: &str, update: &GitUpdate) -> bool {
    let contains =
        |commit: &str, other: &str| repo.run(&["merge-base", "--is-ancestor", other, commit]).is_ok();
    let moved =
        update.before.as_ref().zip(update.after.as_ref()).filter(|_| update.name.starts_with("refs/heads/"));
    update.part == GitPart::Ref
        && moved.is_some_and(|(runs, users)| contains(commit, runs) && !contains(users, runs))
}

/// Sends each index entry to its value in a commit. Its old value would be a revert, staged for the user's next commit.
fn match_index_to(repo: &Repo, commit: &str, updates: &mut [GitUpdate]) -> io::Result<()> {
    let listed = repo.run(&["ls-tree", "-r", "-z", "--full-tree", commit])?;
    let entry = |(mode, rest, path): (&str, &str, _)| {
        Some((path_to_text(path), format!("{mode} {} 0", rest.split_once(' ')?.1)))
    };
    let entries: BTreeMap<_, _> = state::index_lines(&listed).filter_map(entry).collect();
    for update in updates.iter_mut().filter(|update| update.part == GitPart::Index) {
        update.after = entries.get(&update.name).cloned();
    }
    Ok(())
}

/// Brings back the repository that an undo took away, or else makes an empty one with the user's own config.
fn create(repo: &Repo, journal: &Journal, creation: &GitUpdate, updates: &[GitUpdate]) -> io::Result<()> {
    let set_aside = set_aside_path(repo, journal);
    if set_aside.exists() {
        return move_folder(&set_aside, &repo.git_dir);
    }
    let description = creation.after.as_deref().unwrap_or_default();
    let (object_format, shallow) = description.split_once('\n').unwrap_or((description, ""));
    let work_tree = Tree::of_host(&repo.work_tree)?;
    work_tree.place(".git".as_ref())?.create(Source::Folder { mode: 0o755 }, None)?;
    repo.run(&["init", "--quiet", &format!("--object-format={object_format}")])?;
    if !shallow.is_empty() {
        work_tree.write(".git/shallow", shallow)?;
    }
    let head =
        updates.iter().find(|update| update.part == GitPart::Head).and_then(|update| update.after.as_deref());
    if let Some(head) = head.filter(|head| head.starts_with("refs/heads/") || state::is_id(head)) {
        if state::is_id(head) {
            work_tree.write(".git/HEAD", &super::private::head_text(head))?;
        } else {
            repo.run(&["symbolic-ref", "HEAD", head])?;
        }
    }
    Ok(())
}

fn set_aside_path(repo: &Repo, journal: &Journal) -> std::path::PathBuf {
    journal.blob_path(&os::sha256(repo.git_dir.as_os_str().as_encoded_bytes()))
}

/// Moves a folder, also to another file system.
pub fn move_folder(from: &std::path::Path, to: &std::path::Path) -> io::Result<()> {
    match std::fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
        moved => return moved,
    }
    std::fs::create_dir(to)?;
    let (source, target) = (Tree::of_host(from)?, Tree::of_host(to)?);
    for (name, _) in source.list("".as_ref())? {
        for (path, stamp) in source.walk(name.as_ref())? {
            target
                .place(&path)?
                .create(Source::copy_of(&source.place(&path)?, &stamp)?, Some(stamp.owner))?;
        }
    }
    os::remove_tree(from)
}
