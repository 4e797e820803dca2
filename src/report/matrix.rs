//! The grant matrix: all that a profile gives an agent, and who answers for each part.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::keys::{live_entries, live_grants};
use super::{Keys, Row, indirect, inventory};
use crate::config::{Config, Presets};
use crate::policy::{Citation, Profile, ToolServer};

/// The inventory, and then credentials, mounts, budgets and indirect reach.
pub fn matrix(Config { policy, presets, .. }: &Config, profile: &Profile, now: Timestamp) -> Vec<Row> {
    let mut rows = inventory(profile, now);
    rows.extend(credentials(profile, now));
    let mut flags = indirect::by_tools(policy, profile, now);
    for server in policy.servers.values() {
        // Any grant starts the server, with all that it has.
        let Some(grant) = live_grants(profile, now).find(|grant| grant.server == server.name) else {
            continue;
        };
        let row = |kind, keys| Row::new(profile, kind, keys, &grant.entry.citation);
        rows.extend(
            values(server, "secret").map(|secret| row("credential", secret_keys(server, secret, presets))),
        );
        for (path, writable) in mounts(server) {
            let keys = [("server", json!(server.name)), ("path", json!(path)), ("writable", json!(writable))];
            rows.push(row("mount", Keys::listed(keys)));
            flags.extend(writable.then(|| indirect::by_mount(profile, grant, path)));
        }
        flags.extend(
            policy.profile(&server.profile).and_then(|own| indirect::by_server(profile, grant, own, now)),
        );
    }
    rows.into_iter().chain(budget(profile)).chain(flags).collect()
}

/// One row for the entries that give the same credential, for the same owner and reason.
fn credentials(profile: &Profile, now: Timestamp) -> impl Iterator<Item = Row> {
    let mut uses = BTreeMap::new();
    for entry in live_entries(profile, now) {
        let Some(name) = &entry.terms.credential else { continue };
        let key = (name, &entry.citation.owner, &entry.citation.purpose);
        uses.entry(key).or_insert((&entry.citation, BTreeSet::new())).1.insert(entry.host.to_string());
    }
    uses.into_iter().map(move |((name, ..), (citation, hosts))| {
        Row::new(
            profile,
            "credential",
            Keys::listed([("name", json!(name)), ("hosts", json!(hosts))]),
            citation,
        )
    })
}

fn secret_keys(server: &ToolServer, secret: &str, presets: &Presets) -> Keys {
    let (name, hosts): (_, BTreeSet<&str>) = match secret.split_once('@') {
        Some((name, host)) => (name, [host].into()),
        None => {
            let known =
                presets.setups.get(&server.profile).into_iter().flatten().flat_map(|setup| &setup.secrets);
            (secret, known.filter(|known| *known.variable == *secret).map(|known| &*known.host).collect())
        }
    };
    // A value may have been typed in place of a name.
    let is_a_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && (name.len() < 32 || !name.contains(char::is_lowercase));
    let (name, hosts) = if is_a_name { (name, hosts) } else { ("?", BTreeSet::new()) };
    Keys::listed([("name", json!(name)), ("hosts", json!(hosts)), ("server", json!(server.name))])
}

/// Each with whether it is writable.
fn mounts(server: &ToolServer) -> impl Iterator<Item = (&str, bool)> {
    let is_writable = server.flags.iter().any(|(key, _)| *key == "writable");
    let mounts = values(server, "mount").map(|text| match text.rsplit_once(':') {
        Some((path, mode)) if mode.eq_ignore_ascii_case("rw") => (path, true),
        Some((path, mode)) if mode.eq_ignore_ascii_case("ro") => (path, false),
        // The suffix stays, so that a change from `:rw` shows as more access.
        Some((_, mode)) if mode.eq_ignore_ascii_case("direct") => (text, true),
        _ => (text, false),
    });
    let inputs = values(server, "input").chain(values(server, "show")).map(|path| (path, false));
    values(server, "workspace").map(move |path| (path, is_writable)).chain(mounts).chain(inputs)
}

fn values<'a>(server: &'a ToolServer, flag: &'static str) -> impl Iterator<Item = &'a str> {
    server.flags.iter().filter(move |(key, _)| *key == flag).filter_map(|(_, value)| value.as_deref())
}

fn budget(profile: &Profile) -> Option<Row> {
    let ration = profile.ration;
    let keys = Keys::listed([
        ("tool_budget", json!(profile.tools.all().next().map(|_| ration.calls_an_hour()))),
        ("upload_budget", json!(ration.upload_budget)),
        ("rate", json!(ration.rate.map(|rate| format!("{}/{:?}", rate.count, rate.per)))),
    ]);
    keys.unusual().next()?;
    let (rule, purpose) = ("budget".into(), "For each agent; budgets are for an hour".into());
    let citation = Citation { rule, source: format!("profile {}", profile.name()), owner: None, purpose };
    Some(Row::new(profile, "budget", keys, &Arc::new(citation)))
}
