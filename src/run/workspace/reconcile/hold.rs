//! Keeps the agent's changes that must wait in the journal.

use std::io;
use std::path::Path;

use super::{BUILD_FILE_AGE, Difference};
use crate::os;
use crate::record::changes::{Entry, HeldChange, HoldReason, Version};
use crate::run::workspace::base::Pair;
use crate::run::workspace::host::Keep;
use crate::run::workspace::mirror::Mirror;

impl Mirror {
    /// Keeps the agent's version in the journal, with the user's that it began from.
    pub(super) fn hold(&mut self, found: &Difference, reason: HoldReason) -> io::Result<()> {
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
        match self.held.insert(found.path.into(), held) {
            // The agent has since worked on the user's version, so the new one does not contain the earlier.
            Some(mut earlier) if earlier.reason == HoldReason::Conflict => {
                earlier.change.path.add_extension(format!("conflict-{}", hex::encode(os::random::<2>())));
                self.host.journal.append(&Entry::Held(earlier))?;
            }
            Some(earlier) => self.host.journal.discard(&earlier.change.after),
            None => {}
        }
        self.settle(found, Pair::apart(found.base.host, linked.or(found.copy)));
        Ok(())
    }

    pub(super) fn release(&mut self, path: &Path) -> io::Result<()> {
        if self.held.get(path).is_some_and(|held| held.reason != HoldReason::Conflict)
            && let Some(held) = self.held.remove(path)
        {
            self.host.journal.append(&Entry::Released { path: held.change.host_path() })?;
            self.host.journal.discard(&held.change.after);
        }
        Ok(())
    }
}
