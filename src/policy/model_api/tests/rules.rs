use super::*;

/// "allow", or the code of the refusal.
fn verdict(rules: &AgentRules, request: &Value) -> &'static str {
    let demands = read_request(OpenAi, "/", request.to_string().as_bytes()).unwrap();
    rules.judge_url(&demands.urls[0]).map_or_else(|refusal| refusal.reason.code(), |_| "allow")
}

fn open(rules: &AgentRules, access: Access) -> Vec<String> {
    rules.open_domains(access).iter().map(ToString::to_string).collect()
}

#[test]
fn a_url_is_judged_as_the_agents_own_request_would_be() {
    let profile = profile(&[
        "host = 'a.test'; methods = ['GET']; paths = ['/img/**']",
        "host = '*.b.test'; wildcard = true",
        "deny host = 'bad.b.test'",
    ]);
    for (key, url, expected) in [
        ("image_url", "https://A.test./img/cat.png?size=1", "allow"),
        ("server_url", "https://a.test/img/mcp", "method_not_allowed"),
        ("image_url", "https://a.test/img/../admin", "path_not_allowed"),
        ("image_url", "http://a.test/img/cat.png", "port_not_allowed"),
        ("image_url", "https://x.bad.b.test/", "host_denied"),
        ("image_url", "https://c.test/", "host_not_allowed"),
        ("image_url", "gs://bucket/object", "host_not_allowed"),
        ("image_url", "http://egressd.internal/", "provider_url_not_allowed"),
    ] {
        assert_eq!(verdict(&rules_of(&profile), &json!({key: url})), expected, "{url}");
    }
}

#[test]
fn a_provider_is_no_way_past_what_the_gateway_would_do_to_a_request() {
    for keys in ["review = ['POST']", "mcp = 'tickets'", "redact = ['email']", "api = 'openai'"] {
        let profile = profile(&[&format!("host = 'b.test'; {keys}")]);
        assert_eq!(
            verdict(&rules_of(&profile), &json!({"server_url": URL})),
            "provider_url_not_allowed",
            "{keys}"
        );
    }
}

#[test]
fn a_login_for_a_remote_server_needs_forward_headers() {
    let stripping = profile(&["host = 'b.test'"]);
    let forwarding = profile(&["host = 'b.test'; forward_headers = ['authorization']"]);
    for server in [
        json!({"server_url": URL, "authorization": "t"}),
        json!({"server_url": URL, "headers": {"Authorization": "t"}}),
        json!({"server_url": "https://me:t@b.test/"}),
    ] {
        assert_eq!(verdict(&rules_of(&stripping), &server), "provider_url_not_allowed", "{server}");
        assert_eq!(verdict(&rules_of(&forwarding), &server), "allow", "{server}");
    }
}

#[test]
fn only_hosts_that_are_allowed_whole_are_open_to_a_tool() {
    let profile = profile(&[
        "host = 'any.test'",
        "host = 'read.test'; methods = ['GET']",
        "host = '*.wild.test'; wildcard = true; after_sensitive = 'allow'",
        "host = 'paths.test'; paths = ['/a']",
        "host = 'port.test'; ports = [8443]",
        "host = 'old.test'; expires = 2001-01-01",
        "host = '*.holed.test'; wildcard = true",
        "deny host = 'x.holed.test'",
        "host = 'parent.test'",
        "host = 'part.parent.test'; paths = ['/a']",
        "host = 'github.io'",
    ]);
    let rules = rules_of(&profile);
    assert_eq!(open(&rules, Access::Read), ["any.test", "read.test", "*.wild.test"]);
    assert_eq!(open(&rules, Access::Any), ["any.test", "*.wild.test"]);

    let scope = Scope { hosts: Some(vec!["x.wild.test".parse().unwrap()]), tools: None };
    assert_eq!(open(&AgentRules { scope: &scope, ..rules }, Access::Read), ["x.wild.test"]);
    assert_eq!(open(&AgentRules { has_read_sensitive_input: true, ..rules }, Access::Read), ["*.wild.test"]);
}

#[test]
fn a_tool_without_a_list_of_domains_ends_with_a_sensitive_read_or_a_narrowed_token() {
    let profile = profile(&["host = 'a.test'"]);
    let rules = rules_of(&profile);
    let scope = Scope { hosts: Some(Vec::new()), tools: None };
    let tool = ProviderTool::new("url_context");
    assert!(rules.check_unrestricted_tool(&tool).is_ok());
    for narrower in
        [AgentRules { has_read_sensitive_input: true, ..rules }, AgentRules { scope: &scope, ..rules }]
    {
        assert!(narrower.check_unrestricted_tool(&tool).is_err());
        assert!(narrower.check_unrestricted_tool(&ProviderTool::new("code_execution")).is_ok());
    }
}

#[test]
fn check_warns_of_a_models_host_whose_requests_are_not_read() {
    let doubts = |entries: &[&str]| {
        let profile = profile(entries);
        profile.doubts(rules_of(&profile).now).iter().map(|doubt| doubt.key).collect::<Vec<_>>()
    };
    let read = "host = 'a.test'; api = 'openai'; paths = ['/v1/responses']";
    assert_eq!(doubts(&["host = 'api.openai.com'"]), ["host"]);
    assert_eq!(doubts(&[read, "host = 'a.test'"]), ["host"]);
    assert_eq!(doubts(&[read, "host = 'a.test'; paths = ['/v1/files']"]), [""; 0]);
    assert_eq!(doubts(&[&format!("{read}; provider_tools = ['web-search']")]), ["provider_tools"]);
}

#[test]
fn a_quiet_deny_of_some_paths_leaves_its_host_and_the_parent_open() {
    let profile = profile(&[
        "host = 'a.test'",
        "deny host = 'a.test'; quiet = true; paths = ['/updates/**']",
        "deny host = 'api.a.test'; quiet = true; paths = ['/events']",
    ]);
    assert_eq!(open(&rules_of(&profile), Access::Read), ["a.test"]);
}

#[test]
fn what_keeps_a_host_off_the_list_is_named_unless_allowing_it_would_do() {
    let profile = profile(&[
        "host = 'holed.test'",
        "deny host = 'x.holed.test'",
        "host = 'parent.test'",
        "host = 'part.parent.test'; paths = ['/a']",
        "host = 'masked.test'; redact = ['email']",
        "host = 'paths.test'; paths = ['/a']",
        "host = 'github.io'",
    ]);
    let why = |host: &str| rules_of(&profile).why_not_open(&host.parse().unwrap(), Access::Read);
    for (host, words) in [
        ("x.holed.test", "x.holed.test is denied by"),
        ("holed.test", "cover x.holed.test, which is denied by"),
        ("parent.test", "cover part.parent.test, which"),
        ("masked.test", "only in part"),
        ("github.io", "names that anyone can get"),
    ] {
        let refusal = why(host).unwrap().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
    assert!(why("paths.test").is_none() && why("unlisted.test").is_none());
}
