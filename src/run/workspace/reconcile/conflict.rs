//! Deals with a path that both sides have changed at the same moment.

use std::io;

use super::Difference;
use crate::record::changes::HoldReason;
use crate::run::workspace::base::Pair;
use crate::run::workspace::mirror::Mirror;
use crate::run::workspace::stamp::{Stamp, is_folder};
use crate::run::workspace::write::changed_meanwhile;

/// The largest file in which additions from both sides are joined.
const MAX_JOINED: u64 = 8 << 20;

impl Mirror {
    /// Both sides changed the path. The user's version goes to both, and the agent's waits.
    pub(super) fn resolve_conflict(&mut self, found: &Difference) -> io::Result<()> {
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
        let place = self.copy.place(found.path)?;
        place.overwrite(&bytes[..], copy.mode, &copy)?;
        let joined = place.stat()?.ok_or_else(changed_meanwhile)?;
        joined.wait_for_next_tick();
        let base = Pair::together(found.host, found.base.copy);
        self.base.set(found.path, base);
        Ok(Some(Difference { copy: Some(joined), base, ..*found }))
    }
}
