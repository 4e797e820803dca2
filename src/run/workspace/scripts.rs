//! Finds the project's scripts that a hook or a setting names, and that so run along with it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::tree::Tree;

const MAX_READ: u64 = 64 << 10;

/// The files whose commands a tool runs by itself, from the folder that they are in.
pub const RUNNERS: [&str; 10] = [
    ".envrc",
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".gemini/settings.json",
    ".pre-commit-config.yaml",
    "lefthook.yml",
];
/// What `use flake` and its like in an `.envrc` evaluate.
const NIX_FILES: [&str; 5] = ["flake.nix", "flake.lock", "shell.nix", "default.nix", "devenv.nix"];

/// Returns the files that one of the `RUNNERS` in this folder runs.
pub fn run_from(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        RUNNERS.iter().flat_map(|runner| named_in(&folder.join(runner), folder)).collect();
    let envrc = read_start(&folder.join(".envrc")).unwrap_or_default();
    if words(&envrc).any(|word| ["flake", "nix", "devenv"].contains(&word.trim_start_matches("use_"))) {
        files.extend(NIX_FILES.map(|name| folder.join(name)));
    }
    files
}

/// Returns the scripts beneath `top` that a file names outside its comments.
pub fn named_in(file: &Path, top: &Path) -> Vec<PathBuf> {
    let text = read_start(file).unwrap_or_default();
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let named = lines.flat_map(words).flat_map(|word| meanings(word, top));
    named.filter(|path| path.starts_with(top) && is_script(path)).collect()
}

pub fn words(command: &str) -> impl Iterator<Item = &str> {
    command
        .split(|c: char| c.is_whitespace() || "\"';&|!()={}`,[]\\".contains(c))
        .filter(|word| !word.is_empty())
}

/// A word such as `$root/tools/check`, or the `/tools/check` after a substitution, may start at the top of the work tree.
pub fn meanings(word: &str, work_tree: &Path) -> Vec<PathBuf> {
    let from_top = word.split_once('/').filter(|(start, _)| start.is_empty() || start.starts_with('$'));
    let from_top = from_top.map(|(_, rest)| work_tree.join(rest)).filter(|path| path.is_file());
    from_top.into_iter().chain([expand(word, work_tree)]).collect()
}

fn is_script(path: &Path) -> bool {
    let is_shell = path.extension().is_some_and(|extension| extension == "sh");
    path.metadata().is_ok_and(|file| file.is_file() && (is_shell || file.mode() & 0o111 != 0))
}

fn read_start(file: &Path) -> Option<String> {
    let file = file.canonicalize().ok()?;
    let bytes = Tree::of_host(file.parent()?).ok()?.read(file.file_name()?, MAX_READ).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

pub fn expand(path: &str, base: &Path) -> PathBuf {
    match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((within, home)) => home.join(within),
        None => base.join(path),
    }
}
