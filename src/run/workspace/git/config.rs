//! Reads a repository's config: what the sandbox gets of it, what may come back, and which files it makes git run.

use std::io;
use std::path::{Path, PathBuf};

use super::command::Repo;
use super::layout::Layout;
use crate::run::workspace::guard::Guard;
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
/// The last parts of the keys whose value is a command that git may run without being asked to.
const COMMAND_KEYS: [&str; 19] = [
    "askpass",
    "clean",
    "cmd",
    "command",
    "difffilter",
    "driver",
    "editor",
    "external",
    "fsmonitor",
    "gitproxy",
    "helper",
    "pager",
    "process",
    "program",
    "receivepack",
    "smudge",
    "sshcommand",
    "textconv",
    "uploadpack",
];

/// All the config that the host's git obeys in one repository.
pub struct Config(Vec<Line>);

struct Line {
    file: PathBuf,
    setting: GitSetting,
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

    /// Holds back changes to each file that this config makes the host's git read as config, or run.
    pub fn guard_what_git_runs(&self, work_tree: &Path, common_dir: &Path, guard: &mut Guard) {
        let hooks = self.get("core.hookspath").map(|path| expand(path, work_tree));
        for folder in hooks.into_iter().chain([common_dir.join("hooks")]) {
            guard.add(&folder);
            for hook in folder.read_dir().into_iter().flatten().flatten() {
                if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    guard.add(&hook.path());
                }
            }
        }
        let mut files: Vec<_> = self.0.iter().map(|line| line.file.clone()).collect();
        for Line { file, setting: GitSetting { key, value } } in &self.0 {
            let name = key.rsplit('.').next().unwrap_or_default();
            if name == "path" && key.starts_with("include") {
                files.push(expand(value, file.parent().unwrap_or(work_tree)));
            } else if COMMAND_KEYS.contains(&name) || key.starts_with("pager.") {
                files.extend(files_in_command(value, work_tree));
            }
        }
        files.dedup();
        for file in files {
            guard.add(&file);
        }
    }
}

/// Parses one entry of `git config --null`. A key without a value means `true`.
pub fn parse_setting(entry: &str) -> GitSetting {
    let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
    GitSetting { key: key.into(), value: value.into() }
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

/// The words of a command that name a file, or that look like the path of one that could be made.
fn files_in_command(command: &str, work_tree: &Path) -> Vec<PathBuf> {
    let words = command
        .split(|c: char| c.is_whitespace() || "\"';&|!()=".contains(c))
        .filter(|word| !word.is_empty());
    let is_file = |word: &&str| {
        let path = expand(word, work_tree);
        path.is_file() || (word.contains('/') && !path.exists())
    };
    words.filter(is_file).map(|word| expand(word, work_tree)).collect()
}

fn expand(path: &str, base: &Path) -> PathBuf {
    match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((within, home)) => home.join(within),
        None => base.join(path),
    }
}
