//! How much goes in one batch, datagram, value or line.

use std::net::UdpSocket;

use serde_json::{Value, json};

use super::{Service, await_all, denial, plant, read, serve};
use crate::lab::{Lab, PATIENCE, eventually};

fn note(size: usize) -> Value {
    json!({"event": "admin", "detail": ",".repeat(size)})
}

/// The bodies of the requests that bring these events.
fn posted(kind: &str, events: Vec<Value>, is_done: impl Fn(&str) -> bool) -> Vec<String> {
    let service = Service::start(|post, kept| {
        kept.push(post.body.clone());
        ("200 OK", json!({}))
    });
    let lab = Lab::new();
    plant(&lab, events);
    let _gateway = serve(&lab, &service.sink(kind, "events = 'all'"));
    eventually(|| is_done(&service.text()));
    service.kept()
}

#[test]
fn a_batch() {
    let count = |text: &str| text.matches(r#""node":"lab""#).count();
    let batches = |events: Vec<Value>| {
        let all = events.len();
        let bodies = posted("webhook", events, |text| count(text) == all);
        bodies.iter().map(|body| count(body)).filter(|count| *count > 0).collect::<Vec<_>>()
    };
    assert_eq!(batches(vec![note(0); 1001]), [1000, 1]);
    // The event that reaches the size is the last.
    let rest = (256 << 10) - plant(&Lab::new(), [note(0)])[0].to_string().len();
    assert_eq!([rest - 1, rest].map(|size| batches(vec![note(size), note(0)])), [vec![2], vec![1, 1]]);
}

#[test]
fn a_line_in_slack() {
    let start = "2026-01-01 00:00:00Z egressd admin: ".len();
    let bodies =
        posted("slack", [359, 360, 361].map(|size| note(size - start)).into(), |text| text.contains(",,"));
    let message: Value = bodies[0].parse().unwrap();
    let lines = message["text"].as_str().unwrap().lines().filter(|line| line.ends_with(','));
    assert_eq!(lines.map(str::len).collect::<Vec<_>>(), [359, 360, 360]);
}

#[test]
fn a_value_in_cef() {
    let lab = Lab::new();
    let events = plant(&lab, [1022, 1023, 1024].map(note));
    let _gateway = serve(&lab, "kind = 'file'; path = 'out'; format = 'cef'");
    await_all(&events, || read(&lab, "out").rsplit_once('\n').unwrap_or_default().0.into());
    let out = read(&lab, "out");
    let values = out.lines().filter_map(|line| line.split_once("msg=,"));
    assert_eq!(values.map(|(_, rest)| 1 + rest.len()).collect::<Vec<_>>(), [1022, 1023, 1023]);
}

#[test]
fn an_event_in_a_datagram() {
    let sent = |detail: usize| {
        let (lab, socket) = (Lab::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
        plant(&lab, [denial(&",".repeat(detail))]);
        let url = format!("udp://{}", socket.local_addr().unwrap());
        let _gateway = serve(&lab, &format!("kind = 'syslog'; url = '{url}'; events = 'denied'"));
        let mut datagram = vec![0; 1 << 16];
        let size = socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.recv(&mut datagram)).unwrap();
        (size, datagram[size - 1] == b'}')
    };
    let most = 65_507 - sent(0).0;
    assert_eq!([most, most + 1].map(sent), [(65_507, true), (65_507, false)]);
}
