use proptest::collection::vec;

use super::*;

fn learn(policy: &Policy, events: &[Value]) -> Drafts {
    let mut learner = Learner::new(policy, now());
    play(events, |exchange| learner.add(exchange));
    learner.finish().unwrap()
}

fn learn_from(entries: &[&str], texts: &[impl AsRef<str>]) -> Drafts {
    let policy = policy(entries);
    learn(&policy, &events(&policy, texts))
}

#[test]
fn a_draft_for_a_models_host_has_its_requests_read() {
    let drafts = learn_from(&[], &["CONNECT api.openai.com:443"]);
    assert_eq!(outline(&drafts), ["api.openai.com api=openai"]);
}

#[test]
fn entries_have_what_the_log_shows_and_no_more() {
    let drafts = learn_from(
        &[],
        &[
            "GET http://a.test/2/items/17",
            "HEAD http://a.test/2/items/0b1e7c52-9f0a-4c57-8d1e-3a5b7c9d1e2f",
            "POST http://a.test/2/search",
            "DNS a.test",
            "CONNECT b.test:443",
            "CONNECT b.test:8443",
            "DNS c.test",
        ],
    );
    let expected = [
        "a.test ports=80 methods=GET paths=/2/items/*",
        "a.test ports=80 methods=POST paths=/2/search",
        "b.test ports=443,8443",
        "c.test",
    ];
    assert_eq!(outline(&drafts), expected);
    let problems = try_policy(&[&drafts.to_string()]).err().unwrap();
    assert!(
        problems.lines().skip(1).all(|line| line.contains("owner") || line.contains("reason")),
        "{problems}"
    );
}

#[test]
fn many_siblings_become_one_wildcard_however_many_there_are() {
    for count in [17, 3000] {
        let names = (0..count).flat_map(|n| [format!("/p/lib{n}x/meta"), format!("/p/@s%2flib{n}x/meta")]);
        let mut texts: Vec<_> = names.map(|path| format!("GET a.test{path}")).collect();
        texts.extend(["GET a.test/status".into(), "PUT a.test/p/lib1x/meta".into()]);
        let expected = [
            "a.test methods=GET paths=/p/*%2f*/meta,/p/*/meta,/p/lib1x/meta,/status",
            "a.test methods=PUT paths=/p/lib1x/meta",
        ];
        assert_eq!(outline(&learn_from(&[], &texts)), expected);
    }
}

#[test]
fn a_draft_repeats_what_it_would_shadow() {
    let present = ["host = '*.x.test'; wildcard = true; methods = ['GET']; forward_headers = ['cookie']"];
    let expected = [
        "a.x.test methods=GET forward_headers=cookie",
        "a.x.test methods=GET paths=/send forward_headers=cookie",
        "a.x.test methods=POST paths=/send",
    ];
    assert_eq!(outline(&learn_from(&present, &["POST a.x.test/send", "GET b.x.test/"])), expected);
}

#[test]
fn what_would_tie_with_a_present_entry_is_left_to_its_owner() {
    let present = policy(&["host = 'a.test'; methods = ['GET']; paths = ['/feed']"]);
    let more = json!({"verdict": "deny", "reason": "method_not_allowed", "protocol": "websocket"});
    let drafts = learn(&present, &[event(&present, "GET a.test/feed", more)]);
    assert!(drafts.entries.is_empty() && drafts.remarks[0].detail.contains("a.toml:2; widen"), "{drafts}");
}

#[test]
fn what_must_not_be_drafted_is_left_out_with_its_cause() {
    let present = policy(&["deny host = 'paste.test'", "host = 'old.test'; expires = 2001-01-01"]);
    let long = format!("GET a.test/{}", "x".repeat(2000));
    for (text, cause) in [
        ("CONNECT dns.google:443", "encrypted DNS"),
        ("CONNECT a.test:853", "DNS over TLS"),
        ("CONNECT www.paste.test:443", "outranks"),
        ("CONNECT 10.1.2.3:443", "not on the public internet"),
        ("GET [::1]/", "not on the public internet"),
        ("DNS localhost", "not on the public internet"),
        ("GET old.test/", "renew"),
        ("TRACE a.test/", "method"),
        ("get a.test/", "method"),
        ("GET a.test/*", "wildcard"),
        ("GET a.test/%2A%2a", "wildcard"),
        ("GET a.test/%252a", "wildcard"),
        ("GET a.test/a/../b", ".. segment"),
        ("GET a.test/%1b[2J", "control"),
        (&long, "too long"),
    ] {
        let Drafts { entries, remarks, .. } = learn(&present, &events(&present, &[text]));
        assert!(entries.is_empty() && remarks[0].detail.contains(cause), "{text}: {}", json!(remarks));
    }
}

#[test]
fn the_logs_own_refusal_bars_a_host_when_no_policy_is_given() {
    let none = policy(&[]);
    for reason in ["address_not_allowed", "host_denied", "doh_blocked"] {
        let late = json!({"event": "done", "reason": reason, "detail": "why"});
        let log = [event(&none, "CONNECT a.test:443", json!({})), event(&none, "CONNECT a.test:80", late)];
        let drafts = learn(&none, &log);
        assert!(drafts.entries.is_empty(), "{drafts}");
        assert_eq!(
            json!(drafts.remarks),
            json!([{"kind": "remark", "host": "a.test", "count": 2, "detail": "why"}])
        );
    }
}

#[test]
fn traffic_that_passed_unenforced_shows_its_mode_size_and_websockets() {
    let none = policy(&[]);
    let passed = |text, mut more: Value| {
        (more["event"], more["verdict"]) = ("done".into(), "allow".into());
        more["would_deny"] = "host_not_allowed".into();
        event(&none, text, more)
    };
    let log = [
        passed("CONNECT git.test:22", json!({"mode": "tcp", "bytes_in": 9})),
        passed("CONNECT live.test:80", json!({"mode": "tunnel", "bytes_in": 0})),
        passed("GET live.test:80/feed", json!({"protocol": "websocket", "bytes_out": 9})),
        passed("GET big.test/model", json!({"bytes_in": 2_000_000_000})),
        passed("GET egressd.internal/", json!({})),
    ];
    let expected = [
        "big.test methods=GET paths=/model max_response=4000000000",
        "git.test ports=22 mode=tcp",
        "live.test ports=80 methods=GET paths=/feed websocket=true",
    ];
    assert_eq!(outline(&learn(&none, &log)), expected);
}

#[test]
fn places_that_take_uploads_are_flagged() {
    let hosts =
        ["pastebin.com", "x.ngrok-free.app", "b.s3.us-east-1.amazonaws.com", "me.github.io", "example.com"];
    let kinds =
        hosts.map(|host| json!(learn_from(&[], &[format!("DNS {host}")]).entries[0])["upload"].is_string());
    assert_eq!(kinds, [true, true, true, true, false]);
}

#[test]
fn a_flood_of_names_is_counted_and_crowds_nothing_out() {
    let texts: Vec<_> =
        (0..6000).map(|n| format!("DNS n{n}.evil.test")).chain(["GET a.test/".into()]).collect();
    let drafts = learn_from(&[], &texts);
    assert_eq!((drafts.entries.len(), drafts.remarks[0].count), (5001, Some(1000)));
    assert!(drafts.to_string().contains("\"a.test\""));
}

#[test]
fn a_port_scan_is_not_drafted_whole() {
    let texts: Vec<_> = (1..=100).map(|port| format!("CONNECT a.test:{port}")).collect();
    let drafts = learn_from(&[], &texts);
    assert_eq!((drafts.entries.len(), drafts.remarks[0].count), (1, Some(84)));
}

proptest! {
    #![proptest_config(testing::seeded(150))]

    #[test]
    fn a_draft_allows_what_was_refused_and_takes_nothing_away(
        entries in vec(any_entry(), 0..4),
        texts in vec(select(every_request()), 1..30),
    ) {
        let present = valid(&entries);
        let before = try_policy(&[&present]).unwrap();
        let drafts = learn(&before, &events(&before, &texts));
        let after = try_policy(&[&present, &filled_in(&drafts)]).map_err(TestCaseError::fail)?;

        let refused = texts.iter().filter(|text| !allows(&after, text)).count() as u64;
        prop_assert!(refused <= drafts.remarks.iter().filter_map(|remark| remark.count).sum(), "{drafts}");
        prop_assert!(drafts.remarks.iter().all(|remark| remark.detail.contains("has expired")), "{drafts}");
        for text in every_request() {
            prop_assert!(allows(&after, &text) || !allows(&before, &text), "{text} is lost:\n{drafts}");
        }
    }

    #[test]
    fn no_path_is_more_than_a_string_in_a_draft(
        paths in vec(r#"/([aA"'\\\]\[=;. *\n\x1b/é\u{202e}]|%2[aAfF5]|%0a){0,6}"#, 1..5),
    ) {
        let none = policy(&[]);
        let log: Vec<_> = paths.iter().map(|path| event(&none, "GET a.test/", json!({"path": path}))).collect();
        let drafts = learn(&none, &log);
        prop_assert!(drafts.to_string().bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
        let after = try_policy(&[&filled_in(&drafts)]).map_err(TestCaseError::fail)?;
        let drafted: Vec<_> = after.profiles()[0].entries().flat_map(|entry| &entry.paths).collect();
        prop_assert!(drafted.iter().all(|path| path.is_literal() && paths.contains(&path.to_string())), "{drafts}");
        prop_assert!(!drafted.is_empty() || !drafts.remarks.is_empty());
    }
}
