//! Messages to and from a remote tool server.

use std::io::{Read, Write};

use super::{assert_edge, padded};
use crate::faults::serve;
use crate::lab::{Lab, RawOrigin, read_until};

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
    let grant = "[[tool]]\nserver = 'demo'\nname = 'echo'\nowner = 'lab'\nreason = 'test'\n";
    let gateway =
        serve(&lab, &(lab.allow("mcp.test", &format!("mcp = 'demo'; ports = [{}]", server.port)) + grant));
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
