//! What reaches a server and what does not, on each way in, through a `serve`.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{SCRIPTS, grant};
use crate::lab::{Gateway, Lab, Ran, Server, TOKEN};

pub fn call(params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{{params}}}}}"#)
}

/// `url` is None for `egressd mcp`, whose input is closed after each message.
fn check(url: Option<&str>) {
    let lab = Lab::new();
    let (received, script) = (lab.write("box/received", ""), format!("{SCRIPTS}/scripted.py"));
    fs::set_permissions(&received, fs::Permissions::from_mode(0o666)).unwrap();
    let pinned = format!("'pinned'\nsha256 = '{}'", "0".repeat(64));
    let grants =
        ["['echo', 'crash', 'junk', 'log']", "'hang'\ntimeout = '100ms'", "'send'\nreview = true", &pinned]
            .map(|keys| grant(&format!("name = {keys}")));
    let command = ["/usr/bin/python3", &script, received.to_str().unwrap()];
    // The mount is direct so that whatever reaches the server is in `received` by the time that it answers.
    let config = format!(
        "review_wait = '1ms'\n[mcp.demo]\ncommand = {command:?}\nmount = ['box:direct', '{SCRIPTS}']"
    );
    lab.write("egressd.toml", config);
    let flags = lab.flags(&(grants.concat() + &lab.allow("b.test", "mcp = 'demo'")));
    let _server = Server::start(
        &lab,
        lab.program(command[0]).args(&command[1..]).args([Server::ADDRESS, &lab.at("PORT")]),
    );
    let gateway = Gateway::start(&lab, &format!("--config egressd.toml {flags}"));
    let send = |message: &str| {
        let path = lab.write("message", message);
        let Some(url) = url else {
            let words = format!(
                "mcp --server demo --agent a --state-dir state --mount box:direct --mount {SCRIPTS} --"
            );
            return Ran::of(lab.egressd(&words).args(command).stdin(File::open(path).unwrap())).out;
        };
        gateway.curl(&format!("{url} --data-binary @message")).body
    };
    let expect = |message: &str, words: &str| {
        let answer = send(message);
        assert!(answer.contains(words), "{message:.200}: {answer}");
    };

    let echo = call(r#""name":"echo""#);
    let with = |text: &str| call(&format!(r#""name":"echo","arguments":{{"text":"{text}"}}"#));
    expect(&format!("[{echo}]"), "bad_request");
    expect(&call(r#""name":"delete","name":"echo""#), "bad_request");
    expect(&call(r#""Name":"echo""#), "bad_request");
    expect(&call(r#""name":"Echo""#), "tool_not_allowed");
    expect(&with(&"x".repeat(4 << 20)), "bad_request");
    expect(&with(TOKEN), "secret_found");
    expect(&call(r#""name":"send""#), "review_pending");
    send(&echo.replace(r#""id":1,"#, ""));
    if let Some(url) = url {
        assert_eq!(gateway.curl(&format!("{url} -d {echo} -H mcp-name:delete")).status, 400);
    }
    assert_eq!(lab.read("box/received"), "");
    lab.assert_never_written(TOKEN);

    for (params, left) in [("", "echo"), (r#""cursor":"2""#, "hang")] {
        expect(&call(params).replace("/call", "/list"), &format!(r#""tools":[{{"name":"{left}"}}]"#));
    }
    expect(&call(r#""name":"pinned""#), "has changed");
    assert!(!lab.read("box/received").contains("tools/call"));

    expect(&call(r#""name":"echo","NAME":"delete""#), r#""result""#);
    assert!(!lab.read("box/received").contains("delete"));
    lab.event(json!({"event": "done", "tool": "echo", "result": r#"{"content":[]}"#}));
    expect(&call("").replace("tools/call", "resources/list"), r#""resources":[]"#);
    if url.is_some_and(|url| url.contains("b.test")) {
        // This server is in no sandbox, and answers with the log as it finds it.
        expect(&call(r#""name":"log""#), r#"\"tool\":\"log\""#);
    }
    expect(&call(r#""name":"junk""#), "no JSON-RPC message");
    expect(&call(r#""name":"hang""#), "timeout");
    expect(&call(r#""name":"crash""#), "upstream_failed");
    gateway.stop();
}

#[test]
fn only_what_was_judged_reaches_a_wrapped_server() {
    check(None);
}

#[test]
fn only_what_was_judged_reaches_a_remote_server() {
    check(Some("http://b.test:PORT/mcp"));
}

#[test]
fn only_what_was_judged_reaches_a_server_that_the_gateway_starts() {
    check(Some("http://egressd.internal/mcp/demo"));
}
