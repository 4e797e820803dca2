//! `egressd sinks test`

use serde_json::json;

use super::output::{inert, print, print_json};
use super::{Outcome, SharedFlags, exit_code, operator};
use crate::config::{Flags, Settings};
use crate::{daemon, sink};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a test event to each sink, and exit 1 if one does not take it
    Test {
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        shared: SharedFlags,
    },
}

pub fn main(Command::Test { json, shared }: Command) -> Outcome {
    let mut flags = Flags::from(shared);
    flags.place = operator::with_running_config(flags.place)?;
    let (settings, mut all_work) = (Settings::load(&flags)?, true);
    if settings.sinks.is_empty() {
        return Err("the config has no [[sinks]]".into());
    }
    for sink in &settings.sinks {
        let (name, error) = (&sink.name, sink::test(sink.clone(), daemon::way_out(&settings)?).err());
        all_work &= error.is_none();
        // A closed pipe must not turn a failure into a success.
        let _ = match (json, error) {
            (true, error) => print_json(&json!({"name": name, "ok": error.is_none(), "error": error})),
            (false, None) => print(format_args!("{name}  ok")),
            (false, Some(error)) => print(format_args!("{name}  FAILED  {}", inert(&error))),
        };
    }
    Ok(exit_code(all_work))
}
