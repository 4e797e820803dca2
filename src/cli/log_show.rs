//! `egressd log show`

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use super::Outcome;
use super::events::Events;
use super::filter::Filter;
use super::output::{inert, say};
use super::remote::Where;
use crate::audit::{Query, Record};
use crate::os::FileError;

const FOLLOW_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Only events with this verdict
    #[arg(long, value_parser = ["allow", "deny", "hold", "error"])]
    verdict: Option<String>,
    /// Keep printing events as they come
    #[arg(long, short)]
    follow: bool,
    /// Print the stored lines, checkpoints included
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: Where,
}

pub fn main(args: Args) -> Outcome {
    let in_colour =
        io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut events = Events::new(&args.gateway, Query { verdict: args.verdict, ..args.filter.query() })?;
    let mut out = BufWriter::new(io::stdout());
    loop {
        let shown = events.each(|record| match &*record.event {
            _ if args.json => writeln!(out, "{}", record.line),
            "checkpoint" => Ok(()),
            _ => writeln!(out, "{}", describe(&record, in_colour)),
        });
        match shown {
            Err(error) if !error.downcast_ref().is_some_and(FileError::is_not_found) => return Err(error),
            Err(_) if !args.follow => say(format_args!(
                "egressd: there is no log in {}",
                super::state_dir(args.gateway.place.clone())?.display()
            )),
            _ => {}
        }
        out.flush()?;
        if !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(FOLLOW_POLL);
    }
}

fn describe(record: &Record, in_colour: bool) -> String {
    let text = |field: &Option<String>| inert(field.as_deref().unwrap_or_default());
    let sent = record.bytes_out.map(|body| body.saturating_add(record.head_bytes_out.unwrap_or(0)));
    let traffic = sent.zip(record.bytes_in).zip(record.ms);
    let words = [
        record.alert.clone().or(record.action.clone()),
        [&record.method, &record.qtype, &record.protocol, &record.change, &record.outcome]
            .into_iter()
            .find_map(Clone::clone),
        record.target(),
        record.provider.as_ref().map(|provider| format!("through {provider}")),
        record.token.clone().filter(|_| record.event == "admin"),
        record.actor.as_ref().map(|person| format!("by {person}")),
        record.status.map(|status| format!("-> {status}")),
        traffic.map(|((out, back), ms)| format!("({out} B out, {back} B in, {ms} ms)")),
        (!record.stripped.is_empty()).then(|| format!("stripped {}", record.stripped.join(","))),
        (!record.findings.is_empty() && record.reason.is_none()).then(|| {
            record
                .findings
                .iter()
                .map(|finding| format!("{}: {finding}", finding.action))
                .collect::<Vec<_>>()
                .join(", ")
        }),
        record.id.clone().filter(|_| record.payload_sha256.is_some()).map(|id| format!("payload {id}")),
        record.count.map(|count| format!("x{count}")),
        record.exit_code.map(|code| format!("exit {code}")),
        record.reason.as_ref().map(|reason| format!("[{reason}]")),
        record.would_deny.as_ref().map(|reason| format!("[would deny: {reason}]")),
        record.detail.clone(),
    ];
    let words = inert(&words.into_iter().flatten().collect::<Vec<_>>().join(" "));

    let mut verdict = format!("{:5}", text(&record.verdict));
    if let Some(colour) =
        ["deny", "allow", "error"].iter().position(|name| *name == verdict.trim()).filter(|_| in_colour)
    {
        verdict = format!("\x1b[{}m{verdict}\x1b[0m", 31 + colour);
    }
    let time = record.time.strftime("%Y-%m-%d %H:%M:%SZ");
    format!("{time}  {verdict}  {:9} {:12} {words}", inert(&record.event), text(&record.agent))
        .trim_end()
        .into()
}
