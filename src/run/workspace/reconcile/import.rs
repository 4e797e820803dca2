//! Carries the user's changes into the copy.

use std::io::{self, ErrorKind};

use super::Difference;
use crate::record::changes::HoldReason;
use crate::run::workspace::base::Pair;
use crate::run::workspace::mirror::Mirror;
use crate::run::workspace::stamp::{Kind, Stamp, is_folder};
use crate::run::workspace::write::Source;

impl Mirror {
    /// Copies the user's change into the sandbox, unless the agent has a version of its own that waits.
    pub(super) fn import(&mut self, found: &Difference) -> io::Result<()> {
        let Difference { path, host, copy, .. } = *found;
        if self.has_ended || self.held.get(path).is_some_and(|held| held.reason != HoldReason::Conflict) {
            return Ok(());
        }
        let Some(stamp) = host else { return self.remove_copy(found) };
        if copy.is_none() && self.hiding.may_be_draft(path, &stamp) && !self.tracked.has_now(path) {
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
        if let Some(open) = copy.filter(|_| stamp.is_file() && !found.base.is_linked())
            && self.copy.place(path)?.is_being_written()
        {
            return self.import_in_place(found, &stamp, &open);
        }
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
        if host == made {
            self.growth.exempt(&made);
        }
        self.base.set(path, Pair::together(Some(host), Some(made)));
        Ok(())
    }

    /// For a file that the agent has open. If that were replaced, what the agent writes from then on would be lost.
    fn import_in_place(&mut self, found: &Difference, host: &Stamp, copy: &Stamp) -> io::Result<()> {
        let place = self.copy.place(found.path)?;
        place.overwrite(self.host.tree.place(found.path)?.open()?, host.mode, copy)?;
        place.open()?.set_modified(host.modified_time())?;
        let written = place.stat()?;
        written.inspect(Stamp::wait_for_next_tick);
        // If the agent has added something meanwhile, the old stamp makes that count as its change.
        let is_same = self.have_same_content(&Difference { copy: written, ..*found });
        self.base.set(found.path, Pair::together(found.host, if is_same { written } else { found.copy }));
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
}
