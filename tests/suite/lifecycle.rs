//! Start, reload and stop.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{self, Gateway, Lab, Ran, eventually, read_all, read_until};

fn open_stream(gateway: &Gateway, host: &str) -> TcpStream {
    let mut stream = gateway.send(&format!("GET http://{host}:PORT/events HTTP/1.0\r\n\r\n"));
    read_until(&mut stream, "data: one\n\n");
    stream
}

#[test]
fn the_line_that_serve_prints_works() {
    let lab = Lab::new();
    let flags = format!("--allow a.test:PORT --allow-address 127.0.0.1 {}", lab.upstream_flags());
    let _gateway = Gateway::start(&lab, &flags);
    let greeting = lab.read("serve.err");
    assert_eq!(Ran::of(lab.program("sh").args(["-c", greeting.lines().last().unwrap()])).ok().out, "ok");
    assert!(lab.event(json!({"event": "request", "source": "--allow"}))["owner"].is_string());
}

#[test]
fn serve_refuses_to_start_on_what_it_cannot_use() {
    let lab = Lab::new();
    lab.cli("serve --allowlist gone.toml --state-dir other").fails(1, "gone.toml");
    lab.cli("serve --upstream-ca gone.pem --state-dir other").fails(1, "gone.pem");
    lab.cli("serve --listen nowhere").fails(2, "127.0.0.1:3128");
    let gateway = lab.serve("");
    lab.cli(&format!("serve --state-dir other --listen {}", gateway.proxy))
        .fails(1, "another address with --listen");
    lab.cli("serve --state-dir state").fails(1, "another `egressd serve`");
    gateway.curl("http://a.test:PORT/").refused("host_not_allowed");
}

#[test]
fn a_changed_file_reloads_and_a_bad_one_keeps_the_old_policy() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let is_stale = || gateway.admin("/metrics").body.contains("egressd_policy_stale 1");
    lab.write("allow.toml", lab.allow("b.test", "") + "[[deny]]\nlist = 'denied.txt'\nreason = 'test'");
    eventually(is_stale);
    gateway.curl("http://a.test:PORT/").ok();
    assert!(
        lab.event(json!({"event": "policy", "verdict": "error"}))["detail"]
            .as_str()
            .unwrap()
            .contains("denied.txt")
    );
    assert!(lab.read("serve.err").contains("keeping the old policy"));

    lab.write("denied.txt", "c.test");
    eventually(|| !is_stale() && gateway.curl("http://b.test:PORT/").status == 200);
    gateway.curl("http://a.test:PORT/").refused("host_not_allowed");
    lab.write("denied.txt", "b.test");
    eventually(|| gateway.curl("http://b.test:PORT/").status == 403);
    let loads = lab.events(json!({"event": "policy", "verdict": null}));
    assert_ne!(loads[0]["policy"], loads[1]["policy"]);
}

#[test]
fn a_reload_closes_what_is_no_longer_allowed_and_nothing_else() {
    let lab = Lab::new();
    let kept = lab.allow("a.test", "");
    let doomed = [lab.allow("b.test", ""), lab.allow("c.test", "mode = 'tunnel'"), lab.allow("h1.test", "")];
    let gateway = lab.serve(&(kept.clone() + &doomed.concat()));
    let [mut staying, mut removed, mut narrowed] =
        ["a.test", "b.test", "h1.test"].map(|host| open_stream(&gateway, host));
    let mut tunnels = ["b.test", "c.test"].map(|host| {
        let mut tls = gateway.tls(host);
        write!(tls, "GET /events HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
        read_until(&mut tls, "data: one\n\n\r\n");
        tls
    });

    gateway
        .reload(&(kept + &lab.allow("c.test", "mode = 'inspect'") + &lab.allow("h1.test", "addresses = []")));
    assert!(!read_all(&mut removed).1 && !read_all(&mut narrowed).1);
    assert!(tunnels.iter_mut().all(|tls| !read_all(tls).1));
    lab.origin.finish_events();
    assert_eq!(read_all(&mut staying), ("data: two\n\n".into(), true));
    lab.event(
        json!({"event": "done", "host": "h1.test", "verdict": "deny", "reason": "address_not_allowed"}),
    );
}

#[test]
fn an_expiry_closes_an_open_stream() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let mut stream = open_stream(&gateway, "a.test");
    let soon = jiff::Timestamp::now() + std::time::Duration::from_secs(2);
    gateway.reload(&lab.allow("a.test", &format!("expires = {soon}")));
    assert!(!read_all(&mut stream).1);
    lab.event(json!({"event": "done", "path": "/events", "reason": "entry_expired"}));
}

#[test]
fn a_stop_lets_open_exchanges_finish_and_takes_no_new_ones() {
    let lab = Lab::new();
    let mut gateway = lab.serve(&lab.allow("a.test", ""));
    let (mut idle, mut stream) = (gateway.send(""), open_stream(&gateway, "a.test"));
    gateway.admin("/readyz").ok();
    lab::signal(&gateway.process, Signal::TERM);
    eventually(|| TcpStream::connect(gateway.proxy).is_err());
    assert_eq!((gateway.admin("/readyz").status, gateway.admin("/healthz").status), (503, 200));
    assert_eq!(read_all(&mut idle).0, "");

    lab.origin.finish_events();
    assert_eq!(read_all(&mut stream), ("data: two\n\n".into(), true));
    drop((idle, stream));
    assert_eq!(gateway.process.wait().unwrap().code(), Some(0));
    lab.cli("log verify --state-dir state --sealed").ok();
}

#[test]
fn a_second_signal_cuts_what_is_open_and_still_logs_it() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let mut stream = open_stream(&gateway, "a.test");
    lab::signal(&gateway.process, Signal::INT);
    gateway.stop();
    assert!(!read_all(&mut stream).1);
    lab.event(json!({"event": "done", "path": "/events"}));
    lab.cli("log verify --state-dir state --sealed").ok();
}

#[test]
fn metrics_count_decisions_and_name_no_host() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    gateway.curl("http://a.test:PORT/bytes?n=70 -d abc").ok();
    gateway.curl("https://b.test/").refused("host_not_allowed");
    lab.event(json!({"event": "done"}));
    let metrics = gateway.admin("/metrics").ok().body;
    for line in [
        r#"egressd_events_total{event="request",reason="",verdict="allow"} 1"#,
        r#"egressd_events_total{event="connect",reason="host_not_allowed",verdict="deny"} 1"#,
        r#"egressd_bytes_total{direction="in"} 70"#,
        r#"egressd_bytes_total{direction="out"} 3"#,
        "egressd_request_duration_seconds_count 1",
        "egressd_audit_writable 1",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in:\n{metrics}");
    }
    assert!(!metrics.contains(".test") && gateway.admin("/other").status == 404);
}
