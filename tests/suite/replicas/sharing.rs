//! What holds across replicas.

use std::io::Write;
use std::thread::scope;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{BALANCER, Fleet};
use crate::lab::{TOKEN, eventually, read_all, read_until};

#[test]
fn a_request_held_on_one_replica_is_approved_on_another() {
    let fleet = Fleet::new("", "");
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let token = fleet.token("writer");
    scope(|threads| {
        let reply = threads.spawn(|| fleet.send(&replicas[0], &token, "https://h1.test:PORT/send -d report"));
        let id = fleet.waiting(1);
        assert!(fleet.operate(2, &format!("review show {id}")).ok().out.contains("| report"));
        fleet.site.assert_nothing_left();
        let login = fleet.operate(0, "token issue --role reviewer --name reviewer-1").ok().out;
        replicas[1].admin(&format!("/api/v1/reviews/{id}/approve --oauth2-bearer {login} -X POST")).ok();
        reply.join().unwrap().ok();
        fleet.homes[0].event(json!({"event": "done", "review": id, "actor": "reviewer-1"}));
        fleet.operate(2, &format!("review approve {id}")).fails(1, "no request is waiting");
    });
    assert_eq!(fleet.site.origin.seen().len(), 1);
    assert_eq!(fleet.tell_store("KEYS *review*").trim(), "");
}

#[test]
fn an_approval_is_used_once_however_many_replicas_are_asked_at_once() {
    let fleet = Fleet::new("review_wait = '1ms'", "");
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let (_balancer, token) = (fleet.balancer(&replicas), fleet.token("writer"));
    // A finding's fingerprint is part of what is approved.
    let send = || fleet.send_balanced(&replicas[0], &token, &format!("https://h1.test:PORT/ -d key={TOKEN}"));
    (0..3).for_each(|_| drop(send().refused("review_pending")));
    for round in 1..=3 {
        fleet.operate(round % 3, &format!("review approve {}", fleet.waiting(0))).ok();
        let replies =
            scope(|threads| [(); 9].map(|()| threads.spawn(send)).map(|reply| reply.join().unwrap()));
        let (passed, held): (Vec<_>, Vec<_>) = replies.into_iter().partition(|reply| reply.status == 200);
        held.into_iter().for_each(|reply| drop(reply.refused("review_pending")));
        assert_eq!((passed.len(), fleet.site.origin.seen().len()), (1, round));
    }
    fleet.homes.iter().for_each(|home| drop(home.event(json!({"reason": "review_pending"}))));
    assert!(!fleet.tell_store(&format!("GET egressd:1:previews:{}", fleet.waiting(0))).contains(TOKEN));
}

#[test]
fn blocks_and_revocations_reach_every_replica_and_cut_what_is_open() {
    let fleet = Fleet::new("", "");
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let [token, other] = ["rogue", "other"].map(|agent| fleet.token(agent));
    let all_say = |token: &str, status| {
        for replica in &replicas {
            eventually(|| fleet.send(replica, token, "http://egressd.internal/").status == status);
        }
    };
    let login = BASE64_STANDARD.encode(format!("agent:{token}"));
    let connect = format!("CONNECT raw.test:PORT HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n");
    let mut tunnel = replicas[2].send(&fleet.site.at(&connect));
    assert_eq!(read_until(&mut tunnel, "\r\n\r\n"), "HTTP/1.1 200 OK\r\n\r\n");

    fleet.operate(0, "agents block rogue").ok();
    assert!(!read_all(&mut tunnel).1, "it ended cleanly");
    all_say(&token, 403);
    fleet.send(&replicas[1], &token, "http://a.test:PORT/").refused("agent_blocked");
    assert!(fleet.operate(1, "agents list").ok().out.contains("blocked"));
    all_say(&other, 200);

    fleet.operate(1, "agents unblock rogue").ok();
    all_say(&token, 200);
    // From a machine with the config and no gateway.
    fleet.site.cli(&format!("token revoke {token} --config egressd.toml --state-dir shared")).ok();
    all_say(&token, 407);
    fleet.send(&replicas[1], &token, "http://a.test:PORT/").is(407, "auth_required");
    assert!(fleet.site.origin.seen().is_empty());
}

#[test]
fn all_replicas_together_stay_within_an_upload_budget() {
    let fleet = Fleet::new("upload_budget = '100kB'", "");
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let (_balancer, token) = (fleet.balancer(&replicas), fleet.token("writer"));
    let body = fleet.site.write("body", "x".repeat(9000));
    let send = |token: &str| {
        fleet.send_balanced(&replicas[0], token, &format!("http://a.test:PORT/ -d @{}", body.display()))
    };
    (0..6).for_each(|_| drop(send(&token).ok()));
    scope(|threads| (0..12).for_each(|_| drop(threads.spawn(|| send(&token)))));
    let arrived =
        || fleet.site.origin.seen().iter().flat_map(|seen| &seen.body).map(|body| body.len()).sum::<usize>();
    let before = arrived();
    assert!((54_000..=100_000).contains(&before), "{before}");
    for _ in 0..3 {
        assert!(send(&token).refused("budget_spent").header("retry-after").is_some());
    }
    assert_eq!(arrived(), before);
    send(&fleet.token("other")).ok();
}

#[test]
fn a_replica_that_stops_gives_back_what_it_has_not_spent() {
    let fleet = Fleet::new("upload_budget = '100MB'", "");
    let (_store, replica) = (fleet.store(), fleet.replica(0));
    fleet.send(&replica, &fleet.token("writer"), "http://a.test:PORT/").ok();
    let key = fleet.tell_store("KEYS *uploads*");
    let counted = || fleet.tell_store(&format!("HVALS {}", key.trim())).trim().parse::<u64>().unwrap();
    assert_eq!(counted(), 1_000_000);
    replica.stop();
    assert!((1..1000).contains(&counted()));
}

#[test]
fn a_tool_budget_is_for_all_replicas() {
    let fleet = Fleet::new("tool_budget = 4", "");
    let grant = "[[tool]]\nserver = 'demo'\nname = 'echo'\nowner = 'lab'\nreason = 'test'";
    fleet.site.write("allow.toml", fleet.site.allow("a.test", "mcp = 'demo'") + grant);
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let (_balancer, token) = (fleet.balancer(&replicas), fleet.token("looper"));
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}});
    let words = format!("http://a.test:PORT/mcp -H Content-Type:application/json -d {call}");
    let is_spent =
        [(); 7].map(|()| fleet.send_balanced(&replicas[0], &token, &words).body.contains("budget_spent"));
    assert_eq!(is_spent, [false, false, false, false, true, true, true]);
    assert_eq!(fleet.site.origin.seen().len(), 4);
}

#[test]
fn ordinary_requests_ask_the_store_nothing() {
    let fleet = Fleet::new("", "");
    let (_store, replicas) = (fleet.store(), fleet.replicas());
    let (_balancer, token) = (fleet.balancer(&replicas), fleet.token("reader"));
    let login = BASE64_STANDARD.encode(format!("agent:{token}"));
    let request = format!(
        "GET http://a.test:PORT/ HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\nConnection: close\r\n\r\n"
    );
    for _ in 0..30 {
        let mut stream = std::net::TcpStream::connect((BALANCER, fleet.site.origin.port)).unwrap();
        stream.write_all(fleet.site.at(&request).as_bytes()).unwrap();
        assert!(read_all(&mut stream).0.starts_with("HTTP/1.1 200"));
    }
    replicas.into_iter().for_each(|replica| replica.stop());
    let statistics = fleet.tell_store("INFO commandstats");
    let commands = statistics.lines().filter_map(|line| line.strip_prefix("cmdstat_")?.split_once(':'));
    // The rest are those of a start, and the polls. Each replica has claimed `new_host`.
    let others = commands.filter(|(name, _)| {
        !["client|setinfo", "config|get", "info", "hgetall", "setnx", "get", "mget"].contains(name)
    });
    assert_eq!(others.map(|(name, rest)| (name, &rest[..8])).collect::<Vec<_>>(), [("set", "calls=3,")]);
}
