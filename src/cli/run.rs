//! `egressd run`

use std::ffi::OsString;
use std::time::Duration;

use super::output::say;
use super::{Outcome, summary, workspace_text};
use crate::config::RunFlags;
use crate::launcher::{self, COULD_NOT_START, Request, Tools};
use crate::os;

/// A tool server lasts as long as its client does.
const SERVER_TIMEOUT: Duration = Duration::from_hours(30 * 24);

#[derive(clap::Args)]
#[command(mut_arg("writable", |flag| flag.requires("workspace")))]
pub struct Args {
    /// The command and its arguments [default: the image's]
    #[arg(required_unless_present = "image", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: RunFlags,
}

pub fn main(Args { command, flags }: Args) -> Outcome {
    start(&Request::new(flags, command, None)?)
}

pub fn start_tool_server(Args { command, mut flags }: Args, tools: Tools) -> Outcome {
    flags.limits.timeout.get_or_insert(SERVER_TIMEOUT);
    start(&Request { tools: Some(tools), ..Request::new(flags, command, None)? })
}

/// Sees the run through, prints its summary, and exits with its code.
pub fn start(request: &Request) -> Outcome {
    let finished = launcher::run(request, workspace_text::announce)?;
    for line in summary::lines(&finished) {
        say(line);
    }
    os::exit_at_once(finished.record.exit_code.unwrap_or(COULD_NOT_START))
}
