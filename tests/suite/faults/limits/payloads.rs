//! What is held, scanned, redacted or shown to a reviewer.

use std::io::{Read, Write};

use flate2::{Compression, GzBuilder};
use serde_json::json;

use super::http::post;
use super::{assert_edge, configured, padded};
use crate::faults::agent::reply;
use crate::faults::serve;
use crate::lab::{Lab, RawOrigin, TOKEN, eventually, read_until};

#[test]
fn a_body_that_is_held_before_any_of_it_leaves() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let send = |before: usize| {
        let request = post("http://a.test:PORT/", "", &(",".repeat(before) + TOKEN));
        reply(&mut gateway.send(&request)).unwrap().refused("secret_found");
    };
    send((1 << 20) - 1);
    lab.assert_nothing_left();
    // The secret must be in a later read than the mebibyte's end.
    send((1 << 20) + (256 << 10));
    eventually(|| lab.origin.connections() == 1);
    assert!(lab.origin.seen().iter().all(|seen| seen.body.is_none()));
}

#[test]
#[ignore = "it writes 2 GiB; tests/faults runs it"]
fn held_bodies_on_disk() {
    let lab = Lab::new();
    let gateway =
        configured(&lab, "review = true; on_secret = 'log'; max_upload = '2GiB'", "review_wait = '1ms'");
    // The first mebibyte, and the rest of the read that it ends in, stay in memory.
    for (mebibytes, reason) in [(1025, "review_pending"), (1026, "upload_too_large")] {
        // It is no gzip, so no time goes on scanning it.
        let head = format!("Content-Encoding: gzip\r\nContent-Length: {}", mebibytes << 20);
        let mut stream = gateway.send(&format!("POST http://a.test:PORT/ HTTP/1.1\r\n{head}\r\n\r\n"));
        let piece = vec![b','; 1 << 20];
        let _ = (0..mebibytes).try_for_each(|_| stream.write_all(&piece));
        lab.event(json!({"event": "done", "reason": reason}));
    }
    lab.assert_nothing_left();
}

#[test]
fn a_websocket_control_frame() {
    assert_edge(125, |size| {
        let origin = RawOrigin::start(|stream| {
            read_until(stream, "\r\n\r\n");
            stream
                .write_all(b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
                .unwrap();
            let mut got = Vec::new();
            let _ = stream.take(2 + 4 + 125).read_to_end(&mut got);
            hex::encode(got)
        });
        let lab = Lab::new();
        let gateway = serve(&lab, &lab.allow("ws.test", &format!("ports = [{}]", origin.port)));
        let upgrade = "Upgrade: websocket\r\nConnection: Upgrade";
        let mut stream =
            gateway.send(&format!("GET http://ws.test:{}/ HTTP/1.1\r\n{upgrade}\r\n\r\n", origin.port));
        read_until(&mut stream, "\r\n\r\n");
        let length = if size < 126 { vec![0x80 | size as u8] } else { vec![0x80 | 126, 0, size as u8] };
        let ping = [vec![0x89], length, vec![0; 4], vec![b','; size]].concat();
        stream.write_all(&ping).unwrap();
        let got = origin.results(1).remove(0);
        if got.is_empty() {
            lab.event(json!({"event": "done", "reason": "unscannable"}));
        }
        assert!(got.is_empty() || got == hex::encode(ping));
        !got.is_empty()
    });
}

#[test]
fn a_compressed_body_that_can_be_redacted() {
    let lab = Lab::new();
    let gateway = configured(&lab, "on_secret = 'redact'", "");
    let gzip = |plain: &str, comment: usize| {
        let mut encoder =
            GzBuilder::new().comment(vec![b','; comment]).write(Vec::new(), Compression::fast());
        encoder.write_all(plain.as_bytes()).and_then(|()| encoder.finish()).unwrap()
    };
    let is_redacted = |plain: &str, comment: usize| {
        lab.write("body", gzip(plain, comment));
        let before = lab.origin.seen().len();
        let reply =
            gateway.curl("http://a.test:PORT/ --data-binary @body -H Content-Encoding:gzip -H Expect:");
        if reply.status != 200 {
            reply.refused("secret_found");
            assert_eq!(lab.origin.seen().len(), before);
            return false;
        }
        assert!(lab.origin.last().body.unwrap() == plain.replace(TOKEN, &"*".repeat(TOKEN.len())));
        true
    };
    assert_edge(1 << 20, |size| is_redacted(TOKEN, size - gzip(TOKEN, 0).len()));
    assert_edge(8 << 20, |size| is_redacted(&padded(&format!("{TOKEN}…"), ' ', size), 0));
}

#[test]
fn what_a_reviewer_sees() {
    let lab = Lab::new();
    let gateway = configured(&lab, "review = true", "review_wait = '1ms'");
    let shown = |body: usize| {
        let request = post("http://a.test:PORT/", "", &",".repeat(body));
        reply(&mut gateway.send(&request)).unwrap().refused("review_pending");
        let cases = lab.cli("review list --json --state-dir state").ok().rows();
        let case = cases.iter().find(|case| case["size"] == body).unwrap();
        (case["preview"].as_str().unwrap().len(), case["truncated"] == true)
    };
    let head = shown(10_000).0 - 10_000;
    assert_eq!([0, 1].map(|more| shown((64 << 10) - head + more)), [(64 << 10, false), (64 << 10, true)]);
    lab.assert_nothing_left();
}
