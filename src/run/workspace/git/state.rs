//! Reads all of a repository that a run can change, as a map that can be compared key by key.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::command::Repo;
use super::config;
use crate::record::changes::{GitPart, GitUpdate, path_to_text};
use crate::run::workspace::stamp::Stamp;
use crate::run::workspace::tree::Tree;
use crate::sandbox::GitSetting;

/// The refs that pass between the two sides. Others, such as `refs/replace`, change what git shows or are a tool's own.
pub const CARRIED_REFS: [&str; 4] = ["refs/heads/", "refs/tags/", "refs/remotes/", "refs/notes/"];
/// The files that name the commits of an unfinished merge, cherry-pick or revert.
pub const MERGE_HEADS: [&str; 3] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
pub const MERGE_MESSAGE: &str = "MERGE_MSG";
/// The folders of an unfinished rebase or series of picks. They hold commands, so they never reach the host.
pub const SEQUENCES: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
const MAX_MERGE_FILE: u64 = 64 << 10;

pub type Key = (GitPart, String);
pub type State = BTreeMap<Key, String>;

pub fn head_key() -> Key {
    (GitPart::Head, "HEAD".into())
}

/// Reads everything but the index. `config_file` is where the config is, if git is not to obey it.
pub fn read(repo: &Repo, config_file: Option<&str>) -> io::Result<State> {
    read_with(repo, &refs(repo)?, &settings(repo, config_file)?)
}

/// The same, for a caller that has the refs and the config already.
pub fn read_with(repo: &Repo, refs: &[Ref], settings: &[GitSetting]) -> io::Result<State> {
    let mut state = State::new();
    let mut has_stash = false;
    for Ref { name, id, target } in refs {
        has_stash |= name == "refs/stash";
        if target.is_none() && CARRIED_REFS.iter().any(|prefix| name.starts_with(prefix)) {
            state.insert((GitPart::Ref, name.clone()), id.clone());
        }
    }
    for setting in settings.iter().filter(|setting| config::is_carried(&setting.key)) {
        state.insert((GitPart::Config, setting.key.clone()), setting.value.clone());
    }
    if repo.is_bare() {
        return Ok(state);
    }
    state.insert(head_key(), head(repo)?);
    if has_stash {
        state.extend(stashes(repo)?.into_iter().map(|(id, message)| ((GitPart::Stash, id), message)));
    }
    state.extend(merge_files(&Tree::of_host(&repo.git_dir)?));
    Ok(state)
}

pub struct Ref {
    pub name: String,
    pub id: String,
    /// The ref that a symbolic ref leads to.
    pub target: Option<String>,
}

pub fn refs(repo: &Repo) -> io::Result<Vec<Ref>> {
    let listed = repo.run(&["for-each-ref", "--format=%(objectname) %(refname) %(symref)"])?;
    let parse = |line: &[u8]| {
        let mut words =
            str::from_utf8(line).ok()?.split(' ').filter(|word| !word.is_empty()).map(String::from);
        Some(Ref { id: words.next()?, name: words.next()?, target: words.next() })
    };
    Ok(listed.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

pub fn settings(repo: &Repo, config_file: Option<&str>) -> io::Result<Vec<GitSetting>> {
    let file = config_file.map_or("--local".into(), |file| format!("--file={file}"));
    let listed = repo.text(&["config", &file, "--no-includes", "--list", "--null"])?;
    Ok(listed.split_terminator('\0').map(config::parse_setting).collect())
}

/// The branch that HEAD is on, or else its commit.
pub fn head(repo: &Repo) -> io::Result<String> {
    match repo.optional_text(&["symbolic-ref", "--quiet", "HEAD"])? {
        Some(branch) => Ok(branch),
        None => repo.text(&["rev-parse", "--verify", "HEAD^{commit}"]),
    }
}

/// Each stash's commit and message, the newest first.
pub fn stashes(repo: &Repo) -> io::Result<Vec<(String, String)>> {
    let listed =
        repo.text(&["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "refs/stash", "--"])?;
    Ok(listed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(id, text)| (id.into(), text.into()))
        .collect())
}

pub struct Index {
    pub entries: State,
    /// The names of the entries whose file git takes no notice of, as in a sparse checkout.
    pub skipped: BTreeSet<String>,
}

pub fn read_index(repo: &Repo) -> io::Result<Index> {
    let mut index = Index { entries: State::new(), skipped: BTreeSet::new() };
    if repo.is_bare() {
        return Ok(index);
    }
    for (tag, entry, path) in index_lines(&repo.run(&["ls-files", "--stage", "-t", "-z"])?) {
        let name = path_to_text(path);
        if tag == "S" {
            index.skipped.insert(name.clone());
        }
        let stages = index.entries.entry((GitPart::Index, name)).or_default();
        *stages += if stages.is_empty() { "" } else { "\n" };
        *stages += entry;
    }
    Ok(index)
}

/// Splits the output of `git ls-files --stage -t -z` into each line's tag, `MODE ID STAGE` and path.
pub fn index_lines(listed: &[u8]) -> impl Iterator<Item = (&str, &str, &Path)> {
    listed.split(|byte| *byte == 0).filter_map(|line| {
        let tab = line.iter().position(|byte| *byte == b'\t')?;
        let (tag, entry) = str::from_utf8(&line[..tab]).ok()?.split_once(' ')?;
        Some((tag, entry, Path::new(OsStr::from_bytes(&line[tab + 1..]))))
    })
}

/// Returns what would turn one state into the other.
pub fn updates(before: &State, after: &State) -> Vec<GitUpdate> {
    let changed = after.iter().filter(|(key, value)| before.get(key) != Some(value)).map(|(key, _)| key);
    let removed = before.keys().filter(|key| !after.contains_key(key));
    let update = |key: &Key| GitUpdate {
        part: key.0,
        name: key.1.clone(),
        before: before.get(key).cloned(),
        after: after.get(key).cloned(),
    };
    changed.chain(removed).map(update).collect()
}

pub fn key(update: &GitUpdate) -> Key {
    (update.part, update.name.clone())
}

pub fn record(state: &mut State, update: &GitUpdate) {
    match &update.after {
        Some(value) => state.insert(key(update), value.clone()),
        None => state.remove(&key(update)),
    };
}

/// The files that a state is read from, with their stamps. While these stay the same, so does the state.
pub fn files(git_dir: &Tree) -> io::Result<Vec<(PathBuf, Stamp)>> {
    let names = [
        "HEAD",
        "index",
        "index.lock",
        "config",
        "packed-refs",
        "refs",
        "reftable",
        "shallow",
        "logs/refs/stash",
    ];
    let mut files = Vec::new();
    for name in names.iter().chain(&MERGE_HEADS).chain(&[MERGE_MESSAGE]) {
        files.extend(git_dir.walk(name.as_ref())?);
    }
    for name in SEQUENCES {
        files.extend(git_dir.stat(name.as_ref())?.map(|stamp| (name.into(), stamp)));
    }
    Ok(files)
}

pub fn is_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn merge_files(git_dir: &Tree) -> State {
    let read = |name: &str| {
        let text = String::from_utf8(git_dir.read(name, MAX_MERGE_FILE).ok()?).ok()?;
        Some(((GitPart::Merge, name.to_owned()), text))
    };
    let mut files: State = MERGE_HEADS.into_iter().filter_map(read).collect();
    files.retain(|_, text| !text.is_empty() && text.lines().all(is_id));
    if !files.is_empty() {
        files.extend(read(MERGE_MESSAGE));
    }
    files
}
