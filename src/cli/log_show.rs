//! `egressd log show`

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;

use super::Outcome;
use super::output::{inert, say};
use crate::audit::{Reader, Record};
use crate::config::{self, PlaceFlags};
use crate::policy::Host;

const FOLLOW_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Only this agent's events
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this run's events
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only events about this host
    #[arg(long, value_parser = parse_host)]
    host: Option<String>,
    /// Only events with this verdict
    #[arg(long, value_parser = ["allow", "deny", "error"])]
    verdict: Option<String>,
    /// From this time on: 2027-03-01, 2027-03-01T09:30:00Z, or 15m for that long ago
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    until: Option<Timestamp>,
    /// Keep printing events as they come
    #[arg(long, short)]
    follow: bool,
    /// Print the stored lines, checkpoints included
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: PlaceFlags,
}

pub fn main(args: Args) -> Outcome {
    let state = super::state_dir(args.place.clone())?;
    let in_colour =
        io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let (mut reader, mut out) = (Reader::new(&state, args.since), BufWriter::new(io::stdout()));
    loop {
        match reader.refresh() {
            Err(error) if error.is_not_found() && args.follow => {}
            Err(error) if error.is_not_found() => {
                say(format_args!("egressd: there is no log in {}", state.display()))
            }
            other => other?,
        }
        for record in &mut reader {
            match record {
                Err(error) => say(format_args!("egressd: skipped: {error}")),
                Ok(record) if !args.selects(&record) => {}
                Ok(record) if args.json => writeln!(out, "{}", record.line)?,
                Ok(record) if record.event == "checkpoint" => {}
                Ok(record) => writeln!(out, "{}", describe(&record, in_colour))?,
            }
        }
        out.flush()?;
        if !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(FOLLOW_POLL);
    }
}

impl Args {
    fn selects(&self, record: &Record) -> bool {
        let filters = [
            (&self.agent, &record.agent),
            (&self.run, &record.run),
            (&self.host, &record.host),
            (&self.verdict, &record.verdict),
        ];
        filters.iter().all(|(wanted, found)| wanted.is_none() || wanted == found)
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time <= until)
    }
}

fn describe(record: &Record, in_colour: bool) -> String {
    let text = |field: &Option<String>| inert(field.as_deref().unwrap_or_default());
    let host =
        record.host.as_ref().map(|host| if host.contains(':') { format!("[{host}]") } else { host.clone() });
    let port = record.port.map(|port| format!(":{port}")).unwrap_or_default();
    let traffic = record.bytes_out.zip(record.bytes_in).zip(record.ms);
    let words = [
        [&record.method, &record.qtype, &record.protocol, &record.change, &record.outcome]
            .into_iter()
            .find_map(Clone::clone),
        host.map(|host| format!("{host}{port}{}", record.path.as_deref().unwrap_or_default()))
            .or(record.path.clone()),
        record.status.map(|status| format!("-> {status}")),
        traffic.map(|((out, back), ms)| format!("({out} B out, {back} B in, {ms} ms)")),
        (!record.stripped.is_empty()).then(|| format!("stripped {}", record.stripped.join(","))),
        record.count.map(|count| format!("x{count}")),
        record.exit_code.map(|code| format!("exit {code}")),
        record.reason.as_ref().map(|reason| format!("[{reason}]")),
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

/// As the log spells it.
fn parse_host(text: &str) -> Result<String, String> {
    let host = text.parse().map(|address: std::net::IpAddr| address.into()).or_else(|_| text.parse::<Host>());
    host.map(|host| host.address().map_or(host.to_string(), |address| address.to_string()))
        .map_err(|e| e.to_string())
}

fn parse_moment(text: &str) -> Result<Timestamp, String> {
    let ago = config::parse_duration(text).ok().and_then(|ago| Timestamp::now().checked_sub(ago).ok());
    ago.map_or_else(|| config::parse_time(text), Ok)
        .map_err(|fault| format!("{fault}, nor a duration such as 15m"))
}
