//! Makes a journal's changes to a repository, which may mean creating the repository or taking it away again.

use std::collections::BTreeMap;
use std::io;

use super::command::{Git, Repo};
use super::state;
use super::update::{Direction, Updated, Updater};
use crate::os;
use crate::record::changes::{Entry, GitChange, GitPart, GitUpdate, Journal};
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
    let updater = Updater { repo: &repo, journal, run, direction, own_tips: &BTreeMap::new() };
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
    // A repository always has a HEAD, so its first one is not taken back.
    let mut wanted = change.updates.clone();
    wanted
        .retain(|update| update.part != GitPart::Head || (update.before.is_some() && update.after.is_some()));
    let mut updated = updater.update(&wanted, &now)?;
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
