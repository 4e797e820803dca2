mod addresses;
mod decisions;
mod hosts;
mod paths;
mod tools;

use std::sync::Arc;

use jiff::Timestamp;

use super::*;
use crate::testing;

fn profile(entries: &[&str]) -> Arc<Profile> {
    match testing::load(&[("allow.toml", testing::allowlist(entries).as_bytes())]) {
        Ok(config) => config.policy.profiles()[0].clone(),
        Err(problems) => panic!("{problems}"),
    }
}

fn now() -> Timestamp {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

/// From "URL" or "METHOD URL".
fn request(text: &str) -> Request {
    let (method, url) = text.split_once(' ').unwrap_or(("GET", text));
    Request::from_url(method.parse().unwrap(), url).unwrap()
}

/// The rule that allows it, or the code that refuses it.
fn verdict(profile: &Profile, request: Request) -> String {
    let decision = profile.decide(&Ask::Request(request), now());
    decision.map_or_else(|refusal| refusal.reason.code().into(), |entry| entry.citation.rule.clone())
}

#[track_caller]
fn assert_verdicts(profile: &Profile, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(verdict(profile, request(text)), *expected, "{text}");
    }
}
