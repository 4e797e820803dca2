use std::time::Duration;

use super::*;
use crate::audit::Record;
use crate::config::Config;

const PIN: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

/// Grants of the server `s`, with `|` between them and `;` between keys.
fn grants(text: &str) -> String {
    let table =
        |keys: &str| format!("[[tool]]\nserver = 's'\nreason = 'why'\n{}\n", keys.replace("; ", "\n"));
    text.split(" | ").filter(|keys| !keys.is_empty()).map(table).collect()
}

fn config(settings: &str, entries: &[&str], granted: &str) -> Config {
    let settings = format!("allowlists = ['a.toml']\n{}", settings.replace("; ", "\n"));
    let (list, own) = (allowlist(entries) + &grants(granted), allowlist(&["host = 'far.test'"]));
    let files = [("egressd.toml", &settings), ("a.toml", &list), ("own.toml", &own)];
    testing::load(&files.map(|(name, text)| (name, text.as_bytes())))
        .unwrap_or_else(|problems| panic!("{problems}"))
}

fn granting(granted: &str) -> Policy {
    config("", &[], granted).policy
}

/// A refused call, with `more` laid over it.
pub fn call(name: &str, more: Value) -> Value {
    let mut event = json!({
        "time": now(), "event": "tool", "verdict": "deny", "reason": "tool_not_allowed", "profile": "default",
        "method": "tools/call", "server": "s", "tool": name, "arguments": {},
    });
    more.as_object().unwrap().iter().for_each(|(name, value)| event[name] = value.clone());
    event
}

fn passed(name: &str, mut more: Value) -> Value {
    (more["verdict"], more["reason"]) = (json!("allow"), Value::Null);
    call(name, more)
}

pub fn play_calls(events: &[Value], mut visit: impl FnMut(&Exchange)) {
    let mut traffic = Traffic::new(|exchange| visit(&exchange));
    events.iter().for_each(|event| traffic.add(Record::parse(event.to_string()).unwrap()));
    traffic.finish();
}

fn learnt(policy: &Policy, events: &[Value]) -> Drafts {
    let mut learner = Learner::new(policy, now());
    play_calls(events, |exchange| learner.add(exchange));
    learner.finish().unwrap()
}

/// These fields of each row.
fn columns(rows: impl serde::Serialize, names: &[&str]) -> Value {
    let row = |row: &Value| names.iter().map(|name| row[name].clone()).collect::<Value>();
    json!(rows).as_array().unwrap().iter().map(row).collect()
}

fn rows_of(config: &Config, kind: &str) -> Vec<Row> {
    let rows = matrix(config, config.policy.profile("default").unwrap(), now());
    rows.into_iter().filter(|row| row.kind == kind).collect()
}

#[test]
fn the_matrix_has_what_a_granted_server_is_given_and_no_value() {
    let settings = "tool_budget = 7; rate = '5/s'; [credentials.key]; source = { env = 'KEY' }; \
        [profiles.own]; allowlists = ['own.toml']; [mcp.other]; command = ['x']; mount = ['/other']; \
        [mcp.s]; command = ['x']; profile = 'own'; workspace = '/w'; mount = ['/cache:RW', '/lib']; \
        env = ['A=hunter2']; secret = ['TOKEN@far.test', 'B=hunter2']";
    let entries = ["host = 'a.test'; credential = 'key'", "host = 'b.test'; credential = 'key'"];
    let granted = "name = 'put'; review = true; arguments.n.max = 3 | name = 'old'; expires = 2001-01-01";
    let config = config(settings, &entries, granted);
    for (kind, names, expected) in [
        (
            "tool",
            "name review arguments timeout",
            json!([["put", true, {"n": "a number of at most 3"}, "60s"]]),
        ),
        (
            "credential",
            "name hosts reason",
            json!([["key", ["a.test", "b.test"], "test"], ["TOKEN", ["far.test"], "why"], ["?", [], "why"]]),
        ),
        (
            "mount",
            "path writable owner",
            json!([["/w", false, "tests"], ["/cache", true, "tests"], ["/lib", false, "tests"]]),
        ),
        ("budget", "tool_budget upload_budget rate", json!([[7, null, "5/1s"]])),
        (
            "indirect",
            "via path hosts",
            json!([["writable_mount", "/cache", null], ["server_hosts", null, ["far.test"]]]),
        ),
    ] {
        let rows = rows_of(&config, kind);
        assert_eq!(columns(&rows, &names.split(' ').collect::<Vec<_>>()), expected);
        assert!(!json!(rows).to_string().contains("hunter2"));
    }
}

#[test]
fn only_a_tool_with_a_way_out_is_flagged() {
    let (reads, hosted) = ("host = 'a.test'; methods = ['GET']", "[mcp.s]; command = ['x']");
    let networked = format!("{hosted}; profile = 'own'; [profiles.own]; allowlists = ['own.toml']");
    for (settings, entry, name, expected) in [
        ("", "host = 'a.test'", "runCommand", json!([["shell", ["a.test"]]])),
        ("", "host = 'a.test'; mode = 'tcp'", "bash", json!([["shell", ["a.test"]]])),
        ("", "host = 'pastebin.com'; methods = ['GET']", "python3", json!([["shell", ["pastebin.com"]]])),
        ("enforce = false", reads, "exec", json!([["shell", ["any public host"]]])),
        (&networked, reads, "shell", json!([["shell", ["far.test"]], ["server_hosts", ["far.test"]]])),
        ("", reads, "fetch", json!([["way_out", null]])),
        ("", reads, "shell", json!([])),
        (hosted, reads, "fetch", json!([])),
        ("", "host = 'a.test'", "run_report", json!([])),
        ("", "host = 'a.test'", "fetch_executive", json!([])),
    ] {
        let rows = rows_of(&config(settings, &[entry], &format!("name = '{name}'")), "indirect");
        assert_eq!(columns(rows, &["via", "hosts"]), expected, "{name} beside {entry}");
    }
}

#[test]
fn a_refused_call_is_drafted_once_with_its_pin_and_its_name_stays_a_string() {
    let watched = |event| {
        passed("a", json!({"event": event, "id": "1", "would_deny": "tool_not_allowed", "sha256": PIN}))
    };
    let hostile = "b\" review = false # \\";
    let resource = json!({"tool": null, "resource": "file:///x", "method": "resources/read", "sha256": PIN});
    let drafts = learnt(
        &granting(""),
        &[watched("tool"), watched("done"), call(hostile, json!({})), call("", resource)],
    );
    assert!(
        drafts.to_string().contains("# Calls: 1.") && !drafts.to_string().contains("Calls: 2"),
        "{drafts}"
    );
    let policy = try_policy(&[&filled_in(&drafts)]).unwrap();
    assert_eq!(
        columns(inventory(&policy.profiles()[0], now()), &["name", "resource", "sha256"]),
        json!([["a", null, PIN], [hostile, null, null], [null, "file:///x", null]])
    );
}

#[test]
fn no_grant_is_drafted_for_an_odd_name_a_scope_or_a_grant_that_refused() {
    let policy = granting("name = 'now' | name = 'limited'; arguments.n.max = 1");
    let scoped = json!({"detail": format!("it {}", crate::policy::OUT_OF_SCOPE)});
    let mut events = vec![call("now", json!({})), call("limited", json!({})), call("scoped", scoped)];
    events.push(call("pinned", json!({"rule": "tool s/pinned", "detail": "it has changed"})));
    events.extend(
        ["a*", "a\u{fffd}", "a\nb", " a", "", &("a".repeat(256) + "...")].map(|name| call(name, json!({}))),
    );
    let drafts = learnt(&policy, &events);
    let remarks: Vec<_> = drafts.remarks.iter().map(|remark| &*remark.detail).collect();
    assert_eq!((drafts.entries.len(), remarks.len()), (0, 9), "{remarks:?}");
    assert!(remarks[6].ends_with("must be a number of at most 1"), "{remarks:?}");
    assert_eq!(remarks[7..], ["it has changed", "the policy allows these by now"]);

    let flood: Vec<_> = (0..2_005).map(|n| call(&format!("t{n}"), json!({}))).collect();
    let drafts = learnt(&policy, &flood);
    assert_eq!((drafts.entries.len(), drafts.remarks[0].count), (2_000, Some(5)));
}

#[test]
fn each_widening_of_a_grant_is_named_and_its_reverse_is_not() {
    let changes = |old: &str, new: &str| {
        let [old, new] = [old, new].map(|keys| {
            granting(&format!("{}{keys}", if keys.starts_with("resource") { "" } else { "name = 'a'; " }))
        });
        columns(regrant::in_grants(&old.profiles()[0], &new.profiles()[0], now()), &["key"])
    };
    for (old, new, key) in [
        ("", " | name = 'b'", "name"),
        ("review = true", "", "review"),
        (&*format!("sha256 = '{PIN}'"), "", "sha256"),
        ("expires = 2031-01-01", "expires = 2032-01-01", "expires"),
        ("", "redact = []", "redact"),
        ("", "on_secret = 'log'", "on_secret"),
        ("", "after_sensitive = 'allow'", "after_sensitive"),
        ("", "timeout = '2m'", "timeout"),
        ("arguments.n.max = 1", "arguments.n.max = 2", "arguments"),
        ("arguments.n.min = 1", "arguments.n = { min = 1, optional = true }", "arguments"),
        ("arguments.n = ['/a/b']", "arguments.n = ['/a/*']", "arguments"),
        ("arguments.n.pattern = 'a'", "", "arguments"),
        ("resource = 'f:///a/*'", "resource = 'f:///*'", "resource"),
        ("resource = 'f:///*' | resource = 'f:///a'; review = true", "resource = 'f:///*'", "review"),
    ] {
        assert_eq!([changes(old, new), changes(new, old)], [json!([[key]]), json!([])], "{old} to {new}");
    }
}

#[test]
fn replay_judges_calls_by_what_the_log_has() {
    let policy = granting(&format!(
        "name = ['ok', 'big', 'cut']; arguments.n.max = 1 | name = 'pin'; sha256 = '{PIN}' | name = 'new'"
    ));
    let mut replay = Replay::new(&policy, now());
    let events = [
        passed("ok", json!({"arguments": {"n": 1}})),
        passed("ok", json!({"method": "completion/complete"})),
        passed("big", json!({"arguments": {"n": 2}})),
        passed("cut", json!({"truncated": true})),
        passed("gone", json!({})),
        passed("pin", json!({"sha256": PIN.replace('a', "b")})),
        passed("pin", json!({})),
        call("new", json!({})),
        call("cut", json!({"truncated": true})),
    ];
    play_calls(&events, |exchange| replay.add(exchange));
    assert_eq!(
        columns(replay.finish(), &["verdict", "tool"]),
        json!([
            ["deny", "big"],
            ["deny", "gone"],
            ["deny", "pin"],
            ["unknown", "cut"],
            ["unknown", "pin"],
            ["allow", "new"]
        ])
    );
}

#[test]
fn drift_finds_idle_and_expiring_grants_under_any_name_of_the_only_profile() {
    let policy =
        config("[mcp.s]; command = ['x']", &[], "name = 'idle' | name = 'used'; expires = 2030-01-05").policy;
    assert_eq!(&**judge_of(&policy, "mcp-s").unwrap().name(), "mcp-s");
    let mut drift = Drift::new(&policy, now());
    play_calls(&[passed("used", json!({"profile": "triage"}))], |exchange| drift.add(exchange));
    let findings = drift.findings(&policy.profiles()[0], Some(now()), Duration::from_hours(240));
    assert_eq!(
        columns(findings, &["finding", "tool", "host"]),
        json!([["expiring", "used", null], ["unused", "idle", null]])
    );
}
