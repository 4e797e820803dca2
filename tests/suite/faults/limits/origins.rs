//! How connections to origins are made and shared.

use std::io::Write;

use serde_json::json;

use super::{assert_edge, configured};
use crate::faults::agent::{Agent, reply};
use crate::faults::{frames, serve};
use crate::lab::{Lab, RawOrigin, eventually, read_until};

#[test]
fn requests_on_one_http2_connection() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let mut stream = Agent::well_behaved(&lab, &gateway).http2("a.test").unwrap();
    let dialled = (0..101).map(|number| {
        stream.write_all(&frames::request(2 * number + 1, &lab.at("a.test:PORT"), "/events", &[])).unwrap();
        while frames::read(&mut stream).unwrap().kind != frames::HEADERS {}
        lab.origin.connections()
    });
    assert_eq!(dialled.skip(99).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn addresses_that_are_tried_through_the_upstream_proxy() {
    assert_edge(3, |count| {
        // It reaches only the last address.
        let parent = RawOrigin::start(move |stream| {
            let head = read_until(stream, "\r\n\r\n");
            let status = if head.starts_with(&format!("CONNECT 127.0.0.{count}:")) { 200 } else { 503 };
            stream.write_all(format!("HTTP/1.1 {status} X\r\n\r\n").as_bytes()).unwrap();
            head
        });
        let lab = Lab::new();
        lab.names.set("a.test", &(1..=count).map(|last| format!("127.0.0.{last} ")).collect::<String>());
        let config = format!("[upstream]\nproxy = 'http://127.0.0.1:{}'", parent.port);
        let gateway = configured(&lab, "mode = 'tcp'", &config);
        let status = reply(&mut gateway.send("CONNECT a.test:PORT HTTP/1.1\r\n\r\n")).unwrap().status;
        assert_eq!(parent.results(3).len(), 3);
        status == 200
    });
}

#[test]
#[ignore = "it opens 4,000 connections; tests/faults runs it"]
fn idle_connections_in_all() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let mut agent = Agent::well_behaved(&lab, &gateway);
    // Returns how many were dialled for them. `/echo` keeps each busy until the rest is sent.
    let mut at_once = |last: u8, count: usize| {
        agent.address = [127, 1, 0, last].into();
        let (before, head) = (lab.origin.connections(), "POST http://a.test:PORT/echo HTTP/1.1");
        let begin = |_| agent.send(&format!("{head}\r\nTransfer-Encoding: chunked\r\n\r\n")).unwrap();
        let mut open: Vec<_> = (0..count).map(begin).collect();
        open.iter_mut().for_each(|stream| drop(read_until(stream, "\r\n\r\n")));
        for mut stream in open {
            stream.write_all(b"0\r\n\r\n").unwrap();
            read_until(&mut stream, "0\r\n\r\n");
        }
        lab.origin.connections() - before
    };
    (0..16).for_each(|last| _ = at_once(last, if last == 0 { 255 } else { 256 }));
    let dialled = [16, 16, 17, 17].map(|last| {
        eventually(|| lab.events(json!({"event": "done"})).len() == lab.origin.seen().len());
        at_once(last, 1)
    });
    assert_eq!(dialled, [1, 0, 1, 1]);
}
