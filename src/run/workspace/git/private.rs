//! Makes the repository that the sandbox gets in place of one of the host's.
//!
//! It stands alone, also where the host's is a linked worktree or a submodule, and borrows the host's objects
//! through a read-only mount.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::command::Repo;
use super::config::Config;
use super::layout::Layout;
use super::reader::Reader;
use super::state::{self, MERGE_HEADS, MERGE_MESSAGE, Ref, SEQUENCES, State};
use super::update::skip_in_work_tree;
use crate::run::workspace::patterns::literal;
use crate::run::workspace::tree::Tree;
use crate::run::workspace::write::Source;
use crate::sandbox::remove_git_credentials;

const MAX_TEXT: u64 = 16 << 20;

/// What the sandbox is not shown of a work tree. Paths are relative to its top.
pub struct Unseen {
    /// The only folder that is shown, if the workspace is a subfolder.
    pub subfolder: Option<PathBuf>,
    pub hidden: Vec<PathBuf>,
}

pub struct Blueprint<'a> {
    pub layout: &'a Layout,
    pub host: &'a Repo,
    pub config: &'a Config,
    /// A repository with nothing but the host's index.
    pub index: &'a Reader,
    pub unseen: &'a Unseen,
    /// Where the sandbox has the host's objects.
    pub borrowed_objects: &'a Path,
}

impl Blueprint<'_> {
    /// Fills an empty folder, and returns the state that it has given it, but for the index.
    pub fn build(&self, private: &Tree) -> io::Result<State> {
        let git_dir = Tree::of_host(&self.layout.git_dir)?;
        let common_dir = Tree::of_host(&self.layout.common_dir)?;
        private.write("objects/info/alternates", &format!("{}\n", self.borrowed_objects.display()))?;
        private.place_with_parents("refs/heads/none".as_ref())?;
        for name in ["hooks", "info/attributes", "shallow", "logs/refs/stash"] {
            copy(&common_dir, private, name)?;
        }
        for name in ["info/sparse-checkout", "ORIG_HEAD", "REBASE_HEAD", MERGE_MESSAGE]
            .iter()
            .chain(&MERGE_HEADS)
            .chain(&SEQUENCES)
        {
            copy(&git_dir, private, name)?;
        }
        if let Ok(reflog) = git_dir.read("logs/HEAD", MAX_TEXT) {
            private.write("logs/HEAD", &remove_git_credentials(&String::from_utf8_lossy(&reflog)))?;
        }
        let state = self.write_refs(private)?;
        self.write_config(private)?;
        self.write_excludes(&common_dir, private)?;
        self.unseen.mark_in(&self.index.repo)?;
        let with_index = Tree::private(&self.index.repo.git_dir)?;
        for (name, _) in with_index.list("".as_ref())? {
            if name == "index" || name.as_encoded_bytes().starts_with(b"sharedindex.") {
                copy(&with_index, private, &name.to_string_lossy())?;
            }
        }
        Ok(state)
    }

    fn write_refs(&self, private: &Tree) -> io::Result<State> {
        let refs = state::refs(self.host)?;
        let state = state::read_with(self.host, &refs, &self.config.own_settings(self.layout))?;
        let mut packed = String::new();
        for Ref { name, id, target } in refs {
            match target {
                Some(target) => private.write(&name, &format!("ref: {target}\n"))?,
                None if name.starts_with("refs/egressd/") => {}
                None => packed += &format!("{id} {name}\n"),
            }
        }
        private.write("packed-refs", &packed)?;
        let head = state.get(&state::head_key()).cloned().map_or_else(|| state::head(self.host), Ok)?;
        private.write("HEAD", &head_text(&head))?;
        Ok(state)
    }

    fn write_config(&self, private: &Tree) -> io::Result<()> {
        let mut more = vec![("core.bare", if self.host.is_bare() { "true" } else { "false" })];
        if let Some(subfolder) = &self.unseen.subfolder {
            more.extend([("core.sparsecheckout", "true"), ("core.sparsecheckoutcone", "false")]);
            let hidden = self.unseen.hidden.iter().map(|path| format!("!{}\n", literal(path)));
            private.write(
                "info/sparse-checkout",
                &format!("{}/\n{}", literal(subfolder), hidden.collect::<String>()),
            )?;
        }
        // Otherwise, in a sparse checkout, git would take a hidden file's empty stand-in for the file.
        more.push(("sparse.expectfilesoutsideofpatterns", "true"));
        private.write("config", &self.config.for_sandbox(self.layout, &more))
    }

    /// Keeps `git add --all` from adding a hidden file as an empty one. That holds after a move of its folder too,
    /// unless the repository tracks another file of that name.
    fn write_excludes(&self, common_dir: &Tree, private: &Tree) -> io::Result<()> {
        let mut text =
            String::from_utf8_lossy(&common_dir.read("info/exclude", MAX_TEXT).unwrap_or_default())
                .into_owned();
        if !self.unseen.hidden.is_empty() {
            let listed = self.index.repo.run(&["ls-files", "--stage", "-t", "-z"])?;
            let hidden_names: HashSet<_> =
                self.unseen.hidden.iter().filter_map(|path| path.file_name()).collect();
            let tracked = state::index_lines(&listed).map(|(_, _, path)| path);
            let namesakes =
                tracked.filter(|path| path.file_name().is_some_and(|name| hidden_names.contains(name)));
            let shared_names: HashSet<_> =
                namesakes.filter(|path| !self.unseen.covers(path)).filter_map(Path::file_name).collect();
            for path in &self.unseen.hidden {
                let name = path.file_name().filter(|name| {
                    !shared_names.contains(name) && self.layout.work_tree.join(path).is_file()
                });
                text += &format!(
                    "\n{}",
                    name.map_or(literal(path), |name| format!("**{}", literal(name.as_ref())))
                );
            }
        }
        private.write("info/exclude", &(text + "\n"))
    }
}

impl Unseen {
    /// Marks the index's entries for all that is not shown, so that git does not take those files for deleted.
    pub fn mark_in(&self, repo: &Repo) -> io::Result<()> {
        if self.subfolder.is_none() && self.hidden.is_empty() {
            return Ok(());
        }
        let mut paths = Vec::new();
        for (_, entry, path) in state::index_lines(&repo.run(&["ls-files", "--stage", "-t", "-z"])?) {
            if entry.ends_with(" 0") && self.covers(path) {
                paths.extend([path.as_os_str().as_encoded_bytes(), b"\0"].concat());
            }
        }
        skip_in_work_tree(repo, &paths)
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.subfolder.as_ref().is_some_and(|subfolder| !path.starts_with(subfolder))
            || self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }
}

/// The content of the file `HEAD`, for a branch or a commit.
pub fn head_text(head: &str) -> String {
    if state::is_id(head) { format!("{head}\n") } else { format!("ref: {head}\n") }
}

/// Copies a file or folder if it exists. Git's sample hooks are left out.
fn copy(from: &Tree, to: &Tree, name: &str) -> io::Result<()> {
    for (path, stamp) in from.walk(name.as_ref())? {
        if path.extension().is_none_or(|extension| extension != "sample") {
            to.place_with_parents(&path)?.create(Source::copy_of(&from.place(&path)?, &stamp)?, None)?;
        }
    }
    Ok(())
}
