//! `egressd runs diff`

use std::error::Error;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ColorChoice;

use super::output::{inert, print_json, say};
use super::remote::{Remote, Where};
use super::runs_diff_text::Printer;
use super::{Outcome, runs, state_dir};
use crate::os;
use crate::record::Store;
use crate::record::changes::Journal;
use crate::record::changes::diff::escape::quote_path;
use crate::record::changes::diff::{Diff, Request};

/// A diff is held in memory, and the agent decides how much there is to show.
const MAX_SIZE: usize = 512 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, enough of its beginning, or `last`
    id: String,
    /// Only the changes at or beneath these paths; naming an ignored folder lists its files, and `.git` stands for
    /// commits, branches and the index [default: all]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print a line for each file, and no patch
    #[arg(long)]
    stat: bool,
    /// Print the changes as JSON
    #[arg(long)]
    json: bool,
    /// When to use colour; `auto` means on a terminal, unless $NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
    #[command(flatten)]
    gateway: Where,
}

pub fn main(args: Args) -> Outcome {
    let diff = match args.gateway.remote()? {
        Some(remote) => fetch(&remote, &args)?,
        None => read(&args)?,
    };
    if args.json {
        print_json(&diff)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    Printer { out: &mut out, has_color: has_color(args.color), is_stat: args.stat }.print(&diff)?;
    out.flush()?;
    for note in &diff.notes {
        say(format_args!("egressd: {}", inert(note)));
    }
    if !diff.running && !diff.undone && diff.sections.iter().any(|section| section.held) {
        say(format_args!("egressd: `egressd runs apply {} [PATH...]` accepts what waits", inert(&diff.run)));
    }
    Ok(ExitCode::SUCCESS)
}

fn fetch(remote: &Remote, args: &Args) -> Result<Diff, Box<dyn Error>> {
    let paths: Vec<_> = args.paths.iter().map(|path| quote_path(path)).collect();
    let parameters = [("paths", Some(paths.join("\n"))), ("stat", Some(args.stat.to_string()))];
    Ok(serde_json::from_value(remote.get(&format!("runs/{}/diff", args.id), &parameters)?)?)
}

fn read(args: &Args) -> Result<Diff, Box<dyn Error>> {
    let state = state_dir(args.gateway.place.clone())?;
    let stored = runs::read(&Store::of_state(&state).find(&args.id)?)?;
    let record = &stored.record;
    #[cfg(target_os = "linux")]
    if stored.launcher.is_none()
        && record.outcome.is_some()
        && let Err(error) = crate::run::workspace::recover(&state, &record.id)
    {
        say(format_args!("egressd: the run's last changes may be missing: {}", inert(&error.to_string())));
    }
    // As for `runs apply`, a path may start from the top of the run's folder or from the current one.
    let paths = args.paths.iter().flat_map(|typed| [typed.clone(), from_current_folder(typed)]).collect();
    let request = Request { paths, is_stat: args.stat, max_size: MAX_SIZE, max_time: None };
    Ok(Diff::read(&Journal::of_run(&state, &record.id), record, &request)?)
}

/// Resolves the folders above the path, as far as they exist. The path itself may be a link that the run changed.
fn from_current_folder(typed: &Path) -> PathBuf {
    let path = os::absolute(typed);
    let ends_in_a_name = path.file_name().is_some();
    let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    let resolved = path.ancestors().skip(ends_in_a_name.into()).find_map(resolve);
    resolved.unwrap_or(path)
}

fn has_color(choice: ColorChoice) -> bool {
    match choice {
        ColorChoice::Always => true,
        ColorChoice::Never => false,
        ColorChoice::Auto => {
            io::stdout().is_terminal()
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
                && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
        }
    }
}
