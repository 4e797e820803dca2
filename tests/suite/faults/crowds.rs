//! Thousands of connections that say little or nothing.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use super::agent::{Agent, Duplex, get};
use super::gauge::Gauge;
use super::{frames, serve, size};
use crate::lab::Lab;

/// In MiB, on average.
const PER_CONNECTION: f64 = 0.1;

#[test]
fn idle_connections_cost_little_and_hold_nobody_up() {
    let (lab, count) = (Lab::new(), size(500, 5000));
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, idler, host) = (Gauge::new(&gateway, &agent), agent.neighbour(), lab.at("a.test:PORT"));
    let used = |mut stream: Box<dyn Duplex>, target: &str| {
        get(&mut stream, &host, target).unwrap().ok();
        stream
    };
    let open = |number| match number % 5 {
        0 => Box::new(idler.send("").unwrap()),
        1 => used(Box::new(idler.send("").unwrap()), &format!("http://{host}/")),
        2 => used(Box::new(idler.tunnel("x.raw.test").unwrap()), "/"),
        3 => used(Box::new(idler.tls("a.test", "http/1.1").unwrap()), "/"),
        _ => {
            let mut stream = idler.http2("a.test").unwrap();
            assert_eq!(frames::get(&mut stream, 1, &host, "/").unwrap(), "ok");
            Box::new(stream)
        }
    };
    let crowd: Vec<Box<dyn Duplex>> = (0..count).map(open).collect();
    let (held, slowest) = (gauge.descriptors(), agent.assert_served());
    drop(crowd);
    gauge.assert_recovers(&agent);
    let memory = gauge.assert_grew_under(8.0 + count as f64 * PER_CONNECTION);
    println!(
        "{count} idle connections: {held} descriptors, another agent served within {slowest:.1?}; {memory}"
    );
}

#[test]
fn trickling_connections_cost_little_and_hold_nobody_up() {
    let (lab, count) = (Lab::new(), size(500, 5000));
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, trickler) = (Gauge::new(&gateway, &agent), agent.neighbour());
    let begin = |number| match number % 5 {
        0 => trickler.send("GET http://a.test:PORT/ HTTP/1.1\r\nX-Slow: "),
        1 => trickler.send("\x05\x7f"),
        2 => trickler.send("CONNECT a.test:PORT HTTP/1.1\r\n\r\n\x16\x03\x01\x10\x00"),
        3 => trickler.send("POST http://a.test:PORT/ HTTP/1.1\r\nContent-Length: 1000\r\n\r\n"),
        _ => trickler.send("CONNECT x.raw.test:PORT HTTP/1.1\r\n\r\nGET /"),
    };
    let mut crowd: Vec<TcpStream> = (0..count).map(|number| begin(number).unwrap()).collect();
    gauge.settle();
    let (mut held, mut slowest) = (0, Duration::ZERO);
    for _ in 0..size(2, 15) {
        // On a slow machine, the first may have run out of time by now.
        crowd.retain_mut(|stream| stream.write_all(b"x").is_ok());
        (held, slowest) = (held.max(gauge.descriptors()), slowest.max(agent.assert_served()));
        std::thread::sleep(size(Duration::ZERO, Duration::from_secs(1)));
    }
    assert!(held > count);
    drop(crowd);
    gauge.assert_recovers(&agent);
    let memory = gauge.assert_grew_under(8.0 + count as f64 * PER_CONNECTION);
    println!("{count} trickling: {held} descriptors, another agent served within {slowest:.1?}; {memory}");
}

#[test]
fn one_address_cannot_keep_the_probes_from_the_admin_port() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let idler = Agent::well_behaved(&lab, &gateway).neighbour();
    // Enough to fill the port for longer than a probe waits, if they were taken in turn.
    let _crowd: Vec<_> = (0..size(1000, 4000)).map(|_| idler.connect(gateway.admin).unwrap()).collect();
    gateway.admin("/healthz").ok();
}
