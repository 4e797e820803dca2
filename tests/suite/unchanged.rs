//! A request arrives as it was sent, or its sender and the log are told what became of it.

use serde_json::json;

use crate::decisions::DOORS;
use crate::lab::{Lab, RawOrigin};

#[test]
fn headers_that_open_no_account_pass_and_logins_do_not() {
    let passing = "x-atlassian-token csrf-token x-csrf-token requestverificationtoken lock-token x-continuation-token \
        x-ms-continuationtoken x-ms-session-token sync-token x-amzn-idempotency-token x-partition-key \
        x-ms-encryption-key x-goog-encryption-key-sha256 x-ms-meta-key mcp-param-object-key mcp-session-id";
    let logins = "x-jfrog-art-api x-honeycomb-team x-metabase-session x-licensekey cb-access-passphrase x-wsse \
        x-session-token x-routing-key x-auth-lock-token x-sync-api-key";
    let names = || passing.split_whitespace().chain(logins.split_whitespace());
    let options: String = names().map(|name| format!(" -H {name}:1")).collect();
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    for door in DOORS {
        gateway.curl(&format!("{door}a.test:PORT/{options}")).ok();
        let seen = lab.origin.last();
        let arrived: Vec<_> = names().filter(|name| seen.headers.contains_key(*name)).collect();
        assert_eq!(arrived, passing.split_whitespace().collect::<Vec<_>>());
    }
}

#[test]
fn the_client_is_told_what_was_stripped_on_any_status() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    for door in DOORS {
        for (status, name) in [(200, "cookie"), (404, "authorization"), (401, "x-http-method-override")] {
            let reply = gateway.curl(&format!("{door}a.test:PORT/reply?status={status} -H {name}:x"));
            assert_eq!((reply.status, &*reply.body), (status, "from the origin"));
            assert_eq!(reply.header("egressd-stripped"), Some(name));
            let hint = reply.header("egressd-hint").unwrap();
            assert!(hint.contains(&format!("forward_headers = [{name:?}]")), "{hint}");
        }
    }
}

#[test]
fn bytes_in_a_query_or_a_header_are_counted() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let filler = "word-".repeat(2400);
    for (number, door) in DOORS.into_iter().enumerate() {
        for (place, rest) in [("query", "?q="), ("header", " -H X-Note:")] {
            let path = format!("/{place}/{number}");
            gateway.curl(&format!("{door}a.test:PORT{path}{rest}{filler}")).ok();
            let done = lab.event(json!({"event": "done", "path": path, "bytes_out": 0}));
            assert!((12_000..12_500).contains(&done["head_bytes_out"].as_u64().unwrap()), "{done}");
        }
    }
    let shown = lab.cli("log show --state-dir state").ok().out;
    assert_eq!(shown.matches("-> 200 (12").count(), 2 * DOORS.len(), "{shown}");
}

#[test]
fn an_untidy_response_head_is_mended() {
    for (head, wanted) in [
        ("HTTP/1.1 200 OK\r\nX-Note : a\r\nContent-Length: 2\r\n\r\nok", Some("a")),
        ("HTTP/1.1 200 OK\r\nX-Note: a;\r\n b\r\nContent-Length: 2\r\n\r\nok", Some("a; b")),
        ("HTTP/1.1 200 OK\r\nX Note: a\r\nContent-Length: 2\r\n\r\nok", None),
        ("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok", None),
        ("HTTP/1.1 200 OK\r\nContent-Length: 2, 2\r\n\r\nok", None),
    ] {
        let lab = Lab::new();
        let origin = RawOrigin::replying(head);
        let gateway = lab.serve(&lab.allow("a.test", &format!("ports = [{}]", origin.port)));
        let reply = gateway.curl(&format!("http://a.test:{}/", origin.port)).ok();
        assert_eq!((reply.header("x-note"), &*reply.body), (wanted, "ok"), "{head}");
        assert_eq!(reply.header("content-length"), Some("2"), "{head}");
        assert_eq!(reply.head.matches("content-length").count(), 1, "{head}");
    }
}
