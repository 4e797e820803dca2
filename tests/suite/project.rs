//! Promises that the repository makes about itself.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::lab::{Gateway, Lab, Ran};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files_under(folder: &str) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![Path::new(ROOT).join(folder)]);
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => files.push(path),
        }
    }
    files
}

#[test]
fn what_version_1_stored_still_opens() {
    let lab = Lab::new();
    Ran::of(lab.program("cp").args(["-r", &format!("{ROOT}/tests/fixtures/v1/."), "."])).ok();
    let reports = lab.cli("log verify --state-dir state --json").ok().rows();
    assert_eq!(reports.iter().map(|report| &report["status"]).collect::<Vec<_>>(), ["unproven", "sealed"]);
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
}

#[test]
fn run_records_of_version_1_still_open() {
    let lab = Lab::new();
    let state = format!("--state-dir {ROOT}/tests/fixtures/v1/runs-state");
    let records = lab.cli(&format!("runs list --json {state}")).ok().rows();
    assert_eq!(records.iter().map(|record| &record["outcome"]).collect::<Vec<_>>(), ["exited", "stopped"]);
    let path = files_under("tests/fixtures/v1/runs-state/runs")
        .into_iter()
        .find(|path| path.extension().unwrap() == "json");
    let stored: serde_json::Value = serde_json::from_slice(&fs::read(path.unwrap()).unwrap()).unwrap();
    stored
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(records[0][name], *value, "{name}"));

    let shown = lab.cli(&format!("runs show {} {state}", records[0]["id"].as_str().unwrap())).ok();
    assert!(shown.out.contains("| print(") && shown.err.is_empty(), "{shown:#?}");
    lab.cli(&format!("log verify {state}")).ok();
}

#[test]
fn payloads_answers_logins_and_cursors_of_version_1_still_hold() {
    let lab = Lab::new();
    Ran::of(lab.program("cp").args(["-r", &format!("{ROOT}/tests/fixtures/v1/oversight/."), "."])).ok();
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
    Ran::of(lab.program("cp").args(["-r", &format!("{ROOT}/tests/fixtures/v1/keys-state"), "state"])).ok();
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
fn the_examples_in_the_manual_are_valid() {
    let lab = Lab::new();
    lab.write("allowlists/example.toml", include_str!("../../allowlists/example.toml"));
    lab.write("social.txt", "social.example.com");
    let pages = files_under("docs")
        .into_iter()
        .chain(files_under("README.md"))
        .filter(|page| page.extension().is_some_and(|extension| extension == "md"))
        .map(|page| fs::read_to_string(page).unwrap());
    let text: String = pages.collect();
    let examples: Vec<_> =
        text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        lab.write("example.toml", example);
        let flag = if example.contains("reason =") { "--allowlist" } else { "--config" };
        assert_eq!(lab.cli(&format!("check {flag} example.toml")).ok().err, "", "{example}");
    }
}

#[test]
fn modules_import_only_from_rows_below_their_own() {
    let table =
        include_str!("../../docs/architecture.md").lines().map(|line| line.split('|').collect::<Vec<_>>());
    let rows: Vec<(u8, &str)> =
        table.filter_map(|cells| Some((cells.get(1)?.trim().parse().ok()?, cells[2]))).collect();
    let row = |module: &str| {
        rows.iter().find(|(_, modules)| modules.contains(&format!("`{module}`"))).map(|(row, _)| *row)
    };

    for path in
        files_under("src").iter().filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
    {
        let name = path.strip_prefix(ROOT).unwrap().to_str().unwrap();
        let [_, module, _, ..] = name.split('/').collect::<Vec<_>>()[..] else { continue };
        if name.contains("/tests") {
            continue;
        }
        let own = row(module).unwrap_or_else(|| panic!("{module} is not in the architecture note"));
        let source = fs::read_to_string(path).unwrap();
        for import in source.split("#[cfg(test)]\nmod tests {").next().unwrap().split("crate::").skip(1) {
            let targets = import
                .strip_prefix('{')
                .map_or(import.split([':', ';']).next(), |list| list.split('}').next());
            for target in targets.unwrap().split(", ").filter(|target| *target != module) {
                assert!(row(target).is_some_and(|row| row < own), "{name} imports {target}");
            }
        }
    }
}
