//! Deny entries with `quiet = true`.

use serde_json::json;

use crate::lab::{Lab, Rig, Runtime};

fn quiet_deny(keys: &str) -> String {
    format!("[[deny]]\nreason = 'Telemetry'\nquiet = true\n{}\n", keys.replace("; ", "\n"))
}

/// Prints the status of the request itself, which is 000 if the tunnel was refused.
fn status_of(url: &str) -> String {
    format!("curl -so /dev/null -w '%{{http_code}} ' {url} || true;")
}

#[test]
fn a_quietly_denied_request_gets_a_final_403_on_every_front_door() {
    let lab = Lab::new();
    let gateway = lab.serve(&(lab.allow("a.test", "ports = [80, 443]") + &quiet_deny("host = 'a.test'")));
    let socks = format!("--proxy socks5h://{}", gateway.proxy);
    for options in ["--http1.1", "--http2", &socks] {
        gateway.curl(&format!("{options} -d x https://a.test/events")).refused("host_denied");
    }
    gateway.curl("--proxytunnel http://a.test/events").refused("host_denied");
    gateway.curl("http://a.test/events").refused("host_denied");

    let requests =
        lab.events(json!({"event": "request", "verdict": "deny", "quiet": true, "path": "/events"}));
    assert_eq!(requests.len(), 5);
    assert_eq!(lab.events(json!({"verdict": "allow"})).len(), 0);
    assert_eq!(lab.names.asked(), Vec::<String>::new());
    lab.assert_nothing_left();
}

#[test]
fn quiet_refusals_raise_no_alert_and_give_no_advice() {
    let rig = Rig::new(Runtime::Bwrap);
    let script = format!("for n in $(seq 30); do {} done", status_of("https://b.test/"));

    rig.write("allow.toml", quiet_deny("host = 'b.test'"));
    let ran = rig.run("", &script).ok();
    assert_eq!((&*ran.out, &*ran.err), (&*"403 ".repeat(30), ""));
    assert_eq!(rig.events(json!({"event": "alert"})).len(), 0);
    assert_eq!(rig.cli("learn --state-dir state").ok().err.matches("b.test").count(), 0);

    rig.write("allow.toml", quiet_deny("host = 'b.test'").replace("true", "false"));
    assert!(rig.run("", &script).ok().err.contains("host_denied"));
    rig.event(json!({"alert": "repeated_blocks"}));
}

#[test]
fn a_quiet_deny_with_paths_leaves_the_rest_of_an_allowed_host_alone() {
    let lab = Lab::new();
    let gateway =
        lab.serve(&(lab.allow("a.test", "") + &quiet_deny("host = 'a.test'; paths = ['/events/**']")));
    for path in ["/events/batch", "/EVENTS/batch", "//events/batch", "/%65vents/batch"] {
        gateway.curl(&format!("https://a.test:PORT{path}")).refused("host_denied");
    }
    gateway.curl("https://a.test:PORT/x/../events/batch").refused("path_not_allowed");
    lab.assert_nothing_left();

    gateway.curl("https://a.test:PORT/other");
    assert_eq!(lab.origin.targets(), ["/other"]);
}

#[test]
fn another_path_of_an_unlisted_host_is_refused_loudly() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", quiet_deny("host = 'b.test'; paths = ['/update']"));
    assert_eq!(rig.run("", &status_of("https://b.test/update")).ok().err, "");

    let ran = rig.run("", &status_of("https://b.test/upload")).ok();
    assert!(ran.out == "403 " && ran.err.contains("GET b.test/upload"), "{ran:?}");
    assert_eq!(rig.event(json!({"path": "/upload", "reason": "host_not_allowed"}))["quiet"], json!(null));
}

#[test]
fn a_quiet_deny_does_not_silence_a_loud_one() {
    let lab = Lab::new();
    let loud = "[[deny]]\nreason = 'Forbidden'\nhost = 'b.test'\n";
    let gateway = lab.serve(&(quiet_deny("host = 'logs.b.test'") + loud));
    gateway.ask("CONNECT logs.b.test:443 HTTP/1.1\r\n\r\n").refused("host_denied");
    assert_eq!(lab.event(json!({"host": "logs.b.test"}))["quiet"], json!(null));
}

#[test]
fn paths_on_a_deny_that_cannot_hold_are_reported() {
    let lab = Lab::new();
    let deny = quiet_deny("host = 'a.test'; paths = ['/events']");
    lab.write("loud.toml", deny.replace("true", "false"));
    lab.cli("check --allowlist loud.toml").fails(1, "needs `host` and quiet = true");

    lab.write("tunnel.toml", lab.allow("a.test", "mode = 'tunnel'") + &deny);
    assert!(lab.cli("check --allowlist tunnel.toml").ok().err.contains("do not hold"));
}
