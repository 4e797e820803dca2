//! `egressd learn`

use std::process::ExitCode;

use jiff::Timestamp;

use super::filter::Filter;
use super::history::History;
use super::output::say;
use super::{Outcome, drafts};
use crate::policy::Profile;
use crate::report::Learner;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Print each entry, and then each remark, as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    history: History,
}

pub fn main(args: Args) -> Outcome {
    let case = args.history.open()?;
    let policy = &case.config.policy;
    let (mut learner, mut had_entries) = (Learner::new(policy, Timestamp::now()), false);
    case.read(&args.filter, |exchange| {
        had_entries |= exchange.rule.is_some();
        learner.add(exchange);
    })?;
    let is_empty =
        |profile: &Profile| profile.entries().next().is_none() && profile.tools.all().next().is_none();
    if had_entries && policy.profiles().iter().all(|profile| is_empty(profile)) {
        say(
            "egressd: the gateway had entries, which the draft may shadow; name them with --config or --allowlist",
        );
    }
    drafts::print(&learner.finish()?, args.json)?;
    Ok(ExitCode::SUCCESS)
}
