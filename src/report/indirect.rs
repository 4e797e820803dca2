//! Reach that no single entry or grant shows. A tool is known only by its name, so this finds the obvious.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::keys::{live_entries, live_grants};
use super::{Keys, Row, some_of, uploads};
use crate::policy::{Ask, Entry, Feature, Mode, Policy, Profile, ToolGrant};

const ANY_HOST: &str = "any public host";

/// What a name gives away.
struct Signs {
    words: &'static str,
    /// These count only by themselves or beside one of `objects`: `run_command` does, and `run_report` does not.
    verbs: &'static str,
    objects: &'static str,
}

const RUNS_CODE: Signs = Signs {
    words: "shell bash sh zsh powershell cmd exec eval python terminal repl interpreter subprocess",
    verbs: "run execute evaluate spawn start",
    objects: "command commands code script program process javascript js cell",
};
const SENDS: Signs = Signs {
    words: "send upload publish browser browse navigate curl wget crawl scrape webhook",
    verbs: "fetch download request post",
    objects: "url uri web webpage website http html",
};

pub fn by_tools(policy: &Policy, profile: &Profile, now: Timestamp) -> Vec<Row> {
    let (mut rows, beside) = (Vec::new(), hosts(profile, now, takes_uploads));
    for grant in live_grants(profile, now).filter(|grant| grant.feature == Feature::Tool) {
        let (name, server) = (&grant.name.0, &grant.server);
        let own = policy.servers.get(server).and_then(|server| policy.profile(&server.profile));
        if RUNS_CODE.are_in(name) {
            let mut outlets = beside.clone();
            outlets.extend(own.into_iter().flat_map(|own| hosts(own, now, takes_uploads)));
            if !outlets.is_empty() {
                let detail = format!(
                    "{server}/{name} may run code, and what it reads can be uploaded to {}",
                    some_of(&outlets)
                );
                rows.push(flag(
                    profile,
                    grant,
                    "shell",
                    [("name", json!(name)), ("hosts", json!(outlets))],
                    detail,
                ));
            }
        } else if SENDS.are_in(name) && own.is_none_or(|own| !hosts(own, now, |_| true).is_empty()) {
            let detail = format!("{server}/{name} may carry data to places that this profile does not list");
            rows.push(flag(profile, grant, "way_out", [("name", json!(name))], detail));
        }
    }
    rows
}

/// `own` is the profile of the server of `grant`.
pub fn by_server(profile: &Profile, grant: &ToolGrant, own: &Profile, now: Timestamp) -> Option<Row> {
    let further =
        hosts(own, now, |entry| profile.decide(&Ask::Lookup(entry.host.example(), "A"), now).is_err());
    let detail =
        format!("server {} reaches {}, which this profile does not", grant.server, some_of(&further));
    (profile.is_enforced() && !further.is_empty())
        .then(|| flag(profile, grant, "server_hosts", [("hosts", json!(further))], detail))
}

pub fn by_mount(profile: &Profile, grant: &ToolGrant, path: &str) -> Row {
    let detail = format!(
        "server {} can write to {path}, which programs outside the sandbox may read or run",
        grant.server
    );
    flag(profile, grant, "writable_mount", [("path", json!(path))], detail)
}

fn flag<const N: usize>(
    profile: &Profile,
    grant: &ToolGrant,
    via: &str,
    more: [(&'static str, Value); N],
    detail: String,
) -> Row {
    let keys = Keys::listed([("via", json!(via)), ("server", json!(grant.server))].into_iter().chain(more));
    Row { detail: Some(detail), ..Row::new(profile, "indirect", keys, &grant.entry.citation) }
}

fn hosts(profile: &Profile, now: Timestamp, is_wanted: impl Fn(&Entry) -> bool) -> BTreeSet<String> {
    let listed =
        live_entries(profile, now).filter(|entry| is_wanted(entry)).map(|entry| entry.host.to_string());
    listed.chain((!profile.is_enforced()).then(|| ANY_HOST.into())).collect()
}

/// A tool server takes only the calls that are granted.
fn takes_uploads(Entry { host, terms, .. }: &Entry) -> bool {
    terms.mcp.is_none()
        && (!terms.methods.are_reads() || terms.mode != Mode::Inspect || uploads::kind(host).is_some())
}

impl Signs {
    fn are_in(&self, name: &str) -> bool {
        let words = words(name);
        let has = |list: &str| list.split(' ').any(|sign| words.iter().any(|word| word == sign));
        has(self.words) || (has(self.verbs) && (words.len() == 1 || has(self.objects)))
    }
}

/// Of `run_command`, `run-command` or `runCommand`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c) in " ".chars().chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.push(c.to_ascii_lowercase());
    }
    spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(String::from).collect()
}
