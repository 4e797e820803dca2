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
fn every_other_key_is_removed_and_the_rest_of_the_query_is_left_alone() {
    let lab = Lab::new();
    let allowlist = lab.allow("a.test", "credential = 'api'; paths = ['/v1/**']") + &lab.allow("a.test", "");
    let gateway = serve(&lab, &allowlist);
    let query = "q=a%20b+c&key=x&page_token=7&API%5Fkey=x&$key=x&sort_key=id&n=1;access_token=x&&e";
    gateway.curl(&format!("https://a.test:PORT/v1/?{query} -H X-Api-Key:x -H Cookie:x -u me:x")).ok();
    let seen = lab.origin.last();
    assert_eq!(seen.target, "/v1/?q=a%20b+c&page_token=7&sort_key=id&&e");
    assert_eq!(
        (seen.header("x-api-key"), seen.header("cookie"), last_authorization(&lab)),
        (None, None, bearer())
    );
    let stripped = lab.event(json!({"event": "done", "path": "/v1/"}))["stripped"].to_string();
    assert!(stripped.contains("x-api-key") && stripped.contains("?access_token"), "{stripped}");

    gateway.curl("https://a.test:PORT/upload?key=x").ok();
    assert_eq!(lab.origin.last().target, "/upload");
    let long = "0123456789abcdef0123";
    gateway
        .curl(&format!("https://a.test:PORT/?hapikey={long}&job_token={long}&pageToken={long}&lock_key=7"))
        .ok();
    assert_eq!(lab.origin.last().target, format!("/?pageToken={long}&lock_key=7"));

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
