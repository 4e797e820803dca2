//! Changes one of the user's repositories: only where it is still as expected, and never so that a commit is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use super::command::Repo;
use super::config;
use super::layout::Layout;
use super::state::{self, State};
use crate::record::changes::{Entry, GitChange, GitPart, GitUpdate, Journal, path_from_text};
use crate::run::workspace::tree::Tree;

/// Git's checks of each object, without those that the old commits of well-known projects fail.
const STRICT: &str = "--strict=zeroPaddedFilemode=ignore,badTimezone=ignore,missingSpaceBeforeDate=ignore,\
                      missingTaggerEntry=ignore,badEmail=ignore,badDate=ignore,zeroPaddedDate=ignore";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// The run's changes are made.
    Forward,
    /// They are undone. The commits that this leaves behind are the run's own.
    Back,
}

pub struct Updater<'a> {
    pub repo: &'a Repo,
    pub journal: &'a Journal,
    pub run: &'a str,
    pub direction: Direction,
    /// Whether the sandbox was given the rebase that the host is in the middle of, if it is in one.
    pub has_hosts_rebase: bool,
    /// The value that this run last gave to each ref. Replacing that takes nothing from the user.
    pub own_tips: &'a BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Updated {
    /// The wanted updates that now hold.
    pub agreed: Vec<GitUpdate>,
    /// All that was changed, with the branches that were made for the refused updates.
    pub made: Vec<GitUpdate>,
    /// A sentence for each refusal that the user should know of.
    pub problems: Vec<String>,
    /// Sentences on what went as it should, but is worth knowing.
    pub notes: Vec<String>,
}

/// What the host's repository is like, as far as the decisions need.
struct Host<'a> {
    state: &'a State,
    /// The branches that other worktrees are on.
    busy_branches: BTreeSet<String>,
    remotes: String,
}

impl Updater<'_> {
    /// Stores a pack, if git finds each object sound and all that they refer to present. It stays a pack, since loose
    /// objects could be far larger than what was counted against the limit on growth.
    pub fn import(&self, pack: &Path) -> io::Result<()> {
        let mut file = File::open(pack)?;
        let mut header = [0; 12];
        file.read_exact(&mut header)?;
        file.rewind()?;
        let is_empty = header[8..] == [0; 4];
        if is_empty { Ok(()) } else { self.repo.run_from(&["index-pack", "--stdin", STRICT], file).map(drop) }
    }

    /// `now` is the repository's state, with its index.
    pub fn update(&self, wanted: &[GitUpdate], now: &State) -> io::Result<Updated> {
        let host =
            Host { state: now, busy_branches: self.busy_branches()?, remotes: self.repo.text(&["remote"])? };
        let updated = self.decide(wanted, &host);
        if updated.made.is_empty() {
            return Ok(updated);
        }
        let branches =
            now.iter().filter(|((part, name), _)| *part == GitPart::Ref && name.starts_with("refs/heads/"));
        let users_branches = branches.filter(|((_, name), id)| self.own_tips.get(name) != Some(id));
        self.note(updated.made.clone(), users_branches.map(|(_, id)| id.clone()).collect())?;
        if let Err(error) = self.make(&updated.made) {
            let mut state = state::read(self.repo, None)?;
            state.append(&mut state::read_index(self.repo)?.entries);
            let failed =
                updated.made.iter().filter(|update| state.get(&state::key(update)) != update.after.as_ref());
            self.note(failed.map(GitUpdate::reversed).collect(), Vec::new())?;
            return Err(error);
        }
        Ok(updated)
    }

    pub fn note(&self, updates: Vec<GitUpdate>, users_tips: Vec<String>) -> io::Result<()> {
        let Repo { git_dir, work_tree, .. } = self.repo.clone();
        self.journal.append(&Entry::Git(GitChange { git_dir, work_tree, updates, users_tips, pack: None }))
    }

    fn decide(&self, wanted: &[GitUpdate], host: &Host) -> Updated {
        let mut by_part: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for update in wanted {
            by_part.entry(update.part).or_default().push(update);
        }
        let mut updated = Updated::default();
        let mut head = host.state.get(&state::head_key()).cloned();
        // The index goes with a commit. If HEAD ends up at another than the sandbox's did, it stays as it is.
        let is_rebasing = !self.has_hosts_rebase
            && state::SEQUENCES.iter().any(|name| self.repo.git_dir.join(name).exists());
        let mut is_checkout_refused = is_rebasing;
        let has_moved = |update: &GitUpdate| {
            ![&update.before, &update.after].contains(&&host.state.get(&state::key(update)).cloned())
        };
        let is_users_branch = self.direction == Direction::Back
            && wanted.iter().any(|update| Some(&update.name) == head.as_ref() && has_moved(update));
        let order =
            [GitPart::Head, GitPart::Ref, GitPart::Config, GitPart::Stash, GitPart::Index, GitPart::Merge];
        for update in order.iter().flat_map(|part| by_part.remove(part)).flatten() {
            let current = host.state.get(&state::key(update)).cloned();
            if current == update.after {
                updated.agreed.push(update.clone());
                continue;
            }
            let refusal = match update.part {
                GitPart::Index | GitPart::Merge if is_checkout_refused => continue,
                GitPart::Config if !host.allows_setting(update) => continue,
                GitPart::Head if is_rebasing => Some("you are in the middle of a rebase"),
                GitPart::Head if is_users_branch => Some("you have committed on its branch"),
                GitPart::Ref | GitPart::Head => {
                    self.refusal(update, current.as_deref(), head.as_deref(), host)
                }
                _ if current != update.before => continue,
                _ => None,
            };
            if let Some(why) = refusal {
                is_checkout_refused |= update.part == GitPart::Head || Some(&update.name) == head.as_ref();
                self.refuse(update, why, host, &mut updated);
                continue;
            }
            if update.part == GitPart::Head {
                head.clone_from(&update.after);
            }
            updated.agreed.push(update.clone());
            updated.made.push(GitUpdate { before: current, ..update.clone() });
        }
        updated
    }

    /// Why a ref or HEAD cannot be updated, if it cannot. `head` is where HEAD will be.
    fn refusal(
        &self,
        update: &GitUpdate,
        current: Option<&str>,
        head: Option<&str>,
        host: &Host,
    ) -> Option<&'static str> {
        let is_forward = self.direction == Direction::Forward;
        let branch = if update.part == GitPart::Head { update.after.as_ref() } else { Some(&update.name) };
        if branch.is_some_and(|branch| host.busy_branches.contains(branch)) {
            return Some("another worktree is on that branch, or it is being rebased");
        }
        if update.part == GitPart::Head {
            let is_valid =
                update.after.as_ref().is_some_and(|to| to.starts_with("refs/heads/") || state::is_id(to));
            return (current != update.before.as_deref() || !is_valid).then_some("you moved it meanwhile");
        }
        let Some(after) = &update.after else {
            if is_forward && head == Some(&update.name) {
                return Some("HEAD is on it");
            }
            return (current != update.before.as_deref()).then_some("you moved it meanwhile");
        };
        let only_adds = || {
            let is_ancestor =
                |current| self.repo.run(&["merge-base", "--is-ancestor", current, after]).is_ok();
            is_forward && current.is_none_or(is_ancestor)
        };
        (current != update.before.as_deref() && !only_adds()).then_some("you moved it meanwhile")
    }

    /// The commits of a refused update go on a branch of their own, where the user can merge them.
    fn refuse(&self, update: &GitUpdate, why: &str, host: &Host, updated: &mut Updated) {
        // A fetch on the host has the better news of a remote.
        if update.name.starts_with("refs/remotes/") {
            return;
        }
        let short = update.name.splitn(3, '/').last().unwrap_or_default();
        let commit =
            update.after.as_ref().filter(|id| state::is_id(id) && self.direction == Direction::Forward);
        let Some(commit) =
            commit.filter(|_| update.part == GitPart::Head || update.name.starts_with("refs/heads/"))
        else {
            return updated.problems.push(format!("{short} was left as it is, since {why}"));
        };
        let branch = format!("egressd/{}/{short}", short_id(self.run));
        updated
            .problems
            .push(format!("{short} was left as it is, since {why}; the run's commits are on {branch}"));
        let name = format!("refs/heads/{branch}");
        let before = host.state.get(&(GitPart::Ref, name.clone())).cloned();
        if before.as_ref() != Some(commit) {
            updated.made.push(GitUpdate { part: GitPart::Ref, name, before, after: Some(commit.clone()) });
        }
    }

    fn make(&self, updates: &[GitUpdate]) -> io::Result<()> {
        let of = |part: GitPart| updates.iter().filter(move |update| update.part == part);
        // The index comes first, since it is what the user's git most often has locked.
        update_index(self.repo, &of(GitPart::Index).collect::<Vec<_>>())?;
        self.keep_replaced(updates)?;
        // Deletions come first, so that `topic/one` can take the place of `topic`.
        let (deleted, moved): (Vec<_>, Vec<_>) = of(GitPart::Ref).partition(|update| update.after.is_none());
        for updates in [deleted, moved] {
            self.update_refs(updates.into_iter().map(ref_command).collect())?;
        }
        for update in of(GitPart::Head) {
            self.update_head(update)?;
        }
        for GitUpdate { name, after, .. } in of(GitPart::Config) {
            match after {
                Some(value) => self.repo.run(&["config", "--local", "--replace-all", name, value])?,
                None => self.repo.run(&["config", "--local", "--unset-all", name])?,
            };
        }
        for update in of(GitPart::Stash) {
            self.update_stash(update)?;
        }
        let git_dir = Tree::of_host(&self.repo.git_dir)?;
        for GitUpdate { name, after, .. } in of(GitPart::Merge) {
            match after {
                Some(text) => git_dir.write(name, text)?,
                None => git_dir.place(name.as_ref())?.unlink()?,
            }
        }
        Ok(())
    }

    /// The reflog gets git's own words, from which `git switch -` learns the branch before.
    fn update_head(&self, GitUpdate { before, after, .. }: &GitUpdate) -> io::Result<()> {
        let [from, to] = [before, after].map(|head| head.as_deref().unwrap_or_default());
        let [short_from, short_to] = [from, to].map(|head| head.trim_start_matches("refs/heads/"));
        let reason = format!("checkout: moving from {short_from} to {short_to}");
        if state::is_id(to) {
            return self.repo.run(&["update-ref", "-m", &reason, "--no-deref", "HEAD", to]).map(drop);
        }
        self.repo.run(&["symbolic-ref", "-m", &reason, "HEAD", to]).map(drop)
    }

    pub(super) fn update_refs(&self, commands: String) -> io::Result<()> {
        if !commands.is_empty() {
            self.repo.run_with(
                &["update-ref", "-m", &self.reason(), "--no-deref", "--stdin"],
                commands.as_bytes(),
            )?;
        }
        Ok(())
    }

    fn update_stash(&self, GitUpdate { name, after, .. }: &GitUpdate) -> io::Result<()> {
        if let Some(message) = after {
            return self.repo.run(&["stash", "store", &format!("--message={message}"), name]).map(drop);
        }
        if let Some(position) = state::stashes(self.repo)?.iter().position(|(id, _)| id == name) {
            self.repo.run(&["stash", "drop", &format!("stash@{{{position}}}")])?;
        }
        Ok(())
    }

    /// The branches that other worktrees are on, or are rebasing or bisecting.
    fn busy_branches(&self) -> io::Result<BTreeSet<String>> {
        let listed = self.repo.text(&["worktree", "list", "--porcelain"])?;
        let mut branches: Vec<_> =
            listed.lines().filter_map(|line| line.strip_prefix("branch ")).map(String::from).collect();
        let own = if self.repo.is_bare() { String::new() } else { state::head(self.repo)? };
        if let Some(position) = branches.iter().position(|branch| *branch == own) {
            branches.remove(position);
        }
        let common_dir = Layout::of_git_dir(&self.repo.git_dir)?.common_dir;
        let linked =
            common_dir.join("worktrees").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for git_dir in linked
            .chain([common_dir])
            .filter(|git_dir| !self.has_hosts_rebase || *git_dir != self.repo.git_dir)
        {
            for name in ["rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"] {
                let branch = std::fs::read_to_string(git_dir.join(name));
                branches.extend(
                    branch.map(|branch| {
                        format!("refs/heads/{}", branch.trim().trim_start_matches("refs/heads/"))
                    }),
                );
            }
        }
        Ok(branches.into_iter().collect())
    }

    fn reason(&self) -> String {
        let verb = if self.direction == Direction::Back { "undo of run" } else { "run" };
        format!("egressd: {verb} {}", self.run)
    }
}

impl Host<'_> {
    fn allows_setting(&self, update: &GitUpdate) -> bool {
        let remotes: Vec<_> = self.remotes.lines().collect();
        update.after.as_ref().is_none_or(|value| config::is_harmless(&update.name, value, &remotes))
    }
}

/// Sets entries of a repository's index. Git refuses a path that leads out of the work tree or into a `.git`.
pub fn update_index(repo: &Repo, updates: &[&GitUpdate]) -> io::Result<()> {
    if updates.is_empty() {
        return Ok(());
    }
    let skipped = state::read_index(repo)?.skipped;
    let mut removals = Vec::new();
    let mut additions = Vec::new();
    let mut to_skip = Vec::new();
    for GitUpdate { name, before, after, .. } in updates {
        let path = path_from_text(name).into_os_string().into_encoded_bytes();
        if let Some(id) = before.as_ref().and_then(|entry| entry.split(' ').nth(1)) {
            removals.extend([format!("0 {id}\t").as_bytes(), &path, b"\0"].concat());
        }
        for entry in after.iter().flat_map(|entries| entries.lines()) {
            additions.extend([entry.as_bytes(), b"\t", &path, b"\0"].concat());
        }
        if skipped.contains(name) && after.as_ref().is_some_and(|entry| entry.ends_with(" 0")) {
            to_skip.extend([&path[..], b"\0"].concat());
        }
    }
    repo.run_with(&["update-index", "-z", "--index-info"], &[removals, additions].concat())?;
    skip_in_work_tree(repo, &to_skip)
}

/// Has git take no notice of these tracked files. Each path ends in a zero byte.
pub fn skip_in_work_tree(repo: &Repo, paths: &[u8]) -> io::Result<()> {
    if !paths.is_empty() {
        repo.run_with(&["update-index", "-z", "--skip-worktree", "--stdin"], paths)?;
    }
    Ok(())
}

/// A line for `git update-ref --stdin`, which fails unless the ref still has its old value.
fn ref_command(GitUpdate { name, before, after, .. }: &GitUpdate) -> String {
    match (before, after) {
        (None, Some(after)) => format!("create {name} {after}\n"),
        (Some(before), Some(after)) => format!("update {name} {after} {before}\n"),
        (before, None) => format!("delete {name} {}\n", before.as_deref().unwrap_or_default()),
    }
}

pub(super) fn short_id(run: &str) -> &str {
    run.get(..8).unwrap_or(run)
}
