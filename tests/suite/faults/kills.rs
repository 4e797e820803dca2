//! `kill -9`, again and again, on one state folder.

use std::collections::HashSet;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::agent::{Agent, Way};
use super::load::Load;
use super::{serve, serve_command, size};
use crate::lab::{Gateway, Lab};

#[test]
fn all_that_an_origin_or_the_resolver_saw_is_in_a_log_that_verifies() {
    let (lab, kills) = (Lab::new(), size(4, 100));
    // The ways whose marks the gateway sees.
    let ways = [Way::Plain, Way::Inspected, Way::Http2, Way::Tcp, Way::Dns, Way::Refused];
    for round in 0..kills {
        let mut command = serve_command(&lab, "");
        // With eight threads it writes two chains.
        command.env("TOKIO_WORKER_THREADS", ["2", "8"][round as usize % 2]);
        let gateway = Gateway::of(&lab, &mut command);
        let load = Load::start(&Agent::well_behaved(&lab, &gateway), &ways, Duration::ZERO, usize::MAX);
        load.advance();
        sleep(Duration::from_millis(round * 37 % 200));
        drop(gateway);
        load.finish();

        // And one while it starts, and takes over what the last one left.
        let mut starting = command.stderr(Stdio::null()).spawn().unwrap();
        sleep(Duration::from_micros(round * 7919 % 40_000));
        starting.kill().and_then(|()| starting.wait()).unwrap();
    }
    serve(&lab, "").stop();

    let allowed = lab.events(json!({"verdict": "allow"}));
    let decisions = allowed.iter().filter(|event| event["event"] != "done");
    let logged: HashSet<_> =
        decisions.flat_map(|event| ["host", "path"].map(|field| event[field].as_str())).flatten().collect();
    let (seen, asked) = (lab.origin.seen(), lab.names.asked());
    for request in &seen {
        let tunnelled = request.header("host").and_then(|host| host.split(':').next());
        let mark = tunnelled.filter(|host| host.ends_with(".raw.test")).unwrap_or(&request.target);
        assert!(logged.contains(mark), "{request:?} is not in the log");
    }
    for query in &asked {
        assert!(logged.contains(query.split_once(' ').unwrap().1), "{query} is not in the log");
    }
    let streams = lab.cli("log verify --state-dir state --json").ok().rows();
    assert!(streams.iter().filter(|stream| stream["status"] == "recovered").count() >= kills as usize);
    assert_eq!(streams.last().unwrap()["status"], "sealed");
    println!(
        "{kills} kills under load and {kills} at the start: {} requests and {} lookups left, all in {} streams",
        seen.len(),
        asked.len(),
        streams.len()
    );
}
