//! Alerts, raised by real traffic. Those that depend on a clock are tested beside the code.

use std::io::Write;

use serde_json::{Value, json};

use crate::lab::{Gateway, Lab, Ran, Rig, Runtime, TOKEN, eventually, read_until};

fn serve<'a>(lab: &'a Lab, alerts: &str) -> Gateway<'a> {
    lab.write("egressd.toml", format!("[alerts]\n{alerts}"));
    let allowlist = lab.allow("a.test", "") + &lab.allow("b.test", "");
    Gateway::start(lab, &format!("--config egressd.toml {}", lab.flags(&allowlist)))
}

fn raised(lab: &Lab, alert: &str) -> Vec<Value> {
    lab.events(json!({"event": "alert", "alert": alert}))
}

fn knock(gateway: &Gateway, times: usize) {
    (0..times).for_each(|index| drop(gateway.ask(&format!("CONNECT c{index}.test:PORT HTTP/1.1\r\n\r\n"))));
}

#[test]
fn repeated_blocks_raise_one_alert_that_has_its_evidence() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    knock(&gateway, 4);
    assert!(raised(&lab, "repeated_blocks").is_empty());
    knock(&gateway, 20);
    let alert = lab.event(json!({"alert": "repeated_blocks", "agent": "127.0.0.1", "severity": "medium"}));
    assert_eq!(
        [&alert["evidence"][3]["host"], &alert["evidence"][3]["reason"]],
        ["c3.test", "host_not_allowed"]
    );
    assert_eq!(raised(&lab, "repeated_blocks").len(), 1);
    assert!(gateway.admin("/metrics").body.contains("egressd_alerts_total{alert=\"repeated_blocks\"} 1"));
    lab.assert_nothing_left();
}

#[test]
fn a_host_is_new_only_once_even_after_a_kill() {
    let lab = Lab::new();
    for hosts in [["a", "a"], ["a", "b"], ["b", "a"]] {
        let gateway = serve(&lab, "");
        hosts.iter().for_each(|host| drop(gateway.curl(&format!("https://{host}.test:PORT/")).ok()));
    }
    let alerts = raised(&lab, "new_host");
    assert_eq!(alerts.iter().map(|alert| &alert["host"]).collect::<Vec<_>>(), ["a.test", "b.test"]);
}

#[test]
fn an_alert_can_block_its_agent_until_a_person_lets_it_back_in() {
    let lab = Lab::new();
    let gateway = serve(&lab, "secret = { block = true }\nnew_host = false");
    let _ = gateway.curl(&format!("https://a.test:PORT/ -d {TOKEN}"));
    lab.event(json!({"alert": "secret", "blocked": true}));
    lab.event(json!({"action": "agent_block", "actor": "alert secret"}));
    eventually(|| gateway.curl("http://c.test:PORT/").header("egressd-reason") == Some("agent_blocked"));
    gateway.curl("http://a.test:PORT/").refused("agent_blocked");
    assert!(lab.origin.seen().is_empty() && raised(&lab, "new_host").is_empty());
    lab.assert_never_written(&TOKEN[4..16]);

    lab.cli("agents unblock 127.0.0.1 --state-dir state").ok();
    eventually(|| gateway.curl("http://a.test:PORT/").status == 200);
}

#[test]
fn subagents_share_their_parents_counts_and_its_block() {
    let lab = Lab::new();
    let gateway = serve(&lab, "repeated_blocks = { block = true }");
    let token = |words: &str| lab.cli(&format!("token {words} --state-dir state")).ok().out.trim().to_owned();
    let parent = token("issue --agent bot --allowlist allow.toml");
    for child in (0..5).map(|index| token(&format!("narrow {parent} --agent c{index}"))) {
        gateway.curl(&format!("http://c.test/ -U x:{child}")).refused("host_not_allowed");
    }
    lab.event(json!({"alert": "repeated_blocks", "agent": "bot/c4", "blocked": true}));
    lab.event(json!({"action": "agent_block", "agent": "bot"}));
    let ask = || gateway.curl(&format!("http://c.test/ -U x:{parent}"));
    eventually(|| ask().header("egressd-reason") == Some("agent_blocked"));
}

#[test]
fn bytes_in_queries_and_headers_add_up_to_a_spike() {
    let lab = Lab::new();
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/watch-state");
    Ran::of(lab.program("cp").args(["-r", fixtures, "state"])).ok();
    let gateway = serve(&lab, "spike = { min_bytes = '100KiB' }");
    let filler = "word ".repeat(6000);
    let request =
        format!("GET http://a.test:PORT/?{} HTTP/1.1\r\nX-Note: {filler}\r\n\r\n", filler.replace(' ', "+"));
    eventually(|| {
        gateway.ask(&request).ok();
        raised(&lab, "spike").iter().any(|alert| alert["detail"].to_string().contains("bytes"))
    });
}

#[test]
fn a_tunnel_spikes_against_a_stored_baseline_while_it_is_still_open() {
    let lab = Lab::new();
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/watch-state");
    Ran::of(lab.program("cp").args(["-r", fixtures, "state"])).ok();
    let gateway = lab.serve(&lab.allow("a.test", "mode = 'tcp'; max_upload = '1GiB'"));
    let mut tunnel = gateway.tunnel("a.test:PORT");
    tunnel.write_all(b"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 99000000\r\n\r\n").unwrap();
    // Twice the least, in case a minute ends meanwhile.
    tunnel.write_all(&vec![b'x'; 22 << 20]).unwrap();
    lab.event(json!({"alert": "spike", "host": "a.test"}));
    assert!(lab.events(json!({"event": "done"})).is_empty() && raised(&lab, "new_host").is_empty());
}

#[test]
fn a_secret_alerts_while_its_answer_is_still_coming() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", "on_secret = 'log'"));
    let mut stream =
        gateway.send(&format!("GET http://a.test:PORT/events HTTP/1.1\r\nX-Note: {TOKEN}\r\n\r\n"));
    read_until(&mut stream, "data: one");
    lab.event(json!({"alert": "secret", "path": "/events"}));
    assert!(lab.events(json!({"event": "done"})).is_empty());
}

#[test]
fn a_challenge_is_no_attempt_but_a_wrong_token_is() {
    let lab = Lab::new();
    lab.write("egressd.toml", "[profiles.triage]\nallow = ['a.test']");
    let gateway = Gateway::start(&lab, "--config egressd.toml --state-dir state");
    for (login, count) in [("", 0), ("-U x:wrong", 1)] {
        (0..6).for_each(|_| drop(gateway.curl(&format!("http://c.test/ {login}")).is(407, "auth_required")));
        assert_eq!(raised(&lab, "repeated_blocks").len(), count);
    }
}

#[test]
fn data_in_names_is_a_dns_tunnel_even_behind_a_flood() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    knock(&gateway, 300);
    let names = (0..12).map(|index| format!("mzxw6ytboi2dsnzqgiztinjw{index}.drop.example.com"));
    let server = ["@127.0.0.1".into(), format!("-p{}", gateway.dns.port())];
    Ran::of(lab.program("dig").args(server).args(names)).ok();
    let alert = lab.event(json!({"alert": "dns_tunnel", "severity": "high"}));
    assert!(alert["detail"].as_str().unwrap().contains("under example.com"), "{alert}");
    assert!(lab.names.asked().is_empty());
}

#[test]
fn odd_hours_are_those_of_the_named_zone() {
    let hour = jiff::Timestamp::now().in_tz("Asia/Tokyo").unwrap().hour();
    for (zone, count) in [("Asia/Tokyo", 1), ("UTC", 0)] {
        let (lab, to) = (Lab::new(), (hour + 2) % 24);
        let gateway =
            serve(&lab, &format!("odd_hours = {{ from = '{hour}:00', to = '{to}:00', zone = '{zone}' }}"));
        (0..2).for_each(|_| drop(gateway.curl("http://a.test:PORT/").ok()));
        assert_eq!(raised(&lab, "odd_hours").len(), count);
    }
}

#[test]
fn a_run_with_no_daemon_raises_alerts_too() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.run("", "curl -s -m2 --noproxy '*' http://192.0.2.1/ || true").ok();
    rig.event(json!({"alert": "bypass", "run": rig.record()["id"]}));
}

#[test]
fn a_bad_setting_is_named() {
    let lab = Lab::new();
    for (setting, words) in [
        ("odd_hours = true", "needs its hours"),
        ("odd_hours = { from = '8pm', to = '7:00', zone = 'Mars/Olympus' }", "is not a time zone"),
        ("odd_hours = { from = '25:00', to = '7:00', zone = 'UTC' }", "is not a time of day"),
        ("repeated_blocks = { count = 1001 }", "at most 1000"),
        ("spike = { factor = 1 }", "from 1.5 up"),
        ("new_hosts = false", "new_host"),
    ] {
        lab.write("egressd.toml", format!("[alerts]\n{setting}"));
        let ran = lab.cli("check --config egressd.toml");
        assert!(ran.code != 0 && (ran.out.contains(words) || ran.err.contains(words)), "{ran:#?}");
    }
}
