//! An upstream resolver that is slow, or dead.

use std::time::{Duration, Instant};

use hickory_resolver::proto::op::ResponseCode;

use super::agent::{Agent, Way, get, query, reply};
use super::gauge::Gauge;
use super::{serve, size};
use crate::lab::{Lab, eventually};

#[test]
fn a_slow_resolver_only_delays() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    lab.names.delay("test", Duration::from_secs(1));
    let ask = |number| agent.send(&format!("CONNECT n{number}.raw.test:PORT HTTP/1.1\r\n\r\n")).unwrap();
    let waiting: Vec<_> = (0..size(20, 100)).map(ask).collect();
    assert_eq!(agent.look_up("x.raw.test").unwrap(), ResponseCode::NoError);
    waiting.into_iter().for_each(|mut stream| drop(reply(&mut stream).unwrap().ok()));
}

#[test]
fn a_dead_resolver_fails_only_what_needs_it_and_only_while_it_is_dead() {
    let (lab, count) = (Lab::new(), size(100, 2000));
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, mut tunnel) = (Gauge::new(&gateway, &agent), agent.tunnel("x.raw.test").unwrap());
    lab.names.delay("test", Duration::MAX);
    let (seen, began) = (lab.origin.seen().len(), Instant::now());
    let ask = |number| agent.send(&format!("CONNECT n{number}.raw.test:PORT HTTP/1.1\r\n\r\n")).unwrap();
    let waiting: Vec<_> = (0..count).map(ask).collect();
    // The first has a connection in the pool.
    [Way::Plain, Way::Refused].into_iter().for_each(|way| agent.visit(way, "x", 1, || ()).unwrap());
    get(&mut tunnel, "x.raw.test", "/").unwrap().ok();
    assert_eq!(agent.look_up("y.raw.test").unwrap(), ResponseCode::ServFail);
    for mut stream in waiting {
        let reply = reply(&mut stream).unwrap();
        assert_eq!(reply.header("egressd-reason"), Some("upstream_failed"), "{reply:?}");
    }
    let waited = began.elapsed();
    assert_eq!(lab.origin.seen().len(), seen + 2);

    lab.names.delay("test", Duration::ZERO);
    agent.visit(Way::Tcp, "n0", 1, || ()).unwrap();
    gauge.assert_recovers(&agent);
    let memory = gauge.assert_grew_under(16.0 + count as f64 * 0.1);
    println!("a dead resolver: {count} connections were told so within {waited:.1?}; {memory}");
}

#[test]
fn one_agents_dead_zone_takes_no_lookup_from_another() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, socket) = (Gauge::new(&gateway, &agent), agent.neighbour().datagrams().unwrap());
    lab.names.delay(".dead.raw.test", Duration::MAX);
    socket.set_nonblocking(true).unwrap();
    let mut names = 0..;
    // Only one that is turned away is answered at once.
    eventually(|| {
        for number in names.by_ref().take(16) {
            socket.send(&query(&format!("n{number}.dead.raw.test"))).unwrap();
        }
        socket.recv(&mut [0; 512]).is_ok()
    });
    let slowest = agent.assert_served();
    let (held, sent) = (gauge.descriptors(), names.start);
    gauge.assert_recovers(&agent);
    let memory = gauge.assert_grew_under(64.0);
    println!(
        "{sent} lookups in a dead zone: {held} descriptors, another agent served within {slowest:.1?}; {memory}"
    );
}
