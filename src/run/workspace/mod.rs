//! Makes a project folder safe to hand over. docs/workspace.md says what a user sees.
//!
//! The sandbox never has the user's folder. It works in a private copy, which egressd keeps in step with the folder
//! in both directions. So each change passes through `reconcile`, where it is journaled, held back or hidden, and
//! there is no moment at which a forbidden file is on the wrong side. Git's folders never pass as files: `git` carries
//! refs, objects and the index across after checks.

mod base;
mod git;
mod growth;
mod guard;
mod hiding;
mod host;
mod ignored;
mod live;
mod mirror;
mod patterns;
mod plan;
mod reconcile;
mod refresh;
mod restore;
mod scan;
mod scripts;
mod slot;
mod stamp;
mod tree;
mod watch;
mod write;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub use ignored::MAX_COPIED;
pub use plan::Options;
pub use restore::{Outcome, Restored, apply, undo};

use crate::os::{At, FileError};
use crate::record::changes::{self, History, Journal};
use crate::sandbox::{Folder, Plan, PrivateCopy};
use live::Live;
use mirror::Mirror;
use slot::Slot;

/// All that decides how one folder is handed to one run. It is saved, so that a killed run can be finished.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spec {
    run: String,
    state: PathBuf,
    root: PathBuf,
    /// Whether the folder is a bare repository or a `.git`.
    is_git_dir: bool,
    /// Whether the repository that the folder lies in is to be shown too.
    shows_enclosing_repository: bool,
    access: Vec<Access>,
    /// Relative to `root`.
    hide_paths: Vec<PathBuf>,
    /// The direct mounts within the folder, relative to it. The copy has only a place for each.
    direct_paths: Vec<PathBuf>,
    hide_globs: Vec<String>,
    show: Vec<String>,
    hold: Vec<String>,
    is_review: bool,
    max_growth: u64,
    /// Tells one start of the machine from the next.
    boot: String,
    /// The folders from which no program is run.
    untrusted: Vec<PathBuf>,
}

/// Whether the sandbox may write at and beneath a path, which is relative to the folder.
#[derive(Clone, Serialize, Deserialize)]
struct Access {
    path: PathBuf,
    is_writable: bool,
}

struct RunId<'a> {
    state: &'a Path,
    id: &'a str,
}

/// The folders of one run that the sandbox has a private copy of.
pub struct Workspaces {
    state: PathBuf,
    run: String,
    prepared: Vec<Mirror>,
    live: Vec<Live>,
    stop_sender: UnboundedSender<Stop>,
    stops: UnboundedReceiver<Stop>,
}

/// What the user should know before the command starts.
#[derive(Default)]
pub struct Notices {
    /// The files that were taken for secrets.
    pub secrets: Vec<PathBuf>,
    /// The ignored files and folders in which `runs undo` cannot take back an edit that is made in place.
    pub too_large: Vec<PathBuf>,
    /// Each `--hide` that matches nothing yet.
    pub unmatched: Vec<PathBuf>,
}

/// Why a run must end.
pub enum Stop {
    /// This folder grew past its limit.
    Growth(PathBuf),
    Fault(PathBuf, io::Error),
}

#[derive(Default)]
pub struct Report {
    pub history: History,
    /// Set if a folder was found to be past its limit.
    pub stop: Option<Stop>,
    /// They may quote the agent.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{flag}: {cause}")]
    Pattern { flag: &'static str, cause: ignore::Error },
    #[error(
        "{} cannot be writable: it is within a repository's own folder, from which git runs programs; mount the whole \
         repository", .0.display()
    )]
    WithinGit(PathBuf),
    #[error(
        "{} is to be writable, but you may not write there; start egressd as a user who may", .0.display()
    )]
    NotWritable(PathBuf),
    #[error("--review cannot hold back changes to {}, which is shown as it is; mount a folder with :rw", .0.display())]
    Unreviewable(PathBuf),
    #[error("this run is undone; `egressd runs undo` once more brings it back")]
    Undone,
    #[error("an undo of this run was cut short; finish it with `egressd runs undo`")]
    PartlyUndone,
    #[error("nothing of this run has landed, so there is nothing to undo")]
    NothingLanded,
    #[error("no change to {} waits for a yes; see `egressd runs diff`", .0.display())]
    NotHeld(PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
}

impl Workspaces {
    pub fn new(state: &Path, run: &str) -> Self {
        let (stop_sender, stops) = unbounded_channel();
        Self {
            state: state.into(),
            run: run.into(),
            prepared: Vec::new(),
            live: Vec::new(),
            stop_sender,
            stops,
        }
    }

    /// Copies the plan's writable folders, and has the plan show the copies in their place.
    pub fn prepare(
        &mut self,
        plan: &mut Plan,
        folder: &mut Folder,
        options: &Options,
    ) -> Result<Notices, Error> {
        let mut notices = Notices::default();
        for spec in plan::specs(plan, options, &RunId { state: &self.state, id: &self.run }, &mut notices)? {
            let root = spec.root.clone();
            let (mirror, large) = prepare_mirror(spec).at("make a private copy of", &root)?;
            notices.secrets.extend(mirror.hiding.found_secrets().iter().map(|path| root.join(path)));
            if !options.is_review && mirror.spec.access.iter().any(|access| access.is_writable) {
                notices.too_large.extend(large.iter().map(|path| root.join(path)));
            }
            notices.unmatched.retain(|pattern| !plan::matches_any(pattern, mirror.hiding.found()));
            let path = mirror.repositories.bare_copy().unwrap_or(mirror.copy.root().into());
            plan.copies.push(PrivateCopy { original: root, path });
            mirror.repositories.add_to(plan);
            self.prepared.push(mirror);
        }
        plan.direct.clone_from(&options.direct);
        if !self.prepared.is_empty() {
            folder.finish_after_kill(&self.state, &self.run)?;
        }
        Ok(notices)
    }

    pub fn start(&mut self) -> io::Result<()> {
        for mirror in self.prepared.drain(..) {
            self.live.push(Live::start(mirror, self.stop_sender.clone())?);
        }
        Ok(())
    }

    /// Waits until a folder calls for the end of the run.
    pub async fn stop(&mut self) -> Stop {
        match self.stops.recv().await {
            Some(stop) => stop,
            None => std::future::pending().await,
        }
    }

    /// Call it once the sandbox has ended.
    pub fn finish(&mut self, keep_days: Option<u64>) -> Report {
        let mut report = Report::default();
        let mirrors: Vec<_> =
            self.prepared.drain(..).map(Ok).chain(self.live.drain(..).map(Live::stop)).collect();
        if mirrors.is_empty() {
            return report;
        }
        for mirror in mirrors {
            let finished = mirror.and_then(|mut mirror| {
                let finished = mirror.finish();
                report.warnings.append(&mut mirror.warnings);
                if mirror.growth.is_exceeded {
                    report.stop = Some(Stop::Growth(mirror.spec.root));
                }
                finished
            });
            if let Err(error) = finished {
                report.warnings.push(format!("the last changes may not have landed: {error}"));
            }
        }
        let journal = Journal::of_run(&self.state, &self.run);
        match journal.history() {
            Ok(history) => report.history = history,
            Err(error) => report.warnings.push(error.to_string()),
        }
        journal.note_size();
        if let Some(keep_days) = keep_days {
            changes::remove_old(&self.state, keep_days);
        }
        Slot::remove_unused(&self.state);
        report
    }
}

/// Deals with the last changes of a run whose launcher was killed. It waits if another process is doing that.
pub fn recover(state: &Path, run: &str) -> Result<(), FileError> {
    for path in Slot::all(state) {
        while Slot::run_at(&path).is_some_and(|spec| spec.run == run) {
            match Slot::try_lock(path.clone()).at("lock", &path)? {
                Some(slot) => drop(recover_slot(slot).at("finish the killed run in", &path)?),
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }
    Ok(())
}

fn prepare_mirror(spec: Spec) -> io::Result<(Mirror, Vec<PathBuf>)> {
    let slot = recover_slot(Slot::acquire(&spec.state, &spec.root)?)?;
    Mirror::prepare(spec, slot)
}

fn recover_slot(slot: Slot) -> io::Result<Slot> {
    match Slot::run_at(&slot.path) {
        Some(killed) => Mirror::recover(killed, slot),
        None => Ok(slot),
    }
}
