//! `egressd runs`

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use super::output::{inert, print, print_json, say};
use super::remote::Where;
#[cfg(target_os = "linux")]
use super::runs_restore;
use super::runs_text::{describe, headline};
use super::{Outcome, operator, runs_diff, state_dir};
use crate::record::{Record, Store, Stored};

const STOP_PATIENCE: Duration = Duration::from_secs(30);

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
    /// Only this agent's runs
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
        let limit = Some(args.limit.unwrap_or(1000).to_string());
        let records: Vec<Record> =
            remote.list("runs", &[("agent", args.agent), ("session", args.session), ("limit", limit)])?;
        records
            .iter()
            .rev()
            .try_for_each(|record| if args.json { print_json(record) } else { print(headline(record)) })?;
        return Ok(ExitCode::SUCCESS);
    }
    let read = |path: &Path| {
        let stored = Store::read(path).inspect_err(|error| say(format_args!("egressd: skipped: {error}")));
        stored.ok().flatten().map(|stored| stored.record).filter(|record| {
            args.agent.as_ref().is_none_or(|agent| *agent == record.agent)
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

fn show(args: One) -> Outcome {
    if let Some(remote) = args.gateway.remote()? {
        let record: Record = serde_json::from_value(remote.get(&format!("runs/{}", args.id), &[])?)?;
        if args.json { print_json(&record) } else { describe(&record) }?;
        return Ok(ExitCode::SUCCESS);
    }
    let store = Store::of_state(&state_dir(args.gateway.place)?);
    let path = store.find(&args.id)?;
    let Stored { record, sha256, launcher } = read(&path)?;
    if args.json { print_json(&record) } else { describe(&record) }?;
    match launcher.is_none().then(|| store.anchor(&path)).flatten() {
        Some(logged) if Some(&logged) != sha256.as_ref() => {
            return Err("the audit log vouches for another record: this one was changed after the run".into());
        }
        None if launcher.is_none() => {
            say("egressd: the audit log has no end of this run, so nothing vouches for the record");
        }
        _ => {}
    }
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
