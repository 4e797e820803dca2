//! One reload after another, under load.

use std::io::Write;
use std::time::Duration;

use super::agent::{Agent, Way};
use super::gauge::Gauge;
use super::load::Load;
use super::{allowlist, serve, size};
use crate::lab::{Lab, read_until};

#[test]
fn no_request_fails_no_stream_is_cut_and_each_takes_effect() {
    let (lab, reloads) = (Lab::new(), size(30, 1000));
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let gauge = Gauge::new(&gateway, &agent);
    let mut streams = ["h1.test", "c.test"].map(|host| {
        let mut stream = agent.tls(host, "http/1.1").unwrap();
        write!(stream, "GET /events HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
        read_until(&mut stream, "data: one");
        stream
    });

    let load = Load::start(&agent, &Way::ALL, Duration::from_millis(2), 500);
    load.advance();
    for round in 1..=reloads {
        let ballast: String = (0..100).map(|it| lab.allow(&format!("h{it}.r{round}.test"), "")).collect();
        gateway.reload(&(allowlist(&lab) + &ballast));
        let ask = |round| gateway.ask(&format!("GET http://h0.r{round}.test:PORT/ HTTP/1.1\r\n\r\n"));
        ask(round).ok();
        ask(round - 1).refused("host_not_allowed");
    }
    load.advance();
    let (answered, failures) = load.finish();
    assert_eq!(failures, [""; 0]);
    assert_eq!(lab.origin.seen().iter().filter(|seen| seen.target == "/").count(), reloads);

    lab.origin.finish_events();
    streams.iter_mut().for_each(|stream| drop(read_until(stream, "data: two")));
    println!("{reloads} reloads: {answered} requests and none failed; {}", gauge.assert_grew_under(48.0));
    gateway.stop();
    lab.cli("log verify --state-dir state --sealed").ok();
}
