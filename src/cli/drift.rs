//! `egressd drift`

use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;

use super::Outcome;
use super::filter::Filter;
use super::history::History;
use super::output::{inert, print, print_json, say};
use crate::config::parse_duration;
use crate::report::{Drift, Finding, judge_of};

#[derive(clap::Args)]
pub struct Args {
    /// An entry is unused after this long, counted back from the log's last event
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
    unused: Duration,
    /// List the entries that expire within this time
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
    expiring: Duration,
    /// Print each finding as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    history: History,
}

pub fn main(args: Args) -> Outcome {
    let case = args.history.open()?;
    let policy = &case.config.policy;
    let mut drift = Drift::new(policy, Timestamp::now());
    let read = case.has_log().then(|| case.read(&Filter::default(), |exchange| drift.add(exchange)));
    let coverage = read.transpose()?.unwrap_or_default();
    let idle_since = coverage.last(args.unused);
    if idle_since.is_none() {
        let span = coverage
            .span
            .map(|(first, last)| format!(" ({first:.0} to {last:.0})"))
            .unwrap_or(" (none)".into());
        say(format_args!(
            "egressd: the log{span} is too short to call any entry unused; --unused sets how long"
        ));
    }

    let chosen = case.profile.as_ref().and_then(|name| judge_of(policy, name));
    let profiles = chosen.map_or(policy.profiles(), std::slice::from_ref);
    let mut findings: Vec<_> =
        profiles.iter().flat_map(|profile| drift.findings(profile, idle_since, args.expiring)).collect();
    findings.sort_by(|a, b| (a.owner(), a).cmp(&(b.owner(), b)));
    if args.json {
        findings.iter().try_for_each(print_json)?;
        return Ok(ExitCode::SUCCESS);
    }
    for group in findings.chunk_by(|a, b| a.owner() == b.owner()) {
        print(format_args!("{}:", inert(group[0].owner().unwrap_or("The config"))))?;
        group.iter().map(describe).try_for_each(print)?;
    }
    if findings.is_empty() {
        print("Nothing to review")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(whole @ Finding { profile, finding, key, citation, detail, .. }: &Finding) -> String {
    let source = citation.as_ref().map(|entry| format!("{}, ", entry.source)).unwrap_or_default();
    let key = (*finding == "wide").then_some(*key);
    let subject = whole.subject().as_deref().into_iter().chain(key).collect::<Vec<_>>().join(" ");
    inert(&format!("  {finding:8}  {subject}: {detail} ({source}profile {profile})"))
}
