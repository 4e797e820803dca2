//! Brings the private copy up to date before a run starts. Here the host's side always wins.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::Spec;
use super::base::Pair;
use super::mirror::Mirror;
use super::scan::Findings;
use super::slot::Slot;
use super::stamp::{Stamp, is_folder, ordinary};
use super::tree::{Place, Tree};
use super::write::Source;

/// Copying more than this takes long enough for the user to wonder.
const MANY_FILES: usize = 30_000;

/// A file or link of the host's that the copy lacks.
struct Missing {
    path: PathBuf,
    stamp: Stamp,
    is_linked: bool,
}

impl Mirror {
    /// Also returns the ignored files and folders that are too large to copy.
    pub(super) fn prepare(spec: Spec, slot: Slot) -> io::Result<(Self, Vec<PathBuf>)> {
        slot.make_tree()?;
        let (mut mirror, findings) = Self::open(spec, slot)?;
        let mut large = mirror.ignored.measure(&findings.survey.sizes, &mirror.tracked);
        let missing = mirror.remove_stale(findings)?;
        let linked = missing.iter().filter(|file| file.is_linked).map(|file| file.path.clone());
        large.extend(linked.filter(|path| mirror.ignored.depth(path, false, &mirror.tracked).is_none()));
        large.sort();

        mirror.check_room(&missing)?;
        if missing.iter().filter(|file| !file.is_linked).count() > MANY_FILES {
            tracing::info!("copying {} files for the sandbox; the next start here is quicker", missing.len());
        }
        let (host, copy) = (&mirror.host.tree, &mirror.copy);
        let pairs: Vec<_> = missing.par_iter().map(|file| copy_in(host, copy, file)).collect();
        for (file, pair) in missing.iter().zip(pairs) {
            mirror.base.set(&file.path, pair?);
        }
        mirror.base.save()?;
        mirror.repositories.make_private(mirror.hiding.found(), &mut mirror.warnings)?;
        mirror.private = mirror.repositories.places_in_copy().collect();
        mirror.sync_git();
        mirror.slot.begin_run(&mirror.spec)?;
        Ok((mirror, large))
    }

    /// Removes from the copy all that differs from the host, and makes the folders and the hidden files.
    fn remove_stale(&mut self, findings: Findings) -> io::Result<Vec<Missing>> {
        adopt(self.copy.root(), &rustix::fs::stat(&self.spec.root)?.into())?;
        for path in findings.private.iter().chain(findings.unreadable.iter().map(|(folder, _)| folder)) {
            self.copy.place(path)?.remove_all()?;
        }
        let mut stale: BTreeSet<_> = findings.changed.into_iter().map(|change| change.path).collect();
        stale.extend(self.base.find(|pair| pair.is_apart || pair.is_linked()));
        stale.extend(self.hiding.found().iter().cloned());

        let mut missing = Vec::new();
        for path in stale {
            let is_in_hidden_folder = path.parent().is_some_and(|folder| self.is_hidden_folder(folder));
            let host =
                ordinary(self.host.tree.stat(&path).unwrap_or_default()).filter(|_| !is_in_hidden_folder);
            let mut copy = self.copy.stat(&path)?;
            if copy.is_some() && !(is_folder(host) && is_folder(copy)) {
                self.copy.place(&path)?.remove_all()?;
                copy = None;
            }
            let Some(stamp) = host else {
                self.base.set(&path, Pair::default());
                continue;
            };
            let is_hidden = self.hiding.hides(&self.host.tree, &path, &stamp, &self.tracked);
            let place = self.copy.place_with_parents(&path)?;
            if stamp.is_folder() {
                make_folder(&place, &stamp, copy.is_some())?;
            } else if is_hidden {
                place.create(Source::Bytes { bytes: &[], mode: 0o444 }, Some(stamp.owner))?;
            } else {
                missing.push(Missing { is_linked: self.is_linked(&path, &stamp), path, stamp });
                continue;
            }
            self.base.set(&path, Pair { host, copy: place.stat()?, is_apart: is_hidden });
        }
        Ok(missing)
    }

    fn check_room(&self, missing: &[Missing]) -> io::Result<()> {
        let device = rustix::fs::stat(self.copy.root())?.st_dev;
        let copied = missing.iter().filter(|file| !file.is_linked || file.stamp.device != device);
        let needed: u64 = copied.map(|file| file.stamp.size).sum();
        let disk = rustix::fs::statvfs(self.copy.root())?;
        if needed <= disk.f_bavail.saturating_mul(disk.f_frsize) {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "its copy needs {} MiB, which {} lacks; --hide what the run does not need, or choose a --state-dir on the \
             same file system, where large ignored files take no room",
            needed >> 20,
            self.spec.state.display()
        )))
    }
}

/// A file that cannot be read, or that has just gone, is left out.
fn copy_in(host: &Tree, copy: &Tree, Missing { path, stamp, is_linked }: &Missing) -> io::Result<Pair> {
    stamp.wait_for_next_tick();
    let create = || {
        let original = host.place(path)?;
        let source = if *is_linked { Source::Link(&original) } else { Source::copy_of(&original, stamp)? };
        copy.place(path)?.create(source, Some(stamp.owner))
    };
    match create() {
        Ok(made) if made.is_same_inode(stamp) => Ok(Pair::together(Some(made), Some(made))),
        Ok(made) => Ok(Pair::together(Some(*stamp), Some(made))),
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Err(error),
        Err(_) => Ok(Pair::apart(Some(*stamp), copy.stat(path)?)),
    }
}

fn make_folder(place: &Place, original: &Stamp, exists: bool) -> io::Result<()> {
    if exists {
        return place.set_folder_mode(original.mode);
    }
    place.create(Source::Folder { mode: original.mode }, Some(original.owner)).map(drop)
}

/// Gives the top of the copy the mode of the user's folder and, as root, its owner.
fn adopt(copy: &Path, original: &Stamp) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        let _ = std::os::unix::fs::chown(copy, Some(original.owner.user), Some(original.owner.group));
    }
    crate::os::set_mode(copy, original.mode | 0o700)
}
