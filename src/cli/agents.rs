//! `egressd agents list`, `block` and `unblock`

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;

use super::output::{inert, print, print_json, say};
use super::remote::Where;
use super::{Outcome, operator};
use crate::admin::agent_name;
use crate::audit::Reader;
use crate::config::parse_duration;
use crate::report::{Agent, Agents, NameSearch};
use crate::store::Mirror;
use crate::token::{self, StopFile};

/// How far back a blocked name is looked for. The short span comes first, since a day's log can be long.
const SEARCHED_SPANS: [Duration; 2] = [Duration::from_mins(1), Duration::from_hours(24)];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the agents that were active lately, and those that are blocked
    List(List),
    /// Cut an agent's connections and its children's, and refuse them until it is unblocked
    Block(Target),
    /// Let a blocked agent through again
    Unblock(Target),
}

#[derive(clap::Args)]
pub struct List {
    /// How far back to look in the log
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
    since: Duration,
    /// Print one JSON object for each
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gateway: Where,
}

#[derive(clap::Args)]
pub struct Target {
    /// The agent's name as the log has it, or a client's address
    #[arg(value_parser = parse_target)]
    name: String,
    #[command(flatten)]
    gateway: Where,
}

pub fn main(command: Command) -> Outcome {
    match command {
        Command::List(args) => list(args),
        Command::Block(target) => set_blocked(target, true),
        Command::Unblock(target) => set_blocked(target, false),
    }
}

fn list(args: List) -> Outcome {
    let since = Timestamp::now().checked_sub(args.since)?;
    let agents = match args.gateway.remote()? {
        Some(remote) => remote.list("agents", &[("since", Some(since.to_string()))])?,
        None => {
            let state = super::state_dir(args.gateway.place.clone())?;
            if let Some(store) = operator::store(args.gateway.place)? {
                let heard = Mirror::new(store, operator::existing(&state)?).catch_up();
                heard.unwrap_or_else(|error| say(format_args!("egressd: {error}; blocks may be missing")));
            }
            let (mut agents, mut reader) = (Agents::default(), Reader::new(&state, Some(since)));
            reader.refresh().or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })?;
            reader.flatten().filter(|record| record.time >= since).for_each(|record| agents.add(record));
            agents.list(&StopFile::blocks(&state).read()?, since)
        }
    };
    if agents.is_empty() {
        say("egressd: no agent is blocked, and none was active in that time");
    }
    let width = agents.iter().map(|agent| inert(&agent.agent).len()).max().unwrap_or(0);
    for agent in &agents {
        if args.json { print_json(agent) } else { print(describe(agent, width)) }?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(agent: &Agent, width: usize) -> String {
    let Agent { allowed, denied, .. } = agent;
    let (name, profile) = (inert(&agent.agent), inert(agent.profile.as_deref().unwrap_or("-")));
    let status = if agent.blocked { "blocked" } else { "active" };
    let seen = agent.last_seen.map(|time| format!(", last at {}", time.strftime("%Y-%m-%d %H:%M:%SZ")));
    format!(
        "{name:width$}  {status:7}  {profile:12} {allowed} allowed, {denied} denied{}",
        seen.unwrap_or_default()
    )
}

fn set_blocked(Target { name, gateway }: Target, is_blocked: bool) -> Outcome {
    let name = agent_name(&name)?;
    let word = if is_blocked { "block" } else { "unblock" };
    let name: String = match gateway.remote()? {
        Some(remote) => serde_json::from_value(
            remote.post(&format!("agents/{word}"), &[("agent", Some(name))])?["agent"].take(),
        )?,
        None => {
            let (state, store) =
                (super::state_dir(gateway.place.clone())?, operator::store(gateway.place.clone())?);
            let name = operator::as_user(operator::existing(&state)?, store, |user| {
                user.set_blocked(&name, is_blocked)
            })?;
            operator::await_gateways();
            name
        }
    };
    say(inert(&if is_blocked { describe_block(&name, &gateway) } else { format!("unblocked {name}") }));
    Ok(ExitCode::SUCCESS)
}

/// A block of an unknown name stands, since that agent may be about to start. But it must not pass for a success.
fn describe_block(name: &str, gateway: &Where) -> String {
    let mut search = NameSearch::new(name);
    match is_known(&mut search, gateway) {
        Ok(true) => format!("blocked {name}"),
        Ok(false) => {
            let hint = search
                .closest()
                .map_or("see `egressd agents list`".into(), |near| format!("did you mean {near}?"));
            format!(
                "egressd: warning: this gateway has seen no agent {name} in the last day, so the block may stop nobody; \
                 it stays in case one comes; {hint}"
            )
        }
        Err(error) => format!("blocked {name}, but cannot tell whether an agent has that name: {error}"),
    }
}

fn is_known(search: &mut NameSearch, gateway: &Where) -> Result<bool, Box<dyn Error>> {
    for span in SEARCHED_SPANS {
        let since = Timestamp::now().checked_sub(span)?;
        let is_found = if let Some(remote) = gateway.remote()? {
            let agents: Vec<Agent> = remote.list("agents", &[("since", Some(since.to_string()))])?;
            let mut seen = agents.iter().filter(|agent| agent.last_seen.is_some());
            seen.any(|agent| search.matches(&agent.agent, agent.client))
        } else {
            let mut reader = Reader::new(&super::state_dir(gateway.place.clone())?, Some(since));
            reader.refresh()?;
            // A block is logged under the name that was typed, which proves nothing.
            let mut records = reader.flatten().filter(|record| {
                record.time >= since
                    && !matches!(record.action.as_deref(), Some("agent_block" | "agent_unblock"))
            });
            records.any(|record| record.agent.is_some_and(|agent| search.matches(&agent, record.client)))
        };
        if is_found {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A token is refused later, as clap's error would repeat it.
fn parse_target(text: &str) -> Result<String, &'static str> {
    if token::looks_like_one(text.as_bytes()) { Ok(text.into()) } else { agent_name(text) }
}
