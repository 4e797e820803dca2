//! `egressd run`

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::output::say;
use super::summary::Summary;
use super::{Outcome, SharedFlags, selected_profile};
use crate::audit::{Actor, Event, Id, Kind};
use crate::daemon::{Gateway, Loaded};
use crate::gate::Identity;
use crate::sandbox::{Plan, Sandbox};

pub const COULD_NOT_START: u8 = 125;

/// For the gateway to notice that the command's connections have closed, and log how they ended.
const SETTLE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Set a variable in the sandbox; without a value, pass on the caller's (repeats)
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    env: Vec<(String, OsString)>,
    /// The agent's name in the log [default: run-ID]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// A label in the log that ties several runs together
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    shared: SharedFlags,
}

pub fn main(args: Args) -> Outcome {
    let loaded = Loaded::new(args.shared.into())?;
    let profile = selected_profile(&loaded.config.policy, &loaded.config.settings)?.name().clone();
    let hidden = private_paths(&loaded);
    let run = Id::fresh();
    let agent = args.agent.unwrap_or_else(|| format!("run-{:.8}", run.to_string())).into();
    let actor = Actor { agent, run: Some(run), session: args.session.map(Arc::from), client: None };

    let summary = Arc::new(Summary::default());
    let observed = summary.clone();
    let gateway = Gateway::start(loaded, Vec::new(), Box::new(move |event| observed.observe(event)))?;
    let plan = Plan { command: args.command, variables: args.env, bundle: gateway.bundle.clone(), hidden };
    let event =
        |kind| Event { id: Some(run), actor: Some(&actor), profile: Some(&profile), ..Event::new(kind) };

    let ended: Result<u8, Box<dyn std::error::Error>> = gateway.block_on(async {
        let mut signals = gateway.stop_signals()?;
        gateway.gate.log().commit(&event(Kind::RunStart)).await?;
        let (mut sandbox, listeners) = Sandbox::start(&plan)?;
        let identity = Arc::new(Identity::of_sandbox(actor.clone(), profile.clone()));
        gateway.serve_proxy(listeners.proxy, Some(identity.clone()))?;
        gateway.serve_dns(listeners.dns_udp, listeners.dns_tcp, Some(identity))?;
        let code = tokio::select! {
            code = sandbox.wait() => code?,
            signal = signals.next() => sandbox.kill().await.map(|()| 128 + signal)?,
        };
        gateway.drain(SETTLE).await;
        Ok(code)
    });

    let gate = gateway.stop();
    let (exit_code, detail) =
        ended.as_ref().map_or_else(|error| (COULD_NOT_START, Some(error.to_string())), |code| (*code, None));
    gate.log().note(&Event { exit_code: Some(exit_code), detail: detail.as_deref(), ..event(Kind::RunEnd) });
    if let Err(error) = gate.close() {
        say(format_args!("egressd: {error}"));
    }
    summary.lines(run).into_iter().for_each(say);
    Ok(ended?.into())
}

fn private_paths(loaded: &Loaded) -> Vec<PathBuf> {
    let settings = &loaded.config.settings;
    let own = [settings.state_dir.clone(), "/etc/egressd".into()].into_iter().chain(std::env::home_dir());
    own.chain(settings.tls.iter().map(|ca| ca.key.clone()))
        .chain(loaded.files().map(Path::to_owned))
        .collect()
}

fn parse_variable(text: &str) -> Result<(String, OsString), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("the name is empty".into()),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => Ok((text.into(), std::env::var_os(text).ok_or("there is no such variable to pass on")?)),
    }
}
