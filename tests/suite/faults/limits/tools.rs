//! Messages to and from tool servers, and how many of those an agent can have started.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::http::post;
use super::{assert_edge, padded};
use crate::faults::agent::reply;
use crate::faults::serve;
use crate::lab::{Gateway, Lab, RawOrigin, eventually, read_until};

const GRANT: &str =
    "[[tool]]\nserver = 'demo'\nname = ['echo', 'hang', 'shell']\nowner = 'lab'\nreason = 'test'\n";
const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/tools");

/// With `scripted.py` as its server `demo`, which notes what it gets in `box/received`.
/// Many servers append to that file at once, so they share the folder itself and not a copy each.
fn hosting(lab: &Lab) -> Gateway<'_> {
    let received = lab.write("box/received", "");
    fs::set_permissions(&received, fs::Permissions::from_mode(0o666)).unwrap();
    let command = format!("['/usr/bin/python3', '{SCRIPTS}/scripted.py', {received:?}]");
    lab.write(
        "egressd.toml",
        format!("[mcp.demo]\ncommand = {command}\nmount = ['box:direct', '{SCRIPTS}']"),
    );
    Gateway::start(lab, &format!("--config egressd.toml {}", lab.flags(GRANT)))
}

fn send(gateway: &Gateway, headers: &str, method: &str, params: Value) -> TcpStream {
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    gateway.send(&post("http://egressd.internal/mcp/demo", headers, &message.to_string()))
}

#[test]
fn a_message() {
    // It pads its answer to the `size` that it is called with.
    let server = RawOrigin::start(|stream| {
        let (head, mut body) = (read_until(stream, "\r\n\r\n").to_lowercase(), String::new());
        let length = head.split_once("content-length: ").unwrap().1.lines().next().unwrap().parse().unwrap();
        stream.take(length).read_to_string(&mut body).unwrap();
        let call: serde_json::Value = body.parse().unwrap();
        let size = call["params"]["arguments"]["size"].as_u64().unwrap_or(500) as usize;
        let answer = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"content":[]}}…}}"#, call["id"]);
        let head = "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n";
        stream.write_all((head.to_owned() + &padded(&answer, ' ', size)).as_bytes()).is_ok().to_string()
    });
    let lab = Lab::new();
    let gateway =
        serve(&lab, &(lab.allow("mcp.test", &format!("mcp = 'demo'; ports = [{}]", server.port)) + GRANT));
    let is_answered = |message: String| {
        lab.write("message", message);
        let options = "--data-binary @message -H Content-Type:application/json -H Accept:application/json";
        gateway.curl(&format!("http://mcp.test:{}/mcp {options}", server.port)).body.contains(r#""result""#)
    };
    let call = |id: &str, arguments: &str| {
        let params = format!(r#"{{"name":"echo","arguments":{{{arguments}}}}}"#);
        format!(r#"{{"jsonrpc":"2.0","id":"{id}","method":"tools/call","params":{params}}}"#)
    };
    assert_edge(4 << 20, |size| is_answered(padded(&call("1", "…"), ' ', size)));
    assert_edge(256, |size| is_answered(call(&"i".repeat(size), "")));
    // The message has eight values beside these.
    assert_edge(100_000, |count| is_answered(call("1", &format!(r#""z":{:?}"#, vec![0; count - 8]))));
    assert_eq!(server.results(3).len(), 3);
    assert_edge(16 << 20, |size| is_answered(call("1", &format!(r#""size":{size}"#))));
}

#[test]
fn servers_of_one_agent() {
    let lab = Lab::new();
    let gateway = hosting(&lab);
    let ask = |session: &str, method| reply(&mut send(&gateway, session, method, json!({}))).unwrap();
    let begin =
        || format!("Mcp-Session-Id: {}\r\n", ask("", "initialize").ok().header("mcp-session-id").unwrap());
    let mut sessions: Vec<_> = (0..16).map(|_| begin()).collect();
    sessions.iter().for_each(|session| drop(ask(session, "ping").ok()));

    // The one that has been idle for longest makes way.
    sessions.push(begin());
    assert_eq!(ask(&sessions.remove(0), "ping").status, 404);

    let hang = |session: &String| send(&gateway, session, "tools/call", json!({"name": "hang"}));
    let calls: Vec<_> = sessions.iter().map(hang).collect();
    let received = |word| lab.read("box/received").matches(word).count();
    eventually(|| received("hang") == 16);
    ask("", "initialize").is(429, "rate_limited");
    assert_eq!(received("initialize"), 17);
    drop(calls);
    gateway.stop();
}

#[test]
fn what_an_event_keeps_of_a_call() {
    let lab = Lab::new();
    let gateway = hosting(&lab);
    let logged = |event: &str, name: &str, arguments: &Value| {
        let events = || lab.events(json!({"event": event, "method": "tools/call"}));
        let before = events().len();
        reply(&mut send(&gateway, "", "tools/call", json!({"name": name, "arguments": arguments}))).unwrap();
        eventually(|| events().len() > before);
        events().pop().unwrap()
    };
    assert_edge(4 << 10, |size| {
        let text = ",".repeat(size - r#"{"content":[{"type":"text","text":""}]}"#.len());
        let event = logged("done", "shell", &json!({"script": format!("echo {text}")}));
        event["result"].as_str().unwrap().ends_with('}')
    });
    assert_edge(8 << 10, |size| {
        let arguments = padded(r#"{"text":"…"}"#, ',', size).parse().unwrap();
        logged("tool", "echo", &arguments)["arguments"] == arguments
    });
    assert_edge(256, |size| {
        let name = "n".repeat(size);
        logged("tool", &name, &json!({}))["tool"] == name
    });
    gateway.stop();
}
