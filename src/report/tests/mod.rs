mod import;
mod learn;
mod limits;
mod review;
mod tools;
mod widening;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use super::*;
use crate::policy::{Ask, Request};
use crate::testing::{self, allowlist};

fn now() -> Timestamp {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

fn try_policy(files: &[&str]) -> Result<Policy, String> {
    let names = ["lists/a.toml", "lists/b.toml"];
    let mut files: Vec<_> = names.into_iter().zip(files.iter().map(|text| text.as_bytes())).collect();
    files.push(("egressd.toml", b"allowlists = ['lists']"));
    testing::load(&files).map(|config| config.policy).map_err(|problems| problems.to_string())
}

fn policy(entries: &[&str]) -> Policy {
    try_policy(&[&allowlist(entries)]).unwrap()
}

fn filled_in(drafts: &Drafts) -> String {
    drafts.to_string().replace("= \"\"\n", "= \"filled in\"\n")
}

/// Each as its kind and its unusual keys.
fn outline(drafts: &Drafts) -> Vec<String> {
    let policy = try_policy(&[&filled_in(drafts)]).unwrap_or_else(|problems| panic!("{problems}\n{drafts}"));
    let rows = inventory(&policy.profiles()[0], now()).into_iter();
    let mut rows: Vec<_> =
        rows.map(|row| format!("{} {}", row.kind, row.keys).replace("allow ", "")).collect();
    rows.sort();
    rows
}

/// From "METHOD URL", "CONNECT HOST:PORT" or "DNS HOST".
fn ask(text: &str) -> Ask {
    let (method, url) = text.split_once(' ').unwrap();
    let request = Request::from_url(method.parse().unwrap(), url).unwrap();
    match method {
        "DNS" => Ask::Lookup(request.destination.host, "A"),
        "CONNECT" => Ask::Connect(request.destination),
        _ => Ask::Request(request),
    }
}

fn allows(policy: &Policy, text: &str) -> bool {
    policy.profiles()[0].decide(&ask(text), now()).is_ok()
}

/// The event that a gateway with this policy would log, with `more` laid over it.
fn event(policy: &Policy, text: &str, more: Value) -> Value {
    use crate::audit::{Event, Kind, Verdict};
    let ask = ask(text);
    let event = Event { subject: (&ask).into(), profile: Some("default"), ..Event::new(Kind::from(&ask)) };
    let mut event = match &policy.profiles()[0].decide(&ask, now()) {
        Ok(entry) => json!(Event {
            verdict: Some(Verdict::Allow),
            citation: Some(&entry.citation),
            mode: matches!(ask, Ask::Connect(_)).then_some(entry.terms.mode),
            ..event
        }),
        Err(refusal) => json!(event.refused(refusal)),
    };
    event["time"] = json!(now());
    more.as_object().unwrap().iter().for_each(|(name, value)| event[name] = value.clone());
    event
}

fn events(policy: &Policy, texts: &[impl AsRef<str>]) -> Vec<Value> {
    texts.iter().map(|text| event(policy, text.as_ref(), json!({}))).collect()
}

fn play(events: &[Value], mut visit: impl FnMut(&Exchange)) -> Coverage {
    let mut traffic = Traffic::new(|exchange| visit(&exchange));
    events.iter().for_each(|event| traffic.add(serde_json::from_value(event.clone()).unwrap()));
    traffic.finish()
}

/// From so few parts that entries often shadow each other.
fn any_entry() -> impl Strategy<Value = String> {
    let hosts =
        select(vec!["'a.x.test'", "'a.x.test'", "'*.x.test'; wildcard = true", "'*.test'; wildcard = true"]);
    let paths =
        vec!["/", "/a", "/a/*", "/a/**", "/*/b", "/**/b", "/a/b/**", "/a*/**", "/*b", "/*/*/**", "/7"];
    let list = |key, items| {
        subsequence(items, 0..3).prop_map(move |items: Vec<&str>| {
            if items.is_empty() { String::new() } else { format!("; {key} = {items:?}") }
        })
    };
    let terms = select(vec![
        "",
        "",
        "",
        "; expires = 2001-01-01",
        "; max_upload = 9",
        "; forward_headers = ['cookie']",
    ]);
    (
        hosts,
        list("ports", vec!["80", "443"]),
        list("methods", vec!["GET", "POST", "PUT"]),
        list("paths", paths),
        terms,
    )
        .prop_map(|(host, ports, methods, paths, terms)| {
            format!("host = {host}{ports}{methods}{paths}{terms}")
        })
}

/// An allowlist of those entries that do not conflict with earlier ones.
fn valid(entries: &[String]) -> String {
    let mut kept = Vec::new();
    for entry in entries {
        kept.push(entry.as_str());
        if try_policy(&[&allowlist(&kept)]).is_err() {
            kept.pop();
        }
    }
    allowlist(&kept)
}

/// Every request that `any_entry` tells apart, with paths of up to three segments.
fn every_request() -> Vec<String> {
    let mut paths = vec![String::new()];
    for depth in 0..3 {
        let longest = paths.iter().filter(|path| path.matches('/').count() == depth);
        let longer: Vec<_> =
            longest.flat_map(|path| ["a", "b", "ab", "7"].map(|name| format!("{path}/{name}"))).collect();
        paths.extend(longer);
    }
    let sites = ["a.x.test:80", "a.x.test:443", "b.x.test:443", "y.test:80"];
    let urls = sites.iter().flat_map(|site| paths.iter().map(move |path| format!("{site}{path}")));
    urls.flat_map(|url| ["GET", "POST", "DELETE"].map(|method| format!("{method} {url}"))).collect()
}
