//! `egressd check`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::output::{counted, inert, print, print_json, say};
use super::{Outcome, SharedFlags};
use crate::config::{Config, Flags, Problem, Problems, parse_duration};
use crate::policy::Profile;
use crate::report::{self, Baseline, Finding};

#[derive(clap::Args)]
pub struct Args {
    /// Show what is allowed now and was not in this older allowlist, folder or egressd.toml
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    /// List the entries that expire within this time, such as 14d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    expiring: Option<Duration>,
    /// Print each problem, then each profile, then each finding, as a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shared: SharedFlags,
}

pub fn main(args: Args) -> Outcome {
    let report = |problems: &[Problem]| {
        problems.iter().try_for_each(|problem| {
            say(problem);
            if args.json { print_json(problem) } else { Ok(()) }
        })
    };
    let loaded = Config::load(&Flags { offline: true, ..args.shared.into() }).0.and_then(|mut config| {
        config.warnings = Problems::refuse_defects(config.warnings)?;
        let old = args.against.map(|path| Baseline::load(&path, &config.settings.state_dir));
        Ok((config, old.transpose()?))
    });
    let (Config { settings, policy, warnings, .. }, old) = match loaded {
        Ok(both) => both,
        Err(Problems(problems)) => {
            // A closed pipe must not turn a failed check into a success.
            let _ = report(&problems);
            return Ok(ExitCode::FAILURE);
        }
    };
    report(&warnings)?;
    for profile in report::written_profiles(&policy) {
        let (name, entries, grants) =
            (profile.name(), profile.entries().count(), profile.tools.all().count());
        if args.json {
            let (denies, enforce) = (profile.denies().len(), profile.is_enforced());
            print_json(&json!({
                "profile": name, "entries": entries, "grants": grants, "denies": denies, "enforce": enforce,
                "policy": policy.hash(),
            }))?;
        } else {
            let note =
                if entries + grants == 0 && profile.is_enforced() { ", so it denies everything" } else { "" };
            print(format_args!("ok: profile {name} has {}{note}", contents(profile)))?;
        }
    }

    let now = Timestamp::now();
    if let Some(old) = old {
        for file in old.shared_files(&policy) {
            say(format_args!("egressd: both sides read {}, so a change in it cannot show", file.display()));
        }
        list(&report::widenings(&old, &policy, &settings.profile, now)?, "widened", args.json)?;
    }
    if let Some(within) = args.expiring {
        let profiles = policy.profiles().iter();
        let findings: Vec<_> = profiles.flat_map(|profile| report::expiring(profile, within, now)).collect();
        list(&findings, "expiring", args.json)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// As in "2 entries and 1 grant".
pub(super) fn contents(profile: &Profile) -> String {
    let entries = counted(profile.entries().count(), "entry", "entries");
    match profile.tools.all().count() {
        0 => entries,
        grants => format!("{entries} and {}", counted(grants, "grant", "grants")),
    }
}

/// As Markdown, for a pull request.
fn list(findings: &[Finding], state: &str, as_json: bool) -> io::Result<()> {
    if as_json {
        return findings.iter().try_for_each(print_json);
    } else if findings.is_empty() {
        return print(format_args!("\nNothing is {state}."));
    }
    for group in findings.chunk_by(|a, b| a.profile == b.profile) {
        print(format_args!("\nWhat is {state} in profile {}:\n", group[0].profile))?;
        for finding @ Finding { key, citation, detail, .. } in group {
            let host = finding.subject().map(|host| format!("`{host}` ")).unwrap_or_default();
            let owner = finding.owner().map(|owner| format!("{owner}, ")).unwrap_or_default();
            let entry =
                citation.as_ref().map(|entry| format!(" ({owner}{})", entry.source)).unwrap_or_default();
            let words = detail
                .split(' ')
                .map(|word| if word.contains('*') { format!("`{word}`") } else { word.into() });
            print(inert(&format!("- {host}{key}: {}{entry}", words.collect::<Vec<_>>().join(" "))))?;
        }
    }
    Ok(())
}
