//! An agent cannot stay under a threshold by spreading itself over replicas.

use serde_json::json;

use super::Fleet;
use crate::lab::{Gateway, Ran, eventually};

#[test]
fn counts_add_up_and_each_alert_is_raised_once() {
    let fleet = Fleet::new("", "[alerts]\nrepeated_blocks = { count = 7 }\ndns_tunnel = { count = 4 }");
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let _balancer = fleet.balancer(&replicas);
    let [calm, prober, digger] = ["calm", "prober", "digger"].map(|agent| fleet.token(agent));
    let send =
        |token: &str, host: &str| fleet.send_balanced(&replicas[0], token, &format!("http://{host}:PORT/"));
    for _ in 0..6 {
        send(&calm, "a.test").ok();
    }
    (0..6).for_each(|_| drop(send(&calm, "the-same-long-label.other.test").refused("host_not_allowed")));
    (0..4).for_each(|part| drop(send(&digger, &format!("a-secret-in-parts-{part}.other.test"))));
    (0..7).for_each(|_| drop(send(&prober, "unlisted.test")));
    eventually(|| !fleet.events(json!({"alert": "repeated_blocks"})).is_empty());
    // Now each has enough of its own.
    (0..21).for_each(|_| drop(send(&prober, "unlisted.test")));
    replicas.into_iter().for_each(Gateway::stop);

    let mut alerts = fleet.events(json!({"event": "alert"}));
    alerts.sort_by_key(|alert| alert["alert"].to_string());
    let raised: Vec<_> = alerts.iter().map(|alert| [&alert["alert"], &alert["agent"]]).collect();
    assert_eq!(raised, [["dns_tunnel", "digger"], ["new_host", "calm"], ["repeated_blocks", "prober"]]);
    let evidence = alerts[2]["evidence"].as_array().unwrap();
    assert!(evidence.len() == 5 && evidence.iter().all(|clue| clue["reason"] == "host_not_allowed"));
}

#[test]
fn an_alert_that_blocks_does_so_everywhere() {
    let fleet = Fleet::new("", "[alerts]\nrepeated_blocks = { count = 2, block = true }");
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let token = fleet.token("prober");
    replicas[..2].iter().for_each(|replica| drop(fleet.send(replica, &token, "http://unlisted.test/")));
    eventually(|| fleet.send(&replicas[2], &token, "http://egressd.internal/").status == 403);
    fleet.send(&replicas[2], &token, "http://a.test:PORT/").refused("agent_blocked");
    fleet.site.assert_nothing_left();
}

#[test]
fn a_spike_is_seen_though_no_replica_has_enough_of_it() {
    let fleet = Fleet::new("clients = ['127.0.0.1']", "[alerts]\nspike = { min_bytes = '100kB' }");
    let baseline = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/watch-state");
    fleet
        .homes
        .iter()
        .for_each(|home| drop(Ran::of(home.program("cp").args(["-r", baseline, "state"])).ok()));
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let body = fleet.site.write("body", "x".repeat(90_000));
    // If a minute ends meanwhile, two of the three are still in one.
    for replica in replicas {
        replica.curl(&fleet.site.at(&format!("http://a.test:PORT/ -d @{}", body.display()))).ok();
        replica.stop();
    }
    assert_eq!(fleet.events(json!({"alert": "spike"})).len(), 1);
}

#[test]
fn a_host_that_one_replica_knows_blocks_nobody_on_another() {
    let fleet = Fleet::new("", "[alerts]\nnew_host = { block = true }");
    let (_store, [first, second, _]) = (fleet.store(), fleet.replicas());
    fleet.send(&first, &fleet.token("pioneer"), "http://a.test:PORT/");
    fleet.homes[0].event(json!({"alert": "new_host", "blocked": true}));
    fleet.send(&second, &fleet.token("follower"), "http://a.test:PORT/").ok();
    second.stop();
    assert_eq!(fleet.events(json!({"alert": "new_host"})).len(), 1);
}

#[test]
fn long_names_do_not_fill_the_store() {
    let fleet = Fleet::new("clients = ['127.0.0.1']", "");
    let (_store, replica) = (fleet.store(), fleet.replica(0));
    replica.curl("http://a-label-that-is-long.domain[1-2500].test/ --no-globoff");
    replica.stop();
    // A minute may have ended meanwhile.
    let keys = fleet.tell_store("KEYS egressd:1:clues:*").lines().count();
    assert!((100..=2000).contains(&keys), "{keys}");
}
