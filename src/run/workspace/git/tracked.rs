//! Answers whether git tracks a path on the host. An index is read only if it is asked about.

use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use parking_lot::Mutex;

use super::command::Repo;
use super::state::index_lines;
use crate::run::workspace::stamp::Stamp;
use crate::run::workspace::tree::Tree;

/// A larger file is not compared with git's version of it.
const MAX_COMPARED: u64 = 1 << 20;

/// Paths are relative to the folder that is copied.
#[derive(Default)]
pub struct Tracked {
    root: PathBuf,
    repositories: Vec<Repository>,
}

struct Repository {
    repo: Repo,
    index: Mutex<Option<Listing>>,
}

struct Listing {
    stamp: Option<Stamp>,
    /// Each path with its object's id, in the order of the paths' bytes.
    entries: Vec<(Vec<u8>, String)>,
}

impl Tracked {
    pub fn new(root: &Path, repos: impl Iterator<Item = Repo>) -> Self {
        Self {
            root: root.into(),
            repositories: repos.map(|repo| Repository { repo, index: Mutex::default() }).collect(),
        }
    }

    pub fn is_in_repository(&self, path: &Path) -> bool {
        self.locate(path).is_some()
    }

    /// Whether git tracks the path, or something beneath it.
    pub fn has(&self, path: &Path) -> bool {
        let Some((repository, within)) = self.locate(path) else { return false };
        let beneath = [&within[..], b"/"].concat();
        repository.with_index(false, |listing| {
            listing.id_of(&within).is_some()
                || listing.first_from(&beneath).is_some_and(|(path, _)| path.starts_with(&beneath))
        })
    }

    /// Whether git tracks the file at this moment.
    pub fn has_now(&self, path: &Path) -> bool {
        self.current_id(path).is_some()
    }

    /// Whether git tracks the file with exactly the content that it has now.
    ///
    /// Being tracked is not enough, since an agent could add a secret's path to the index for a later run to see.
    pub fn has_unchanged(&self, host: &Tree, path: &Path) -> bool {
        let Some(id) = self.current_id(path) else { return false };
        let Ok(content) = host.read(path, MAX_COMPARED) else { return false };
        let algorithm = if id.len() == 64 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY };
        hex::encode(digest(algorithm, &[format!("blob {}\0", content.len()).as_bytes(), &content].concat()))
            == id
    }

    fn current_id(&self, path: &Path) -> Option<String> {
        let (repository, within) = self.locate(path)?;
        repository.with_index(true, |listing| listing.id_of(&within).cloned())
    }

    /// Returns the innermost repository that the path is beneath, and the path within that.
    fn locate(&self, path: &Path) -> Option<(&Repository, Vec<u8>)> {
        let path = self.root.join(path);
        let around = self.repositories.iter().filter_map(|repository| {
            let within = path.strip_prefix(&repository.repo.work_tree).ok().filter(|within| *within != "")?;
            Some((repository, within.as_os_str().as_encoded_bytes().to_vec()))
        });
        around.min_by_key(|(_, within)| within.len())
    }
}

impl Repository {
    fn with_index<T>(&self, must_be_current: bool, read: impl FnOnce(&Listing) -> T) -> T {
        let stamp = || rustix::fs::stat(self.repo.git_dir.join("index")).ok().map(Stamp::from);
        let mut index = self.index.lock();
        index.take_if(|listing| must_be_current && listing.stamp != stamp());
        read(index.get_or_insert_with(|| {
            let stamp = stamp();
            let listed = self.repo.run(&["ls-files", "--stage", "-t", "-z"]).unwrap_or_default();
            let entries = index_lines(&listed).filter_map(|(_, entry, path)| {
                Some((path.as_os_str().as_encoded_bytes().to_vec(), entry.split(' ').nth(1)?.to_owned()))
            });
            Listing { stamp, entries: entries.collect() }
        }))
    }
}

impl Listing {
    fn first_from(&self, start: &[u8]) -> Option<&(Vec<u8>, String)> {
        self.entries.get(self.entries.partition_point(|(path, _)| &path[..] < start))
    }

    fn id_of(&self, wanted: &[u8]) -> Option<&String> {
        self.first_from(wanted).filter(|(path, _)| path == wanted).map(|(_, id)| id)
    }
}
