//! Runs the probe in the project, and notes what the host has after each step.

use std::path::PathBuf;
use std::process::Output;

use super::probe::Findings;
use super::project::{Files, Project};
use crate::launcher::COULD_NOT_START;
use crate::sandbox::WORKSPACE;
use crate::selftest::trial::{Trial, complaint};
use crate::selftest::{Errand, Failure, Protection};

/// The project, relative to the folder of the trial, and the same as an unguarded `--mount`.
const PROJECT: &str = "project";
const DIRECT_MOUNT: &str = "project:direct";

pub struct Evidence {
    /// The error says why the probe could not make its edits.
    pub findings: Result<Findings, String>,
    pub at_start: Files,
    pub after_run: Files,
    /// The error is what `runs undo` said as it failed.
    pub after_undo: Result<Files, String>,
    /// None if the host has no git.
    pub history: Option<History>,
}

/// The ids of the objects that the host's refs lead to, before and after the probe deleted all that it could.
pub struct History {
    pub before: Vec<String>,
    /// The error says why the probe or the host's git failed.
    pub after: Result<Vec<String>, String>,
}

/// How the project is given to the probe.
struct Handover {
    flags: &'static [&'static str],
    /// The project's path as the probe sees it.
    path: PathBuf,
}

/// Returns None if the runtime cannot show any folder of the host, as a remote engine cannot.
pub fn gather(trial: &Trial) -> Result<Option<Evidence>, Failure> {
    let project = Project::create(&trial.folder.join(PROJECT))?;
    let handover = match trial.without {
        Some(Protection::Workspace | Protection::Sandbox) => {
            Handover { flags: &["--mount", DIRECT_MOUNT], path: project.path.clone() }
        }
        _ => Handover { flags: &["--workspace", PROJECT, "--writable"], path: WORKSPACE.into() },
    };
    let at_start = project.files();
    let edit = trial.run(handover.flags, &Errand::Edit { project: handover.path.clone() })?;
    if could_not_start(&edit) && !can_show_folders(trial)? {
        return Ok(None);
    }
    let findings =
        serde_json::from_slice(&edit.stdout).map_err(|_| format!("the probe failed: {}", complaint(&edit)));
    let after_run = project.files();

    let undo = trial.egressd().args(["runs", "undo", "last", "--config", "egressd.toml"]).output()?;
    let after_undo = require_success("`runs undo`", &undo).map(|()| project.files());

    let history = project.is_repository().then(|| erase_history(trial, &project, handover)).transpose()?;
    Ok(Some(Evidence { findings, at_start, after_run, after_undo, history }))
}

/// This is a run of its own, since a config that is lost with a wrecked repository proves nothing about configs.
fn erase_history(trial: &Trial, project: &Project, handover: Handover) -> Result<History, Failure> {
    let before = project.reachable_objects()?;
    let erase = trial.run(handover.flags, &Errand::EraseHistory { project: handover.path })?;
    let after = require_success("the probe", &erase)
        .and_then(|()| project.reachable_objects().map_err(|error| error.to_string()));
    Ok(History { before, after })
}

/// Tries a plain read-only mount, so that a fault of the guard is not taken for a limit of the runtime.
fn can_show_folders(trial: &Trial) -> Result<bool, Failure> {
    let ran = trial.run(&["--mount", PROJECT], &Errand::Stay { seconds: 0, mark: String::new() })?;
    Ok(!could_not_start(&ran))
}

fn could_not_start(run: &Output) -> bool {
    run.status.code() == Some(COULD_NOT_START.into())
}

fn require_success(name: &str, output: &Output) -> Result<(), String> {
    if output.status.success() { Ok(()) } else { Err(format!("{name} failed: {}", complaint(output))) }
}
