//! `egressd inventory`

use std::process::ExitCode;

use jiff::Timestamp;

use super::output::{inert, print, print_json, say};
use super::{Outcome, SharedFlags};
use crate::config::{Config, Flags};
use crate::report::{self, Row};

#[derive(clap::Args)]
pub struct Args {
    /// Print each row as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shared: SharedFlags,
}

pub fn main(args: Args) -> Outcome {
    let flags = Flags { offline: true, ..args.shared.into() };
    let config = Config::load(&flags).0?;
    let profiles: Vec<_> = match &flags.policy.profile {
        Some(name) => config.policy.profile(name).into_iter().collect(),
        None => report::written_profiles(&config.policy).collect(),
    };
    for profile in profiles {
        let (name, rows) = (profile.name(), report::matrix(&config, profile, Timestamp::now()));
        if !profile.is_enforced() {
            say(format_args!(
                "egressd: profile {name} has enforce = false, so it also reaches any other public host"
            ));
        }
        if args.json {
            rows.iter().try_for_each(print_json)?;
        } else {
            print(format_args!(
                "Profile {name}{}",
                if rows.is_empty() { " has no entry in force" } else { ":" }
            ))?;
            rows.iter().map(describe).try_for_each(print)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(Row { kind, keys, citation, reason, detail, .. }: &Row) -> String {
    let owner = citation.owner.as_ref().map(|owner| format!("{owner}, ")).unwrap_or_default();
    let (what, why) =
        (detail.clone().unwrap_or(keys.to_string()), format!("{reason} ({owner}{})", citation.source));
    format!("  {kind:10}  {}\n              {}", inert(&what), inert(&why))
}
