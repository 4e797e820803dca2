use http::{HeaderMap, StatusCode};
use proptest::prelude::*;

use super::*;

#[test]
fn hosts_and_ports_are_exact() {
    let profile = profile(&["host = 'A.Test.'; ports = [80, 443]", "host = 'bücher.test'"]);
    assert_verdicts(
        &profile,
        &[
            ("https://A.TEST./", "a.test:443,80"),
            ("http://a.test:443/", "a.test:443,80"),
            ("xn--bcher-kva.test", "xn--bcher-kva.test:443"),
            ("Bücher.test", "xn--bcher-kva.test:443"),
            ("xa.test", "host_not_allowed"),
            ("sub.a.test", "host_not_allowed"),
            ("a.test.b.test", "host_not_allowed"),
            ("192.0.2.1", "host_not_allowed"),
            ("a.test:9999", "port_not_allowed"),
            ("http://bücher.test", "port_not_allowed"),
        ],
    );
}

#[test]
fn nothing_falls_through_to_a_broader_entry() {
    let profile = profile(&[
        "host = '*.a.test'; wildcard = true; ports = [443, 8443]",
        "host = '*.eu.a.test'; wildcard = true; methods = ['GET']",
        "host = 'api.a.test'",
        "host = 'api.a.test'; paths = ['/old/**']; expires = 2030-01-01",
        "host = 'gone.a.test'; expires = 2029-12-31",
        "host = 'soon.a.test'; expires = 2030-01-01T00:00:01Z",
    ]);
    assert_verdicts(
        &profile,
        &[
            ("x.y.a.test:8443", "*.a.test:443,8443"),
            ("a.test", "host_not_allowed"),
            ("xa.test", "host_not_allowed"),
            ("POST x.eu.a.test", "method_not_allowed"),
            ("api.a.test:8443", "port_not_allowed"),
            ("api.a.test/old/x", "entry_expired"),
            ("api.a.test/new", "api.a.test:443"),
            ("gone.a.test", "entry_expired"),
            ("soon.a.test", "soon.a.test:443"),
        ],
    );
    let lookup = profile.decide(&Ask::Lookup("gone.a.test".parse().unwrap(), "A"), now());
    assert_eq!(lookup.unwrap_err().reason, Reason::EntryExpired);
}

#[test]
fn a_deny_outranks_every_allow_and_covers_the_names_beneath() {
    let profile = profile(&[
        "host = '*.a.test'; wildcard = true",
        "host = 'x.paste.a.test'",
        "deny host = 'paste.a.test'",
        "deny host = '*.users.a.test'",
    ]);
    assert_verdicts(
        &profile,
        &[
            ("paste.a.test", "host_denied"),
            ("x.paste.a.test", "host_denied"),
            ("xpaste.a.test", "*.a.test:443"),
            ("users.a.test", "*.a.test:443"),
            ("eve.users.a.test", "host_denied"),
        ],
    );
}

#[test]
fn a_read_only_entry_carries_no_upload() {
    let profile = profile(&[
        "host = 'a.test'; methods = ['get']",
        "host = 'b.test'; max_upload = 10",
        "host = 'c.test'; methods = ['GET']; websocket = true",
    ]);
    assert_verdicts(
        &profile,
        &[
            ("HEAD a.test", "a.test:443 GET"),
            ("POST a.test", "method_not_allowed"),
            ("get a.test", "method_not_allowed"),
            ("PROPFIND b.test", "b.test:443"),
            ("TRACE b.test", "method_not_allowed"),
            ("trace b.test", "method_not_allowed"),
        ],
    );
    let with_body = |host, body| verdict(&profile, Request { body, ..request(host) });
    assert_eq!(with_body("a.test", BodySize::Known(1)), "method_not_allowed");
    assert_eq!(with_body("a.test", BodySize::Streamed), "method_not_allowed");
    assert_eq!(with_body("b.test", BodySize::Known(10)), "b.test:443");
    assert_eq!(with_body("b.test", BodySize::Known(11)), "upload_too_large");
    let upgrades = ["a.test", "b.test", "c.test"]
        .map(|host| verdict(&profile, Request { websocket: true, ..request(host) }));
    assert_eq!(upgrades, ["method_not_allowed", "b.test:443", "c.test:443 GET"]);
}

#[test]
fn encrypted_dns_is_refused_whatever_allows_it() {
    let profile = profile(&[
        "host = '*.google.com'; wildcard = true; ports = [443, 853]",
        "host = 'dns.google'",
        "host = '1.1.1.1'",
    ]);
    let refused = "dns.google dns.google.com mozilla.cloudflare-dns.com 1.1.1.1 [2620:fe::fe] dns11.quad9.net \
        use-application-dns.net www.google.com:853 www.google.com/dns-query?dns=AAAB www.google.com/r?ct=application/dns-json";
    refused.split_whitespace().for_each(|url| assert_verdicts(&profile, &[(url, "doh_blocked")]));
    assert_verdicts(&profile, &[("www.google.com/search?name=dns-query", "*.google.com:443,853")]);

    let is_doh = |name: &'static str, value: &str| {
        is_doh_request("/", None, &HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]))
    };
    assert!(
        is_doh("content-type", "Application/DNS-Message; x=1")
            && is_doh("accept", "text/html, application/dns-json")
    );
    assert!(!is_doh("accept", "*/*") && !is_doh("content-type", "application/json"));
}

#[test]
fn a_redirect_is_judged_as_the_request_that_would_follow() {
    let profile = profile(&[
        "host = 'a.test'; ports = [80, 443]",
        "host = 'r.test'; methods = ['GET']; paths = ['/pub/**']",
    ]);
    let follow = |from: &str, status: u16, to: &str| {
        profile.check_redirect(&request(from), StatusCode::from_u16(status).unwrap(), to.as_bytes(), now())
    };
    for to in ["/x", "../y?z=\\", "HTTPS://A.Test./", "//r.test/pub/x", "https://r.test/x/../pub/x", ""] {
        assert!(follow("https://a.test/a/b", 302, to).is_ok(), "{to}");
    }
    let refused = "https://b.test/ //b.test ///b.test /\\b.test https://a.test\\@b.test/ https://a.test@b.test/ /\t/b.test \
                   https://a.test:8443/ http://a.test/ https://r.test/private ftp://a.test/ file:///x https://[ https://127.1/";
    for to in refused.split(' ').filter(|to| !to.is_empty()) {
        assert_eq!(
            follow("https://a.test/", 302, to).unwrap_err().reason,
            Reason::RedirectNotAllowed,
            "{to}"
        );
    }
    assert!(follow("http://a.test/", 301, "https://a.test/").is_ok());
    assert!(follow("POST a.test", 303, "https://r.test/pub/x").is_ok());
    assert!(follow("POST a.test", 307, "https://r.test/pub/x").is_err());

    let detail = follow("a.test", 302, "https://b.test/p-secret?q=q-secret").unwrap_err().detail;
    assert!(detail.contains("https://b.test:443") && !detail.contains("secret"), "{detail}");
}

#[test]
fn credentials_and_overrides_are_stripped_unless_forwarded() {
    let barred = "authorization cookie x-api-key api-key apikey x_api_key x-goog-api-key x-amz-security-token \
        x-auth-token private-token x-vault-token ocp-apim-subscription-key x-functions-key dd-api-key x-auth-email \
        x-ms-authorization-auxiliary cf-access-client-secret x-http-method-override x_http_method x-original-url";
    let kept = "accept content-type user-agent idempotency-key sec-websocket-key anthropic-version git-protocol \
        x-request-id if-none-match x-stainless-lang x-amz-date keep-me";
    let names = || barred.split_whitespace().chain(kept.split_whitespace());
    let mut headers: HeaderMap = names().map(|name| (name.parse().unwrap(), 1.into())).collect();
    let terms = Terms { forward_headers: vec![http::header::COOKIE], ..Terms::default() };

    let expected: Vec<_> = barred.split_whitespace().filter(|name| *name != "cookie").collect();
    assert_eq!(terms.strip(&mut headers), expected);
    assert_eq!(headers.len(), kept.split_whitespace().count() + 1);
}

const POOL: [&str; 8] = [
    "host = '*.a.test'; wildcard = true",
    "host = 'x.a.test'; methods = ['GET']",
    "host = 'x.a.test'; methods = ['POST']; max_upload = 5",
    "host = 'x.a.test'; paths = ['/p/**']; expires = 2001-01-01",
    "host = 'x.a.test'; paths = ['/p/q']; ports = [443, 80]",
    "host = 'x.a.test'; paths = ['/p/q']",
    "host = 'y.a.test'; mode = 'tcp'; ports = [22]",
    "deny host = 'z.a.test'",
];

proptest! {
    #![proptest_config(testing::seeded(100))]

    #[test]
    fn order_never_matters_and_a_deny_never_widens(
        entries in prop::sample::subsequence(POOL.to_vec(), 0..=8).prop_shuffle(),
        asked in prop::collection::vec(r"(GET|POST|PUT) ([wxyz]\.)?a\.test(:80|:22)?(/[pq]){0,3}", 30),
    ) {
        let reversed: Vec<_> = entries.iter().rev().copied().collect();
        let stricter = [&entries[..], &["deny host = 'x.a.test'"]].concat();
        let [given, reversed, stricter] = [entries, reversed, stricter].map(|entries| profile(&entries));
        for text in &asked {
            let expected = verdict(&given, request(text));
            prop_assert_eq!(&verdict(&reversed, request(text)), &expected);
            let expected = if text.contains(" x.") { "host_denied" } else { &expected };
            prop_assert_eq!(verdict(&stricter, request(text)), expected);
        }
    }
}
