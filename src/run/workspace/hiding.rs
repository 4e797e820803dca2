//! Decides which of the user's files the sandbox sees as empty.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Spec;
use super::git::Tracked;
use super::patterns::{Case, Patterns};
use super::stamp::Stamp;
use super::tree::Tree;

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
const DRAFT_NAMES: [&str; 6] = ["sed??????", "XX??????", ".goutputstream-*", "*tmp*", "*.temp", "*.crswap"];
/// How long a new file beside a hidden one stays out of the sandbox, with such a name and with any other.
const NAMED_DRAFT_LIFE: Duration = Duration::from_mins(1);
const DRAFT_LIFE: Duration = Duration::from_secs(1);

/// What the user asked to hide, and what egressd always hides.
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
            named: NamedPaths { paths: spec.hide_paths.clone(), globs },
            secrets: Secrets::new(&spec.show)?,
            draft_names: Patterns::new(DRAFT_NAMES, Case::Sensitive)?,
            found: BTreeSet::new(),
            found_secrets: BTreeSet::new(),
        })
    }

    /// Whether the host's entry at this path must not be copied into the sandbox.
    /// A secret that is just as git has it is shown, since the agent can read it from git anyway.
    pub fn hides(&mut self, host: &Tree, path: &Path, stamp: &Stamp, tracked: &Tracked) -> bool {
        if self.found.contains(path) {
            return true;
        } else if self.named.covers(path, stamp.is_folder()) {
            self.found.insert(path.into());
            return true;
        } else if stamp.is_folder() || !(self.secrets.is_secret(host, path) || self.is_backup(path)) {
            return false;
        }
        // A link is shown as it is. What it leads to is either outside the sandbox, or is hidden here.
        let file = host.root().join(path).canonicalize().unwrap_or_default();
        if let Ok(file) = file.strip_prefix(host.root())
            && host.root().join(file).is_file()
            && !tracked.has_unchanged(host, file)
        {
            self.found.insert(file.into());
            self.found_secrets.insert(file.into());
        }
        self.found.contains(path)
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
        let is_backup_of = |hidden: &PathBuf| {
            let hidden = hidden.file_name().unwrap_or_default().to_string_lossy();
            name.split_once(&*hidden).is_some_and(|(prefix, suffix)| {
                prefix.chars().all(|character| ".#~".contains(character)) && is_backup_suffix(suffix)
            })
        };
        self.neighbours(path).any(is_backup_of) && !self.secrets.shown.covers(path, false)
    }

    fn neighbours<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.found.iter().filter(move |hidden| hidden.parent() == path.parent())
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
