//! `egressd token issue`, `narrow` and `revoke`

use std::error::Error;
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::env::reachable;
use super::output::{print, print_json, say};
use super::{Outcome, SharedFlags, operator};
use crate::admin::CONSOLE_PATH;
use crate::audit::{Act, Actor, Event, Kind};
use crate::config::{Config, Flags, PlaceFlags, Settings, parse_duration, parse_host};
use crate::daemon::Addresses;
use crate::gate::{self, Roster};
use crate::os;
use crate::policy::{Reach, Scheme, Scope};
use crate::token::{Grant, Login, Mark, Narrowing, Role, StopFile, parse_id, parse_name};

const MAX_SOCKS_PASSWORD: usize = 255;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token that gives an agent a profile, as the password in its proxy URL; or with --role, a login
    Issue(Issue),
    /// Print a token for a subagent, with fewer hosts, tools or minutes
    Narrow(Narrow),
    /// End a token, all that were narrowed from it, and their open connections
    Revoke(Revoke),
}

#[derive(clap::Args)]
pub struct Issue {
    /// How long it lasts
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
    ttl: Duration,
    /// The agent's name in the log [default: token-ID]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    agent: Option<Arc<str>>,
    /// A label in the log that ties several agents together
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Make it a person's login to the console and the API, and no agent's token
    #[arg(long, ignore_case = true, conflicts_with_all = ["agent", "session", "profile"])]
    role: Option<Role>,
    /// The person's name in the log [default: yours]
    #[arg(long, value_name = "PERSON", requires = "role")]
    name: Option<String>,
    /// Print one JSON object, with its id and expiry
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shared: SharedFlags,
}

#[derive(clap::Args)]
pub struct Narrow {
    /// The parent's token [default: read from standard input]
    token: Option<String>,
    /// Keep only this host, or those under *.HOST (repeats) [default: the parent's]
    #[arg(long, visible_alias = "allow", value_name = "HOST[:PORT]", value_parser = parse_reach)]
    host: Option<Vec<Reach>>,
    /// Keep only this tool (repeats) [default: the parent's]
    #[arg(long, value_name = "NAME")]
    tool: Option<Vec<String>>,
    /// Keep no tool
    #[arg(long, conflicts_with = "tool")]
    no_tools: bool,
    /// How long it lasts, at most [default: as long as the parent]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// The subagent's name, which follows its parent's and a slash
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Print one JSON object, with its id and expiry
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: PlaceFlags,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The token, or its id as the log has it [default: read from standard input]
    token: Option<String>,
    #[command(flatten)]
    place: PlaceFlags,
}

pub fn main(command: Command) -> Outcome {
    match command {
        Command::Issue(args) => issue(args),
        Command::Narrow(args) => narrow(args),
        Command::Revoke(args) => revoke(args),
    }
    .map(|()| ExitCode::SUCCESS)
}

type Done<T = ()> = Result<T, Box<dyn Error>>;

fn issue(args: Issue) -> Done {
    let mut flags = Flags { offline: true, ..args.shared.into() };
    flags.place = operator::with_running_config(flags.place)?;
    if let Some(role) = args.role {
        let name = args
            .name
            .map(|name| name.trim().to_owned())
            .filter(|name| !name.is_empty())
            .unwrap_or_else(os::user_name);
        return issue_login(&Settings::load(&flags)?, &Login::new(name, role, args.ttl), args.json);
    } else if flags.has_rules() {
        say(
            "egressd: a token has its profile as the gateway has it, whatever is allowed here; `token narrow` takes hosts",
        );
    }
    let Config { settings, policy, .. } = Config::load(&flags).0?;
    // A running gateway may have its `default` from flags.
    if flags.policy.profile.is_none() || Addresses::of_running(&settings.state_dir).is_none() {
        policy.choose(&settings.profile)?;
    }
    let grant =
        Grant::new(settings.profile.as_str().into(), args.agent, args.session.map(Arc::from), args.ttl);
    hand_out(&settings, &roster(&settings)?, &grant, args.json)
}

fn issue_login(settings: &Settings, login: &Login, as_json: bool) -> Done {
    let (state, roster) = (operator::own(&settings.state_dir)?, roster(settings)?);
    let token = operator::as_user(state, None, |user| user.issue(&roster.key, login))?;
    let running = Addresses::of_running(state).filter(|_| io::stderr().is_terminal());
    if let Some(admin) = running.and_then(|running| running.admin.first().copied()) {
        say(format_args!("Log in at {}", login_link(admin, &token)));
    }
    let described = json!({ "token": token, "id": login.id, "name": login.name, "role": login.role, "expires": login.expires });
    Ok(if as_json { print_json(&described) } else { print(token) }?)
}

/// A browser sends no fragment, so the token is in no server's log.
pub fn login_link(admin: SocketAddr, token: &str) -> String {
    format!("http://{}{CONSOLE_PATH}#token={token}", reachable(admin))
}

fn narrow(args: Narrow) -> Done {
    let settings = super::settings(operator::with_running_config(args.place)?)?;
    let (roster, now) = (roster(&settings)?, Timestamp::now());
    let parent = verified(&roster, &given(args.token)?)?;
    roster.check_grant(&parent, now)?;
    let scope = Scope { hosts: args.host, tools: args.tool.or(args.no_tools.then(Vec::new)) };
    let child = parent.narrow(Narrowing { name: args.agent, ttl: args.ttl, scope }, now)?;
    hand_out(&settings, &roster, &child, args.json)
}

fn revoke(args: Revoke) -> Done {
    if std::env::var_os("EGRESSD_ADMIN_URL").is_some() && args.place.state_dir.is_none() {
        return Err("a token is revoked on its gateway's machine, and not through $EGRESSD_ADMIN_URL; if this is that \
            machine, give --state-dir".into());
    }
    let (text, person) = (given(args.token)?, os::user_name());
    let (state, id, grant) = match parse_id(&text) {
        Some(id) => (super::state_dir(args.place.clone())?, id, None),
        None => {
            let settings = super::settings(operator::with_running_config(args.place.clone())?)?;
            let roster = roster(&settings)?;
            match roster.key.verify::<Login>(text.as_bytes())? {
                Some(login) => (settings.state_dir, login.id, None),
                None => verified(&roster, &text)
                    .map(|grant| (settings.state_dir, grant.id.clone(), Some(grant)))?,
            }
        }
    };
    let mark = Mark::now(grant.as_ref().map(|grant| grant.expires));
    StopFile::revocations(operator::existing(&state)?).edit(|list| list.insert(id.clone(), mark))?;
    let what = if grant.is_some() { "token" } else { "any token with the id" };
    say(format_args!("revoked {what} {id}, and all that were narrowed from it"));

    let (act, actor) = (Act::new("token_revoke", Some(&person)), grant.as_ref().map(actor_of));
    let event = match grant.as_ref().zip(actor.as_ref()) {
        Some((grant, actor)) => gate::event_of(grant, actor, &act),
        None => Event { token: Some(&id), act: Some(&act), ..Event::new(Kind::Admin) },
    };
    operator::record(&state, &event)?;
    operator::as_user(&state, operator::store(args.place)?, |user| user.exchange_stops())?;
    operator::await_gateways();
    Ok(())
}

fn hand_out(settings: &Settings, roster: &Roster, grant: &Grant, as_json: bool) -> Done {
    let state = operator::own(&settings.state_dir)?;
    let (token, person) = (roster.key.sign(grant)?, os::user_name());
    let (act, actor) = (gate::act_on(grant, Some(&person)), actor_of(grant));
    operator::record(state, &gate::event_of(grant, &actor, &act))?;
    if token.len() > MAX_SOCKS_PASSWORD && io::stderr().is_terminal() {
        say("egressd: this token is too long for a SOCKS5 password; use it with an http:// proxy URL");
    }
    let described = json!({ "token": token, "id": grant.id, "agent": grant.agent, "expires": grant.expires });
    Ok(if as_json { print_json(&described) } else { print(token) }?)
}

fn roster(settings: &Settings) -> Done<Roster> {
    Ok(Roster::open(settings.identity_key.as_deref(), &settings.state_dir, None)?)
}

/// Other users of the machine can see an argument, but not standard input.
fn given(argument: Option<String>) -> Done<String> {
    let text = match argument.filter(|text| text != "-") {
        Some(text) => text,
        None if io::stdin().is_terminal() => return Err("give the token, or pipe it in".into()),
        None => io::read_to_string(io::stdin())?,
    };
    Ok(text.trim().into())
}

fn verified(roster: &Roster, token: &str) -> Done<Grant> {
    let fault = "that is not a token of this gateway; is it whole, and are --config and --state-dir right?";
    Ok(roster.key.verify(token.as_bytes())?.ok_or(fault)?)
}

/// Takes all that `--allow` does.
fn parse_reach(text: &str) -> Result<Reach, String> {
    let typed = parse_host(text)?;
    let port = typed.port.or(typed.scheme.map(Scheme::default_port)).map(|port| format!(":{port}"));
    format!("{}{}", typed.pattern, port.unwrap_or_default()).parse().map_err(|fault| format!("{fault}"))
}

fn actor_of(grant: &Grant) -> Actor {
    Actor { agent: grant.agent.clone(), run: None, session: grant.session.clone(), client: None }
}
