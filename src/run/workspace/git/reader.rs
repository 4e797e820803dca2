//! Reads a repository that the sandbox has written, without git ever being pointed at it.
//!
//! Its refs, index and objects are copied, as regular files, into a repository whose config is egressd's.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::command::{Git, Repo};
use super::state::{self, State};
use crate::os;
use crate::record::changes::{GitPart, GitUpdate, path_to_text};
use crate::run::workspace::stamp::Stamp;
use crate::run::workspace::tree::Tree;
use crate::run::workspace::write::{Source, changed_meanwhile};
use crate::sandbox::GitSetting;

/// The name under which the sandbox's config is kept, where git does not look for one.
const SANDBOX_CONFIG: &str = "sandbox-config";
/// How the id of an empty file begins, with SHA-1 and with SHA-256.
const EMPTY_BLOBS: [&str; 2] = ["e69de29bb2d1d6434b8b", "473a0f4c3be8a93681a2"];

pub struct Reader {
    pub repo: Repo,
    /// The host's folders of objects that the sandbox's repository builds on.
    alternates: Vec<PathBuf>,
    object_format: String,
}

impl Reader {
    pub fn new(
        git: &Git,
        folder: &Path,
        is_bare: bool,
        object_format: &str,
        alternates: Vec<PathBuf>,
    ) -> Self {
        let git_dir = folder.join(".git");
        let repo = git.at(&git_dir, if is_bare { &git_dir } else { folder });
        Self { repo, alternates, object_format: object_format.into() }
    }

    /// Takes these files of a repository's, and its objects. It fails if one of them has changed meanwhile.
    pub fn load(&self, source: &Tree, files: &[(PathBuf, Stamp)]) -> io::Result<()> {
        let own = self.empty(source.has("reftable"))?;
        let shared_indexes =
            source.list("".as_ref())?.into_iter().map(|(name, stamp)| (PathBuf::from(name), stamp));
        let shared_indexes: Vec<(PathBuf, Stamp)> =
            shared_indexes.filter(|(name, _)| is_shared_index(name)).collect();
        for (path, stamp) in files.iter().chain(&shared_indexes) {
            if !stamp.is_file() || path.extension().is_some_and(|extension| extension == "lock") {
                continue;
            }
            stamp.wait_for_next_tick();
            let name = if path == "config" { Path::new(SANDBOX_CONFIG) } else { path };
            let place = own.place_with_parents(name)?;
            let _ = place.unlink();
            place.create(Source::copy_of(&source.place(path)?, &Stamp { mode: 0o600, ..*stamp })?, None)?;
        }
        // A ref is written after its objects, so reading in the other order misses none.
        link_objects(source, &own)?;
        if state::files(source)? == files { Ok(()) } else { Err(changed_meanwhile()) }
    }

    /// Takes only an index, which the user's own repository wrote.
    pub fn load_index(&self, host_git_dir: &Tree) -> io::Result<()> {
        let own = self.empty(false)?;
        own.write("HEAD", "ref: refs/heads/none\n")?;
        for (name, stamp) in host_git_dir.list("".as_ref())? {
            let path = Path::new(&name);
            if path == "index" || is_shared_index(path) {
                own.place(path)?.create(Source::copy_of(&host_git_dir.place(path)?, &stamp)?, None)?;
            }
        }
        Ok(())
    }

    /// Returns all but the index.
    pub fn state(&self) -> io::Result<State> {
        state::read(&self.repo, Some(&self.config_file()))
    }

    pub fn has_index(&self) -> bool {
        self.repo.git_dir.join("index").exists()
    }

    pub fn settings(&self) -> io::Result<Vec<GitSetting>> {
        state::settings(&self.repo, Some(&self.config_file()))
    }

    /// Leaves out the entries of `git add --intent-to-add`, which would arrive as empty files that are staged.
    pub fn without_intents_to_add(&self, mut updates: Vec<GitUpdate>) -> io::Result<Vec<GitUpdate>> {
        let is_new_and_empty = |update: &GitUpdate| {
            let is_empty =
                object_ids(update).iter().any(|id| EMPTY_BLOBS.iter().any(|start| id.starts_with(start)));
            update.part == GitPart::Index && update.before.is_none() && is_empty
        };
        if updates.iter().any(is_new_and_empty) {
            let empty_tree = self.repo.text(&["hash-object", "-t", "tree", "/dev/null"])?;
            let question =
                ["diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z", &empty_tree];
            let listed = self.repo.run(&question)?;
            let staged: HashSet<_> = listed
                .split(|byte| *byte == 0)
                .map(|path| path_to_text(OsStr::from_bytes(path).as_ref()))
                .collect();
            updates.retain(|update| !is_new_and_empty(update) || staged.contains(&update.name));
        }
        Ok(updates)
    }

    /// Writes a pack with the objects that these updates need, but for what `known` leads to.
    pub fn write_pack(&self, updates: &[GitUpdate], known: &State, file: &Path) -> io::Result<()> {
        let mut wanted = String::new();
        for update in updates {
            for id in object_ids(update) {
                wanted += &format!("{id}\n");
            }
        }
        let known: Vec<_> = known.iter().filter(|((part, _), _)| *part == GitPart::Ref).collect();
        for (_, id) in &known {
            wanted += &format!("^{id}\n");
        }
        let mut arguments = vec!["pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset"];
        // A new repository has none of the objects that it borrowed in the sandbox.
        arguments.extend((!known.is_empty()).then_some("--local"));
        self.repo.run_into(&arguments, wanted.as_bytes(), File::create(file)?).map(drop)
    }

    fn config_file(&self) -> String {
        self.repo.git_dir.join(SANDBOX_CONFIG).display().to_string()
    }

    /// Leaves only the objects, and writes the config.
    fn empty(&self, has_reftable: bool) -> io::Result<Tree> {
        fs::create_dir_all(&self.repo.git_dir)?;
        let own = Tree::private(&self.repo.git_dir)?;
        for (name, _) in own.list("".as_ref())?.iter().filter(|(name, _)| name != "objects") {
            own.place(name.as_ref())?.remove_all()?;
        }
        fs::create_dir(self.repo.git_dir.join("refs"))?;
        let ref_storage = if has_reftable { "refStorage = reftable" } else { "" };
        let config = format!(
            "[core]\nrepositoryFormatVersion = 1\nsplitIndex = false\n[extensions]\nobjectFormat = {}\n{ref_storage}\n",
            self.object_format
        );
        own.write("config", &config)?;
        own.write(SANDBOX_CONFIG, "")?;
        let alternates = self.alternates.iter().map(|folder| format!("{}\n", folder.display()));
        own.write("objects/info/alternates", &alternates.collect::<String>())?;
        Ok(own)
    }
}

/// The objects that must exist before an update is made.
pub fn object_ids(update: &GitUpdate) -> Vec<&str> {
    let Some(value) = update.after.as_deref() else { return Vec::new() };
    let ids: Vec<_> = match update.part {
        GitPart::Ref | GitPart::Head => vec![value],
        GitPart::Stash => vec![&update.name],
        GitPart::Merge if update.name != state::MERGE_MESSAGE => value.lines().collect(),
        // A submodule's commit is in another repository.
        GitPart::Index => value
            .lines()
            .filter(|line| !line.starts_with("160000"))
            .filter_map(|line| line.split(' ').nth(1))
            .collect(),
        GitPart::Merge | GitPart::Config | GitPart::Repository => Vec::new(),
    };
    ids.into_iter().filter(|id| state::is_id(id)).collect()
}

/// Carries the files of Git LFS to the host, each only if its content matches its name.
pub fn copy_lfs_objects(source: &Tree, host_common_dir: &Path) -> io::Result<()> {
    let host = Tree::of_host(host_common_dir)?;
    for (path, stamp) in source.walk("lfs/objects".as_ref())? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if !stamp.is_file() || name.len() != 64 || !state::is_id(&name) {
            continue;
        }
        let path = Path::new("lfs/objects").join(&name[..2]).join(&name[2..4]).join(&*name);
        if host.has(&path) || !source.has(&path) {
            continue;
        }
        let place = host.place_with_parents(&path)?;
        let draft =
            place.draft(Source::copy_of(&source.place(&path)?, &Stamp { mode: 0o644, ..stamp })?, None)?;
        let hashed = os::copy_and_hash(draft.place().open()?, io::sink(), u64::MAX)?;
        if hashed.is_some_and(|(hash, _)| hash == name) {
            place.commit(draft, None)?;
        }
    }
    Ok(())
}

fn is_shared_index(name: &Path) -> bool {
    name.to_str().and_then(|name| name.strip_prefix("sharedindex.")).is_some_and(state::is_id)
}

/// Takes only loose objects and packs. Whatever is read from them is hashed again before the host stores it.
fn link_objects(source: &Tree, own: &Tree) -> io::Result<()> {
    for (folder, _) in source.list("objects".as_ref())? {
        let path = Path::new("objects").join(&folder);
        for (name, stamp) in source.list(&path)? {
            let text = format!("{}{}", folder.display(), name.display());
            let is_pack = folder == "pack" && (text.ends_with(".pack") || text.ends_with(".idx"));
            let path = path.join(name);
            if stamp.is_file() && (is_pack || state::is_id(&text)) && !own.has(&path) {
                match own.place_with_parents(&path)?.create(Source::Link(&source.place(&path)?), None) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
    }
    Ok(())
}
