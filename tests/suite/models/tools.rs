//! The tools that run at the provider.

use serde_json::json;

use super::{allowlist, arrived, ask, post, serve};
use crate::lab::{Gateway, Lab};

#[test]
fn a_tool_that_is_not_named_is_refused_with_the_flag_that_allows_it() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", "provider_tools = ['web_search']");
    for (kind, name) in [("web_fetch_20250910", "web_fetch"), ("new_tool", "new_tool")] {
        let reply =
            ask(&lab, &gateway, &json!({"tools": [{"type": kind}]})).refused("provider_tool_not_allowed");
        let message = reply.json()["error"]["message"].to_string();
        assert!(message.contains(&format!("--provider-tool {name}")), "{message}");
    }
    lab.assert_nothing_left();
}

#[test]
fn a_tool_is_allowed_by_the_entry_the_profile_or_the_flag() {
    let request = json!({"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]});
    let key = "provider_tools = ['code_execution']";
    for (keys, config, flag) in [(key, "", ""), ("", key, ""), ("", "", "--provider-tool code_execution")] {
        let lab = Lab::new();
        lab.write("egressd.toml", config);
        let flags = lab.flags(&allowlist(&lab, "openai", keys));
        let gateway = Gateway::start(&lab, &format!("--config egressd.toml {flags} {flag}"));
        ask(&lab, &gateway, &request).ok();
        assert_eq!(arrived(&lab), request);
        lab.event(json!({"event": "done", "provider_tools": ["code_execution"]}));
    }
}

#[test]
fn an_allowed_search_is_held_to_the_allowlist_and_the_agent_is_told() {
    let lab = Lab::new();
    let gateway = serve(&lab, "openai", "provider_tools = ['web_search']");
    let reply = ask(&lab, &gateway, &json!({"tools": [{"type": "web_search"}], "user": "u"})).ok();
    let held = json!({"type": "web_search", "filters": {"allowed_domains": ["docs.test"]}});
    assert_eq!(arrived(&lab), json!({"tools": [held], "user": "u"}));
    assert!(reply.header("egressd-hint").unwrap().ends_with("docs.test"));
    lab.event(json!({"event": "done", "provider_domains": ["docs.test"]}));
}

#[test]
fn a_tool_that_lists_only_unlisted_hosts_is_refused() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", "provider_tools = ['web_fetch']");
    let request = json!({"tools": [{"type": "web_fetch_20250910", "allowed_domains": ["b.test"]}]});
    ask(&lab, &gateway, &request).refused("provider_url_not_allowed");
    lab.assert_nothing_left();
    lab.event(json!({"host": "b.test", "verdict": "deny", "provider": "a.test"}));
}

#[test]
fn a_refused_list_names_the_deny_entry_that_is_the_cause() {
    let lab = Lab::new();
    let deny = "[[deny]]\nhost = 'paste.docs.test'\nowner = 'me'\nreason = 'Anyone can write there'\n";
    let gateway = lab.serve(&(allowlist(&lab, "anthropic", "provider_tools = ['web_fetch']") + deny));
    let request = json!({"tools": [{"type": "web_fetch_20250910", "allowed_domains": ["docs.test"]}]});
    let reply = ask(&lab, &gateway, &request).refused("provider_url_not_allowed");
    let message = reply.json()["error"]["message"].to_string();
    assert!(
        message.contains("paste.docs.test, which is denied") && !message.contains("--allow"),
        "{message}"
    );
    lab.assert_nothing_left();
}

#[test]
fn codexs_search_needs_the_tool_with_or_without_commands() {
    let lab = Lab::new();
    let gateway = serve(&lab, "openai", "");
    for request in [json!({"commands": {"search_query": [{"q": "news"}]}}), json!({"input": "news"})] {
        post(&lab, &gateway, "https://a.test:PORT/v1/alpha/search", request.to_string())
            .refused("provider_tool_not_allowed");
    }
    lab.assert_nothing_left();
}

#[test]
fn the_keys_are_errors_where_they_could_not_hold() {
    let lab = Lab::new();
    for (keys, words) in [
        ("api = 'claude'", "is not a model API"),
        ("api = 'openai'; mode = 'tunnel'", "api:"),
        ("provider_tools = ['web_search']", "needs `api`"),
        ("api = 'openai'; provider_tools = ['*']", "is not the name of a provider's tool"),
    ] {
        lab.write("allow.toml", lab.allow("a.test", keys));
        lab.cli("check --allowlist allow.toml").fails(1, words);
    }
}
