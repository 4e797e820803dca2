//! Knows which folders are ignored ones, such as `.venv` or `target`, and which files are too large to copy.
//!
//! Only the `.gitignore` files of the run's start count, so an agent cannot make a folder of the user's an ignored one.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::git::Tracked;
use super::tree::Tree;

/// An ignored file or folder of up to this size is copied. A larger one is shared with the host by hard links.
pub const MAX_COPIED: u64 = 64 << 20;
const MAX_IGNORE_FILE: u64 = 1 << 20;
/// These count as ignored even where no `.gitignore` says so.
const ALWAYS_IGNORED: [&str; 3] = ["node_modules", "__pycache__", ".venv"];
/// The file that makes a folder a virtualenv.
pub const VIRTUALENV_MARKER: &str = "pyvenv.cfg";

#[derive(Default)]
pub struct Ignored {
    /// The rules of each folder that has a `.gitignore`.
    rules: HashMap<PathBuf, Gitignore>,
    virtualenvs: HashSet<PathBuf>,
    /// For each folder that was asked about, how many components name the ignored folder that it is or lies in.
    depths: HashMap<PathBuf, Option<usize>>,
    /// The size of each ignored folder at the start, with what the agent has added.
    totals: HashMap<PathBuf, u64>,
    /// The ignored folders that were too large to copy at the start.
    large: HashSet<PathBuf>,
}

impl Ignored {
    /// Reads the host's `.gitignore` at this path. A line that is no valid pattern is skipped, as git skips it.
    pub fn add_rules(&mut self, host: &Tree, file: &Path) {
        let text = host.read(file, MAX_IGNORE_FILE).unwrap_or_default();
        let mut builder = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            let _ = builder.add_line(None, line);
        }
        if let (Some(folder), Ok(rules)) = (file.parent(), builder.build()) {
            self.rules.insert(folder.into(), rules);
        }
    }

    pub fn add_virtualenv(&mut self, folder: &Path) {
        if folder != "" && self.virtualenvs.insert(folder.into()) {
            self.depths.retain(|known, _| !known.starts_with(folder));
        }
    }

    /// Sorts the ignored folders by size, given the size of the files directly in each folder. Returns the large ones.
    pub fn measure(&mut self, sizes: &[(PathBuf, u64)], tracked: &Tracked) -> Vec<PathBuf> {
        for (folder, size) in sizes {
            if let Some(depth) = self.depth_of_folder(folder, tracked) {
                *self.totals.entry(folder.components().take(depth).collect()).or_default() += size;
            }
        }
        let large = self.totals.iter().filter(|(_, size)| **size > MAX_COPIED);
        self.large = large.map(|(folder, _)| folder.clone()).collect();
        self.large.iter().cloned().collect()
    }

    /// How many of the path's components name the ignored folder that it is or lies in.
    pub fn depth(&mut self, path: &Path, is_folder: bool, tracked: &Tracked) -> Option<usize> {
        self.depth_of_folder(if is_folder { path } else { path.parent()? }, tracked)
    }

    /// Whether a file of the user's is shared by hard link: it is in a folder that was large at the start, or is large
    /// itself. Outside a repository, every file counts as ignored.
    pub fn is_linked(&mut self, path: &Path, size: u64, tracked: &Tracked) -> bool {
        match self.folder_of(path, tracked) {
            Some(folder) => size > MAX_COPIED || self.large.contains(&folder),
            None if size <= MAX_COPIED => false,
            None => !tracked.is_in_repository(path) || (self.matches(path, false) && !tracked.has(path)),
        }
    }

    /// Counts a file that the agent has made or grown. Returns whether that has made its ignored folder a large one.
    pub fn grows_large(&mut self, path: &Path, added: u64, tracked: &Tracked) -> bool {
        let Some(folder) = self.folder_of(path, tracked) else { return false };
        let total = self.totals.entry(folder).or_default();
        *total += added;
        *total > MAX_COPIED
    }

    fn folder_of(&mut self, file: &Path, tracked: &Tracked) -> Option<PathBuf> {
        self.depth(file, false, tracked).map(|depth| file.components().take(depth).collect())
    }

    fn depth_of_folder(&mut self, folder: &Path, tracked: &Tracked) -> Option<usize> {
        let parent = folder.parent()?;
        if let Some(depth) = self.depths.get(folder) {
            return *depth;
        }
        let depth = self.depth_of_folder(parent, tracked).or_else(|| {
            let is_ignored = self.virtualenvs.contains(folder)
                || ALWAYS_IGNORED.iter().any(|name| folder.ends_with(name))
                || self.matches(folder, true);
            (is_ignored && !tracked.has(folder)).then(|| folder.components().count())
        });
        self.depths.insert(folder.into(), depth);
        depth
    }

    /// The nearest `.gitignore` with a matching line decides.
    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        for folder in path.ancestors().skip(1) {
            let Some((rules, within)) = self.rules.get(folder).zip(path.strip_prefix(folder).ok()) else {
                continue;
            };
            match rules.matched(within, is_folder) {
                Match::None => {}
                found => return found.is_ignore(),
            }
        }
        false
    }
}
