//! `check`, `explain` and `env`, and where the config comes from.

use serde_json::json;

use crate::lab::{BINARY, Lab, Ran};

#[test]
fn check_exits_1_and_points_at_each_error() {
    let lab = Lab::new();
    lab.write("good.toml", lab.allow("a.test", "") + &lab.allow("old.test", "expires = 2001-01-01"));
    let good = lab.cli("check --allowlist good.toml").ok();
    assert!(good.out.contains("2 entries") && good.err.contains("good.toml:8: warning: expires"), "{good:?}");

    lab.write("bad.toml", "[[allow]]\nhost = 'a.test'\nreason = 'r'\nprots = [1]\n");
    let bad = lab.cli("check --allowlist bad.toml --json").fails(1, "bad.toml:4: error: prots");
    let places: Vec<_> = bad.rows().iter().map(|row| json!([row["file"], row["line"], row["key"]])).collect();
    assert_eq!(places, [json!(["bad.toml", 1, "owner"]), json!(["bad.toml", 4, "prots"])]);
    assert!(!lab.path("home/.local").exists(), "check makes no state");
}

#[test]
fn explain_gives_the_gateways_verdict_without_the_network() {
    let lab = Lab::new();
    let entries = [
        lab.allow("a.test", "methods = ['GET']; paths = ['/pub/**']"),
        lab.allow("c.test", "mode = 'tunnel'"),
        lab.allow("127.0.0.1", "addresses = []"),
    ];
    let flags = lab.flags(&entries.concat());
    let requests = "GET https://A.test:PORT/pub/x?q=1, POST https://a.test:PORT/pub/x, GET http://a.test:PORT/pub/../x, \
        GET https://a.test/, GET https://b.test:PORT/, TRACE https://c.test:PORT/, TRACE http://c.test:PORT/, \
        GET http://127.0.0.1:PORT/, GET https://dns.google/";
    let explained: Vec<_> = requests
        .split(", ")
        .map(|request| lab.cli(&format!("explain {flags} --json --method {request}")))
        .collect();
    lab.assert_nothing_left();
    assert_eq!(lab.names.asked(), [""; 0]);

    let gateway = lab.serve(&entries.concat());
    for (request, explained) in requests.split(", ").zip(explained) {
        let reply = gateway.curl(&format!("-X {request}"));
        assert_eq!(explained.rows()[0]["reason"].as_str(), reply.header("egressd-reason"), "{request}");
        assert_eq!(explained.code, i32::from(reply.status != 200), "{request}");
    }
    let text = lab.cli(&format!("explain {flags} a.test:PORT/pub/x")).ok().out;
    assert!(
        ["allowed", "allow.toml:1", "lab", "live traffic"].iter().all(|words| text.contains(words)),
        "{text}"
    );
    lab.cli(&format!("explain {flags} http://127.1/")).fails(1, "bad_request");
}

#[test]
fn env_points_a_real_client_at_the_running_gateway() {
    let lab = Lab::new();
    let gateway = lab.serve(&(lab.allow("a.test", "") + &lab.allow("c.test", "mode = 'tunnel'")));
    let script =
        "eval \"$($0 env --state-dir state)\" && cd / && curl -fsS https://a.test:PORT/ https://c.test:PORT/";
    assert_eq!(Ran::of(lab.program("sh").args(["-c", &lab.at(script), BINARY])).ok().out, "okok");

    let variables = lab.cli("env --state-dir state --json").ok().rows().remove(0);
    assert_eq!(variables["https_proxy"], format!("http://{}", gateway.proxy));
    assert_eq!(variables["NO_PROXY"], "localhost,127.0.0.1,::1");
    drop(gateway);
    assert!(lab.cli("env --state-dir state").ok().err.contains("no gateway is running"));
}

#[test]
fn the_config_is_never_taken_from_the_working_directory() {
    let lab = Lab::new();
    lab.write("egressd.toml", "allow = ['planted.test']");
    lab.write("egressd/egressd.toml", "allow = ['planted.test']");
    Ran::of(lab.egressd("explain planted.test").env("XDG_CONFIG_HOME", ".")).fails(1, "host_not_allowed");
    Ran::of(lab.egressd("explain planted.test").env("EGRESSD_CONFIG", lab.path("egressd.toml"))).ok();

    lab.write("home/.config/egressd/egressd.toml", "[profiles.triage]\nallowlists = ['lists/a.toml']");
    lab.write("home/.config/egressd/lists/a.toml", lab.allow("a.test", ""));
    lab.cli("explain a.test:PORT --profile triage").ok();
    lab.cli("explain b.test --profile triage --allow b.test").ok();
    lab.write("deny.toml", "[[deny]]\nhost = 'a.test'\nreason = 'test'");
    lab.cli("explain a.test:PORT --profile triage --allowlist deny.toml").fails(1, "host_denied");
    lab.cli("explain a.test:PORT").fails(1, "choose a profile");
    lab.cli("explain a.test:PORT --profile other").fails(1, "there is triage");
}
