use super::*;

/// The part of the request that carries the list, as it is sent when `a.test` and `*.w.test` are open.
pub(super) fn narrowed(api: ModelApi, request: &Value) -> Result<Value, ListError> {
    let profile = profile(&["host = 'a.test'", "host = '*.w.test'; wildcard = true"]);
    let body = request.to_string();
    let list = read_request(api, "/", body.as_bytes()).unwrap().domain_lists.remove(0);
    let replacement = list.narrow(body.as_bytes(), &rules_of(&profile).open_domains(list.access()))?;
    Ok(replacement.map_or(body[list.span].to_owned(), |narrowed| narrowed.text).parse().unwrap())
}

fn fetch(key: &str, domains: Value) -> Value {
    json!({"tools": [{"type": "web_fetch_20250910", key: domains}]})
}

#[test]
fn the_agents_list_is_cut_down_to_what_is_open() {
    for (listed, sent) in [
        (json!(null), json!(["a.test", "w.test"])),
        (json!([]), json!(["a.test", "w.test"])),
        (json!(["a.test/blog", "b.test", "x.w.test"]), json!(["a.test/blog", "x.w.test"])),
        (json!(["a.test", "a.test,b.test", "*.a.test"]), json!(["a.test"])),
    ] {
        assert_eq!(narrowed(Anthropic, &fetch("allowed_domains", listed)).unwrap()["allowed_domains"], sent);
    }
}

#[test]
fn a_list_with_nothing_open_is_refused() {
    let refused = narrowed(Anthropic, &fetch("allowed_domains", json!(["b.test"])));
    assert!(matches!(refused, Err(ListError::NothingAllowed(Some(host))) if host.to_string() == "b.test"));
}

#[test]
fn blocked_domains_are_taken_out_of_the_allowed_ones() {
    for (blocked, sent) in [(json!(["x.w.test"]), "a.test"), (json!(["a.test", "w.test"]), NO_DOMAIN)] {
        let tool = narrowed(Anthropic, &fetch("blocked_domains", blocked)).unwrap();
        assert_eq!(tool, json!({"type": "web_fetch_20250910", "allowed_domains": [sent]}));
    }
}

#[test]
fn a_list_under_another_spelling_is_replaced() {
    let tool = narrowed(Anthropic, &fetch("allowedDomains", json!(["a.test"]))).unwrap();
    assert_eq!(tool, json!({"type": "web_fetch_20250910", "allowed_domains": ["a.test"]}));
}

#[test]
fn each_vendors_own_list_is_used() {
    let search = narrowed(OpenAi, &json!({"tools": [{"type": "web_search"}]})).unwrap();
    assert_eq!(search["filters"], json!({"allowed_domains": ["a.test", "w.test"]}));

    let container = json!({"network_policy": {"type": "allowlist", "allowed_domains": ["b.test", "a.test"]}});
    let policy = narrowed(OpenAi, &json!({"tools": [{"type": "code_interpreter", "container": container}]}));
    assert_eq!(policy.unwrap()["allowed_domains"], json!(["a.test"]));

    let environment = narrowed(Gemini, &json!({"environment": "remote"})).unwrap();
    assert_eq!(environment["network"], json!({"allowlist": [{"domain": "a.test"}, {"domain": "*.w.test"}]}));
}
