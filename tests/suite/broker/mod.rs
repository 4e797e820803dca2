//! The gateway adds a credential, and the agent never sees it.

mod agent_keys;
mod git;
mod masking;
mod runs;
mod stand_ins;

use serde_json::json;

use crate::lab::{Gateway, Lab};

/// With characters that each encoding treats in a way of its own.
const SECRET: &str = "k7Qw9/lab+Zx41Vb8nM2pLs=Tq";
const CONFIG: &str = "[credentials.api]\nsource = { file = 'secret' }\nplaceholder = 'API_KEY'";

fn configure(lab: &Lab) {
    lab.write("secret", format!("{SECRET}\n"));
    lab.write("egressd.toml", CONFIG);
}

fn serve<'a>(lab: &'a Lab, allowlist: &str) -> Gateway<'a> {
    configure(lab);
    Gateway::start(lab, &format!("--config egressd.toml {}", lab.flags(allowlist)))
}

fn bearer() -> Option<String> {
    Some(format!("Bearer {SECRET}"))
}

fn last_authorization(lab: &Lab) -> Option<String> {
    lab.origin.last().header("authorization").map(String::from)
}

#[track_caller]
fn assert_never_written(lab: &Lab) {
    lab.assert_never_written(&SECRET[..16]);
}

#[test]
fn it_goes_only_to_its_entrys_host_methods_and_paths_over_verified_tls() {
    let lab = Lab::new();
    let gateway = serve(
        &lab,
        &[
            lab.allow(
                "a.test",
                "credential = 'api'; methods = ['GET', 'TRACE']; paths = ['/v1/**', '/reply']",
            ),
            lab.allow("a.test", "methods = ['POST']; paths = ['/v1/**']"),
            lab.allow("a.test", ""),
            lab.allow("b.test", ""),
            lab.allow("h1.test", "credential = 'api'"),
            lab.allow("unknown.test", "credential = 'api'"),
        ]
        .concat(),
    );
    gateway.curl("https://unknown.test:PORT/").is(502, "upstream_failed");
    assert!(lab.origin.seen().is_empty());

    for (words, wanted) in [
        ("https://a.test:PORT/v1/x", bearer()),
        ("https://h1.test:PORT/ --http1.1 -H Connection:authorization", bearer()),
        ("https://a.test:PORT/v2/x", None),
        ("https://a.test:PORT/v1/x -d x", None),
        ("https://a.test:PORT/v1/x -X TRACE", None),
        ("http://a.test:PORT/v1/x", None),
        ("http://a.test:PORT/v1/x --proxytunnel", None),
        ("https://a.test:PORT/reply?status=307&location=https://b.test:PORT/ -L", None),
    ] {
        gateway.curl(words).ok();
        assert_eq!(last_authorization(&lab), wanted, "{words}");
    }
    lab.event(json!({"event": "done", "host": "h1.test", "credential": "api"}));
    assert!(!gateway.admin("/metrics").body.contains(SECRET));
    assert_eq!(lab.cli("credentials list --json --state-dir state").ok().rows()[0]["name"], "api");
    assert!(!gateway.curl("http://egressd.internal/").body.contains(SECRET));
    assert_never_written(&lab);
}

#[test]
fn a_query_with_a_key_is_refused_with_the_name_that_lets_it_through() {
    let lab = Lab::new();
    let gateway = serve(&lab, &lab.allow("a.test", "credential = 'api'"));
    let cases = [
        ("key=x", "key"),
        ("API%5Fkey=x", "api%5fkey"),
        ("$key=x", "$key"),
        ("m=1;access_token=x", "access_token"),
        ("hapikey=0123456789abcdef0123", "hapikey"),
        ("page_access_token=0123456789abcdef0123", "page_access_token"),
        ("filter[key]=0123456789abcdef0123", "filterkey"),
        ("X-Amz-Signature=x", "x-amz-signature"),
    ];
    for (query, name) in cases {
        for door in crate::decisions::DOORS {
            let refusal = gateway.curl(&format!("{door}a.test:PORT/?a=1&{query}")).refused("key_not_allowed");
            let hint = refusal.header("egressd-hint").unwrap();
            assert!(hint.contains(&format!("forward_headers = [{name:?}]")), "{hint}");
        }
    }
    lab.assert_nothing_left();

    let names = cases.map(|(_, name)| name);
    gateway.reload(&lab.allow("a.test", &format!("credential = 'api'; forward_headers = {names:?}")));
    for (query, _) in cases {
        gateway.curl(&format!("https://a.test:PORT/?a=1&{query}")).ok();
        assert_eq!(lab.origin.last().target, format!("/?a=1&{query}"));
    }
}

#[test]
fn every_other_login_is_removed_and_the_query_is_left_alone() {
    let lab = Lab::new();
    let allowlist = lab.allow("a.test", "credential = 'api'; paths = ['/v1/**']") + &lab.allow("a.test", "");
    let gateway = serve(&lab, &allowlist);
    let long = "0123456789abcdef0123";
    let target = format!("/v1/?q=a%20b+c&pageToken={long}&versionToken={long}&group_key=7&token=&&e");
    let reply = gateway.curl(&format!("https://a.test:PORT{target} -H X-Api-Key:x -H Cookie:x -u me:x")).ok();
    let seen = lab.origin.last();
    assert_eq!(seen.target, target);
    assert_eq!(
        (seen.header("x-api-key"), seen.header("cookie"), last_authorization(&lab)),
        (None, None, bearer())
    );
    assert!(reply.header("egressd-stripped").unwrap().contains("x-api-key"), "{reply:#?}");
    let stripped = lab.event(json!({"event": "done", "path": "/v1/"}))["stripped"].to_string();
    assert!(stripped.contains("x-api-key"), "{stripped}");

    lab.write("egressd.toml", format!("{CONFIG}\nheader = 'X-Acme-Login'"));
    gateway.reload(&format!("{allowlist}forward_headers = ['key']"));
    let offers = "-H Sec-WebSocket-Protocol:realtime,insecure-api-key.x";
    gateway
        .curl(&format!("https://a.test:PORT/?key=7 -H X-Acme-Login:x -H X-Amz-Meta-Cache-Key:7 {offers}"))
        .ok();
    let seen = lab.origin.last();
    let headers =
        ["x-acme-login", "x-amz-meta-cache-key", "sec-websocket-protocol"].map(|name| seen.header(name));
    assert_eq!((&*seen.target, headers), ("/?key=7", [None, Some("7"), Some("realtime")]));
}

#[test]
fn a_source_that_fails_is_named_and_nothing_leaves() {
    let lab = Lab::new();
    let gateway = serve(&lab, &lab.allow("a.test", "credential = 'api'"));
    lab.write("secret", format!("{SECRET}\nsecond line"));
    let failed = gateway.curl("https://a.test:PORT/").is(502, "upstream_failed");
    assert!(failed.body.contains("credential api") && !failed.body.contains(SECRET), "{failed:#?}");
    lab.assert_nothing_left();
    assert_never_written(&lab);
}

#[test]
fn a_rollout_still_adds_it_but_only_where_the_entry_says() {
    let lab = Lab::new();
    configure(&lab);
    lab.write("egressd.toml", format!("enforce = false\n{CONFIG}"));
    let flags = lab.flags(&lab.allow("a.test", "credential = 'api'; methods = ['GET']"));
    let gateway = Gateway::start(&lab, &format!("--config egressd.toml {flags}"));
    for (words, wanted) in [("", bearer()), ("-X DELETE", None)] {
        gateway.curl(&format!("https://a.test:PORT/ {words}")).ok();
        assert_eq!(last_authorization(&lab), wanted);
    }
    gateway.curl("https://a.test:PORT/?key=7").ok();
    assert_eq!(lab.origin.last().target, "/?key=7");
}

#[test]
fn a_check_knows_what_cannot_work_and_shows_a_new_credential() {
    let lab = Lab::new();
    lab.write("egressd.toml", CONFIG);
    let check = |host: &str, keys: &str, flags: &str| {
        lab.write("allow.toml", lab.allow(host, keys));
        lab.cli(&format!("check --config egressd.toml --allowlist allow.toml {flags}"))
    };
    check("a.test", "credential = 'apo'", "").fails(1, "the config has no [credentials.apo]");
    check("a.test", "credential = 'api'; mode = 'tunnel'", "").fails(1, "cannot enforce this");
    check("a.test", "credential = 'api'; ports = [80]", "").fails(0, "only ever sent over https");
    check("*.github.io", "credential = 'api'; wildcard = true", "").fails(1, "anyone can get a name");
    check("a.test", "git_push = ['a..b']", "").fails(1, "not a branch or a ref");
    lab.write("old.toml", lab.allow("a.test", "credential = 'gone'; git_push = ['main']"));
    let widened =
        check("a.test", "credential = 'api'; git_push = ['main', ':main']", "--against old.toml").ok().out;
    assert!(
        widened.contains("credential: adds api") && widened.contains("adds :refs/heads/main"),
        "{widened}"
    );
}
