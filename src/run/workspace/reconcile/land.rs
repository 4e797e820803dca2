//! Carries the agent's changes to the host.

use std::io::{self, ErrorKind};

use super::{BUILD_FILE_AGE, Difference};
use crate::record::changes::HoldReason;
use crate::run::workspace::base::Pair;
use crate::run::workspace::host::Target;
use crate::run::workspace::mirror::Mirror;
use crate::run::workspace::stamp::{Stamp, is_folder};
use crate::run::workspace::write::{Source, is_contended};

impl Mirror {
    /// Makes the agent's change on the host.
    pub(super) fn land(&mut self, found: &Difference) -> io::Result<()> {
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
                let mut beneath = self.held.range(found.path.to_owned()..);
                if let Some((_, held)) = beneath.next().filter(|(path, _)| path.starts_with(found.path)) {
                    return self.hold(found, held.reason);
                }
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
        let added = copy.size.saturating_sub(target.expected.map_or(0, |old| old.size));
        let is_in_large_folder =
            copy.is_file() && self.ignored.grows_large(target.path, added, &self.tracked);
        if is_in_large_folder || self.is_linked(target.path, copy) {
            return self.host.put(target, Source::Link(&place), None);
        }
        // The user must be able to read what lands.
        let readable = Stamp { mode: copy.mode | 0o400, ..*copy };
        self.host.put(target, Source::copy_of(&place, &readable)?, None)
    }

    /// A file that the agent only touched gets the new time on the host too, for tools such as `make`.
    pub(super) fn pass_on_time(&mut self, found: &Difference, may_land: bool) -> io::Result<()> {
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
}
