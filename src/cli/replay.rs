//! `egressd replay`

use std::io;

use jiff::Timestamp;

use super::filter::Filter;
use super::history::History;
use super::output::{counted, inert, print, print_json};
use super::{Outcome, exit_code};
use crate::report::{Change, Replay, Verdict};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Print each change as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    history: History,
}

pub fn main(args: Args) -> Outcome {
    let case = args.history.open()?;
    let mut replay = Replay::new(&case.config.policy, Timestamp::now());
    let coverage = case.read(&args.filter, |exchange| replay.add(exchange))?;
    if coverage.exchanges == 0 {
        return Err(
            "nothing was replayed, so the policy is untested; run the agents first, or widen the filters"
                .into(),
        );
    }
    let changes = replay.finish();
    // A closed pipe must not turn a new denial into a success.
    let _ = if args.json {
        changes.iter().try_for_each(print_json)
    } else {
        describe(&changes, coverage.exchanges)
    };
    Ok(exit_code(changes.iter().all(|change| change.verdict != Verdict::Deny)))
}

fn describe(changes: &[Change], exchanges: u64) -> io::Result<()> {
    for group in changes.chunk_by(|a, b| (a.verdict, &a.profile) == (b.verdict, &b.profile)) {
        let heading = match group[0].verdict {
            Verdict::Deny => "Newly denied",
            Verdict::Unknown => "The log cannot tell",
            Verdict::Allow => "Newly allowed",
        };
        print(format_args!("{heading}, in profile {}:", inert(&group[0].profile)))?;
        for Change { host, callee, port, method, path, reason, count, detail, .. } in group {
            let parts = [
                method.as_ref().map(|method| format!("{method} ")),
                host.as_ref()
                    .map(ToString::to_string)
                    .or(callee.as_ref().map(ToString::to_string))
                    .or(Some("others".into())),
                port.map(|port| format!(":{port}")),
                path.clone(),
                reason.as_ref().map(|reason| format!(" [{reason}]")),
            ];
            let what: String = parts.into_iter().flatten().collect();
            print(format_args!("{count:7}  {}\n         {}", inert(&what), inert(detail)))?;
        }
    }
    let [denied, allowed, unknown] = [Verdict::Deny, Verdict::Allow, Verdict::Unknown].map(|verdict| {
        changes.iter().filter(|change| change.verdict == verdict).map(|change| change.count).sum::<u64>()
    });
    let exchanges = counted(exchanges, "exchange", "exchanges");
    print(format_args!("{exchanges}: {denied} newly denied, {allowed} newly allowed, {unknown} unknown"))
}
