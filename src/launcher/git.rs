//! Asks the user's git whose name goes on a commit, and which files never go in one.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;

use crate::os;
use crate::preset::Distrust;
use crate::run::Untrusted;
use crate::sandbox::{GitSetting, Plan};

/// A repository's config can include a pipe, which git would wait on for ever.
const TIMEOUT: Duration = Duration::from_secs(5);
const IDENTITY_KEYS: &str = r"^(user|author|committer)\.(name|email)$";
/// The variables that outrank the config, each with the key that has the same effect.
const OVERRIDES: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "author.name"),
    ("GIT_AUTHOR_EMAIL", "author.email"),
    ("GIT_COMMITTER_NAME", "committer.name"),
    ("GIT_COMMITTER_EMAIL", "committer.email"),
];

/// Returns the names and addresses that git would use in `folder`. Of two with one key, the later wins.
pub async fn identity(folder: &Path, untrusted: &[PathBuf]) -> Vec<GitSetting> {
    let mut settings = Vec::new();
    settings.extend(from_variable("EMAIL", "user.email"));
    let listed =
        ask_config(&["--null", "--get-regexp", IDENTITY_KEYS], folder, untrusted).await.unwrap_or_default();
    for (key, value) in listed.split('\0').filter_map(|entry| entry.split_once('\n')) {
        settings.push(GitSetting { key: key.into(), value: value.into() });
    }
    settings.extend(OVERRIDES.into_iter().filter_map(|(variable, key)| from_variable(variable, key)));
    settings
}

/// Gives the sandbox the user's global ignore rules, without which `git add -A` would commit what they keep out.
pub async fn add_global_ignore(plan: &mut Plan, untrusted: &[PathBuf]) {
    // A repository's own config is not asked, since it could name any file.
    let question = ["--global", "--includes", "--path", "core.excludesFile"];
    let named = ask_config(&question, Path::new("/"), untrusted).await.unwrap_or_default();
    let config_home =
        env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".config")));
    let file = match named.trim_end() {
        "" => config_home.unwrap_or_default().join("git/ignore"),
        named => named.into(),
    };
    if file.is_absolute() && file.is_file() && Untrusted::of(plan).escaping_link(&file).is_none() {
        plan.home_files.extend(os::read_text(&file).map(|rules| (".config/git/ignore".into(), rules)));
    }
}

fn from_variable(variable: &str, key: &str) -> Option<GitSetting> {
    let value = env::var(variable).ok().filter(|value| !value.is_empty())?;
    Some(GitSetting { key: key.into(), value })
}

/// Runs only a git that no agent can have written. `git config` starts no other program.
async fn ask_config(question: &[&str], folder: &Path, untrusted: &[PathBuf]) -> Option<String> {
    let distrust = Distrust::new(untrusted);
    let mut git = Command::new(distrust.find_program("git")?);
    git.arg("config").args(question).current_dir(folder);
    git.env_clear().envs(distrust.variables());
    // The user's config counts even if it is kept in the workspace, as it is in a repository of dotfiles.
    for name in ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"] {
        git.envs(env::var_os(name).map(|value| (name, value)));
    }
    let output = timeout(TIMEOUT, git.stdin(Stdio::null()).kill_on_drop(true).output()).await.ok()?.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into())
}
