//! `egressd mcp`

use std::sync::Arc;

use super::{Outcome, run};
use crate::daemon::attach::Wrapping;
use crate::launcher::Tools;
use crate::policy::parse_server_name;

#[derive(clap::Args)]
#[group(id = "mcp")]
#[command(
    mut_arg("interactive", |flag| flag.hide(true)),
    mut_arg("timeout", |flag| flag.help("For the server as a whole; a grant has one for each call [default: 30d]")),
    after_help = "With an agent's token in EGRESSD_TOKEN, the calls are that agent's, and its profile has the grants."
)]
pub struct Args {
    /// The server's name, as the [[tool]] grants have it
    #[arg(long, value_name = "NAME", value_parser = parse_server_name, conflicts_with = "interactive")]
    server: Arc<str>,
    /// Print all the server's tools, each with its sha256 and whether it is granted, and exit
    #[arg(long)]
    list: bool,
    /// With --list, print one JSON object for each
    #[arg(long, requires = "list")]
    json: bool,
    /// A gateway starts its own servers with this
    #[arg(long, hide = true)]
    hosted: bool,
    #[command(flatten)]
    run: run::Args,
}

pub fn main(Args { server, list, json, hosted, run }: Args) -> Outcome {
    // No flag takes it, since a command line is there for every user to read.
    let token = std::env::var_os("EGRESSD_TOKEN").map(|token| token.to_string_lossy().into());
    let wrapping = Wrapping { server, token, listing: list.then_some(json) };
    run::start_tool_server(run, if hosted { Tools::Hosted } else { Tools::Wrapped(wrapping) })
}
