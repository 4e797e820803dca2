//! Decides which of the user's files the sandbox sees as empty.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Spec;
use super::git::Tracked;
use super::patterns::{Case, Patterns};
use super::stamp::Stamp;
use super::tree::Tree;
use crate::sandbox::remove_git_credentials;

const SECRETS: &str = include_str!("secrets.txt");
/// Files with these names are secret only if they hold one of the `MARKERS`. Many are mere certificates or settings.
const MAYBE_SECRETS: [&str; 14] = [
    "*.pem",
    "*.key",
    "*.p8",
    "*[-_]key",
    "id_*",
    "*_rsa",
    "*_dsa",
    "*_ecdsa",
    "*_ed25519",
    ".npmrc",
    "*credentials*.json",
    "*service*account*.json",
    "*adminsdk*.json",
    "*key.json",
];
const MARKERS: [&str; 3] = ["PRIVATE KEY-----", "_authToken=", "_password="];
const MAX_SEARCHED: u64 = 64 << 10;
/// Installed packages have keys for their tests, which are public.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];
/// How sed, Perl, GNOME's editors and most libraries name a file that is to replace another.
const DRAFT_NAMES: [&str; 9] = [
    "sed??????",
    "XX??????",
    ".goutputstream-*",
    "tmp????????",
    ".tmp*",
    "*.tmp",
    "*.tmp[.-]*",
    "*.temp",
    "*.crswap",
];
/// How long a new file beside a hidden one stays out of the sandbox, with such a name and with any other.
const NAMED_DRAFT_LIFE: Duration = Duration::from_mins(1);
const DRAFT_LIFE: Duration = Duration::from_secs(1);

/// What the user asked to hide, what egressd always hides, and the places of direct mounts.
pub struct NamedPaths {
    paths: Vec<PathBuf>,
    globs: Patterns,
}

/// Recognises the files that usually hold secrets.
pub struct Secrets {
    by_name: Patterns,
    by_content: Patterns,
    shown: Patterns,
}

pub struct Hiding {
    pub named: NamedPaths,
    pub secrets: Secrets,
    draft_names: Patterns,
    /// Each path that has been found hidden. It stays so for the rest of the run.
    found: BTreeSet<PathBuf>,
    /// The same paths, by their folder.
    names_by_folder: HashMap<PathBuf, Vec<String>>,
    /// Those of them that were taken for secrets, which `--show` would reveal.
    found_secrets: BTreeSet<PathBuf>,
}

impl NamedPaths {
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        self.paths.iter().any(|hidden| path.starts_with(hidden)) || self.globs.covers(path, is_folder)
    }
}

impl Secrets {
    pub fn new(shown: &[String]) -> Result<Self, ignore::Error> {
        Ok(Self {
            by_name: Patterns::new(SECRETS.lines(), Case::Insensitive)?,
            by_content: Patterns::new(MAYBE_SECRETS, Case::Insensitive)?,
            shown: Patterns::new(shown.iter().map(String::as_str), Case::Sensitive)?,
        })
    }

    /// Whether a file of this name could be a secret.
    pub fn suspects(&self, path: &Path) -> bool {
        (self.by_name.lists(path, false) || self.by_content.lists(path, false))
            && !self.shown.covers(path, false)
            && !path.iter().any(|name| PACKAGE_FOLDERS.iter().any(|folder| name == *folder))
    }

    pub fn is_secret(&self, host: &Tree, path: &Path) -> bool {
        let has_marker = || {
            let start = host.read(path, MAX_SEARCHED).unwrap_or_default();
            String::from_utf8_lossy(&start).lines().any(holds_secret)
        };
        self.suspects(path) && (self.by_name.lists(path, false) || has_marker())
    }
}

impl Hiding {
    pub fn new(spec: &Spec) -> Result<Self, ignore::Error> {
        let globs = Patterns::new(spec.hide_globs.iter().map(String::as_str), Case::Sensitive)?;
        Ok(Self {
            named: NamedPaths { paths: [&spec.hide_paths[..], &spec.direct_paths].concat(), globs },
            secrets: Secrets::new(&spec.show)?,
            draft_names: Patterns::new(DRAFT_NAMES, Case::Sensitive)?,
            found: BTreeSet::new(),
            names_by_folder: HashMap::new(),
            found_secrets: BTreeSet::new(),
        })
    }

    /// Whether the host's entry at this path must not be copied into the sandbox.
    /// A secret that is just as git has it is shown, since the agent can read it from git anyway.
    pub fn hides(&mut self, host: &Tree, path: &Path, stamp: &Stamp, tracked: &Tracked) -> bool {
        if self.found.contains(path) {
            return true;
        } else if self.named.covers(path, stamp.is_folder()) {
            self.insert(path);
            return true;
        } else if stamp.is_folder() || !(self.secrets.is_secret(host, path) || self.is_backup(path)) {
            return false;
        }
        // A link is hidden with what it leads to. If the agent could remove it, a later run would show that file.
        let file = host.root().join(path).canonicalize().unwrap_or_default();
        if let Ok(file) = file.strip_prefix(host.root())
            && host.root().join(file).is_file()
            && !tracked.has_unchanged(host, file)
        {
            self.insert_secret(path);
            self.insert_secret(file);
        }
        self.found.contains(path)
    }

    /// Hides the backups beside each hidden file.
    pub fn find_backups(&mut self, host: &Tree, tracked: &Tracked) {
        for folder in self.names_by_folder.keys().cloned().collect::<Vec<_>>() {
            for (name, stamp) in host.list(&folder).unwrap_or_default() {
                self.hides(host, &folder.join(name), &stamp, tracked);
            }
        }
    }

    /// For the config of a bare repository, which is copied as an ordinary file.
    pub fn hide_if_it_has_logins(&mut self, host: &Tree, config: &Path) {
        let text = String::from_utf8_lossy(&host.read(config, MAX_SEARCHED).unwrap_or_default()).into_owned();
        if remove_git_credentials(&text) != text && !self.secrets.shown.covers(config, false) {
            self.insert_secret(config);
        }
    }

    /// Whether a new file of the agent's is a hidden file's stand-in, moved or copied to another folder.
    pub fn is_stand_in(&self, path: &Path, stamp: &Stamp) -> bool {
        let is_hidden_name = |name: &OsStr| {
            self.names_by_folder.values().flatten().any(|hidden| **hidden == *name.to_string_lossy())
        };
        stamp.is_file()
            && stamp.size == 0
            && stamp.mode & 0o222 == 0
            && path.file_name().is_some_and(is_hidden_name)
    }

    /// Whether the path is hidden, as far as is known without a look at the host.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        self.found.contains(path) || self.named.covers(path, is_folder)
    }

    pub fn found(&self) -> &BTreeSet<PathBuf> {
        &self.found
    }

    pub fn found_secrets(&self) -> &BTreeSet<PathBuf> {
        &self.found_secrets
    }

    /// Whether a new file may be an editor's draft of a hidden file, which is about to be renamed over that.
    pub fn may_be_draft(&self, path: &Path, stamp: &Stamp) -> bool {
        let longest_life = if self.draft_names.lists(path, false) { NAMED_DRAFT_LIFE } else { DRAFT_LIFE };
        stamp.is_file() && stamp.age() < longest_life && self.neighbours(path).next().is_some()
    }

    /// Whether it is named as editors and people name a copy of a hidden file, such as `.env~` or `.local.cfg.swp`.
    fn is_backup(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_backup_of = |hidden: &String| {
            name.split_once(hidden.as_str()).is_some_and(|(prefix, suffix)| {
                prefix.chars().all(|character| ".#~".contains(character)) && is_backup_suffix(suffix)
            })
        };
        self.neighbours(path).any(is_backup_of) && !self.secrets.shown.covers(path, false)
    }

    /// The names of the hidden entries in the same folder.
    fn neighbours(&self, path: &Path) -> impl Iterator<Item = &String> {
        path.parent().and_then(|folder| self.names_by_folder.get(folder)).into_iter().flatten()
    }

    fn insert(&mut self, path: &Path) {
        if let Some((folder, name)) = path.parent().zip(path.file_name())
            && self.found.insert(path.into())
        {
            self.names_by_folder.entry(folder.into()).or_default().push(name.to_string_lossy().into());
        }
    }

    fn insert_secret(&mut self, path: &Path) {
        self.insert(path);
        self.found_secrets.insert(path.into());
    }
}

fn is_backup_suffix(suffix: &str) -> bool {
    const BEGINNINGS: [&str; 10] =
        ["~", "#", "___jb_", ".sw", ".tmp", ".new", ".bak", ".old", ".orig", ".save"];
    BEGINNINGS.iter().any(|beginning| suffix.starts_with(beginning))
}

/// In `.npmrc`, a value such as `${NPM_TOKEN}` only names a variable.
fn holds_secret(line: &str) -> bool {
    MARKERS.iter().any(|marker| line.split_once(marker).is_some_and(|(_, value)| !value.starts_with("${")))
}
