//! Keeps one of the host's repositories in step with the private one that the sandbox has in its place.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::command::Repo;
use super::layout::Layout;
use super::private::{Unseen, head_text};
use super::reader::{Reader, copy_lfs_objects};
use super::state::{self, SEQUENCES, State};
use super::update::{Direction, Updater, update_index};
use super::{Context, hold};
use crate::record::changes::{GitPart, GitUpdate, path_from_text};
use crate::run::workspace::host::{HostFolder, Target};
use crate::run::workspace::stamp::Stamp;
use crate::run::workspace::tree::Tree;
use crate::run::workspace::write::Source;

/// What an entry of git's index takes beside its path.
const INDEX_ENTRY_SIZE: u64 = 64;
pub const SPARSE_CHECKOUT: &str = "info/sparse-checkout";
pub const MAX_SPARSE_CHECKOUT: u64 = 1 << 20;

/// What a repository was like at the start. It is saved, so that a killed run can be finished.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub layout: Layout,
    /// The private repository's path within the slot.
    pub private: PathBuf,
    pub object_format: String,
    /// All but the index, which is in a repository of its own.
    pub state: Vec<(state::Key, String)>,
    /// The private repository's config.
    pub config: String,
    pub was_in_sequence: bool,
    /// The patterns of the private repository's sparse checkout.
    pub sparse_checkout: Vec<u8>,
    /// Relative to the top of the work tree.
    pub hidden: Vec<PathBuf>,
}

pub struct Shown {
    pub start: Start,
    pub host: Repo,
    pub reader: Reader,
    /// A repository that has the index of the start.
    pub first_index: Reader,
    pub unseen: Unseen,
    /// What the journal says that a killed run had carried to the host.
    pub landed_before_kill: Vec<GitUpdate>,
    /// What both sides last agreed on. It is read only once something has changed.
    base: Option<State>,
    /// The files of both sides when they were last compared.
    host_files: Files,
    private_files: Files,
    /// The same two lists from the last attempt, which may have failed or waited.
    last_attempt: (Files, Files),
    own_tips: BTreeMap<String, String>,
    /// The index entries that were changed though their files are hidden, or outside the workspace.
    stale_files: BTreeSet<String>,
    /// What could not be carried the last time.
    problems: Vec<String>,
}

type Files = Vec<(PathBuf, Stamp)>;

impl Shown {
    pub fn new(start: Start, host: Repo, reader: Reader, first_index: Reader, unseen: Unseen) -> Self {
        Self {
            start,
            host,
            reader,
            first_index,
            unseen,
            landed_before_kill: Vec::new(),
            base: None,
            host_files: Files::new(),
            private_files: Files::new(),
            last_attempt: Default::default(),
            own_tips: BTreeMap::new(),
            stale_files: BTreeSet::new(),
            problems: Vec::new(),
        }
    }

    /// Notes that the two sides are the same, given the host's files from before it was read.
    pub fn mark_in_step(&mut self, host_files: Files, private: &Tree) -> io::Result<()> {
        self.host_files = host_files;
        self.private_files = state::files(private)?;
        Ok(())
    }

    /// Whether either side has changed since the last attempt to carry changes.
    pub fn has_news(&self, private: &Tree) -> bool {
        let files = host_files(&self.start.layout).and_then(|host| Ok((host, state::files(private)?)));
        files.is_ok_and(|files| files != self.last_attempt)
    }

    /// Carries changes both ways while the sandbox runs. It waits while git is in the middle of something.
    pub fn sync(&mut self, context: &Context, private: &Tree) -> io::Result<()> {
        let host_files = host_files(&self.start.layout)?;
        let private_files = state::files(private)?;
        self.last_attempt = (host_files.clone(), private_files.clone());
        let is_busy =
            |(path, _): &(PathBuf, Stamp)| path == "index.lock" || SEQUENCES.iter().any(|name| path == *name);
        let has_changed = host_files != self.host_files || private_files != self.private_files;
        if !has_changed || host_files.iter().chain(&private_files).any(is_busy) {
            return Ok(());
        }
        let (mut on_host, in_sandbox) = self.read_both(private, &private_files)?;
        if context.is_writable {
            // A stash that the agent pops a moment later is not for the host to keep.
            self.carry_out(context, private, &mut on_host, &in_sandbox, |update| {
                update.part != GitPart::Stash
            })?;
        }
        self.carry_in(private, &private_files, &on_host, &in_sandbox)?;
        (self.host_files, self.private_files) = (host_files, private_files);
        Ok(())
    }

    /// Carries the sandbox's last changes to the host, or holds them for review. Returns what the user should know.
    pub fn finish(&mut self, context: &Context, private: &Tree) -> io::Result<Vec<String>> {
        let private_files = state::files(private)?;
        if self.base.is_none() && private_files == self.private_files {
            return Ok(Vec::new());
        }
        let (mut on_host, in_sandbox) = self.read_both(private, &private_files)?;
        if context.is_review {
            let updates = self.outgoing(&in_sandbox)?;
            hold(context, &self.host, &self.reader, updates, &on_host)?;
            copy_lfs_objects(private, &self.start.layout.common_dir)?;
            return self.unkept_settings(&in_sandbox).map(Vec::from_iter);
        }
        self.carry_out(context, private, &mut on_host, &in_sandbox, |_| true)?;
        let mut notes = std::mem::take(&mut self.problems);
        let is_in_sequence = SEQUENCES.iter().any(|name| private.has(name));
        if is_in_sequence && !self.start.was_in_sequence {
            notes.push("the run left a rebase or a series of picks unfinished, and its remaining steps were not kept; `git switch --force BRANCH` or `runs undo` takes you back".into());
        } else if !is_in_sequence && self.start.was_in_sequence && notes.is_empty() {
            self.end_hosts_sequence(context)?;
        }
        if private.has("BISECT_START") {
            notes.push("the run left a bisect unfinished, and it was not kept; `git switch` takes you back to a branch".into());
        }
        if private.read(SPARSE_CHECKOUT, MAX_SPARSE_CHECKOUT).unwrap_or_default()
            != self.start.sparse_checkout
        {
            notes.push("the run's sparse checkout was not kept, so the files that it left out show as deleted; `git restore` brings them back".into());
        }
        if let Some(first) = self.stale_files.first() {
            let more = if self.stale_files.len() > 1 { " and others" } else { "" };
            notes.push(format!("git's index has changed for {}{more}, which the run did not have; `git restore` brings the files up to date", path_from_text(first).display()));
        }
        notes.extend(self.unkept_settings(self.base.as_ref().unwrap_or(&in_sandbox))?);
        notes.extend(self.updater(context).prune_kept_refs()?);
        Ok(notes)
    }

    fn read_both(&mut self, private: &Tree, private_files: &Files) -> io::Result<(State, State)> {
        if self.base.is_none() {
            let mut base: State = self.start.state.iter().cloned().collect();
            base.append(&mut state::read_index(&self.first_index.repo)?.entries);
            self.base = Some(base);
        }
        self.reader.load(private, private_files)?;
        let mut in_sandbox = self.reader.state()?;
        if self.reader.has_index() {
            in_sandbox.append(&mut state::read_index(&self.reader.repo)?.entries);
        } else {
            // A missing index is no wish to untrack every file.
            let mut index = self.base.clone().unwrap_or_default();
            index.retain(|(part, _), _| *part == GitPart::Index);
            in_sandbox.append(&mut index);
        }
        let mut on_host = state::read(&self.host, None)?;
        on_host.append(&mut state::read_index(&self.host)?.entries);
        for update in std::mem::take(&mut self.landed_before_kill) {
            if on_host.get(&state::key(&update)) == update.after.as_ref() {
                state::record(self.base.get_or_insert_default(), &update);
                self.own_tips.extend(update.after.map(|value| (update.name, value)));
            }
        }
        Ok((on_host, in_sandbox))
    }

    /// The sandbox's changes that may go to the host. The user's stashes are never dropped, and new ones keep their order.
    fn outgoing(&self, in_sandbox: &State) -> io::Result<Vec<GitUpdate>> {
        let mut updates = self.base.as_ref().map(|base| state::updates(base, in_sandbox)).unwrap_or_default();
        updates.retain(|update| update.part != GitPart::Stash || update.before.is_none());
        if updates.iter().any(|update| update.part == GitPart::Stash) {
            let stashes = state::stashes(&self.reader.repo)?;
            updates.sort_by_key(|update| stashes.iter().rev().position(|(id, _)| *id == update.name));
        }
        self.reader.without_intents_to_add(updates)
    }

    /// Removes the state of a rebase that the user began and the agent has ended, in such a way that an undo restores it.
    fn end_hosts_sequence(&self, context: &Context) -> io::Result<()> {
        let mut git_dir = HostFolder::open(&self.start.layout.git_dir, context.journal.clone())?;
        for name in SEQUENCES {
            for (path, stamp) in git_dir.tree.walk(name.as_ref())?.into_iter().rev() {
                git_dir.remove(Target {
                    path: &path,
                    expected: Some(stamp),
                    ignored_depth: Some(1),
                    is_linked: false,
                })?;
            }
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        context: &Context,
        private: &Tree,
        on_host: &mut State,
        in_sandbox: &State,
        is_due: impl Fn(&GitUpdate) -> bool,
    ) -> io::Result<()> {
        let mut updates = self.outgoing(in_sandbox)?;
        updates.retain(is_due);
        self.problems.clear();
        if updates.is_empty() {
            return Ok(());
        }
        let index = updates.iter().filter(|update| update.part == GitPart::Index && update.before.is_none());
        if index.map(|update| update.name.len() as u64 + INDEX_ENTRY_SIZE).sum::<u64>() > context.max_growth {
            return Err(io::Error::other("its index is larger than --growth allows"));
        }
        copy_lfs_objects(private, &self.start.layout.common_dir)?;
        if let Err(error) = self.import_objects(context, &updates, on_host) {
            // A shallow or partial fetch leaves refs that the host cannot take. They must not hold up the agent's own.
            updates.retain(|update| {
                !update.name.starts_with("refs/remotes/") && !update.name.starts_with("refs/tags/")
            });
            self.import_objects(context, &updates, on_host)?;
            self.problems.push(format!("tags and remote branches were not kept: {error}"));
        }
        let mut updated = self.updater(context).update(&updates, on_host)?;
        self.problems.append(&mut updated.problems);
        for update in updated.made.iter().filter(|update| update.part == GitPart::Index) {
            if self.unseen.covers(&path_from_text(&update.name)) {
                self.stale_files.insert(update.name.clone());
            }
        }
        let moved =
            updated.made.into_iter().filter(|update| matches!(update.part, GitPart::Ref | GitPart::Head));
        self.own_tips.extend(moved.filter_map(|update| Some((update.name, update.after?))));
        for update in &updated.agreed {
            state::record(self.base.get_or_insert_default(), update);
            state::record(on_host, update);
        }
        Ok(())
    }

    fn import_objects(&self, context: &Context, updates: &[GitUpdate], on_host: &State) -> io::Result<()> {
        let pack = self.reader.repo.git_dir.join("outgoing.pack");
        self.reader.write_pack(updates, on_host, &pack)?;
        self.updater(context).import(&pack)
    }

    /// Gives the sandbox what the user has done meanwhile, wherever the agent has changed nothing.
    fn carry_in(
        &mut self,
        private: &Tree,
        files: &Files,
        on_host: &State,
        in_sandbox: &State,
    ) -> io::Result<()> {
        let base = self.base.get_or_insert_default();
        let mut incoming = state::updates(base, on_host);
        incoming.retain(|update| in_sandbox.get(&state::key(update)) == update.before.as_ref());
        let head = in_sandbox.get(&state::head_key()).cloned().unwrap_or_default();
        let follows = |key: state::Key| {
            on_host.get(&key) == in_sandbox.get(&key)
                || incoming.iter().any(|update| state::key(update) == key)
        };
        let is_same_checkout = follows(state::head_key()) && follows((GitPart::Ref, head.clone()));
        let replace = |name: &str, source: Option<Source>| {
            let expected = files.iter().find(|(path, _)| path == name).map(|(_, stamp)| *stamp);
            let place = private.place_with_parents(name.as_ref())?;
            match source {
                Some(source) => place.replace(source, None, expected).map(drop),
                None => expected.map_or(Ok(()), |expected| place.remove(&expected)),
            }
        };

        let index: Vec<_> = incoming.iter().filter(|update| update.part == GitPart::Index).collect();
        if is_same_checkout && !index.is_empty() {
            update_index(&self.reader.repo, &index)?;
            self.unseen.mark_in(&self.reader.repo)?;
            let file = std::fs::File::open(self.reader.repo.git_dir.join("index"))?;
            let modified = file.metadata()?.modified()?;
            replace("index", Some(Source::Copy { file, mode: 0o644, modified }))?;
            for update in index {
                state::record(base, update);
            }
        }
        let stays_on = on_host.get(&state::head_key()).filter(|_| is_same_checkout).unwrap_or(&head);
        let deleted = incoming.iter().filter(|update| update.part == GitPart::Ref && update.after.is_none());
        let deleted: BTreeSet<_> =
            deleted.map(|update| update.name.as_str()).filter(|name| name != stays_on).collect();
        if !deleted.is_empty() {
            let packed = std::fs::read(self.reader.repo.git_dir.join("packed-refs")).unwrap_or_default();
            replace(
                "packed-refs",
                Some(Source::text(&without_refs(&String::from_utf8_lossy(&packed), &deleted))),
            )?;
        }
        for update in &incoming {
            let text = match (update.part, &update.after) {
                (GitPart::Ref, Some(id)) => Some(format!("{id}\n")),
                (GitPart::Ref, None) if deleted.contains(&*update.name) => None,
                (GitPart::Head, Some(head)) => Some(head_text(head)),
                (GitPart::Merge, text) if is_same_checkout => text.clone(),
                _ => continue,
            };
            replace(&update.name, text.as_deref().map(Source::text))?;
            state::record(base, update);
        }
        Ok(())
    }

    /// Names the settings that the agent made and the host does not get.
    fn unkept_settings(&self, kept: &State) -> io::Result<Option<String>> {
        let first_config = self.first_index.repo.git_dir.join("first-config");
        std::fs::write(&first_config, &self.start.config)?;
        let at_start = state::settings(&self.first_index.repo, first_config.to_str())?;
        let mut settings = self.reader.settings()?;
        settings.retain(|setting| !at_start.contains(setting));
        Ok(super::describe_unkept(&settings, kept))
    }

    fn updater<'a>(&'a self, context: &'a Context) -> Updater<'a> {
        let Context { journal, run, .. } = context;
        Updater {
            repo: &self.host,
            journal,
            run,
            direction: Direction::Forward,
            has_hosts_rebase: self.start.was_in_sequence,
            own_tips: &self.own_tips,
        }
    }
}

/// Returns the text of `packed-refs` without these refs. Its header and peeled ids are left out, as git allows.
fn without_refs(packed: &str, names: &BTreeSet<&str>) -> String {
    let is_kept = |line: &&str| {
        line.split_once(' ').is_some_and(|(id, name)| state::is_id(id) && !names.contains(name))
    };
    packed.lines().filter(is_kept).map(|line| format!("{line}\n")).collect()
}

pub fn host_files(layout: &Layout) -> io::Result<Files> {
    let mut files = state::files(&Tree::of_host(&layout.git_dir)?)?;
    if layout.common_dir != layout.git_dir {
        let shared = state::files(&Tree::of_host(&layout.common_dir)?)?;
        files.extend(shared.into_iter().filter(|(path, _)| {
            path.starts_with("refs") || path.starts_with("reftable") || path == "packed-refs"
        }));
    }
    Ok(files)
}
