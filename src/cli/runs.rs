//! `egressd runs`

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use super::output::{inert, print, print_json, say};
use super::remote::{Remote, Where};
#[cfg(target_os = "linux")]
use super::runs_restore;
use super::runs_text::{describe, headline};
use super::{Outcome, operator, runs_diff, state_dir};
use crate::audit::is_in_family;
use crate::record::{Integrity, Record, Store, Stored};

const STOP_PATIENCE: Duration = Duration::from_secs(30);
/// The most runs that the API gives in one answer.
const PAGE_SIZE: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a line for each run, the newest last
    List(List),
    /// Print a run's record, and check it against the audit log
    Show(One),
    /// Show what a run changed in your folders, and what waits for a yes
    Diff(runs_diff::Args),
    /// End a run, and wait until nothing of it is left; `last` is the newest that is running
    Stop(One),
    /// Accept the changes that a run held back, or all those of a run with --review
    #[cfg(target_os = "linux")]
    Apply(runs_restore::Apply),
    /// Take back a run's changes to files and git; a second undo brings them back
    #[cfg(target_os = "linux")]
    Undo(runs_restore::Run),
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Recover(runs_restore::Run),
}

#[derive(clap::Args)]
pub struct List {
    /// Only the runs of this agent and its subagents
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this session's runs
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only the newest so many
    #[arg(long, short = 'n', value_name = "NUMBER")]
    limit: Option<usize>,
    /// Print whole records
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: Where,
}

#[derive(clap::Args)]
pub struct One {
    /// A run's id, enough of its beginning, or `last`
    id: String,
    /// Print the record as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: Where,
}

pub fn main(command: Command) -> Outcome {
    match command {
        Command::List(args) => list(args),
        Command::Show(args) => show(args),
        Command::Diff(args) => runs_diff::main(args),
        Command::Stop(args) => stop(args),
        #[cfg(target_os = "linux")]
        Command::Apply(args) => runs_restore::apply(args),
        #[cfg(target_os = "linux")]
        Command::Undo(args) => runs_restore::undo(args),
        #[cfg(target_os = "linux")]
        Command::Recover(args) => runs_restore::recover(args),
    }
}

fn list(args: List) -> Outcome {
    if let Some(remote) = args.gateway.remote()? {
        for record in fetch(&remote, &args)?.iter().rev() {
            if args.json { print_json(record) } else { print(headline(record)) }?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let read = |path: &Path| {
        let stored = Store::read(path).inspect_err(|error| say(format_args!("egressd: skipped: {error}")));
        stored.ok().flatten().map(|stored| stored.record).filter(|record| {
            args.agent.as_ref().is_none_or(|agent| is_in_family(&record.agent, agent))
                && (args.session.is_none() || args.session == record.session)
        })
    };
    let paths = Store::of_state(&state_dir(args.gateway.place.clone())?).paths()?;
    // Records are large, so they are read again and not kept.
    let paths: Vec<_> = match args.limit {
        Some(limit) => paths.filter(|path| read(path).is_some()).take(limit).collect(),
        None => paths.collect(),
    };
    for record in paths.iter().rev().filter_map(|path| read(path)) {
        if args.json { print_json(&record) } else { print(headline(&record)) }?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Asks a gateway for page after page, and returns the newest run first.
fn fetch(remote: &Remote, args: &List) -> Result<Vec<Record>, Box<dyn std::error::Error>> {
    #[derive(serde::Deserialize)]
    struct Page {
        runs: Vec<Record>,
        next: Option<String>,
        #[serde(default)]
        skipped: Vec<String>,
    }
    let wanted = args.limit.unwrap_or(usize::MAX);
    let mut records = Vec::new();
    let mut before = None;
    while records.len() < wanted {
        let limit = Some(PAGE_SIZE.min(wanted - records.len()).to_string());
        let parameters = [
            ("agent", args.agent.clone()),
            ("session", args.session.clone()),
            ("limit", limit),
            ("before", before),
        ];
        let page: Page = remote.call(http::Method::GET, "runs", &parameters)?;
        for error in &page.skipped {
            say(format_args!("egressd: skipped: {}", inert(error)));
        }
        records.extend(page.runs);
        before = page.next;
        if before.is_none() {
            break;
        }
    }
    Ok(records)
}

fn show(args: One) -> Outcome {
    let (record, integrity) = match args.gateway.remote()? {
        Some(remote) => {
            let mut answer = remote.get(&format!("runs/{}", args.id), &[("verify", Some("true".into()))])?;
            let integrity = answer.get_mut("integrity").map(|value| serde_json::from_value(value.take()));
            (serde_json::from_value(answer)?, integrity.transpose()?)
        }
        None => {
            let store = Store::of_state(&state_dir(args.gateway.place)?);
            let path = store.find(&args.id)?;
            let stored = read(&path)?;
            let integrity = store.check(&path, &stored);
            (stored.record, Some(integrity))
        }
    };
    let printed = if args.json { print_json(&record) } else { describe(&record) };
    match integrity {
        Some(Integrity::Changed) => {
            return Err("the audit log vouches for another record: this one was changed after the run".into());
        }
        Some(Integrity::Unproven) => {
            say("egressd: the audit log has no end of this run, so nothing vouches for the record");
        }
        Some(Integrity::Running | Integrity::Intact) => {}
        None => say("egressd: that gateway is too old to check the record against its audit log"),
    }
    // This comes last, so that a closed pipe cannot turn a changed record into a success.
    printed?;
    Ok(ExitCode::SUCCESS)
}

fn stop(args: One) -> Outcome {
    if let Some(remote) = args.gateway.remote()? {
        let stopped = remote.post(&format!("runs/{}/stop", args.id), &[])?;
        if args.json {
            print_json(&stopped)
        } else {
            print(inert(&format!("stopping {}", stopped["id"].as_str().unwrap_or_default())))
        }?;
        return Ok(ExitCode::SUCCESS);
    }
    let state = state_dir(args.gateway.place)?;
    let path = Store::of_state(&state).find_to_stop(&args.id)?;
    let (mut stored, began) = (read(&path)?, Instant::now());
    match stored.launcher {
        Some(launcher) => {
            kill_process(launcher, Signal::TERM)
                .map_err(|error| format!("cannot signal its launcher: {error}"))?;
            let noted = operator::own(&state)
                .and_then(|state| operator::as_user(state, None, |user| user.note_stop(&stored.record)));
            noted.unwrap_or_else(|error| {
                say(format_args!("egressd: the log will not say who stopped it: {error}"))
            });
        }
        None if stored.record.outcome.is_none() => {
            return Err("its launcher is in another process namespace".into());
        }
        None => say(format_args!("egressd: run {} had already ended", inert(&stored.record.id))),
    }
    while let Some(launcher) = stored.launcher {
        // In case it was suspended.
        let _ =
            kill_process(launcher, if began.elapsed() < STOP_PATIENCE { Signal::CONT } else { Signal::KILL });
        std::thread::sleep(Duration::from_millis(20));
        stored = read(&path)?;
    }
    if args.json { print_json(&stored.record) } else { print(headline(&stored.record)) }?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn read(path: &Path) -> Result<Stored, Box<dyn std::error::Error>> {
    Ok(Store::read(path)?.ok_or("that run has only just begun; try again")?)
}
