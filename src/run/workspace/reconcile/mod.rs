//! Decides what becomes of one changed path: it is copied in, it lands on the host, or it is held back.

mod conflict;
mod hold;
mod import;
mod land;

use std::io;
use std::path::Path;
use std::time::Duration;

use super::base::Pair;
use super::host::Target;
use super::mirror::Mirror;
use super::stamp::{Kind, Stamp, is_folder, ordinary};
use super::write::Source;
use crate::record::changes::{HoldReason, same_bytes};

/// How old a file in an ignored folder must be before it lands. Most of a build's files are gone sooner.
const BUILD_FILE_AGE: Duration = Duration::from_secs(1);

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
        let is_admitted = self.growth.admits(base.copy, copy) || Pair::together(host, copy).is_linked();
        let is_due = (host, copy) != (base.host, base.copy) && is_admitted;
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
            (None, Some(copy)) if self.hiding.is_stand_in(found.path, &copy) => {
                return self.leave_stand_in(found);
            }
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

    /// The agent has moved or copied a folder with a hidden file in it, and so has only that file's empty stand-in.
    fn leave_stand_in(&mut self, found: &Difference) -> io::Result<()> {
        self.warn_of(
            found.path,
            &io::Error::other("the file that it was moved or copied from is hidden, and stays where it was"),
        );
        self.settle(found, Pair::apart(None, found.copy));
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

    /// The two sides have the same now, so nothing waits for this path any more.
    fn agree(&mut self, found: &Difference, host: Option<Stamp>, copy: Option<Stamp>) -> io::Result<()> {
        self.settle(found, Pair::together(host, copy));
        self.release(found.path)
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
            is_linked: found.base.is_linked() && !found.host_changed(),
        }
    }

    fn postpone(&mut self, path: &Path) {
        self.postponed.extend(path.parent().map(Path::to_owned));
    }
}
