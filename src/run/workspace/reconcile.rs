//! Decides what becomes of one changed path: it is copied in, it lands on the host, or it is held back.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use super::base::Pair;
use super::host::{Keep, Target};
use super::mirror::Mirror;
use super::stamp::{Kind, Stamp, is_folder, ordinary};
use super::write::{Source, is_contended};
use crate::record::changes::{Entry, HeldChange, HoldReason, Version, same_bytes};

/// How old a file in an ignored folder must be before it lands. Most of a build's files are gone sooner.
const BUILD_FILE_AGE: Duration = Duration::from_secs(1);
/// The largest file in which additions from both sides are joined.
const MAX_JOINED: u64 = 8 << 20;

/// All removals come first, the deepest first, so that a file can take a folder's place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Remove,
    Create,
}

/// One path as it is now on both sides, and as it was.
struct Difference<'a> {
    path: &'a Path,
    host: Option<Stamp>,
    copy: Option<Stamp>,
    base: Pair,
}

impl Difference<'_> {
    fn host_changed(&self) -> bool {
        self.has_changed(self.host, self.base.host)
    }

    fn copy_changed(&self) -> bool {
        self.has_changed(self.copy, self.base.copy)
    }

    /// What happens to a file that both sides share by hard link happens to both, so only its replacement counts.
    fn has_changed(&self, now: Option<Stamp>, before: Option<Stamp>) -> bool {
        match now.zip(before) {
            Some((now, before)) if self.base.is_linked() => !now.is_same_inode(&before),
            _ => now != before,
        }
    }

    fn is_folder(&self) -> bool {
        is_folder(self.copy.or(self.host))
    }
}

impl Mirror {
    pub(super) fn reconcile(&mut self, path: &Path, step: Step) {
        let result =
            self.look(path, step).and_then(|found| found.map_or(Ok(()), |found| self.decide(&found)));
        match result {
            Ok(()) => {}
            Err(error) if self.has_ended => self.warn_of(path, &error),
            Err(_) => self.postpone(path),
        }
    }

    /// Whether the two sides are to share this file by hard link.
    pub(super) fn is_linked(&mut self, path: &Path, stamp: &Stamp) -> bool {
        stamp.is_file()
            && self.ignored.is_linked(path, stamp.size, &self.tracked)
            && self.guard.allows_link(path)
    }

    pub(super) fn is_hidden_folder(&self, folder: &Path) -> bool {
        folder != "" && self.hiding.named.covers(folder, true)
    }

    /// Returns None if there is nothing to do in this step.
    fn look<'a>(&self, path: &'a Path, step: Step) -> io::Result<Option<Difference<'a>>> {
        let base = self.base.get(path);
        if step == Step::Remove && base == Pair::default() {
            return Ok(None);
        }
        let is_in_hidden_folder = path.parent().is_some_and(|folder| self.is_hidden_folder(folder));
        let mut host =
            ordinary(self.host.tree.stat(path).unwrap_or_default()).filter(|_| !is_in_hidden_folder);
        let mut copy = ordinary(self.copy.stat(path)?);
        if step == Step::Remove {
            let is_gone = |now: Option<Stamp>, before: Option<Stamp>| {
                before.is_some() && (now.is_none() || is_folder(now) != is_folder(before))
            };
            let (is_host_gone, is_copy_gone) = (is_gone(host, base.host), is_gone(copy, base.copy));
            if !is_host_gone && !is_copy_gone {
                return Ok(None);
            }
            host = host.filter(|_| !is_host_gone);
            copy = copy.filter(|_| !is_copy_gone);
        }
        let found = Difference { path, host, copy, base };
        let is_due = (host, copy) != (base.host, base.copy) && self.growth.admits(base.copy, copy);
        Ok(is_due.then_some(found))
    }

    fn decide(&mut self, found: &Difference) -> io::Result<()> {
        if self.is_hidden(found) {
            return self.keep_hidden(found);
        }
        match (found.host, found.copy) {
            (None, None) => return self.agree(found, None, None),
            (Some(host), Some(copy)) if host.is_folder() && copy.is_folder() => {
                return self.match_folders(found, host, copy);
            }
            (Some(host), Some(copy)) if host.is_same_inode(&copy) => {
                let target = self.target(found);
                self.host.restamp(target, host)?;
                return self.agree(found, found.host, found.copy);
            }
            _ if !found.copy_changed() => return self.import(found),
            _ => {}
        }
        if let Some(copy) = found.copy {
            copy.wait_for_next_tick();
        }
        let is_symlink = found.copy.is_some_and(|copy| copy.kind == Kind::Symlink);
        let reason = self.guard.reason_to_hold(found.path, found.is_folder(), is_symlink);
        if self.have_same_content(found) {
            self.pass_on_time(found, reason.is_none())
        } else if let Some(reason) = reason {
            self.hold(found, reason)
        } else if found.host_changed() {
            self.resolve_conflict(found)
        } else {
            self.land(found)
        }
    }

    fn is_hidden(&mut self, found: &Difference) -> bool {
        let fresh = found.host.filter(|_| found.host_changed());
        self.hiding.covers(found.path, found.is_folder())
            || fresh.is_some_and(|host| self.hiding.hides(&self.host.tree, found.path, &host, &self.tracked))
    }

    /// Nothing passes in either direction. What the agent writes there is kept, but its deletions are not.
    fn keep_hidden(&mut self, found: &Difference) -> io::Result<()> {
        if found.copy_changed() && found.copy.is_some_and(|copy| copy.size > 0) {
            return self.hold(found, HoldReason::Protected);
        } else if found.copy_changed() {
            self.release(found.path)?;
        }
        self.settle(found, Pair::apart(found.host, found.copy));
        Ok(())
    }

    fn match_folders(&mut self, found: &Difference, mut host: Stamp, mut copy: Stamp) -> io::Result<()> {
        let mode = |stamp: Stamp| stamp.mode | 0o700;
        let has_new_mode =
            |now, before: Option<Stamp>| before.is_some_and(|before| mode(before) != mode(now));
        if mode(host) != mode(copy) && has_new_mode(host, found.base.host) {
            let place = self.copy.place(found.path)?;
            place.set_folder_mode(host.mode)?;
            copy = place.stat()?.unwrap_or(copy);
        } else if mode(host) != mode(copy)
            && has_new_mode(copy, found.base.copy)
            && self.guard.reason_to_hold(found.path, true, false).is_none()
        {
            let target = self.target(found);
            host = self.host.put(target, Source::Folder { mode: copy.mode }, None)?;
        }
        self.agree(found, Some(host), Some(copy))
    }

    /// Copies the user's change into the sandbox, unless the agent has a version of its own that waits.
    fn import(&mut self, found: &Difference) -> io::Result<()> {
        let Difference { path, host, copy, .. } = *found;
        if self.has_ended || self.held.get(path).is_some_and(|held| held.reason != HoldReason::Conflict) {
            return Ok(());
        }
        let Some(stamp) = host else { return self.remove_copy(found) };
        if copy.is_none() && self.hiding.may_be_draft(path, &stamp) {
            self.postpone(path);
            return Ok(());
        }
        if is_folder(copy) {
            self.base.set(path, Pair::apart(host, copy));
            return Ok(());
        }
        if stamp.kind == Kind::Symlink {
            self.guard.follow_link(path);
        }
        stamp.wait_for_next_tick();
        let original = self.host.tree.place(path)?;
        let source = if self.is_linked(path, &stamp) {
            Source::Link(&original)
        } else {
            match Source::copy_of(&original, &stamp) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.base.set(path, Pair::apart(host, copy));
                    return Ok(());
                }
                source => source?,
            }
        };
        let made = self.copy.place_with_parents(path)?.replace(source, Some(stamp.owner), copy)?;
        let host = if made.is_same_inode(&stamp) { made } else { stamp };
        self.base.set(path, Pair::together(Some(host), Some(made)));
        Ok(())
    }

    /// A folder in which the agent has new files stays.
    fn remove_copy(&mut self, found: &Difference) -> io::Result<()> {
        let Some(copy) = found.copy else { return Ok(()) };
        match self.copy.place(found.path)?.remove(&copy) {
            Ok(()) => self.base.set(found.path, Pair::default()),
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                self.base.set(found.path, Pair::apart(None, found.copy));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Makes the agent's change on the host.
    fn land(&mut self, found: &Difference) -> io::Result<()> {
        let target = self.target(found);
        let is_young = found.copy.is_some_and(|copy| copy.is_file() && copy.age() < BUILD_FILE_AGE);
        if target.ignored_depth.is_some() && is_young && !self.has_ended {
            self.postpone(found.path);
            return Ok(());
        }
        let landed = match found.copy {
            Some(copy) => self.put_on_host(target, &copy).map(Some),
            None => self.host.remove(target).map(|()| None),
        };
        match landed {
            Ok(host) => {
                let linked = host.filter(|host| found.copy.is_some_and(|copy| copy.is_same_inode(host)));
                self.agree(found, host, linked.or(found.copy))
            }
            // The folder still has files of the user's that the agent never saw, or whose removal waits.
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                self.settle(found, Pair::apart(found.host, None));
                Ok(())
            }
            Err(error) if is_contended(&error) && !self.has_ended => Err(error),
            Err(_) => self.hold(found, HoldReason::Failed),
        }
    }

    fn put_on_host(&mut self, target: Target, copy: &Stamp) -> io::Result<Stamp> {
        if is_folder(target.expected) {
            return Err(ErrorKind::IsADirectory.into());
        }
        let place = self.copy.place(target.path)?;
        let is_linked = copy.is_file() && self.is_linked(target.path, copy);
        // The user must be able to read what lands.
        let readable = Stamp { mode: copy.mode | 0o400, ..*copy };
        let source = if is_linked { Source::Link(&place) } else { Source::copy_of(&place, &readable)? };
        self.host.put(Target { is_linked, ..target }, source, None)
    }

    /// Both sides changed the path. The user's version goes to both, and the agent's waits.
    fn resolve_conflict(&mut self, found: &Difference) -> io::Result<()> {
        // A folder that the user has just removed comes back for the agent's new files in it.
        if found.host.is_none() && is_folder(found.copy) {
            return self.land(found);
        }
        if let Some(joined) = self.join_additions(found)? {
            return self.land(&joined);
        }
        if found.copy.is_some() {
            self.hold(found, HoldReason::Conflict)?;
        }
        self.import(&Difference { base: Pair { copy: found.copy, ..found.base }, ..*found })
    }

    /// If both sides have only added to the end of a text, as to a log, gives the copy both additions.
    fn join_additions<'a>(&mut self, found: &Difference<'a>) -> io::Result<Option<Difference<'a>>> {
        let (Some(host), Some(copy), Some(start)) = (found.host, found.copy, found.base.host) else {
            return Ok(None);
        };
        let has_grown = |now: Stamp| now.is_file() && now.size > start.size && now.size <= MAX_JOINED;
        if !start.is_file() || start.size == 0 || !has_grown(host) || !has_grown(copy) {
            return Ok(None);
        }
        host.wait_for_next_tick();
        let mut bytes = self.host.tree.read(found.path, host.size)?;
        let agents = self.copy.read(found.path, copy.size)?;
        let Some((common, addition)) = agents.split_at_checked(start.size as usize) else { return Ok(None) };
        if !bytes.starts_with(common)
            || !common.ends_with(b"\n")
            || !bytes.ends_with(b"\n")
            || agents.contains(&0)
        {
            return Ok(None);
        }
        bytes.extend(addition);
        let source = Source::Bytes { bytes: &bytes, mode: copy.mode };
        let joined = self.copy.place(found.path)?.replace(source, Some(copy.owner), found.copy)?;
        let base = Pair::together(found.host, found.base.copy);
        self.base.set(found.path, base);
        Ok(Some(Difference { copy: Some(joined), base, ..*found }))
    }

    /// Keeps the agent's version in the journal, with the user's that it began from.
    fn hold(&mut self, found: &Difference, reason: HoldReason) -> io::Result<()> {
        let target = self.target(found);
        let is_bulk = target.ignored_depth.is_some() && reason == HoldReason::Review;
        if is_bulk && !self.has_ended && found.copy.is_some_and(|copy| copy.age() < BUILD_FILE_AGE) {
            self.postpone(found.path);
            return Ok(());
        }
        let earlier = self.held.get(found.path).filter(|held| held.reason != HoldReason::Conflict);
        let before = match (earlier, found.host) {
            (Some(earlier), _) => earlier.change.before.clone(),
            // The agent never saw that version, so `runs apply` must not take it for the one to replace.
            _ if found.host_changed() || found.base.is_apart => Version::Absent,
            (None, None) => Version::Absent,
            (None, Some(host)) => {
                let keep = if is_bulk { Keep::Nothing } else { Keep::Copy };
                self.host.keep(&self.host.tree.place(found.path)?, &host, keep)?
            }
        };
        let after = match found.copy {
            Some(copy) => {
                let keep = if is_bulk { Keep::Link } else { Keep::Copy };
                self.host.keep(&self.copy.place(found.path)?, &copy, keep)?
            }
            None => Version::Absent,
        };
        // A new hard link changes the stamp.
        let linked = self
            .copy
            .stat(found.path)?
            .filter(|now| is_bulk && found.copy.is_some_and(|copy| copy.is_same_but_for_names(now)));
        let held = HeldChange { change: self.host.describe(target, before, after), reason };
        self.host.journal.append(&Entry::Held(held.clone()))?;
        if let Some(earlier) = self.held.insert(found.path.into(), held) {
            self.host.journal.discard(&earlier.change.after);
        }
        self.settle(found, Pair::apart(found.base.host, linked.or(found.copy)));
        Ok(())
    }

    fn have_same_content(&self, found: &Difference) -> bool {
        let compare = |host: Stamp, copy: Stamp| -> io::Result<bool> {
            if (host.kind, host.mode, host.size) != (copy.kind, copy.mode, copy.size) {
                return Ok(false);
            }
            host.wait_for_next_tick();
            let (on_host, in_copy) = (self.host.tree.place(found.path)?, self.copy.place(found.path)?);
            match host.kind {
                Kind::Symlink => Ok(on_host.read_link()? == in_copy.read_link()?),
                _ => same_bytes(on_host.open()?, in_copy.open()?),
            }
        };
        found.host.zip(found.copy).is_some_and(|(host, copy)| compare(host, copy).unwrap_or(false))
    }

    /// A file that the agent only touched gets the new time on the host too, for tools such as `make`.
    fn pass_on_time(&mut self, found: &Difference, may_land: bool) -> io::Result<()> {
        let mut host = found.host;
        if let Some((before, copy)) = found.host.zip(found.copy)
            && may_land
            && !found.host_changed()
            && before.modified != copy.modified
        {
            let place = self.host.tree.place(found.path)?;
            if place.open().and_then(|file| file.set_modified(copy.modified_time())).is_ok() {
                let touched = place.stat()?;
                // The user may have written to it meanwhile, which the new time has just covered up.
                if self.have_same_content(&Difference { host: touched, ..*found }) {
                    host = touched;
                }
            }
        }
        self.agree(found, host, found.copy)
    }

    /// The two sides have the same now, so nothing waits for this path any more.
    fn agree(&mut self, found: &Difference, host: Option<Stamp>, copy: Option<Stamp>) -> io::Result<()> {
        self.settle(found, Pair::together(host, copy));
        self.release(found.path)
    }

    fn release(&mut self, path: &Path) -> io::Result<()> {
        if self.held.get(path).is_some_and(|held| held.reason != HoldReason::Conflict)
            && let Some(held) = self.held.remove(path)
        {
            self.host.journal.append(&Entry::Released { path: held.change.host_path() })?;
            self.host.journal.discard(&held.change.after);
        }
        Ok(())
    }

    fn settle(&mut self, found: &Difference, pair: Pair) {
        self.growth.add(found.base.copy, found.copy);
        self.base.set(found.path, pair);
    }

    fn target<'a>(&mut self, found: &Difference<'a>) -> Target<'a> {
        Target {
            path: found.path,
            expected: found.host,
            ignored_depth: self.ignored.depth(found.path, found.is_folder(), &self.tracked),
            is_linked: found.host.is_some_and(|host| self.is_linked(found.path, &host)),
        }
    }

    fn postpone(&mut self, path: &Path) {
        self.postponed.extend(path.parent().map(Path::to_owned));
    }
}
