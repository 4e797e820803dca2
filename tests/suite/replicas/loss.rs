//! Losing a replica, or the store.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread::scope;
use std::time::Duration;

use serde_json::json;

use super::{Fleet, await_store};
use crate::lab::{Gateway, Ran, eventually, read_until};

const POST: &str = "http://h1.test:PORT/ -d report";

#[test]
fn a_replica_that_is_killed_has_logged_all_that_left_and_the_others_go_on() {
    let fleet = Fleet::new("", "");
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let (_balancer, token) = (fleet.balancer(&replicas), fleet.token("reader"));
    let [first, _second, doomed] = replicas;
    let send = |paths: &str| fleet.send_balanced(&first, &token, &format!("http://a.test:PORT/{paths}"));
    scope(|threads| {
        for client in 0..4 {
            let send = &send;
            threads.spawn(move || (0..15).for_each(|number| drop(send(&format!("{client}-{number}")))));
        }
        eventually(|| fleet.site.origin.seen().len() >= 20);
        drop(doomed);
    });
    (0..6).for_each(|number| drop(send(&format!("later-{number}")).ok()));

    assert!(!fleet.homes[2].events(json!({"event": "request"})).is_empty());
    let logged = fleet.events(json!({"event": "request", "verdict": "allow"}));
    let logged: BTreeSet<_> = logged.iter().map(|event| event["path"].as_str().unwrap()).collect();
    fleet.site.origin.seen().iter().for_each(|seen| assert!(logged.contains(&*seen.target), "{seen:?}"));
    fleet.replica(2).stop();
    fleet.operate(2, "log verify").ok();
}

#[test]
fn without_the_store_what_needs_it_is_refused_until_it_is_back() {
    let budgeted = "[profiles.budgeted]\nallowlists = ['allow.toml']\nupload_budget = '1MB'";
    let fleet = Fleet::new("review_wait = '1ms'", budgeted);
    let (store, replicas) = (fleet.store(), fleet.replicas());
    let [plain, rogue, late] = ["plain", "rogue", "late"].map(|agent| fleet.token(agent));
    let metered = fleet.operate(0, "token issue --profile budgeted").ok().out;
    let get = |index: usize, token: &str| fleet.send(&replicas[index], token, "http://a.test:PORT/");
    let await_block = |replica: &Gateway, token: &str| {
        eventually(|| fleet.send(replica, token, "http://egressd.internal/").status == 403);
    };
    fleet.operate(0, "agents block rogue").ok();
    await_block(&replicas[1], &rogue);

    drop(store);
    await_store(&replicas, false);
    fleet.send(&replicas[1], &plain, POST).is(503, "store_unavailable");
    get(1, &metered).is(503, "store_unavailable");
    get(1, &rogue).refused("agent_blocked");
    fleet.operate(0, "agents block late").fails(1, "holds on this replica");
    await_block(&replicas[0], &late);
    fleet.operate(0, "review list").fails(1, "cannot use the store at redis://");
    fleet.site.assert_nothing_left();
    get(1, &plain).ok();
    replicas[1].admin("/readyz").ok();
    fleet.homes[1].event(json!({"verdict": "error", "reason": "store_unavailable"}));
    (0..5).for_each(|_| drop(fleet.send(&replicas[1], &plain, "http://unlisted.test/")));
    fleet.homes[1].event(json!({"alert": "repeated_blocks"}));

    // It comes back empty.
    let _store = fleet.store();
    await_store(&replicas, true);
    get(1, &metered).ok();
    fleet.send(&replicas[1], &plain, POST).refused("review_pending");
    await_block(&replicas[2], &late);
    eventually(|| fleet.tell_store("HLEN egressd:1:blocks") == "2\n");
}

#[test]
fn a_replica_that_may_have_missed_a_block_refuses_everyone() {
    let fleet = Fleet::new("", "grace = '3s'");
    let replica = [fleet.replica(0)];
    let token = fleet.token("plain");
    let get = || fleet.send(&replica[0], &token, "http://a.test:PORT/");
    let await_readiness = |status| eventually(|| replica[0].admin("/readyz").status == status);
    get().is(503, "store_unavailable");
    assert!(replica[0].admin("/readyz").body.contains("store"));
    fleet.site.assert_nothing_left();

    let _store = fleet.store();
    await_readiness(200);
    get().ok();
    // It takes connections, and answers nothing.
    fleet.tell_store("CLIENT PAUSE 9000");
    await_readiness(503);
    get().is(503, "store_unavailable");
    assert_eq!(fleet.site.origin.seen().len(), 1);
    await_readiness(200);
    get().ok();
}

#[test]
fn a_store_that_goes_back_in_time_revives_no_approval_and_no_lifted_block() {
    let fleet = Fleet::new("review_wait = '1ms'", "");
    let (store, replicas) = (fleet.store(), fleet.replicas());
    let [token, cleared] = ["writer", "cleared"].map(|agent| fleet.token(agent));
    fleet.send(&replicas[0], &token, POST).refused("review_pending");
    fleet.operate(1, &format!("review approve {}", fleet.waiting(1))).ok();
    fleet.operate(1, "agents block cleared").ok();
    fleet.tell_store("SAVE");
    fleet.operate(2, "agents unblock cleared").ok();
    fleet.send(&replicas[2], &token, POST).ok();

    drop(store);
    await_store(&replicas, false);
    let _store = fleet.store();
    await_store(&replicas, true);
    assert_eq!(fleet.tell_store("SCARD egressd:1:reviews"), "1\n");
    fleet.send(&replicas[1], &token, POST).refused("review_pending");
    assert_eq!(fleet.site.origin.seen().len(), 1);
    eventually(|| !fleet.tell_store("HGET egressd:1:blocks cleared").contains("since"));
    fleet.send(&replicas[2], &cleared, "http://a.test:PORT/").ok();
}

#[test]
fn a_store_that_is_full_or_read_only_is_lost_and_after_the_grace_nothing_stays_open() {
    let fleet = Fleet::new("", "grace = '2s'");
    let (_store, replica) = (fleet.store(), [fleet.replica(0)]);
    let [token, login] = ["--profile task", "--role viewer --name viewer-1"]
        .map(|flags| fleet.operate(0, &format!("token issue {flags}")).ok().out.trim().to_owned());
    let list = format!("agents list --admin-url http://{}", replica[0].admin);
    let look = || Ran::of(fleet.homes[0].egressd(&list).env("EGRESSD_ADMIN_TOKEN", &login));
    for (fault, mend) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("REPLICAOF 127.0.0.102 1", "REPLICAOF NO ONE"),
    ] {
        let mut stream = TcpStream::connect(replica[0].proxy).unwrap();
        let head =
            format!("GET http://a.test:PORT/events HTTP/1.1\r\nProxy-Authorization: Bearer {token}\r\n\r\n");
        stream.write_all(fleet.site.at(&head).as_bytes()).unwrap();
        read_until(&mut stream, "data: one");
        look().ok();

        fleet.tell_store(fault);
        await_store(&replica, false);
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
        assert_eq!(look().code, 1);
        fleet.tell_store(mend);
        eventually(|| replica[0].admin("/readyz").status == 200);
    }
}

#[test]
fn an_approval_ends_with_a_failover_even_to_the_same_server() {
    let fleet = Fleet::new("review_wait = '1ms'", "");
    let (_store, replica, token) = (fleet.store(), [fleet.replica(0)], fleet.token("writer"));
    fleet.send(&replica[0], &token, POST).refused("review_pending");
    fleet.operate(0, &format!("review approve {}", fleet.waiting(0))).ok();
    fleet.tell_store("REPLICAOF 127.0.0.102 1");
    await_store(&replica, false);
    fleet.tell_store("REPLICAOF NO ONE");
    await_store(&replica, true);
    fleet.send(&replica[0], &token, POST).refused("review_pending");
    assert!(fleet.site.origin.seen().is_empty());
}

#[test]
fn a_command_that_does_not_know_the_store_says_so_and_its_block_outlasts_an_earlier_lift() {
    let fleet = Fleet::new("", "");
    let (_store, [first, second]) = (fleet.store(), [fleet.replica(0), fleet.replica(1)]);
    let token = fleet.token("rogue");
    fleet.operate(0, "agents block rogue").ok();
    first.stop();
    fleet.operate(1, "agents unblock rogue").ok();
    for words in ["agents block rogue", "token revoke 0123456789abcdef", "review list"] {
        fleet.operate(0, words).fails(1, "a replica's state folder, but no config with a [store]");
    }
    let _first = fleet.replica(0);
    eventually(|| fleet.send(&second, &token, "http://egressd.internal/").status == 403);
}
