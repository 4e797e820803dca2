mod codex_search;
mod domain_lists;
mod reading;
mod rules;
mod signed;
mod vendors;

use std::sync::Arc;

use serde_json::{Value, json};

use super::ModelApi::{Anthropic, Gemini, OpenAi};
use super::*;
use crate::policy::{Profile, Scope};
use crate::testing;

const URL: &str = "https://b.test/x";
const WHOLE_PROFILE: &Scope = &Scope { hosts: None, tools: None };

/// Each URL as "METHOD host/path", and then each tool by its common name.
#[track_caller]
fn demands(api: ModelApi, request: &Value) -> Vec<String> {
    let demands = read_request(api, "/", request.to_string().as_bytes()).unwrap();
    let requests = demands.urls.iter().map(|url| &url.request);
    let urls =
        requests.map(|request| format!("{} {}{}", request.method, request.destination.host, request.path));
    urls.chain(demands.tools.iter().map(|tool| tool.common_name().to_owned())).collect()
}

fn profile(entries: &[&str]) -> Arc<Profile> {
    let config = testing::load(&[("allow.toml", testing::allowlist(entries).as_bytes())]);
    config.unwrap_or_else(|problems| panic!("{problems}")).policy.profiles()[0].clone()
}

fn rules_of(profile: &Profile) -> AgentRules<'_> {
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    AgentRules { profile, scope: WHOLE_PROFILE, has_read_sensitive_input: false, now }
}
