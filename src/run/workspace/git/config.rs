//! Reads a repository's config: what the sandbox gets of it, and what may come back.

use std::io;
use std::path::PathBuf;

use super::command::{Git, Repo};
use super::layout::Layout;
use crate::sandbox::{GitSetting, git_config_text, remove_git_credentials};

/// These describe the host's repository, and would be wrong for the private one.
const HOST_ONLY_KEYS: [&str; 6] = [
    "core.bare",
    "core.worktree",
    "core.fsmonitor",
    "core.untrackedcache",
    "extensions.refstorage",
    "extensions.worktreeconfig",
];
/// The copies have other inodes than the index knows, and upkeep is left to the host.
const PRIVATE_SETTINGS: [(&str, &str); 4] = [
    ("core.checkstat", "minimal"),
    ("core.trustctime", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];

/// All the config that the host's git obeys in one repository.
pub struct Config(pub Vec<Line>);

pub struct Line {
    pub file: PathBuf,
    pub setting: GitSetting,
}

impl Config {
    pub fn read(repo: &Repo) -> io::Result<Self> {
        let listed = repo.text(&["config", "--list", "--null", "--show-origin"])?;
        let mut fields = listed.split('\0');
        let mut lines = Vec::new();
        while let (Some(origin), Some(entry)) = (fields.next(), fields.next()) {
            if let Some(file) = origin.strip_prefix("file:") {
                lines.push(Line { file: repo.work_tree.join(file), setting: parse_setting(entry) });
            }
        }
        Ok(Self(lines))
    }

    /// The config that a new repository would start with.
    pub fn of_user(git: &Git) -> io::Result<Self> {
        Self::read(&git.at("/dev/null".as_ref(), "/".as_ref()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rev().find(|line| line.setting.key == key).map(|line| line.setting.value.as_str())
    }

    /// The settings in the repository's own files.
    pub fn own_settings(&self, layout: &Layout) -> Vec<GitSetting> {
        let own_files = [layout.common_dir.join("config"), layout.git_dir.join("config.worktree")];
        self.0.iter().filter(|line| own_files.contains(&line.file)).map(|line| line.setting.clone()).collect()
    }

    /// Returns the text of the private repository's config: the repository's own settings, without credentials.
    pub fn for_sandbox(&self, layout: &Layout, more: &[(&str, &str)]) -> String {
        let mut settings = self.own_settings(layout);
        settings.retain(|setting| !HOST_ONLY_KEYS.contains(&&*setting.key));
        for (key, value) in PRIVATE_SETTINGS.iter().chain(more) {
            settings.retain(|setting| setting.key != *key);
            settings.push(GitSetting { key: (*key).into(), value: (*value).into() });
        }
        remove_git_credentials(&git_config_text(&settings))
    }
}

/// Parses one entry of `git config --null`. A key without a value means `true`.
pub fn parse_setting(entry: &str) -> GitSetting {
    let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
    GitSetting { key: key.into(), value: value.into() }
}

/// Whether egressd itself gives a private repository this key.
pub fn is_private_setting(key: &str) -> bool {
    PRIVATE_SETTINGS.iter().any(|(own, _)| *own == key) || key.starts_with("sparse.")
}

/// Whether a key is one of the few that pass from the sandbox to the host: those of a branch's upstream.
pub fn is_carried(key: &str) -> bool {
    let name = key.strip_prefix("branch.").and_then(|rest| rest.rsplit_once('.'));
    name.is_some_and(|(_, name)| ["remote", "pushremote", "merge", "rebase"].contains(&name))
}

/// Whether a carried key may have this value. In place of a remote's name, git would also take a URL.
pub fn is_harmless(key: &str, value: &str, remotes: &[&str]) -> bool {
    match key.rsplit('.').next() {
        Some("merge") => value.starts_with("refs/") && !value.contains(char::is_whitespace),
        Some("rebase") => ["true", "false", "merges"].contains(&value),
        _ => value == "." || remotes.contains(&value),
    }
}
