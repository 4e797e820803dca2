//! `egressd selftest`

use std::process::ExitCode;

use super::output::{inert, print, print_json, say};
use super::{Outcome, exit_code};
use crate::config::PlaceFlags;
use crate::sandbox::Runtime;
use crate::selftest::{self, Check, Protection, Report, Unavailable};

const USUAL_RUNTIMES: [&str; 4] = ["bwrap", "docker", "podman", "gvisor"];

#[derive(clap::Args)]
pub struct Args {
    /// Try this runtime, which must then work (repeats) [default: each of bwrap, docker, podman and gvisor that is there]
    #[arg(long, value_name = "NAME")]
    runtime: Vec<Runtime>,
    /// Leave this out of the test's own setup, to see the checks fail
    #[arg(long, value_name = "PROTECTION")]
    without: Option<Protection>,
    /// Print each check as a JSON object
    #[arg(long)]
    json: bool,
    /// What it is to do inside a sandbox
    #[arg(long, hide = true)]
    probe: Option<String>,
    /// Like every command it takes these, but it touches neither.
    #[command(flatten)]
    _place: PlaceFlags,
}

pub fn main(args: Args) -> Outcome {
    if let Some(errand) = args.probe {
        return selftest::probe(serde_json::from_str(&errand)?).map(|()| ExitCode::SUCCESS);
    }
    let is_chosen = !args.runtime.is_empty();
    let runtimes =
        if is_chosen { args.runtime } else { USUAL_RUNTIMES.iter().flat_map(|name| name.parse()).collect() };
    let (mut tried, mut failed) = (0, 0);
    for runtime in &runtimes {
        let Report { checks, left_out } = match selftest::try_runtime(runtime, args.without) {
            Ok(report) => report,
            Err(why) if is_chosen || !why.is::<Unavailable>() => {
                return Err(format!("{} cannot be tried: {why}", runtime.name()).into());
            }
            Err(why) => {
                say(format_args!("egressd: {} was not tried: {}", runtime.name(), inert(&why.to_string())));
                continue;
            }
        };
        for check @ Check { runtime, name, holds, detail } in &checks {
            let line = format!(
                "{:5}  {runtime:7} {name:14} {}",
                if *holds { "holds" } else { "FAILS" },
                inert(detail)
            );
            // A closed pipe must not turn a failure into a success.
            let _ = if args.json { print_json(check) } else { print(line) };
            (tried, failed) = (tried + 1, failed + usize::from(!holds));
        }
        if let Some(left_out) = left_out {
            say(format_args!("egressd: {}: {left_out}", runtime.name()));
        }
    }
    if tried == 0 {
        return Err("no runtime could be tried".into());
    }
    say(format_args!("egressd: {} of {tried} checks hold", tried - failed));
    Ok(exit_code(failed == 0))
}
