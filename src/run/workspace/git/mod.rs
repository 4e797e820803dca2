//! Gives the sandbox a private repository in place of each of the host's, and carries its work back after checks.
//!
//! Only values cross: refs, HEAD, index entries, stashes, a branch's upstream, and the objects that they need. No file
//! that the sandbox wrote in a `.git` ever lands on the host, so there is no config or hook for the host's git to run.

mod adopt;
mod command;
mod config;
mod hazards;
mod kept;
mod layout;
mod private;
mod reader;
mod restore;
mod shown;
mod state;
mod tracked;
mod update;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use layout::is_git_dir;
pub use restore::restore;
pub use tracked::Tracked;
pub use update::Direction;

use super::Spec;
use super::guard::{Guard, resolve};
use super::slot::{self, Slot};
use super::stamp::Stamp;
use super::tree::Tree;
use super::write::Source;
use crate::os;
use crate::record::changes::{Entry, GitChange, GitPart, GitUpdate, Journal};
use crate::run::project::repository_of;
use crate::sandbox::{BORROWED_GIT, GitSetting, Plan, Share};
use command::{Git, Repo};
use config::Config;
use hazards::Hazards;
use layout::Layout;
use private::{Blueprint, Unseen};
use reader::Reader;
use shown::{MAX_SPARSE_CHECKOUT, SPARSE_CHECKOUT, Shown, Start};
use state::State;

/// Each repository costs a mount and a few calls of git at the start.
const MAX_REPOSITORIES: usize = 200;
const READER: &str = "reader";
const START_FILE: &str = "start.json";
/// How often the last changes are tried, since the user's own git may hold a lock for a moment.
const LAST_ATTEMPTS: u32 = 5;

/// The repositories of one copied folder.
pub struct Repositories {
    context: Context,
    spec: Spec,
    slot: Tree,
    git: Option<Git>,
    /// Those that are found and not yet given to the sandbox.
    found: Vec<(Layout, Config)>,
    /// Each repository whose config is guarded against, shown or not.
    guarded: Vec<Guarded>,
    shown: Vec<Shown>,
    mounts: Vec<Share>,
}

struct Guarded {
    repo: Repo,
    common_dir: PathBuf,
    /// The files that its hazards were found from, with their times of change.
    sources: Vec<(PathBuf, Option<(i64, i64)>)>,
}

pub struct Context {
    journal: Journal,
    run: String,
    is_review: bool,
    is_writable: bool,
    max_growth: u64,
}

impl Repositories {
    pub fn new(spec: &Spec, slot: &Slot) -> io::Result<Self> {
        let context = Context {
            journal: Journal::of_run(&spec.state, &spec.run),
            run: spec.run.clone(),
            is_review: spec.is_review,
            max_growth: spec.max_growth,
            is_writable: spec.access.iter().any(|access| access.is_writable),
        };
        Ok(Self {
            context,
            spec: spec.clone(),
            slot: Tree::private(&slot.path)?,
            git: Git::find(&spec.untrusted).ok(),
            found: Vec::new(),
            guarded: Vec::new(),
            shown: Vec::new(),
            mounts: Vec::new(),
        })
    }

    /// Opens the repositories at these `.git` paths and around the folder, and guards the files that each runs.
    pub fn discover(
        &mut self,
        dot_gits: &[PathBuf],
        guard: &mut Guard,
        warnings: &mut Vec<String>,
    ) -> Tracked {
        let root = self.spec.root.clone();
        let mut work_trees: Vec<_> =
            dot_gits.iter().filter_map(|path| Some(root.join(path).parent()?.to_owned())).collect();
        if self.spec.is_git_dir {
            work_trees.push(root.clone());
        } else if !work_trees.contains(&root) {
            work_trees.extend(repository_of(&root).map(Path::to_owned));
        }
        work_trees.sort_by_key(|path| (path.components().count(), path.clone()));
        let mut repos = Vec::new();
        for work_tree in work_trees {
            match self.open(&work_tree, guard) {
                Ok((repo, layout, config)) => {
                    let is_wanted = work_tree.starts_with(&root) || self.shows_enclosing(&repo);
                    self.found.extend(is_wanted.then_some((layout, config)));
                    repos.push(repo);
                }
                Err(error) if work_tree.starts_with(&root) => warnings.push(not_shown(&work_tree, &error)),
                Err(_) => {}
            }
        }
        // The user's own config may be kept in the folder, or may name a program there.
        if let Some(git) = self.git.as_ref().filter(|_| repos.is_empty())
            && let Ok(config) = Config::of_user(git)
        {
            Hazards::find(&config, &root, &root.join(".git")).add_to(guard);
        }
        Tracked::new(&root, repos.into_iter())
    }

    /// Guards what git runs in a work tree of the host's, unless that is done already.
    pub fn guard_new(&mut self, work_tree: &Path, guard: &mut Guard) {
        if !self.guarded.iter().any(|guarded| guarded.repo.work_tree == work_tree) {
            let _ = self.open(work_tree, guard);
        }
    }

    /// Reads again each config and each folder of hooks that has changed.
    pub fn update_guards(&mut self, guard: &mut Guard) {
        for guarded in &mut self.guarded {
            if guarded.sources.iter().any(|(path, time)| time_of_change(path) != *time)
                && let Ok(config) = Config::read(&guarded.repo)
            {
                guarded.guard(&config, guard);
            }
        }
    }

    /// Makes the private repositories. `hidden` is relative to the folder.
    pub fn make_private(&mut self, hidden: &BTreeSet<PathBuf>, warnings: &mut Vec<String>) -> io::Result<()> {
        self.slot.place(slot::GIT.as_ref())?.remove_all()?;
        let hidden: Vec<_> = hidden
            .iter()
            .filter(|path| !self.spec.direct_paths.contains(path))
            .chain(&self.spec.hide_paths)
            .map(|path| self.spec.root.join(path))
            .collect();
        for (layout, config) in std::mem::take(&mut self.found) {
            let work_tree = layout.work_tree.clone();
            if hidden.iter().any(|path| work_tree.join(".git").starts_with(path)) {
                continue;
            }
            let made = match self.shown.len() {
                MAX_REPOSITORIES.. => {
                    Err(io::Error::other(format!("a run gets only {MAX_REPOSITORIES} repositories")))
                }
                _ => self.show(layout, &config, &hidden),
            };
            match made {
                Err(error) if self.spec.is_git_dir => return Err(error),
                Err(error) => warnings.push(not_shown(&work_tree, &error)),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Opens the private repositories that a killed run left.
    pub fn resume(&mut self) -> io::Result<()> {
        let landed = self.context.journal.history().map_err(io::Error::other)?.landed.git;
        for (number, _) in self.slot.list(slot::GIT.as_ref())? {
            let folder = Path::new(slot::GIT).join(number);
            if let Ok(saved) = self.slot.read(folder.join(START_FILE), u64::MAX) {
                let mut shown = self.assemble(serde_json::from_slice(&saved)?, &folder)?;
                let own = landed.iter().filter(|change| change.git_dir == shown.host.git_dir);
                shown.landed_before_kill = own.flat_map(|change| change.updates.clone()).collect();
                self.shown.push(shown);
            }
        }
        Ok(())
    }

    /// Gives a plan the mounts and settings that the private repositories need.
    pub fn add_to(&self, plan: &mut Plan) {
        plan.git_mounts.extend(self.mounts.iter().cloned());
        for shown in self.shown.iter().filter(|shown| shown.unseen.subfolder.is_some()) {
            // Inside, the top of the repository is on another mount than the workspace, and may be root's.
            let top = shown.host.work_tree.display().to_string();
            plan.git_identity.push(GitSetting { key: "safe.directory".into(), value: top });
            plan.variables.insert(0, ("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into()));
        }
    }

    /// The private repository, if the folder is itself a repository's own folder.
    pub fn bare_copy(&self) -> Option<PathBuf> {
        self.shown
            .first()
            .filter(|_| self.spec.is_git_dir)
            .map(|shown| self.slot.root().join(&shown.start.private))
    }

    /// The `.git` paths of the private repositories that are within the copy.
    pub fn places_in_copy(&self) -> impl Iterator<Item = PathBuf> {
        self.shown
            .iter()
            .filter_map(|shown| Some(shown.start.private.strip_prefix(slot::TREE).ok()?.to_owned()))
    }

    /// The size of the private repositories, of the objects taken from them, and of these other paths of the slot's.
    pub fn size_with(&self, others: impl Iterator<Item = PathBuf>) -> u64 {
        let mut paths: BTreeSet<_> = others.collect();
        for (number, shown) in self.shown.iter().enumerate() {
            paths.insert(shown.start.private.clone());
            paths.insert(Path::new(slot::GIT).join(number.to_string()).join(READER).join(".git/objects"));
        }
        let mut sizes = HashMap::new();
        for path in paths {
            match self.slot.walk(&path) {
                Ok(entries) => sizes.extend(entries.iter().map(|(_, stamp)| (stamp.inode, stamp.cost()))),
                // What is too deep to measure could be of any size.
                Err(error) if error.kind() == io::ErrorKind::Other => return u64::MAX,
                Err(_) => {}
            }
        }
        sizes.into_values().fold(0, u64::saturating_add)
    }

    /// Whether a commit or the like has been made on either side since the last `sync`.
    pub fn has_news(&self) -> bool {
        let has_news = |shown: &Shown| {
            open_private(&self.slot, &shown.start.private).is_some_and(|private| shown.has_news(&private))
        };
        !self.context.is_review && self.shown.iter().any(has_news)
    }

    /// A failure is tried again later, and is reported only at the end.
    pub fn sync(&mut self) {
        for shown in self.shown.iter_mut().filter(|_| !self.context.is_review) {
            if let Some(private) = open_private(&self.slot, &shown.start.private) {
                let _ = shown.sync(&self.context, &private);
            }
        }
    }

    /// Carries the last changes to the host, with the repositories that the agent made at these `.git` paths.
    pub fn finish(&mut self, dot_gits: &[&PathBuf], warnings: &mut Vec<String>) {
        for shown in self.shown.iter_mut().filter(|_| self.context.is_writable) {
            let Some(private) = open_private(&self.slot, &shown.start.private) else {
                let dot_git = shown.host.work_tree.join(".git");
                warnings.push(format!(
                    "the run removed {}, which stays, since its history is yours",
                    dot_git.display()
                ));
                continue;
            };
            let mut finished = shown.finish(&self.context, &private);
            for attempt in 1..LAST_ATTEMPTS {
                if finished.as_ref().is_err_and(|error| error.to_string().contains(".lock")) {
                    std::thread::sleep(Duration::from_millis(200) * attempt);
                    finished = shown.finish(&self.context, &private);
                }
            }
            report(finished, &shown.host.work_tree, &shown.reader, &self.context.journal, warnings);
        }
        self.adopt_all(dot_gits, warnings);
    }

    fn open(&mut self, work_tree: &Path, guard: &mut Guard) -> io::Result<(Repo, Layout, Config)> {
        let layout = if self.spec.is_git_dir {
            Layout::of_git_dir(work_tree)
        } else {
            Layout::of_work_tree(work_tree)
        }?;
        let git = self.git.as_ref().ok_or(io::Error::other("git is not installed"))?;
        let repo = git.at(&layout.git_dir, &layout.work_tree);
        let config = Config::read(&repo)?;
        guard.add(&layout.git_dir);
        guard.add(&layout.common_dir);
        let mut guarded =
            Guarded { repo: repo.clone(), common_dir: layout.common_dir.clone(), sources: Vec::new() };
        guarded.guard(&config, guard);
        self.guarded.push(guarded);
        let is_users_choice =
            self.spec.root.starts_with(work_tree) || layout.git_dir.starts_with(&self.spec.root);
        if !is_users_choice && !layout.is_acknowledged(config.get("core.worktree")) {
            return Err(io::Error::other("it names a repository elsewhere, which does not know of it"));
        }
        Ok((repo, layout, config))
    }

    /// A folder that the repository ignores is no part of it.
    fn shows_enclosing(&self, repo: &Repo) -> bool {
        let root = self.spec.root.to_string_lossy();
        self.spec.shows_enclosing_repository
            && repo.optional_text(&["check-ignore", "--", &root]).is_ok_and(|ignored| ignored.is_none())
    }

    fn show(&mut self, layout: Layout, config: &Config, hidden: &[PathBuf]) -> io::Result<()> {
        let number = self.shown.len();
        let folder = Path::new(slot::GIT).join(number.to_string());
        let within = layout.work_tree.strip_prefix(&self.spec.root).ok().filter(|_| !self.spec.is_git_dir);
        let private_path =
            within.map_or(folder.join("private"), |within| Path::new(slot::TREE).join(within).join(".git"));
        let host_files = shown::host_files(&layout)?;
        let start = Start {
            private: private_path,
            object_format: config.get("extensions.objectformat").unwrap_or("sha1").into(),
            state: Vec::new(),
            config: String::new(),
            sparse_checkout: Vec::new(),
            was_in_sequence: state::SEQUENCES.iter().any(|name| layout.git_dir.join(name).exists()),
            hidden: hidden
                .iter()
                .filter_map(|path| Some(path.strip_prefix(&layout.work_tree).ok()?.into()))
                .collect(),
            layout,
        };
        let mut shown = self.assemble(start, &folder)?;
        let layout = &shown.start.layout;
        shown.first_index.load_index(&Tree::of_host(&layout.git_dir)?)?;

        let owner = Stamp::from(rustix::fs::stat(&self.spec.root)?).owner;
        let place = self.slot.place_with_parents(&shown.start.private)?;
        place.create(Source::Folder { mode: 0o755 }, Some(owner))?;
        let private = self.slot.subtree(&shown.start.private)?;
        let borrowed =
            Path::new(BORROWED_GIT).join(&os::sha256(layout.common_dir.as_os_str().as_encoded_bytes())[..16]);
        let blueprint = Blueprint {
            layout,
            host: &shown.host,
            config,
            index: &shown.first_index,
            unseen: &shown.unseen,
            borrowed_objects: &borrowed.join("objects"),
        };
        let built = blueprint.build(&private);
        let state = built.inspect_err(|_| drop(place.remove_all()))?;
        self.add_mounts(layout, &borrowed, &private);

        shown.start.state = state.into_iter().collect();
        shown.start.config = String::from_utf8_lossy(&private.read("config", u64::MAX)?).into();
        shown.start.sparse_checkout = private.read(SPARSE_CHECKOUT, MAX_SPARSE_CHECKOUT).unwrap_or_default();
        self.slot.write(folder.join(START_FILE), &serde_json::to_string(&shown.start)?)?;
        shown.mark_in_step(host_files, &private)?;
        self.shown.push(shown);
        Ok(())
    }

    fn add_mounts(&mut self, layout: &Layout, borrowed: &Path, private: &Tree) {
        for name in ["objects", "lfs/objects"] {
            if let Ok(source) = layout.common_dir.join(name).canonicalize() {
                self.mounts.push(Share { source, target: borrowed.join(name), writable: false });
            }
        }
        for source in layout.alternates() {
            self.mounts.push(Share { target: source.clone(), source, writable: false });
        }
        if !layout.work_tree.starts_with(&self.spec.root) {
            let target = layout.work_tree.join(".git");
            self.mounts.push(Share {
                source: private.root().into(),
                target,
                writable: self.context.is_writable,
            });
        }
    }

    fn assemble(&self, start: Start, folder: &Path) -> io::Result<Shown> {
        let git = self.git.as_ref().ok_or(io::Error::other("git is not installed"))?;
        let Layout { work_tree, git_dir, common_dir } = &start.layout;
        let host = git.at(git_dir, work_tree);
        let reader = |name: &str| {
            let folder = self.slot.root().join(folder).join(name);
            Reader::new(git, &folder, host.is_bare(), &start.object_format, vec![common_dir.join("objects")])
        };
        let subfolder =
            self.spec.root.strip_prefix(work_tree).ok().filter(|path| *path != "").map(Path::to_owned);
        let unseen = Unseen { subfolder, hidden: start.hidden.clone() };
        let (reader, first_index) = (reader(READER), reader("first-index"));
        Ok(Shown::new(start, host, reader, first_index, unseen))
    }
}

impl Guarded {
    fn guard(&mut self, config: &Config, guard: &mut Guard) {
        let hazards = Hazards::find(config, &self.repo.work_tree, &self.common_dir);
        hazards.add_to(guard);
        self.sources =
            hazards.sources.into_iter().map(|path| (path.clone(), time_of_change(&path))).collect();
    }
}

fn time_of_change(path: &Path) -> Option<(i64, i64)> {
    path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()))
}

/// Keeps updates in the journal, with the objects that they need, for `runs apply`.
fn hold(
    context: &Context,
    host: &Repo,
    reader: &Reader,
    updates: Vec<GitUpdate>,
    known: &State,
) -> io::Result<Option<GitChange>> {
    if updates.is_empty() {
        return Ok(None);
    }
    let pack = context.journal.new_blob()?;
    reader.write_pack(&updates, known, &context.journal.blob_path(&pack))?;
    let change = GitChange {
        git_dir: host.git_dir.clone(),
        work_tree: host.work_tree.clone(),
        updates,
        users_tips: Vec::new(),
        pack: Some(pack),
    };
    context.journal.append(&Entry::HeldGit(change.clone()))?;
    Ok(Some(change))
}

/// After a failure, the agent's commits are kept where the user can fetch them from.
fn report(
    result: io::Result<Vec<String>>,
    work_tree: &Path,
    reader: &Reader,
    journal: &Journal,
    warnings: &mut Vec<String>,
) {
    let notes = result.unwrap_or_else(|error| {
        let keep = |name: String| {
            restore::move_folder(&reader.repo.git_dir, &journal.blob_path(&name)).map(|()| name)
        };
        let kept = journal.new_blob().and_then(keep).map(|name| journal.blob_path(&name));
        let place =
            kept.map(|path| format!("; what is left of it is in {}", path.display())).unwrap_or_default();
        vec![format!("the run's last work in git did not land: {error}{place}")]
    });
    warnings.extend(notes.into_iter().map(|note| format!("in {}, {note}", work_tree.display())));
}

/// Opens a repository's own folder, given the slot's path to its `.git`. A `.git` file may lead elsewhere in the copy.
fn open_private(slot: &Tree, dot_git: &Path) -> Option<Tree> {
    let path = match slot.read(dot_git, 4096) {
        Ok(text) => {
            let named = layout::named_git_dir(str::from_utf8(&text).ok()?)?;
            let path = resolve(&slot.root().join(dot_git.parent()?).join(named));
            path.strip_prefix(slot.root()).ok().filter(|path| path.starts_with(slot::TREE))?.to_owned()
        }
        Err(_) => dot_git.into(),
    };
    // The branch of a worktree that the agent has linked is carried with the repository that it belongs to.
    slot.subtree(&path).ok().filter(|private| private.has("HEAD") && !private.has("commondir"))
}

fn describe_unkept(settings: &[GitSetting], kept: &State) -> Option<String> {
    const MAX_NAMED: usize = 5;
    let is_kept =
        |setting: &&GitSetting| kept.get(&(GitPart::Config, setting.key.clone())) == Some(&setting.value);
    let keys: BTreeSet<_> =
        settings.iter().filter(|setting| !is_kept(setting)).map(|setting| &*setting.key).collect();
    let more = if keys.len() > MAX_NAMED { " and more" } else { "" };
    let named: Vec<_> = keys.into_iter().take(MAX_NAMED).collect();
    (!named.is_empty())
        .then(|| format!("these git settings of the run's were not kept: {}{more}", named.join(", ")))
}

fn not_shown(work_tree: &Path, error: &io::Error) -> String {
    format!("the run did not get {}: {error}", work_tree.join(".git").display())
}
