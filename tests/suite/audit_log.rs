//! The log of a running gateway: written ahead, bounded, and safe to read.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;

use crate::lab::{Gateway, Lab, Ran, eventually};

fn statuses(lab: &Lab) -> Vec<String> {
    let reports = lab.cli("log verify --state-dir state --json").ok().rows();
    reports.iter().map(|report| report["status"].as_str().unwrap().into()).collect()
}

#[test]
fn an_exchange_has_a_decision_and_a_closing_event() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", "methods = ['GET']"));
    gateway.curl("https://a.test:PORT/docs?token=SECRET -H X-Note:SECRET").ok();
    let decision = lab.event(json!({
        "v": 1, "event": "request", "verdict": "allow", "agent": "127.0.0.1", "client": "127.0.0.1", "profile": "default",
        "host": "a.test", "port": lab.origin.port, "method": "GET", "path": "/docs",
        "rule": lab.at("a.test:PORT GET"), "source": "allow.toml:1", "owner": "lab",
    }));
    let done =
        lab.event(json!({"event": "done", "id": decision["id"], "status": 200, "address": "127.0.0.1"}));
    assert!(done["seq"].as_u64() > decision["seq"].as_u64() && done["ms"].is_u64());
    assert!(["node", "stream", "time", "hash", "policy"].iter().all(|field| decision[field].is_string()));
    assert!(!lab.cli("log show --state-dir state --json").out.contains("SECRET"));
}

#[test]
fn a_kill_under_load_loses_no_request_that_left() {
    let lab = Lab::new();
    for round in 1..=3 {
        let gateway = lab.serve(&lab.allow("a.test", ""));
        let streams: Vec<_> = (0..8).map(|_| gateway.send("")).collect();
        std::thread::scope(|scope| {
            for (client, mut stream) in streams.into_iter().enumerate() {
                let url = lab.at(&format!("http://a.test:PORT/{round}/{client}"));
                scope.spawn(move || {
                    (0..5000).try_for_each(|number| {
                        stream.write_all(format!("GET {url}/{number} HTTP/1.1\r\n\r\n").as_bytes()).ok()?;
                        stream.read(&mut [0; 1024]).ok().filter(|size| *size > 0).map(drop)
                    })
                });
            }
            let before = lab.origin.seen().len();
            eventually(|| lab.origin.seen().len() > before + 200);
            drop(gateway);
        });
    }
    lab.serve("").stop();
    let logged = lab.events(json!({"event": "request", "verdict": "allow"}));
    let logged: std::collections::HashSet<_> =
        logged.iter().map(|event| event["path"].as_str().unwrap()).collect();
    assert!(lab.origin.targets().iter().all(|target| logged.contains(target.as_str())));
    assert_eq!(statuses(&lab), ["recovered", "recovered", "recovered", "sealed"]);
    lab.cli("log verify --state-dir state --sealed").fails(1, "3 of 4 streams");
}

#[test]
fn nothing_leaves_while_the_log_cannot_be_written() {
    let lab = Lab::new();
    let gateway = lab.serve(&(lab.allow("a.test", "") + &lab.allow("c.test", "mode = 'tcp'")));
    let limit_files_to = |size| {
        let limit = Rlimit { current: size, maximum: None };
        prlimit(Some(Pid::from_child(&gateway.process)), Resource::Fsize, limit).unwrap();
    };
    lab.event(json!({"event": "policy"}));
    // Room for part of a line, as on a disk that is filling up.
    limit_files_to(Some(lab.cli("log show --state-dir state --json").out.len() as u64 + 50));
    for url in ["http://a.test:PORT/", "https://a.test:PORT/", "https://c.test:PORT/"] {
        gateway.curl(url).is(503, "audit_unavailable");
    }
    gateway.curl("http://b.test/").refused("host_not_allowed");
    assert_eq!(gateway.admin("/readyz").status, 503);
    lab.assert_nothing_left();
    assert_eq!(lab.names.asked(), [""; 0]);

    limit_files_to(None);
    eventually(|| gateway.curl("http://a.test:PORT/").status == 200);
    gateway.stop();
    lab.event(json!({"event": "done", "reason": "audit_unavailable"}));
    lab.event(json!({"host": "b.test", "verdict": "deny"}));
    assert_eq!(statuses(&lab), ["sealed"]);
}

#[test]
fn a_deleted_log_is_begun_again_and_shows_its_gap() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    // As on a full disk, the old file takes no more, and only a new one will do.
    gateway.raw(&"GET http://b.test/ HTTP/1.1\r\n\r\n".repeat(50));
    let limit = Rlimit { current: Some(20_000), maximum: None };
    prlimit(Some(Pid::from_child(&gateway.process)), Resource::Fsize, limit).unwrap();
    gateway.curl("http://a.test:PORT/").is(503, "audit_unavailable");
    std::fs::remove_dir_all(lab.path("state/audit")).unwrap();
    eventually(|| lab.path("state/audit").exists());
    eventually(|| gateway.curl("http://a.test:PORT/after").status == 200);
    lab.event(json!({"path": "/after"}));
    lab.cli("log verify --state-dir state").fails(1, "removed");
}

#[test]
fn rotation_and_retention_bound_a_log_that_still_verifies() {
    let lab = Lab::new();
    lab.write("egressd.toml", "[audit]\nmax_size = '40KiB'");
    let gateway =
        Gateway::start(&lab, &format!("--config egressd.toml {}", lab.flags(&lab.allow("a.test", ""))));
    gateway.curl("http://a.test:PORT/oldest").ok();
    eventually(|| {
        gateway.raw(&"GET http://a.test:PORT/ HTTP/1.1\r\n\r\n".repeat(2));
        lab.cli("log verify --state-dir state").ok();
        lab.events(json!({"path": "/oldest"})).is_empty()
    });
    gateway.curl("http://a.test:PORT/newest").ok();
    gateway.stop();
    lab.event(json!({"path": "/newest"}));
    assert!(lab.event(json!({"event": "admin"}))["detail"].as_str().unwrap().contains("retention removed"));
    assert_eq!(statuses(&lab), ["sealed"]);
}

#[test]
fn a_flood_of_denials_is_counted_and_hides_no_other_agent() {
    let lab = Lab::new();
    let gateway = lab.serve("");
    for batch in 0..30 {
        let requests = (0..100).map(|number| format!("GET http://h{batch}-{number}.test/ HTTP/1.1\r\n\r\n"));
        assert_eq!(gateway.raw(&requests.collect::<String>()).matches("HTTP/1.1 403").count(), 100);
    }
    gateway.curl("--interface 127.0.0.2 http://b.test/seen").refused("host_not_allowed");
    gateway.stop();
    let denials = lab.events(json!({"verdict": "deny", "agent": "127.0.0.1"}));
    assert_eq!(denials.iter().map(|event| event["count"].as_u64().unwrap_or(1)).sum::<u64>(), 3000);
    assert!(denials.len() < 1000);
    lab.event(json!({"agent": "127.0.0.2", "path": "/seen"}));
}

#[test]
fn show_filters_follows_and_keeps_an_agents_text_inert() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    gateway
        .ask("GET http://b.test/\u{9b}2J\u{202e}\u{2028}%1b\"} HTTP/1.1\r\n\r\n")
        .refused("host_not_allowed");
    gateway.ask(&format!("GET http://a.test:PORT/{} HTTP/1.1\r\n\r\n", "x".repeat(5000))).ok();
    assert_eq!(lab.event(json!({"event": "done"}))["path"].as_str().unwrap().len(), 1027);

    let show = |filters: &str| lab.cli(&format!("log show --state-dir state {filters}")).ok().out;
    let denied = show("--verdict deny");
    assert!(denied.is_ascii() && denied.lines().count() == 1, "{denied}");
    assert!(denied.contains("deny   request   127.0.0.1    GET b.test:80/%C2%9B2J"), "{denied}");
    let counts = [
        "--host A.Test.",
        "--agent 127.0.0.1 --since 1h",
        "--agent other",
        "--until 1h",
        "--since 2999-01-01",
        "--run 1",
    ];
    assert_eq!(counts.map(|filters| show(filters).lines().count()), [3, 4, 0, 0, 0, 0]);

    let mut follower = lab
        .egressd("log show --state-dir state --follow --verdict deny")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("b.test"));
    gateway.curl("http://later.test/");
    assert!(lines.next().unwrap().unwrap().contains("later.test"));
    follower.kill().unwrap();
    follower.wait().unwrap();
}

#[test]
fn verify_takes_a_key_and_checkpoints_that_were_kept_elsewhere() {
    let (lab, other) = (Lab::new(), Lab::new());
    lab.cli("log verify --state-dir state").fails(1, "audit.pub");
    let gateway = lab.serve("");
    gateway.curl("http://b.test/");
    lab.event(json!({"event": "checkpoint", "kind": "periodic"}));
    assert_eq!(statuses(&lab), ["open"]);
    gateway.stop();
    other.serve("").stop();
    lab.write("foreign.pub", other.read("state/keys/audit.pub"));
    lab.cli("log verify --state-dir state --key foreign.pub").fails(1, "not signed with the key");

    lab.write("kept.json", format!("{:#}", lab.event(json!({"kind": "seal"}))));
    lab.cli("log verify --state-dir state --checkpoint kept.json").ok();
    Ran::of(lab.program("sh").args(["-c", "sed -i '$d' state/audit/*.jsonl"])).ok();
    lab.cli("log verify --state-dir state").fails(1, "unproven");
    lab.cli("log verify --state-dir state --checkpoint kept.json").fails(1, "cut short");
}

#[test]
fn no_log_is_written_with_a_key_that_would_not_verify() {
    let (lab, other) = (Lab::new(), Lab::new());
    [&lab, &other].into_iter().for_each(|lab| drop(lab.cli("run --state-dir state -- true").ok()));
    let (key, path) = (lab.read("state/keys/audit.key"), lab.path("state/keys/audit.key"));
    let assert_refused = || {
        for command in [
            "serve --listen 127.0.0.1:0 --dns-listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --state-dir state",
            "run --state-dir state -- true",
        ] {
            let ran = lab.cli(command);
            assert!(ran.code != 0 && ran.err.contains("not the key of audit.pub"), "{ran:#?}");
        }
    };
    std::fs::remove_file(&path).unwrap();
    assert_refused();
    assert!(!path.exists());
    lab.write("state/keys/audit.key", other.read("state/keys/audit.key"));
    assert_refused();
    lab.write("state/keys/audit.key", key);
    lab.cli("run --state-dir state -- true").ok();
    assert_eq!(lab.cli("log verify --state-dir state --sealed --json").ok().rows().len(), 2);
}
