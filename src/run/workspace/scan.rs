//! Finds the paths that have changed, on the host or in the sandbox's copy, since they were last dealt with.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::base::{Base, Pair};
use super::hiding::Hiding;
use super::ignored::VIRTUALENV_MARKER;
use super::scripts::RUNNERS;
use super::stamp::{Kind, Stamp, is_folder, ordinary};
use super::tree::Tree;
use super::watch::Watcher;
use super::write::is_draft;

pub struct Scanner<'a> {
    pub host: &'a Tree,
    pub copy: &'a Tree,
    pub base: &'a Base,
    pub hiding: &'a Hiding,
    pub moment: Moment,
    /// Is told of each folder before it is read, so that no later change is missed.
    pub watcher: Option<&'a Watcher>,
    /// Once this is set, the scan ends early.
    pub is_cancelled: &'a AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// The scan also gathers the `Survey`. The copy's folders that are older than the mark are taken to be as they were.
    Start {
        exact_mark: Option<Stamp>,
    },
    Live,
    /// Only the copy is read, and the host is taken to be as it was.
    End,
}

#[derive(Default)]
pub struct Findings {
    pub changed: Vec<Changed>,
    /// What the copy has that never lands as a file: each `.git`, and sockets and pipes.
    pub private: Vec<PathBuf>,
    /// The copy's folders that could not be read.
    pub unreadable: Vec<(PathBuf, io::Error)>,
    /// The files on the host that a killed run was putting in place.
    pub drafts: Vec<PathBuf>,
    pub survey: Survey,
}

pub struct Changed {
    pub path: PathBuf,
    pub copy: Option<Stamp>,
}

/// What a run must know of the host's folder before it starts.
#[derive(Default)]
pub struct Survey {
    pub git: Vec<PathBuf>,
    /// The folders with a file `HEAD`, which may be bare repositories.
    pub with_head: Vec<PathBuf>,
    /// The folders that may have a file whose commands a tool runs by itself.
    pub with_runners: Vec<PathBuf>,
    pub ignore_files: Vec<PathBuf>,
    pub virtualenvs: Vec<PathBuf>,
    pub symlinks: Vec<PathBuf>,
    /// The entries that are hidden by name, or that may be secrets.
    pub maybe_hidden: Vec<(PathBuf, Stamp)>,
    /// The size of the files directly in each folder.
    pub sizes: Vec<(PathBuf, u64)>,
}

type Listing = Vec<(OsString, Stamp)>;

impl Scanner<'_> {
    pub fn scan_all(&self) -> Findings {
        self.scan(Path::new(""), true)
    }

    /// Scans these folders, and all that is beneath those of their entries that have changed.
    pub fn scan_folders(&self, folders: &[PathBuf]) -> Findings {
        folders.par_iter().map(|folder| self.scan(folder, false)).reduce(Findings::default, Findings::join)
    }

    fn scan(&self, folder: &Path, is_deep: bool) -> Findings {
        let mut findings = Findings::default();
        if self.is_cancelled.load(Ordering::Relaxed) {
            return findings;
        }
        let known = self.base.entries(folder);
        let host = match self.moment {
            Moment::End => known.iter().filter_map(|(name, pair)| Some((name.clone(), pair.host?))).collect(),
            _ if folder != "" && self.hiding.named.covers(folder, true) => Listing::new(),
            // A folder that the user may not read is empty in the sandbox.
            _ => self.list(self.host, folder).unwrap_or_default(),
        };
        let copy = match self.moment {
            Moment::Start { exact_mark: Some(mark) } if self.copy.is_older(folder, &mark) => {
                Ok(known.iter().filter_map(|(name, pair)| Some((name.clone(), pair.copy?))).collect())
            }
            _ => self.list(self.copy, folder),
        };
        let copy = match copy {
            Ok(listing) => listing,
            Err(error) => return Findings { unreadable: vec![(folder.into(), error)], ..findings },
        };
        if matches!(self.moment, Moment::Start { .. }) {
            findings.survey.add(folder, &host, self.hiding);
        }

        let mut subfolders = Vec::new();
        for (name, before, host, copy) in by_name(known, &host, &copy) {
            let is_reserved = is_git(name) || is_draft(name);
            if copy.is_some_and(|stamp| is_reserved || stamp.kind == Kind::Special) {
                findings.private.push(folder.join(name));
            }
            if is_reserved {
                findings.drafts.extend(host.filter(|_| is_draft(name)).map(|_| folder.join(name)));
                continue;
            }
            let (host, copy) = (ordinary(host), ordinary(copy));
            let has_changed = (host, copy) != (before.host, before.copy);
            if has_changed {
                findings.changed.push(Changed { path: folder.join(name), copy });
            }
            if (is_deep || has_changed) && [host, copy, before.host, before.copy].into_iter().any(is_folder) {
                subfolders.push(folder.join(name));
            }
        }
        let beneath = subfolders.par_iter().map(|subfolder| self.scan(subfolder, true));
        findings.join(beneath.reduce(Findings::default, Findings::join))
    }

    fn list(&self, tree: &Tree, folder: &Path) -> io::Result<Listing> {
        tree.list_with(folder, |opened| {
            if let Some(watcher) = self.watcher {
                watcher.add(opened, folder);
            }
        })
    }
}

impl Findings {
    fn join(mut self, mut other: Self) -> Self {
        self.changed.append(&mut other.changed);
        self.private.append(&mut other.private);
        self.unreadable.append(&mut other.unreadable);
        self.drafts.append(&mut other.drafts);
        self.survey.append(&mut other.survey);
        self
    }
}

impl Survey {
    fn add(&mut self, folder: &Path, listing: &Listing, hiding: &Hiding) {
        let has = |wanted: &str| {
            listing.binary_search_by(|(name, _)| name.as_os_str().cmp(wanted.as_ref())).is_ok()
        };
        if has(".git") {
            self.git.push(folder.join(".git"));
        }
        if has("HEAD") {
            self.with_head.push(folder.into());
        }
        if RUNNERS.iter().flat_map(|runner| runner.split('/').next()).any(has) {
            self.with_runners.push(folder.into());
        }
        if has(".gitignore") {
            self.ignore_files.push(folder.join(".gitignore"));
        }
        if has(VIRTUALENV_MARKER) {
            self.virtualenvs.push(folder.into());
        }
        self.sizes.push((folder.into(), listing.iter().map(|(_, stamp)| stamp.size).sum()));

        let mut path = folder.to_owned();
        for (name, stamp) in listing {
            path.push(name);
            if stamp.kind == Kind::Symlink {
                self.symlinks.push(path.clone());
            }
            if hiding.named.covers(&path, stamp.is_folder()) || hiding.secrets.suspects(&path) {
                self.maybe_hidden.push((path.clone(), *stamp));
            }
            path.pop();
        }
    }

    fn append(&mut self, other: &mut Self) {
        self.git.append(&mut other.git);
        self.with_head.append(&mut other.with_head);
        self.with_runners.append(&mut other.with_runners);
        self.ignore_files.append(&mut other.ignore_files);
        self.virtualenvs.append(&mut other.virtualenvs);
        self.symlinks.append(&mut other.symlinks);
        self.maybe_hidden.append(&mut other.maybe_hidden);
        self.sizes.append(&mut other.sizes);
    }
}

pub fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

/// Walks three sorted lists side by side, and yields each name with what each list has for it.
fn by_name<'a>(
    mut known: &'a [(OsString, Pair)],
    mut host: &'a [(OsString, Stamp)],
    mut copy: &'a [(OsString, Stamp)],
) -> impl Iterator<Item = (&'a OsStr, Pair, Option<Stamp>, Option<Stamp>)> {
    fn first_name<T>(list: &[(OsString, T)]) -> Option<&OsStr> {
        list.first().map(|(name, _)| name.as_os_str())
    }
    fn take<T: Copy>(list: &mut &[(OsString, T)], name: &OsStr) -> Option<T> {
        if first_name(list) == Some(name) { list.split_off_first().map(|(_, value)| *value) } else { None }
    }
    std::iter::from_fn(move || {
        let name = [first_name(known), first_name(host), first_name(copy)].into_iter().flatten().min()?;
        Some((name, take(&mut known, name).unwrap_or_default(), take(&mut host, name), take(&mut copy, name)))
    })
}
