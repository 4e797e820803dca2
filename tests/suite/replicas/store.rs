//! Reaching the store, and what it holds.

use std::fs::File;

use serde_json::json;

use super::{Fleet, STORE, await_store};
use crate::lab::{Lab, Ran, eventually};

#[test]
fn it_is_reached_over_verified_tls_with_a_login_that_can_be_rotated() {
    let login =
        "credential = 'store'\n[credentials.store]\nsource = { file = 'password' }\nbasic_user = 'egressd'";
    let fleet = Fleet::new("", login);
    let site = &fleet.site;
    site.write("password", "the-wrong-password\n");
    site.write(
        "egressd.toml",
        site.read("egressd.toml").replace(&format!("redis://{STORE}"), "rediss://localhost"),
    );
    let authority = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout store.key -out store.pem \
        -subj /CN=store -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    Ran::of(site.program("openssl").args(authority.split_whitespace())).ok();
    // The origin has the site's port on localhost.
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    site.write(
        "egressd.toml",
        site.read("egressd.toml").replace(&site.at("localhost:PORT"), &format!("localhost:{port}")),
    );
    let mut redis = site.program("redis-server");
    let flags = format!(
        "--port 0 --tls-port {port} --bind 127.0.0.1 --tls-cert-file store.pem --tls-key-file store.key \
         --tls-auth-clients no --user default off --user egressd on >the-right-password ~egressd:* +@all -@admin"
    );
    let _store =
        crate::lab::Server::start_until(site, redis.args(flags.split_whitespace()), "Ready to accept");

    let complaint = || fleet.homes[0].read("serve.err");
    fleet.replica(0).stop();
    assert!(complaint().contains("certificate"), "{}", complaint());
    site.write("origin-ca.pem", site.read("origin-ca.pem") + &site.read("store.pem"));
    let replica = [fleet.replica(0)];
    assert!(complaint().contains("WRONGPASS"), "{}", complaint());
    site.write("password", "the-right-password\n");
    await_store(&replica, true);
    fleet.operate(0, "agents block rogue").ok();
    assert!(fleet.operate(0, "credentials list").ok().out.contains("the store rediss://localhost"));
    fleet.homes[0].assert_never_written("the-right-password");
}

#[test]
fn a_password_that_the_store_repeats_is_not_printed() {
    let fleet = Fleet::new("", "credential = 'store'\n[credentials.store]\nsource = { file = 'password' }");
    fleet.site.write("password", "the-right-password");
    let _store = fleet.store_with("--port PORT --rename-command AUTH LOGIN");
    fleet.replica(0).stop();
    assert!(fleet.homes[0].read("serve.err").contains("unknown command"));
    fleet.homes[0].assert_never_written("the-right-password");
}

#[test]
fn mistakes_in_its_table_are_named() {
    let lab = Lab::new();
    for (keys, words) in [
        ("", "is required"),
        ("url = 'redis://:hunter2@store'", "a login does not belong in the URL"),
        ("url = 'store:6379'", "must be redis://HOST"),
        ("url = 'redis://store/cache'", "must be redis://HOST"),
        ("url = 'rediss://store/#insecure'", "must be redis://HOST"),
        ("url = 'redis://store'\ncredential = 'none'", "there is no [credentials.none]"),
        ("url = 'redis://store'\ngrace = '5ms'", "at least 1s"),
    ] {
        lab.write("egressd.toml", format!("[store]\n{keys}"));
        let checked = lab.cli("check --config egressd.toml").fails(1, words);
        assert!(!checked.err.contains("hunter2"), "{checked:#?}");
    }
    for url in [" REDIS://store/ ", "valkey://store:7000/3", "rediss://[::1]"] {
        lab.write("egressd.toml", format!("[store]\nurl = '{url}'"));
        lab.cli("check --config egressd.toml").ok();
    }
}

#[test]
fn what_version_1_put_in_it_still_holds() {
    let fleet = Fleet::new("upload_budget = '100kB'", "");
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/replica");
    Ran::of(fleet.homes[0].program("cp").args(["-r", &format!("{fixtures}/state"), "."])).ok();
    let _store = fleet.store();
    let mut load = fleet.site.program("redis-cli");
    load.args(["-h", STORE, "-p", &fleet.site.at("PORT")])
        .stdin(File::open(format!("{fixtures}/store.redis")).unwrap());
    assert!(!Ran::of(&mut load).ok().out.contains("ERR"));

    let replica = fleet.replica(0);
    let get = |agent| fleet.send(&replica, &fleet.token(agent), "http://a.test:PORT/");
    get("rogue").refused("agent_blocked");
    // The store has it as blocked, and the state folder as lifted later.
    get("cleared").ok();
    get("spender").refused("budget_spent");
    eventually(|| fleet.homes[0].read("state/stops/revocations.json").contains("0123456789abcdef"));
    let listed = fleet.operate(0, "review list").ok().err;
    assert!(listed.contains("reviewer-1's no to"), "{listed}");
    replica.stop();
    assert_eq!(fleet.events(json!({"alert": "new_host"})).len(), 0);
}
