//! What earlier versions stored. Tokens, baselines, grants and the store have such tests beside their others.

use std::fs::{self, File};

use serde_json::json;

use crate::lab::{Gateway, Lab, Ran, eventually};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1");

fn lab_with(folder: &str) -> Lab {
    let lab = Lab::new();
    Ran::of(lab.program("cp").args(["-r", &format!("{FIXTURES}/{folder}/."), "."])).ok();
    lab
}

#[test]
fn what_version_1_stored_still_opens() {
    let lab = lab_with("");
    let reports = lab.cli("log verify --state-dir state --json").ok().rows();
    assert_eq!(reports.iter().map(|report| &report["status"]).collect::<Vec<_>>(), ["recovered", "sealed"]);
    lab.event(json!({"event": "request", "verdict": "deny", "reason": "host_not_allowed", "host": "b.test"}));
    assert_eq!(lab.cli("log show --state-dir state").ok().err, "");

    let explained = lab
        .cli("explain --config egressd.toml --profile triage --json https://api.example.com/v1/tickets/7")
        .ok();
    assert_eq!(explained.rows()[0]["rule"], "api.example.com:443,8443 GET,POST /v1/tickets/**");
    lab.cli("explain --config egressd.toml --profile triage https://social.example.com/")
        .fails(1, "host_denied");
    let credentials = lab.cli("credentials list --config egressd-broker.toml --json").ok().rows();
    let kinds: Vec<_> = credentials.iter().map(|row| row["source"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["oauth2", "env", "github_app", "aws", "command"]);
    assert_eq!(lab.cli("check --config egressd-fleet.toml").ok().err, "");
}

#[test]
fn run_records_of_version_1_still_open() {
    let lab = Lab::new();
    let state = format!("--state-dir {FIXTURES}/runs-state");
    let records = lab.cli(&format!("runs list --json {state}")).ok().rows();
    assert_eq!(records.iter().map(|record| &record["outcome"]).collect::<Vec<_>>(), ["exited", "stopped"]);
    let path = format!("{FIXTURES}/runs-state/runs/2026-12-25/095156-912991-7f1b4a946aa6ff51.json");
    let stored: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    stored
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(records[0][name], *value, "{name}"));

    let shown = lab.cli(&format!("runs show {} {state}", records[0]["id"].as_str().unwrap())).ok();
    assert!(shown.out.contains("| print(") && shown.err.is_empty(), "{shown:#?}");
    // The second run's launcher was killed, and nothing was started after it.
    let reports = lab.cli(&format!("log verify --json {state}")).fails(1, "1 of 2").rows();
    assert_eq!(reports.iter().map(|report| &report["status"]).collect::<Vec<_>>(), ["sealed", "unproven"]);
}

#[test]
fn payloads_answers_logins_and_cursors_of_version_1_still_hold() {
    let lab = lab_with("oversight");
    let done = lab.event(json!({"event": "done", "reason": "secret_found"}));
    let payload = lab.cli(&format!("log payload {} --state-dir state", done["id"].as_str().unwrap())).ok();
    assert!(payload.out.contains("badge+**********"), "{payload:#?}");

    let gateway = Gateway::start(&lab, "--config egressd.toml --state-dir state");
    let login = gateway.admin(&format!("/api/v1/login --oauth2-bearer {}", lab.read("login.jwt"))).ok();
    assert_eq!(login.json()["role"], "reviewer");
    gateway.curl("http://a.test/send -d other").refused("review_denied");
    gateway.curl("http://a.test/send -d badge+EMP-123456").refused("secret_found");
    gateway.stop();
    let findings = &lab.event(json!({"event": "done", "reason": "secret_found"}))["findings"];
    assert_eq!(findings[0]["fingerprint"].as_str().unwrap(), done["findings"][0]["fingerprint"]);
    let delivered = lab.read("siem.jsonl");
    assert!(delivered.contains("secret_found") && !delivered.contains(done["hash"].as_str().unwrap()));
}

#[test]
fn keys_and_a_held_tool_call_of_version_1_still_hold() {
    let lab = Lab::new();
    Ran::of(lab.program("cp").args(["-r", &format!("{FIXTURES}/keys-state"), "state"])).ok();
    let keys =
        || ["ca.pem", "ca.key", "audit.pub", "audit.key"].map(|name| lab.read(&format!("state/keys/{name}")));
    let before = keys();
    let gateway = Gateway::start(&lab, &lab.flags(&lab.allow("a.test", "")));
    gateway.curl("https://a.test:PORT/ --cacert state/keys/ca.pem").ok();
    gateway.stop();
    lab.cli("log verify --state-dir state --sealed").ok();
    assert_eq!(keys(), before);
    let listed = lab.cli("review list --state-dir state").ok().err;
    assert!(listed.contains("close_ticket"), "{listed}");
}

#[test]
fn a_crashed_stream_of_version_1_is_taken_over_and_its_unnamed_sink_goes_on() {
    let lab = lab_with("crash");
    let mut serve = lab.egressd("serve --config egressd.toml --state-dir state");
    serve.args(["--listen", "--dns-listen", "--admin-listen"].map(|flag| format!("{flag}=127.0.0.1:0")));
    let gateway = Gateway::of(&lab, serve.stdout(File::create(lab.path("sent")).unwrap()));
    eventually(|| lab.read("sent").contains("moved a torn last line"));
    gateway.stop();
    let sent = lab.read("sent");
    let hosts = ["delivered", "undelivered", "torn"];
    assert_eq!(hosts.map(|host| sent.contains(&format!("\"{host}.test"))), [false, true, false]);
    let reports = lab.cli("log verify --state-dir state --json").ok().rows();
    assert_eq!(reports.iter().map(|report| &report["status"]).collect::<Vec<_>>(), ["recovered", "sealed"]);
}

#[test]
fn a_gateway_of_version_1_that_still_runs_is_found() {
    let lab = lab_with("crash");
    let claim = File::open(lab.path("state/serve.json")).unwrap();
    claim.lock().unwrap();
    assert!(lab.cli("env --state-dir state").ok().out.contains("127.0.0.1:3130"));
}
