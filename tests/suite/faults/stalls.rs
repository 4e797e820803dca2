//! Origins that never answer, and clients that read or write slowly.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::agent::{Agent, Duplex, reply};
use super::gauge::Gauge;
use super::{Stalled, frames, serve, size};
use crate::lab::Lab;

#[test]
fn a_stalled_origin_holds_up_only_those_who_wait_for_it() {
    let (lab, origin, count) = (Lab::new(), Stalled::start(), size(150, 3000));
    let gateway = serve(&lab, &origin.entries(&lab));
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, mut waiter) = (Gauge::new(&gateway, &agent), agent.neighbour());
    waiter.port = origin.port;
    let requests = [
        "GET http://stalled.test:PORT/ HTTP/1.1\r\n\r\n",
        "GET https://stalled.test:PORT/ HTTP/1.1\r\n\r\n",
        "POST http://stalled.test:PORT/ HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi",
    ];
    let waiting: Vec<_> = requests.iter().cycle().take(count).map(|it| waiter.send(it).unwrap()).collect();
    gauge.settle();
    let (held, slowest) = (gauge.descriptors(), agent.assert_served());
    assert!(held > count);
    drop(origin);
    for mut stream in waiting {
        assert_eq!(reply(&mut stream).unwrap().header("egressd-reason"), Some("upstream_failed"));
    }
    gauge.assert_recovers(&agent);
    let memory = gauge.assert_grew_under(8.0 + count as f64 * 0.15);
    println!("{count} wait for an origin: {held} descriptors, another served within {slowest:.1?}; {memory}");
}

#[test]
fn uploads_to_a_stalled_origin_are_not_read_ahead() {
    let (lab, origin, count) = (Lab::new(), Stalled::start(), size(2, 40));
    let gateway = serve(&lab, &origin.entries(&lab));
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, mut sender) = (Gauge::new(&gateway, &agent), agent.neighbour());
    sender.port = origin.port;
    let heads = [
        "POST http://stalled.test:PORT/ HTTP/1.1\r\nContent-Length: 100000000\r\n\r\n",
        "CONNECT tcp.stalled.test:PORT HTTP/1.1\r\n\r\n",
    ];
    let uploads: Vec<_> = heads.iter().cycle().take(count).map(|head| sender.send(head).unwrap()).collect();
    let (piece, mut sent) = (b"lorem, ipsum. ".repeat(1 << 16), 0);
    let push = |mut upload: &TcpStream| {
        upload.set_nonblocking(true).unwrap();
        std::iter::repeat_with(|| upload.write(&piece)).take(100).map_while(Result::ok).sum::<usize>()
    };
    while let taken @ 1.. = uploads.iter().map(push).sum::<usize>() {
        sent += taken;
        gauge.settle();
    }
    let slowest = agent.assert_served();
    drop((origin, uploads));
    gauge.assert_recovers(&agent);
    let memory = gauge.assert_grew_under(16.0 + count as f64 * 2.0);
    println!(
        "{count} uploads stall after {} MiB: another agent served within {slowest:.1?}; {memory}",
        sent >> 20
    );
}

#[test]
fn downloads_that_are_not_read_are_not_read_ahead() {
    let (lab, count) = (Lab::new(), size(80, 100));
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, reader) = (Gauge::new(&gateway, &agent), agent.neighbour());
    let (path, host) = ("/chunks?n=1000000000", lab.at("h1.test:PORT"));
    let get = |prefix: &str| format!("GET {prefix}{path} HTTP/1.1\r\nHost: {host}\r\n\r\n").into_bytes();
    let begin = |number| {
        let (mut stream, request): (Box<dyn Duplex>, _) = match number % 4 {
            0 => (Box::new(reader.send("").unwrap()), get(&format!("http://{host}"))),
            1 => (Box::new(reader.tunnel("x.raw.test").unwrap()), get("")),
            2 => (Box::new(reader.tls("h1.test", "http/1.1").unwrap()), get("")),
            _ => (
                Box::new(reader.http2("a.test").unwrap()),
                frames::request(1, &lab.at("a.test:PORT"), path, &[]),
            ),
        };
        stream.write_all(&request).and_then(|()| stream.read_exact(&mut [0; 4096])).unwrap();
        stream
    };
    let downloads: Vec<_> = (0..count).map(begin).collect();
    gauge.settle();
    let slowest = agent.assert_served();
    drop(downloads);
    gauge.assert_recovers(&agent);
    let memory = gauge.assert_grew_under(16.0 + count as f64);
    println!("{count} downloads of 1 GB are not read: another agent served within {slowest:.1?}; {memory}");
}

#[test]
#[ignore = "it scans 600 MB, which takes a release build; tests/faults runs it"]
fn bodies_that_are_held_back_together_go_to_disk_and_arrive_whole() {
    const COUNT: usize = 600;
    let lab = Lab::new();
    let gateway = serve(&lab, &lab.allow("held.test", "on_secret = 'review'"));
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, writer) = (Gauge::new(&gateway, &agent), agent.neighbour());
    let body: String = (0..125_000).map(|number| format!("{number:06}, ")).collect();
    let head = format!("POST http://held.test:PORT/ HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len() + 1);
    let mut uploads = Vec::new();
    for _ in 0..COUNT {
        uploads.push(writer.send(&head).unwrap());
        uploads.last().unwrap().write_all(body.as_bytes()).unwrap();
    }
    gauge.settle();
    assert!(gauge.descriptors() > COUNT * 3 / 2, "most must have a file");
    let (slowest, memory) = (agent.assert_served(), gauge.assert_grew_under(128.0 + COUNT as f64));
    let mut last = uploads.pop().unwrap();
    last.write_all(b".").and_then(|()| reply(&mut last)).unwrap().ok();
    assert!(lab.origin.last().body.unwrap() == body + ".");
    drop(uploads);
    gauge.assert_recovers(&agent);
    println!(
        "{COUNT} uploads of 1 MB lack their last byte: another agent served within {slowest:.1?}; {memory}"
    );
}

#[test]
fn small_bodies_that_unpack_into_wide_windows_take_only_so_much_memory() {
    let (lab, origin, count) = (Lab::new(), Stalled::start(), size(36, 300));
    let gateway = serve(&lab, &origin.entries(&lab));
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, mut sender) = (Gauge::new(&gateway, &agent), agent.neighbour());
    sender.port = origin.port;
    // A zstd frame with a window of 8 MiB, and 65 blocks that each repeat a byte 128 Ki times.
    let unfinished = [&b"\x28\xb5\x2f\xfd\x00\x68"[..], &b"\x02\x00\x10 ".repeat(65)].concat();
    let begin = |_| {
        let head = "POST http://stalled.test:PORT/ HTTP/1.1\r\nContent-Encoding: zstd\r\nContent-Length: 9999\r\n\r\n";
        let mut upload = sender.send(head).unwrap();
        upload.write_all(&unfinished).map(|()| upload).unwrap()
    };
    let uploads: Vec<_> = (0..count).map(begin).collect();
    gauge.settle();
    lab.event(json!({"agent": "127.0.0.3", "reason": "rate_limited"}));
    let (slowest, memory) = (agent.assert_served(), gauge.assert_grew_under(400.0));
    drop((origin, uploads));
    gauge.assert_recovers(&agent);
    println!("{count} unfinished zstd bodies: another agent served within {slowest:.1?}; {memory}");
}
