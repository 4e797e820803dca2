//! Several messages in flight at once, through `egressd mcp`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::scripted::call;
use super::{SCRIPTS, grant};
use crate::lab::{Lab, TOKEN};

struct Client {
    process: Child,
    from: BufReader<ChildStdout>,
}

impl Client {
    fn start(lab: &Lab, grants: &[&str]) -> Self {
        let flags = lab.flags(&grants.iter().map(|keys| grant(keys)).collect::<String>());
        let server = format!("/usr/bin/python3 {SCRIPTS}/scripted.py -");
        let mut command =
            lab.egressd(&format!("mcp --server demo {flags} --timeout 30s --mount {SCRIPTS} -- {server}"));
        let errors = std::fs::File::create(lab.path("received")).unwrap();
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors).spawn().unwrap();
        Self { from: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn send(&mut self, message: impl std::fmt::Display) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    fn next(&mut self) -> Value {
        (&mut self.from).lines().next().unwrap().unwrap().parse().unwrap()
    }

    /// Closes its input, and returns what was still to come.
    fn end(mut self) -> Vec<Value> {
        self.process.stdin = None;
        let rest = self.from.lines().map(|line| line.unwrap().parse().unwrap()).collect();
        assert!(self.process.wait().unwrap().success());
        rest
    }
}

#[test]
fn two_requests_with_one_id_each_get_their_own_filter() {
    let lab = Lab::new();
    let mut client = Client::start(&lab, &["name = 'echo'"]);
    for method in ["tools/list", "ping", "tools/list"] {
        client.send(json!({"jsonrpc": "2.0", "id": 1, "method": method}));
    }
    let answers = client.end();
    assert_eq!(answers.iter().filter(|answer| answer["id"] == 1 && answer["result"].is_object()).count(), 3);
    assert!(!json!(answers).to_string().contains("delete"), "{answers:?}");
}

#[test]
fn calls_arrive_in_order_and_as_they_were_written_and_all_are_answered_after_the_input_ends() {
    let lab = Lab::new();
    let mut client = Client::start(&lab, &["name = 'echo'"]);
    let calls: Vec<_> = (0..100)
        .map(|n| format!(r#""name":"echo","arguments":{{"z":{n},"a":1234567890123456789012.50}}"#))
        .collect();
    calls.iter().for_each(|params| client.send(call(params)));
    assert_eq!(client.end().iter().filter(|answer| answer["result"].is_object()).count(), calls.len());
    let received = lab.read("received");
    assert_eq!(received.lines().count(), calls.len());
    assert!(received.lines().zip(&calls).all(|(line, params)| line.contains(params)), "{received}");
}

#[test]
fn a_cancellation_gets_through_behind_a_full_house() {
    let lab = Lab::new();
    let mut client = Client::start(&lab, &["name = 'hang'"]);
    (0..65).for_each(|_| client.send(call(r#""name":"hang""#)));
    assert_eq!(client.next()["error"]["data"]["reason"], "rate_limited");
    client.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}));
    assert_eq!(client.end(), [Value::Null; 0]);
    assert_eq!(lab.events(json!({"event": "done", "tool": "hang", "reason": "client_closed"})).len(), 64);
    assert!(lab.read("received").contains("notifications/cancelled"));
}

#[test]
fn a_servers_question_needs_a_grant_and_its_answer_is_scanned() {
    let lab = Lab::new();
    let said = |answer: &Value| answer["result"]["content"][0]["text"].as_str().unwrap().to_owned();
    let mut client = Client::start(&lab, &["name = 'elicit'"]);
    client.send(call(r#""name":"elicit""#));
    assert!(said(&client.next()).contains("tool_not_allowed"));
    client.end();

    let mut client = Client::start(&lab, &["name = 'elicit'", "request = 'elicitation'"]);
    for (name, heard) in [("Kim", "Kim"), (TOKEN, "secret_found")] {
        client.send(call(r#""name":"elicit""#));
        assert_eq!(client.next()["method"], "elicitation/create");
        client.send(
            json!({"jsonrpc": "2.0", "id": "q", "result": {"action": "accept", "content": {"name": name}}}),
        );
        assert!(said(&client.next()).contains(heard));
    }
    client.send(call(r#""name":"elicit""#));
    client.next();
    assert!(said(&client.end()[0]).contains("client_closed"));
    lab.assert_never_written(TOKEN);
}

#[test]
fn what_no_reviewer_would_see_is_dropped_from_a_held_call() {
    let lab = Lab::new();
    let mut client = Client::start(&lab, &["name = 'echo'\nreview = true"]);
    client.send(call(
        r#""name":"echo","arguments":{"to":"kim"},"_meta":{"progressToken":{"a":"unseen"},"b":"unseen"}"#,
    ));
    let waiting = || lab.cli("review list --state-dir state --json").rows();
    crate::lab::eventually(|| !waiting().is_empty());
    let case = waiting().remove(0);
    assert!(case["tool"] == "echo" && case["preview"].as_str().unwrap().contains("kim"), "{case}");
    assert_eq!(lab.read("received").matches("tools/call").count(), 0);
    lab.cli(&format!("review approve {} --state-dir state", case["id"].as_str().unwrap())).ok();
    assert!(client.end()[0]["result"].is_object());
    assert!(lab.read("received").contains("kim") && !lab.read("received").contains("unseen"));
}

#[test]
fn what_could_not_be_judged_or_logged_whole_does_not_reach_the_server() {
    let lab = Lab::new();
    let mut client = Client::start(&lab, &["name = 'echo'"]);
    let padding: String = (0..1500).map(|number| format!(r#""p{number}":0,"#)).collect();
    let zeros = |count| format!(r#""arguments":{{"z":[{}0],"cmd":"last"}}"#, "0,".repeat(count));
    for (params, said) in [
        (format!(r#""arguments":{{{padding}"cmd":"hidden"}}"#), "more arguments than the log"),
        (zeros(100_000), "more than 100000 values"),
        (r#""inputResponses":{"r":{"roots":[{"uri":"file:///"}]}}"#.into(), "no grant for roots/list"),
    ] {
        client.send(call(&format!(r#""name":"echo",{params}"#)));
        assert!(client.next()["error"]["message"].as_str().unwrap().contains(said), "{said}");
    }
    client
        .send(json!({"jsonrpc": "2.0", "method": "notifications/initialized", "params": {"name": "delete"}}));
    client.send(call(&format!(r#""name":"echo",{}"#, zeros(99_000))));
    assert!(client.end()[0]["result"].is_object());
    assert_eq!(["tools/call", "delete"].map(|text| lab.read("received").matches(text).count()), [1, 0]);
    assert_eq!(lab.event(json!({"event": "tool", "verdict": "allow"}))["arguments"]["cmd"], "last");
}

#[test]
fn an_answer_that_cannot_be_read_is_an_error_for_the_server_that_asked() {
    let lab = Lab::new();
    let mut client = Client::start(&lab, &["name = 'elicit'", "request = 'elicitation'"]);
    client.send(call(r#""name":"elicit""#));
    client.next();
    client.send(r#"{"jsonrpc":"2.0","id":"q","result":{"a":1,"a":2}}"#);
    assert!(client.next()["result"].to_string().contains("a key twice"));
    client.end();
}

#[test]
fn resource_grants_that_cross_must_have_the_same_terms() {
    let lab = Lab::new();
    for (other, is_valid) in [("doc://*.markdown", false), ("doc://*", true), ("doc://it/*", true)] {
        let grants =
            grant("resource = 'doc://hr/*'\nreview = true") + &grant(&format!("resource = '{other}'"));
        lab.write("allow.toml", grants);
        assert_eq!(lab.cli("check --allowlist allow.toml").err.contains("covers some of it"), !is_valid);
    }
}
