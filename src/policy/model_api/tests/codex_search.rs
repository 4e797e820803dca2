use super::domain_lists::narrowed;
use super::*;

fn command(name: &str, ref_id: &str) -> Value {
    json!({"commands": {name: [{"ref_id": ref_id}]}})
}

#[test]
fn a_page_that_any_command_names_by_its_url_is_judged() {
    for name in ["open", "find", "screenshot", "click", "new_command"] {
        assert_eq!(demands(OpenAi, &command(name, URL)), ["GET b.test/x", "web_search"], "{name}");
        assert_eq!(demands(OpenAi, &command(name, "turn0search12")), ["web_search"], "{name}");
    }
}

#[test]
fn a_reference_that_might_be_taken_for_a_url_is_refused() {
    for ref_id in ["b.test/x", "turn0.b.test", "//b.test", "2130706433", "view-source:https://b.test/"] {
        let reading = read_request(OpenAi, "/", command("open", ref_id).to_string().as_bytes());
        assert_eq!(reading.err(), Some(UnreadableRequest::OddUrl), "{ref_id}");
    }
}

#[test]
fn a_request_without_commands_is_a_search_by_its_route() {
    let tools = |path| read_request(OpenAi, path, br#"{"input": "news"}"#).unwrap().tools;
    for path in ["/v1/alpha/search", "/backend-api/codex/alpha/search", "/v1/Alpha//%73earch/"] {
        assert_eq!(tools(path), [ProviderTool::new("web_search")], "{path}");
    }
    for path in ["/v1/responses", "/v1/vector_stores/vs_1/search"] {
        assert_eq!(tools(path), [], "{path}");
    }
}

#[test]
fn the_commands_of_a_shell_call_are_no_search() {
    let call = json!({"type": "shell_call", "action": {"commands": ["ls"]}});
    assert_eq!(demands(OpenAi, &json!({"input": [call]})), [""; 0]);
}

#[test]
fn the_settings_and_each_query_are_held_to_what_is_open() {
    let queries = |domains| json!({"search_query": [{"q": "x"}, {"q": "y", "domains": domains}]});
    let sent = narrowed(OpenAi, &json!({"commands": queries(json!(["a.test", "b.test"]))})).unwrap();
    let settings = json!({"filters": {"allowed_domains": ["a.test", "w.test"]}});
    assert_eq!(sent, json!({"commands": queries(json!(["a.test"])), "settings": settings}));

    let refused = narrowed(OpenAi, &json!({"commands": queries(json!(["b.test"]))}));
    assert!(matches!(refused, Err(ListError::NothingAllowed(_))));
}
