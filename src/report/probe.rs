//! Compares what two profiles let one host do, by putting telling requests to both. Since the gateway's own
//! `decide` answers, how the entries are split, ordered or shadowed needs no second theory.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use http::Method;
use ipnet::IpNet;
use jiff::Timestamp;

use super::{Keys, some_of};
use crate::policy::{
    Ask, Destination, Entry, Host, Methods, Mode, PathPattern, Profile, Reason, Request, Review, Scheme,
    Terms,
};

/// Changed paths times all paths, on one port. The work grows with that.
const MAX_PAIRS: usize = 250_000;

/// One way in which `entry` grants more than was granted before.
pub struct Gain<'a> {
    pub entry: &'a Arc<Entry>,
    pub key: &'static str,
    pub detail: String,
}

pub fn gains<'a>(old: &Profile, new: &'a Profile, host: &Host, now: Timestamp) -> Vec<Gain<'a>> {
    let (before, after) = (in_force(old, host), in_force(new, host));
    if before.is_empty() {
        let live = after.iter().filter(|entry| !entry.is_expired(now));
        return live
            .map(|entry| Gain { entry, key: "host", detail: format!("adds {}", Keys::of(entry)) })
            .collect();
    }

    let mut found = BTreeMap::<_, (_, BTreeSet<String>, String)>::new();
    let mut note = |entry: &'a Arc<Entry>, key, what, example| {
        found.entry((&entry.citation, key)).or_insert((entry, BTreeSet::new(), example)).1.insert(what);
    };
    let before = by_port(before);
    for (port, after) in by_port(after) {
        let before = before.get(&port).map_or(&[][..], Vec::as_slice);
        let Some(paths) = telling_paths(before, &after) else {
            note(
                after[0],
                "paths",
                "so many changed paths that they were not compared".into(),
                String::new(),
            );
            continue;
        };
        let methods = telling_methods(before, &after);
        for (path, method) in paths.iter().flat_map(|path| methods.iter().map(move |method| (path, method))) {
            let destination = Destination { host: host.clone(), port };
            let ask = Ask::Request(Request::plain(Scheme::Https, destination, method.clone(), path));
            let Ok(entry) = new.decide(&ask, now) else { continue };
            let (changes, terms) = match old.decide(&ask, now) {
                Ok(was) => (wider_terms(&was.terms, &entry.terms, method), String::new()),
                Err(refusal) => {
                    (vec![newly_allowed(refusal.reason, entry, port, method, path)], unusual_terms(entry))
                }
            };
            for (key, what) in changes {
                note(entry, key, what, format!(", as for {method} {path} on port {port}{terms}"));
            }
        }
    }
    let gain = |((_, key), (entry, what, example))| Gain {
        entry,
        key,
        detail: format!("{}{example}", some_of(what)),
    };
    found.into_iter().map(gain).collect()
}

fn in_force<'a>(profile: &'a Profile, host: &Host) -> &'a [Arc<Entry>] {
    if profile.check_not_denied(host).is_err() { &[] } else { profile.entries_for(host) }
}

fn by_port(entries: &[Arc<Entry>]) -> BTreeMap<u16, Vec<&Arc<Entry>>> {
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        entry.ports.iter().for_each(|port| ports.entry(*port).or_default().push(entry));
    }
    ports
}

/// A path in each changed pattern, and in each overlap of one with another. None if there are too many.
fn telling_paths<'a>(before: &[&'a Arc<Entry>], after: &[&'a Arc<Entry>]) -> Option<Vec<String>> {
    let grants = |entries: &[&'a Arc<Entry>]| -> BTreeMap<_, &PathPattern> {
        let of = |entry: &&'a Arc<Entry>| {
            let terms: Arc<str> = format!("{:?}", entry.terms).into();
            entry.paths.iter().map(move |path| ((path.to_string(), terms.clone()), path))
        };
        entries.iter().flat_map(of).collect()
    };
    let (before, after) = (grants(before), grants(after));
    let all = || after.iter().chain(&before);
    let changed: Vec<_> =
        all().filter(|(grant, _)| before.contains_key(grant) != after.contains_key(grant)).collect();
    if changed.len() * all().count() > MAX_PAIRS {
        return None;
    }
    let depth = all().map(|((text, _), _)| text.matches('/').count() + 1).max()?;
    let mut paths: Vec<_> = changed.iter().flat_map(|(_, pattern)| pattern.examples(depth)).collect();
    for (_, pattern) in changed.iter().filter(|(_, pattern)| !pattern.is_literal()) {
        paths.extend(all().flat_map(|(_, other)| pattern.shared_examples(other, depth)));
    }
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(path.clone()));
    Some(paths)
}

/// Each that is listed, and one that is not.
fn telling_methods(before: &[&Arc<Entry>], after: &[&Arc<Entry>]) -> Vec<Method> {
    let mut names = BTreeSet::from(["GET"]);
    for entry in before.iter().chain(after) {
        if let Methods::Only(methods) = &entry.terms.methods {
            names.extend(methods.iter().map(Method::as_str));
        }
        if let Review::Only(methods) = &entry.terms.review {
            names.extend(methods.iter().map(Method::as_str));
        }
    }
    let unlisted = ["POST", "PUT", "DELETE", "PATCH", "OTHER"].into_iter().find(|name| !names.contains(name));
    names.into_iter().chain(unlisted).filter_map(|name| name.parse().ok()).collect()
}

fn newly_allowed(
    was: Reason,
    entry: &Entry,
    port: u16,
    method: &Method,
    path: &str,
) -> (&'static str, String) {
    match was {
        Reason::PortNotAllowed => ("ports", format!("adds port {port}")),
        Reason::EntryExpired => ("expires", "allows what had expired".into()),
        Reason::MethodNotAllowed if entry.terms.methods == Methods::Usual => {
            ("methods", "adds every method but TRACE".into())
        }
        Reason::MethodNotAllowed => ("methods", format!("adds {method}")),
        _ => {
            let patterns = entry.paths.iter().filter(|pattern| pattern.might_match(path));
            ("paths", format!("adds {}", some_of(patterns.max_by_key(|pattern| pattern.specificity()))))
        }
    }
}

/// What was refused before gets all of these at once.
fn unusual_terms(entry: &Entry) -> String {
    let terms = Keys::of(entry).without(&["host", "ports", "methods", "paths"]).to_string();
    if terms.is_empty() { terms } else { format!(", with {terms}") }
}

pub fn wider_terms(old: &Terms, new: &Terms, method: &Method) -> Vec<(&'static str, String)> {
    let Terms {
        mode,
        methods: _,
        websocket,
        expires,
        addresses,
        forward_headers,
        credential,
        git_push,
        read_only,
        pull_requests,
        max_response,
        max_upload,
        on_secret,
        after_sensitive,
        review,
        redact,
        mcp,
        api,
        provider_tools,
    } = new;
    let mut wider = Vec::new();
    if *mode as u8 > old.mode as u8 {
        wider.push(("mode", format!("{mode} in place of {}", old.mode)));
    }
    if *websocket && !old.websocket && method == Method::GET {
        wider.push(("websocket", "adds WebSockets".into()));
    }
    if let Some(was) = old.expires.filter(|was| expires.is_none_or(|expiry| expiry > *was)) {
        let expiry = expires.map_or("never".into(), |expiry| expiry.to_string());
        wider.push(("expires", format!("{expiry} in place of {was}")));
    }
    let ranges = IpNet::aggregate(&old.addresses);
    for range in addresses.iter().filter(|range| !ranges.iter().any(|known| known.contains(*range))) {
        wider.push(("addresses", format!("adds {range}")));
    }
    // A tunnel let every header through.
    for name in
        forward_headers.iter().filter(|name| old.mode == Mode::Inspect && !old.forward_headers.contains(name))
    {
        wider.push(("forward_headers", format!("adds {name}")));
    }
    if let Some(name) = credential.as_ref().filter(|_| *credential != old.credential) {
        wider.push(("credential", format!("adds {name}")));
    }
    match (git_push, &old.git_push) {
        (None, Some(_)) => wider.push(("git_push", "adds every ref".into())),
        (Some(refs), Some(was)) => {
            wider.extend(
                refs.iter()
                    .filter(|name| !was.contains(name))
                    .map(|name| ("git_push", format!("adds {name}"))),
            );
        }
        (_, None) => {}
    }
    if let Some(was) = old.body_protocol() {
        if new.body_protocol() != Some(was) {
            wider.push(("read_only", format!("adds every write of {was}")));
        } else if read_only.is_some() && old.read_only.is_none() {
            wider.push(("read_only", "adds every query".into()));
        }
        let added = pull_requests.iter().filter(|repository| !old.pull_requests.contains(repository));
        wider.extend(added.map(|repository| ("pull_requests", format!("adds {repository}"))));
    }
    for (key, cap, was) in
        [("max_response", max_response, old.max_response), ("max_upload", max_upload, old.max_upload)]
    {
        if *cap > was {
            wider.push((key, format!("{cap} bytes in place of {was}")));
        }
    }
    if *on_secret > old.on_secret && old.mode == Mode::Inspect {
        wider.push(("on_secret", format!("{on_secret} in place of {}", old.on_secret)));
    }
    if *after_sensitive > old.after_sensitive {
        wider.push(("after_sensitive", format!("{after_sensitive} in place of {}", old.after_sensitive)));
    }
    if old.review.holds(method, false) && !review.holds(method, false) {
        wider.push(("review", format!("no longer holds {method}")));
    }
    if let Some(was) = old.mcp.as_ref().filter(|_| *mcp != old.mcp) {
        wider.push(("mcp", format!("no longer goes by the grants of tool server {was}")));
    }
    match old.api {
        Some(was) if *api != old.api => wider.push(("api", format!("no longer reads requests as {was}'s"))),
        Some(_) => {
            let added = provider_tools.iter().filter(|tool| !old.provider_tools.contains(tool));
            wider.extend(added.map(|tool| ("provider_tools", format!("adds {tool}"))));
        }
        // Every tool passed while requests were not read.
        None => {}
    }
    let unmasked = old.redact.iter().filter(|what| !redact.contains(what));
    wider.extend(unmasked.map(|what| ("redact", format!("no longer masks {what}"))));
    wider
}
