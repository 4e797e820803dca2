//! One of the user's folders, and the private copy of it that the sandbox works in.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::Spec;
use super::base::{Base, Pair};
use super::git::{Repositories, Tracked};
use super::growth::Growth;
use super::guard::Guard;
use super::hiding::Hiding;
use super::host::HostFolder;
use super::ignored::Ignored;
use super::reconcile::Step;
use super::scan::{Changed, Findings, Moment, Scanner};
use super::scripts;
use super::slot::{self, Slot};
use super::tree::{MAX_DEPTH, Tree};
use super::watch::Watcher;
use crate::record::changes::{HeldChange, HoldReason, Journal};

pub struct Mirror {
    pub(super) spec: Spec,
    pub(super) slot: Slot,
    pub(super) host: HostFolder,
    pub(super) copy: Tree,
    pub(super) base: Base,
    pub(super) guard: Guard,
    pub(super) hiding: Hiding,
    pub(super) ignored: Ignored,
    pub(super) tracked: Tracked,
    pub(super) repositories: Repositories,
    pub(super) growth: Growth,
    pub(super) held: BTreeMap<PathBuf, HeldChange>,
    /// The folders with changes that could not be dealt with yet.
    pub(super) postponed: BTreeSet<PathBuf>,
    /// What the copy has that never lands as a file.
    pub(super) private: BTreeSet<PathBuf>,
    /// Whether the sandbox is gone, so that nothing can be put off any longer.
    pub(super) has_ended: bool,
    /// What the user should hear at the end.
    pub(super) warnings: Vec<String>,
}

impl Mirror {
    /// Looks at both sides, and changes neither.
    pub(super) fn open(spec: Spec, slot: Slot) -> io::Result<(Self, Findings)> {
        let copy = slot.path.join(slot::TREE);
        let mut mirror = Self {
            host: HostFolder::open(&spec.root, Journal::of_run(&spec.state, &spec.run))?,
            copy: Tree::private(&copy)?,
            base: Base::load(slot.base_file())?,
            guard: Guard::new(&spec).map_err(io::Error::other)?,
            hiding: Hiding::new(&spec).map_err(io::Error::other)?,
            ignored: Ignored::default(),
            tracked: Tracked::default(),
            repositories: Repositories::new(&spec, &slot)?,
            growth: Growth::new(spec.max_growth),
            held: BTreeMap::new(),
            postponed: BTreeSet::new(),
            private: BTreeSet::new(),
            has_ended: false,
            warnings: Vec::new(),
            spec,
            slot,
        };
        let exact_mark = mirror.slot.take_exact_mark();
        let findings = mirror.scan(Moment::Start { exact_mark }, None, None, &AtomicBool::new(false));
        let survey = &findings.survey;
        mirror.tracked = mirror.repositories.discover(&survey.git, &mut mirror.guard, &mut mirror.warnings);
        for folder in &survey.with_head {
            mirror.guard_bare_repository(folder);
        }
        for script in
            survey.with_runners.iter().flat_map(|folder| scripts::run_from(&mirror.spec.root.join(folder)))
        {
            mirror.guard.add(&script);
        }
        for link in &survey.symlinks {
            mirror.guard.follow_link(link);
        }
        for file in &survey.ignore_files {
            mirror.ignored.add_rules(&mirror.host.tree, file);
        }
        for virtualenv in &survey.virtualenvs {
            mirror.ignored.add_virtualenv(virtualenv);
        }
        for (path, stamp) in &survey.maybe_hidden {
            mirror.hiding.hides(&mirror.host.tree, path, stamp, &mirror.tracked);
        }
        mirror.hiding.find_backups(&mirror.host.tree, &mirror.tracked);
        Ok((mirror, findings))
    }

    /// Scans these folders, or else all.
    pub(super) fn scan(
        &self,
        moment: Moment,
        folders: Option<&[PathBuf]>,
        watcher: Option<&Watcher>,
        is_cancelled: &AtomicBool,
    ) -> Findings {
        // A bare repository has no files but git's own.
        if self.spec.is_git_dir {
            return Findings::default();
        }
        let Self { host, copy, base, hiding, .. } = self;
        let scanner = Scanner { host: &host.tree, copy, base, hiding, moment, watcher, is_cancelled };
        folders.map_or_else(|| scanner.scan_all(), |folders| scanner.scan_folders(folders))
    }

    /// Carries each change that a scan found to the other side, or holds it back.
    pub(super) fn sync(&mut self, findings: Findings) -> io::Result<()> {
        let Findings { mut changed, private, unreadable, .. } = findings;
        if !self.slot.is_intact() {
            return Err(io::Error::other("its copy in the state folder is being deleted"));
        }
        changed.sort_by(|one, other| one.path.cmp(&other.path));
        changed.dedup_by(|one, other| one.path == other.path);
        self.private.extend(private);
        self.growth.foresee(changed.iter().map(|change| (self.base.get(&change.path).copy, change.copy)));
        for (folder, error) in unreadable {
            // What cannot be measured could be of any size.
            self.growth.is_exceeded |= folder.components().count() > MAX_DEPTH;
            if self.has_ended {
                self.warn_of(&folder, &error);
            }
        }
        self.update_guards(&changed);
        for change in &changed {
            self.note_virtualenv(&change.path);
        }
        for change in changed.iter().rev() {
            self.reconcile(&change.path, Step::Remove);
        }
        for change in &changed {
            self.reconcile(&change.path, Step::Create);
        }
        self.base.save()
    }

    /// Deals with the sandbox's last changes, and leaves the copy for the next run.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.has_ended = true;
        let findings = self.scan(Moment::End, None, None, &AtomicBool::new(false));
        self.finish_with(findings)?;
        // A hard link would keep a file's space in use after the user has deleted it.
        let linked = self.base.find(Pair::is_linked);
        // The agent may have given a linked file a second name, which only its new stamp gives away.
        let mut is_exact = !self.base.has_had_links && self.warnings.is_empty();
        for path in linked.iter().chain(&self.private) {
            is_exact &= self.copy.place(path).and_then(|place| place.remove_all()).is_ok();
        }
        for path in &linked {
            self.base.set(path, Pair::default());
        }
        self.base.save()?;
        if self.growth.is_exceeded {
            return self.slot.clear();
        } else if is_exact {
            self.slot.mark_exact()?;
        }
        self.slot.end_run()
    }

    /// Finishes the work of a run whose launcher was killed, and returns its slot emptied.
    pub(super) fn recover(mut spec: Spec, slot: Slot) -> io::Result<Slot> {
        if !spec.root.is_dir() || !slot.is_intact() {
            return slot.clear().map(|()| slot);
        }
        // A power cut can empty files of the copy, which must not pass for the agent's edits.
        spec.is_review |= spec.boot != crate::os::boot_id();
        let (mut mirror, findings) = Self::open(spec, slot)?;
        mirror.has_ended = true;
        mirror.ignored.measure(&findings.survey.sizes, &mirror.tracked);
        mirror.repositories.resume()?;
        mirror.resume_from_journal()?;
        for draft in &findings.drafts {
            let _ = mirror.host.tree.place(draft).and_then(|place| place.unlink());
        }
        mirror.finish_with(findings)?;
        mirror.host.journal.note_size();
        mirror.slot.clear().map(|()| mirror.slot)
    }

    pub(super) fn sync_git(&mut self) {
        self.private.retain(|path| self.copy.has(path));
        let in_copy = self.private.iter().map(|path| Path::new(slot::TREE).join(path));
        self.growth
            .note_private(self.repositories.size_with(in_copy).saturating_add(self.host.journal.length()));
        if !self.has_ended && !self.growth.is_exceeded {
            self.repositories.sync();
        }
    }

    pub(super) fn warn_of(&mut self, path: &Path, error: &io::Error) {
        const MAX_WARNINGS: usize = 10;
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(format!("cannot keep {}: {error}", self.spec.root.join(path).display()));
        }
    }

    fn finish_with(&mut self, findings: Findings) -> io::Result<()> {
        self.sync(findings)?;
        self.sync_git();
        if !self.growth.is_private_too_large() {
            let may_land = |path: &&PathBuf| {
                let reason = path.parent().and_then(|folder| self.guard.reason_to_hold(folder, true, false));
                reason.is_none_or(|reason| reason == HoldReason::Review) && !self.hiding.covers(path, true)
            };
            let found: Vec<_> =
                self.private.iter().filter(|path| path.ends_with(".git")).filter(may_land).collect();
            self.repositories.finish(&found, &mut self.warnings);
        }
        Ok(())
    }

    /// The journal is written before each change and the base only after, so the journal may know more.
    fn resume_from_journal(&mut self) -> io::Result<()> {
        let history = self.host.journal.history().map_err(io::Error::other)?;
        for held in history.held.into_iter().filter(|held| held.change.root == self.spec.root) {
            self.held.insert(held.change.path.clone(), held);
        }
        for change in history.landed.files.iter().filter(|change| change.root == self.spec.root) {
            let host = self.host.tree.stat(&change.path).unwrap_or_default();
            if host != self.base.get(&change.path).host
                && self.host.has_version(&change.path, host, &change.after).unwrap_or(false)
            {
                self.base.set(&change.path, Pair::together(host, None));
            }
        }
        Ok(())
    }

    /// The user may have changed git's config during the run, or made a repository above one of these paths.
    fn update_guards(&mut self, changed: &[Changed]) {
        let mut folders: Vec<_> = changed.iter().filter_map(|change| change.path.parent()).collect();
        folders.dedup();
        for folder in folders.into_iter().flat_map(Path::ancestors).collect::<BTreeSet<_>>() {
            if self.host.tree.has(folder.join("HEAD")) {
                self.guard_bare_repository(folder);
            }
            if self.host.tree.has(folder.join(".git")) {
                self.repositories.guard_new(&self.spec.root.join(folder), &mut self.guard);
            }
        }
        if !changed.is_empty() {
            self.repositories.update_guards(&mut self.guard);
        }
    }

    /// Guards a folder of the host's that has a `HEAD`, or else the paths that would make a repository of it.
    fn guard_bare_repository(&mut self, folder: &Path) {
        let parts = ["refs", "commondir"].map(|name| folder.join(name));
        if parts.iter().any(|part| self.host.tree.has(part)) {
            self.guard.add(&self.spec.root.join(folder));
            self.hiding.hide_if_it_has_logins(&self.host.tree, &folder.join("config"));
        } else {
            for part in parts {
                self.guard.add(&self.spec.root.join(part));
            }
        }
    }

    fn note_virtualenv(&mut self, path: &Path) {
        if let Some(folder) = path.parent().filter(|_| path.ends_with(super::ignored::VIRTUALENV_MARKER))
            && self
                .host
                .tree
                .list(folder)
                .is_ok_and(|entries| entries.iter().all(|(_, stamp)| !stamp.is_file()))
        {
            self.ignored.add_virtualenv(folder);
        }
    }
}
