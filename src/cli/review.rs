//! `egressd review list`, `show`, `approve`, `deny` and `sample`

use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;

use super::events::Events;
use super::output::{inert, print, print_json, say};
use super::remote::Where;
use super::{Outcome, operator};
use crate::audit::Query;
use crate::config::parse_duration;
use crate::report::{Approval, Reviewer, Reviews};
use crate::review::{Answer, Case, Desk};

const LISTED_LINES: usize = 5;
const LISTED_WIDTH: usize = 160;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the requests that wait for an answer
    List(Listing),
    /// Show one of them, with its secrets masked
    Show {
        id: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// Let a held request go
    Approve(Reply),
    /// Refuse a held request
    Deny(Reply),
    /// Draw past approvals for a second look, and show each reviewer's rate and speed
    Sample {
        /// How many to draw
        #[arg(long, short = 'n', value_name = "NUMBER", default_value = "10")]
        count: usize,
        /// How far back to look in the log
        #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "30d")]
        since: Duration,
        #[command(flatten)]
        listing: Listing,
    },
}

#[derive(clap::Args)]
pub struct Listing {
    /// Print one JSON object for each
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: Where,
}

#[derive(clap::Args)]
pub struct Reply {
    /// As `review list` has it
    id: String,
    /// Give the same answer, for this long, to that agent's requests with that method, host and path, or its calls of that tool, whatever their body, query or arguments
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    lasts: Option<Duration>,
    #[command(flatten)]
    gateway: Where,
}

#[derive(serde::Deserialize)]
struct Shown {
    #[serde(flatten)]
    case: Case,
    preview: String,
}

pub fn main(command: Command) -> Outcome {
    match command {
        Command::List(listing) => list(listing, None),
        Command::Show { id, listing } => list(listing, Some(&id)),
        Command::Approve(reply) => answer(reply, true),
        Command::Deny(reply) => answer(reply, false),
        Command::Sample { count, since, listing } => sample(count, since, listing),
    }
}

fn list(Listing { json, gateway }: Listing, only: Option<&str>) -> Outcome {
    let open = match gateway.remote()? {
        Some(remote) => {
            remote.list("reviews", &[])?.into_iter().map(|Shown { case, preview }| (case, preview)).collect()
        }
        None => {
            let (state, store) = (super::state_dir(gateway.place.clone())?, operator::store(gateway.place)?);
            Desk::new(operator::own(&state)?, store).open()?
        }
    };
    let (mut waiting, answered): (Vec<_>, Vec<_>) =
        open.into_iter().partition(|(case, _)| case.answer.is_none());
    for (case @ Case { id, method, actor, answer, .. }, _) in answered.iter().filter(|_| only.is_none()) {
        if let Some(Answer { approved, actor: person, until: Some(until), .. }) = answer {
            let (word, until) = (if *approved { "yes" } else { "no" }, until.strftime("%Y-%m-%d %H:%M:%SZ"));
            say(inert(&format!(
                "egressd: {person}'s {word} to {id}, {method} {} from {}, stands until {until}",
                case.target(),
                actor.agent
            )));
        }
    }
    waiting.retain(|(case, _)| only.is_none_or(|id| case.id == id));
    match only.filter(|_| waiting.is_empty()) {
        Some(id) => return Err(format!("no request is waiting as {id:?}; see `egressd review list`").into()),
        None if waiting.is_empty() => say("egressd: no request is waiting"),
        None => {}
    }
    for (case, preview) in &waiting {
        if json { print_json(&case.shown(preview)) } else { print(describe(case, preview, only.is_some())) }?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(case: &Case, preview: &str, is_whole: bool) -> String {
    let Case { id, actor, profile, method, causes, findings, size, .. } = case;
    let waited = Timestamp::now().duration_since(case.time).as_secs();
    let mut lines = vec![
        format!("{id}  {method} {}", case.target()),
        format!(
            "  from {} in profile {profile}, {waited} s ago, with a body of {size} bytes; held by `{}`",
            actor.agent,
            causes.join("` and `")
        ),
    ];
    lines.extend(findings.iter().map(|finding| format!("  it has {finding}")));
    // The bar keeps the agent's lines from passing for ours.
    let body = preview.split_once("\n\n").map_or("", |(_, body)| body);
    if is_whole {
        lines.extend(preview.lines().map(|line| format!("  | {line}")));
        lines.extend(case.truncated.then(|| "  There is more, which this preview does not show.".into()));
    } else {
        lines.extend(body.lines().take(LISTED_LINES).map(|line| format!("  | {line:.LISTED_WIDTH$}")));
        lines.push(format!("  For its query, headers and the rest: egressd review show {id}"));
    }
    lines.iter().map(|line| inert(line)).collect::<Vec<_>>().join("\n")
}

fn answer(Reply { id, lasts, gateway }: Reply, approved: bool) -> Outcome {
    let Answer { until, .. } = match gateway.remote()? {
        Some(remote) => {
            let route = format!("reviews/{id}/{}", if approved { "approve" } else { "deny" });
            serde_json::from_value(
                remote.post(&route, &[("for", lasts.map(|lasts| format!("{}ms", lasts.as_millis())))])?,
            )?
        }
        None => {
            let (state, store) = (super::state_dir(gateway.place.clone())?, operator::store(gateway.place)?);
            operator::as_user(operator::existing(&state)?, store, |user| user.answer(&id, approved, lasts))?
        }
    };
    let until = until.map(|until| {
        format!(
            ", and its like, whatever the body, query or arguments, until {}",
            until.strftime("%Y-%m-%d %H:%M:%SZ")
        )
    });
    say(format_args!("{} {id}{}", if approved { "approved" } else { "denied" }, until.unwrap_or_default()));
    Ok(ExitCode::SUCCESS)
}

fn sample(count: usize, since: Duration, Listing { json, gateway }: Listing) -> Outcome {
    let (since, mut reviews) = (Timestamp::now().checked_sub(since)?, Reviews::new(count));
    let query = Query { event: Some("review".into()), since: Some(since), ..Query::default() };
    Events::new(&gateway, query)?.each(|record| {
        reviews.add(record);
        Ok(())
    })?;
    let (drawn, reviewers) = reviews.finish();
    let seconds = |ms: Option<u64>| ms.map_or("-".into(), |ms| format!("{:.1} s", ms as f64 / 1e3));
    for approval @ Approval { id, time, actor, agent, method, host, path, callee, ms } in &drawn {
        let [id, agent, method, host, path] =
            [id, agent, method, host, path].map(|text| text.as_deref().unwrap_or_default());
        let (time, took) = (time.strftime("%Y-%m-%d %H:%M:%SZ"), seconds(Some(*ms)));
        let target = callee.as_ref().map_or(format!("{host}{path}"), ToString::to_string);
        let line = format!("{id}  {time}  {method} {target} from {agent}, approved by {actor} after {took}");
        if json { print_json(approval) } else { print(inert(&line)) }?;
    }
    for reviewer @ Reviewer { actor, approved, denied, approval_rate, median_ms, fastest_ms } in &reviewers {
        let (percent, median, fastest) = (approval_rate * 100.0, seconds(*median_ms), seconds(*fastest_ms));
        let line = format!(
            "{actor} approved {approved} and denied {denied} ({percent:.0}%); median {median}, fastest {fastest}"
        );
        if json { print_json(reviewer) } else { print(inert(&line)) }?;
    }
    say(if reviewers.is_empty() {
        "egressd: nothing was answered in that time"
    } else {
        "`egressd log payload ID` shows what the reviewer saw"
    });
    Ok(ExitCode::SUCCESS)
}
