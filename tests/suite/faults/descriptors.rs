//! A gateway that runs out of file descriptors.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::json;

use super::agent::{Agent, get, reply};
use super::gauge::Gauge;
use super::{Stalled, allowlist, frames, serve};
use crate::lab::{Gateway, Lab, RawOrigin, eventually};

const LIMIT: u64 = 512;

fn limit_to(gateway: &Gateway, current: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit { current: current.or(maximum), maximum };
    prlimit(Some(Pid::from_child(&gateway.process)), Resource::Nofile, limit).unwrap();
}

#[test]
fn with_none_left_what_is_open_goes_on_and_the_rest_follows_once_there_are_some() {
    let lab = Lab::new();
    let gateway = serve(&lab, &lab.allow("old.test", ""));
    let agent = Agent::well_behaved(&lab, &gateway);
    let gauge = Gauge::new(&gateway, &agent);
    let (mut open, mut tunnel) = (agent.send("").unwrap(), agent.tunnel("x.raw.test").unwrap());
    let mut ask = |host: &str| get(&mut open, host, &lab.at(&format!("http://{host}:PORT/"))).unwrap();
    ask("a.test").ok();

    limit_to(&gateway, Some(3));
    let mut waiting = agent.send("GET http://a.test:PORT/waited HTTP/1.1\r\n\r\n").unwrap();
    ask("a.test").ok();
    get(&mut tunnel, "x.raw.test", "/").unwrap().ok();
    assert_ne!(ask("old.test").status, 200);
    lab.write("allow.toml", allowlist(&lab) + &lab.allow("new.test", ""));
    lab.event(json!({"event": "policy", "verdict": "error"}));
    assert!(!lab.origin.targets().contains(&"/waited".into()));

    limit_to(&gateway, None);
    reply(&mut waiting).unwrap().ok();
    eventually(|| ask("new.test").status == 200);
    ask("old.test").refused("host_not_allowed");
    gauge.assert_recovers(&agent);
    assert!(lab.read("serve.err").matches("cannot accept").count() < 3);
}

/// `hoard` tries for more than there are, as another agent.
fn others_are_served_beside<T>(hoard: impl Fn(&Agent) -> T) {
    let (lab, origin) = (Lab::new(), Stalled::start());
    let gateway = serve(&lab, &origin.entries(&lab));
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, mut hoarder) = (Gauge::new(&gateway, &agent), agent.neighbour());
    limit_to(&gateway, Some(LIMIT));
    hoarder.port = origin.port;
    let held = hoard(&hoarder);
    eventually(|| gauge.descriptors() as u64 > LIMIT * 3 / 4);
    gauge.settle();
    let (taken, slowest) = (gauge.descriptors(), agent.assert_served());
    gateway.admin("/readyz").ok();
    lab.event(json!({"agent": "127.0.0.3", "reason": "rate_limited"}));
    drop((held, origin));
    gauge.assert_recovers(&agent);
    println!("{taken} of {LIMIT} descriptors in use; another agent was served within {slowest:.1?}");
}

#[test]
fn silent_connections_cannot_take_the_last() {
    others_are_served_beside(|hoarder| (0..2 * LIMIT).flat_map(|_| hoarder.send("")).collect::<Vec<_>>());
}

#[test]
fn tunnels_cannot_take_the_last() {
    others_are_served_beside(|hoarder| {
        (0..LIMIT).flat_map(|_| hoarder.tunnel("tcp.stalled.test")).collect::<Vec<TcpStream>>()
    });
}

#[test]
fn streams_that_each_dial_cannot_take_the_last() {
    others_are_served_beside(|hoarder| {
        let (host, mut held) = (format!("stalled.test:{}", hoarder.port), Vec::new());
        held.resize_with(6, || hoarder.http2("stalled.test").unwrap());
        for stream in &mut held {
            (0..128).for_each(|it| stream.write_all(&frames::request(2 * it + 1, &host, "/", &[])).unwrap());
        }
        held
    });
}

#[test]
fn lookups_in_a_dead_zone_cannot_take_the_last() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    limit_to(&gateway, Some(LIMIT));
    lab.names.delay(".dead.raw.test", Duration::MAX);
    let ask =
        |number| agent.neighbour().send(&format!("CONNECT n{number}.dead.raw.test:PORT HTTP/1.1\r\n\r\n"));
    assert_some_stay_free(&gateway, &agent, (0..300).flat_map(ask).collect());
}

#[test]
fn dials_to_many_deaf_addresses_cannot_take_the_last() {
    // With its queue full, the kernel answers no SYN.
    let deaf = TcpListener::bind("0.0.0.0:0").unwrap();
    rustix::net::listen(&deaf, 0).unwrap();
    let (lab, port) = (Lab::new(), deaf.local_addr().unwrap().port());
    let _queued = TcpStream::connect(("127.0.0.1", port)).unwrap();
    lab.names.set("deaf.test", &Vec::from_iter((1..=28).map(|host| format!("127.0.0.{host}"))).join(" "));
    let gateway = serve(
        &lab,
        &lab.allow("deaf.test", &format!("ports = [{port}]; mode = 'tcp'; addresses = ['127.0.0.0/24']")),
    );
    let agent = Agent::well_behaved(&lab, &gateway);
    limit_to(&gateway, Some(LIMIT));
    let ask = |_| agent.neighbour().send(&format!("CONNECT deaf.test:{port} HTTP/1.1\r\n\r\n"));
    assert_some_stay_free(&gateway, &agent, (0..120).flat_map(ask).collect());
}

/// For the first seconds of these requests, which must then fail for the reason that they would alone.
fn assert_some_stay_free(gateway: &Gateway, agent: &Agent, mut waiting: Vec<TcpStream>) {
    let gauge = Gauge::new(gateway, agent);
    for _ in 0..30 {
        assert!((gauge.descriptors() as u64) < LIMIT - 16);
        std::thread::sleep(Duration::from_millis(100));
    }
    agent.assert_served();
    assert_eq!(reply(&mut waiting[0]).unwrap().header("egressd-reason"), Some("upstream_failed"));
}

#[test]
fn a_burst_to_one_slow_name_waits_for_it_once() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    limit_to(&gateway, Some(LIMIT));
    lab.names.ignore_aaaa();
    let burst: Vec<_> = (0..100).map(|_| gateway.send("CONNECT x.raw.test:PORT HTTP/1.1\r\n\r\n")).collect();
    burst.into_iter().for_each(|mut stream| drop(reply(&mut stream).unwrap().ok()));
}

#[test]
fn waiting_for_a_turn_to_look_up_skips_no_check_behind_a_proxy() {
    let (lab, parent) = (Lab::new(), RawOrigin::replying("HTTP/1.1 200 OK\r\n\r\n"));
    lab.write(
        "egressd.toml",
        format!("[upstream]\nproxy = 'http://127.0.0.1:{}'\nresolve = 'proxy'", parent.port),
    );
    let allowlist = lab.allow("*.raw.test", "wildcard = true; mode = 'tcp'; addresses = ['::1']");
    let gateway = Gateway::start(&lab, &format!("--config egressd.toml {}", lab.flags(&allowlist)));
    limit_to(&gateway, Some(LIMIT));
    lab.names.delay(".dead.raw.test", Duration::MAX);
    let connect = |name: &str| gateway.send(&format!("CONNECT {name}.raw.test:PORT HTTP/1.1\r\n\r\n"));
    let _ahead: Vec<_> = (0..12).map(|number| connect(&format!("n{number}.dead"))).collect();
    eventually(|| !lab.names.asked().is_empty());
    reply(&mut connect("inner")).unwrap().refused("address_not_allowed");
}
