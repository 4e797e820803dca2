//! Connections to the admin port, and how much of the log is read.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::{assert_edge, padded};
use crate::faults::agent::{Agent, get};
use crate::faults::serve;
use crate::lab::{Lab, eventually};

const SEGMENT: &str = "state/audit/20260101-000000-000000-0000.000001.jsonl";

/// Each has a moment of its own, since a page never ends within one.
fn line(seq: u64, detail: &str) -> String {
    let time = "2026-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + Duration::from_secs(seq);
    format!(r#"{{"v":1,"seq":{seq},"time":"{time:.6}","event":"request","agent":"kim","detail":"{detail}"}}"#)
}

#[test]
fn connections() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let mut agent = Agent::well_behaved(&lab, &gateway);
    let taken = [2, 3, 4].map(|last| {
        agent.address = [127, 0, 0, last].into();
        let served = |_| {
            let mut stream = agent.connect(gateway.admin).unwrap();
            get(&mut stream, "localhost", "/healthz").is_ok().then_some(stream)
        };
        (0..300).map_while(served).collect::<Vec<_>>()
    });
    assert_eq!(taken.map(|streams| streams.len()), [240, 16, 0]);
    eventually(|| gateway.admin("/healthz").status == 200);
}

#[test]
fn rows_in_an_answer() {
    let lab = Lab::new();
    lab.write(SEGMENT, (1..=1001).map(|seq| line(seq, "") + "\n").collect::<String>());
    let gateway = serve(&lab, "");
    let login = lab.cli("token issue --role viewer --name kim --state-dir state").ok().out;
    for limit in [1000, 1001] {
        // A search that runs out of time gives fewer.
        eventually(|| {
            let page =
                gateway.admin(&format!("/api/v1/events?agent=kim&limit={limit} --oauth2-bearer {login}"));
            let page = page.ok().json();
            assert!(page["next"].is_string());
            page["events"].as_array().unwrap().len() == 1000
        });
    }
}

#[test]
fn a_line_of_the_log() {
    assert_edge(1 << 20, |size| {
        let lab = Lab::new();
        lab.write(SEGMENT, format!("{}\n{}\n", padded(&line(1, "…"), ',', size), line(2, "")));
        assert_eq!(lab.events(json!({"seq": 2})).len(), 1);
        lab.events(json!({"seq": 1})).len() == 1
    });
}
