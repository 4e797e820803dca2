//! `egressd log verify`

use std::path::PathBuf;

use super::output::{counted, inert, print, print_json, say};
use super::{Outcome, exit_code};
use crate::audit::{self, End, Report, VerifyingKey};
use crate::config::PlaceFlags;

#[derive(clap::Args)]
pub struct Args {
    /// The public key, from a copy that the gateway's machine cannot change [default: keys/audit.pub]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Lines of this log as a sink has kept them; each must still be in it
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Also fail if a stream is still open, or was recovered after a crash
    #[arg(long)]
    sealed: bool,
    /// Print one JSON object per stream
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: PlaceFlags,
}

pub fn main(args: Args) -> Outcome {
    let state = super::state_dir(args.place)?;
    let key = args.key.map_or_else(|| VerifyingKey::of_state(&state), |path| VerifyingKey::load(&path))?;
    let witnessed = args.checkpoint.as_deref().map(audit::read_witnessed).transpose()?.unwrap_or_default();
    let reports = audit::verify(&state, &key, witnessed)?;
    if reports.is_empty() {
        return Err(format!("there is no log in {}", state.display()).into());
    }
    for report in &reports {
        // A closed pipe must not turn a broken log into a success.
        let _ = if args.json { print_json(report) } else { print(describe(report)) };
    }
    let fails = |report: &&Report| match report.end {
        End::Sealed => false,
        End::Open | End::Recovered => args.sealed,
        End::Unproven | End::Broken => true,
    };
    let failed = reports.iter().filter(fails).count();
    if failed > 0 {
        say(format_args!(
            "egressd: {failed} of {} did not verify",
            counted(reports.len(), "stream", "streams")
        ));
    }
    Ok(exit_code(failed == 0))
}

fn describe(Report { stream, end, events, unsigned, problem }: &Report) -> String {
    let events = counted(*events, "event", "events");
    inert(&match end {
        End::Sealed => format!("{stream}  sealed    {events}, all signed"),
        End::Open => {
            format!("{stream}  open      {events}, the last {unsigned} not signed yet; its writer is running")
        }
        End::Recovered => {
            format!("{stream}  recovered {events}; its writer died, and a later start signed its end")
        }
        End::Unproven => {
            format!(
                "{stream}  unproven  {events}, the last {unsigned} not signed; its end was cut off, or its writer died and no start has recorded that"
            )
        }
        End::Broken => format!("{stream}  BROKEN    {}", problem.as_deref().unwrap_or_default()),
    })
}
