//! An operator hears of a mistake of their own, and of nothing that is normal work.

use serde_json::json;

use crate::lab::{Gateway, Lab, Ran, Rig, Runtime, eventually};

#[test]
fn removing_enforce_false_enforces_though_allow_address_stays() {
    let lab = Lab::new();
    let config = "allow_address = ['127.0.0.0/8']\n";
    lab.write("egressd.toml", format!("{config}enforce = false"));
    let gateway =
        Gateway::start(&lab, &format!("--config egressd.toml {}", lab.flags(&lab.allow("a.test", ""))));
    gateway.curl("http://b.test:PORT/").ok();
    lab.write("egressd.toml", config);
    eventually(|| gateway.curl("http://b.test:PORT/").status == 403);
    assert!(lab.events(json!({"alert": "reload_failed"})).is_empty());
}

#[test]
fn a_failed_reload_raises_an_alert() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    lab.write("allow.toml", lab.allow("a.test", "prots = [443]"));
    let alert = lab.event(json!({"event": "alert", "alert": "reload_failed", "severity": "high"}));
    assert!(alert["detail"].as_str().unwrap().contains("prots"), "{alert}");
    eventually(|| gateway.admin("/metrics").body.contains("egressd_alerts_total{alert=\"reload_failed\"}"));
    gateway.curl("http://a.test:PORT/").ok();
}

#[test]
fn a_reload_that_loses_a_file_of_denials_raises_an_alert_unless_they_have_moved() {
    let lab = Lab::new();
    lab.write("lists/deny.toml", "[[deny]]\nhost = 'b.test'\nreason = 'test'");
    let allowlist = lab.allow("a.test", "");
    let gateway = Gateway::start(&lab, &format!("--allowlist lists {}", lab.flags(&allowlist)));
    std::fs::rename(lab.path("lists/deny.toml"), lab.path("lists/moved.toml")).unwrap();
    gateway.reload(&allowlist);
    assert!(lab.events(json!({"alert": "denials_lifted"})).is_empty());

    lab.write("lists/moved.toml", "");
    let alert = lab.event(json!({"alert": "denials_lifted"}));
    assert!(alert["detail"].as_str().unwrap().contains("moved.toml"), "{alert}");
}

#[test]
fn a_block_of_a_name_that_no_agent_has_says_so() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let token = lab.cli("token issue --agent finance-3 --allowlist allow.toml --state-dir state").ok().out;
    gateway.curl(&format!("http://a.test:PORT/ -U x:{}", token.trim())).ok();
    let block = |name: &str| lab.cli(&format!("agents block {name} --state-dir state")).ok().err;
    for name in ["Finance-3", "Finance-3", "finace-3"] {
        let said = block(name);
        assert!(said.contains("may stop nobody") && said.contains("did you mean finance-3?"), "{said}");
    }
    assert!(block("somebody").contains("see `egressd agents list`"));
    for name in ["finance-3", "127.0.0.1"] {
        assert_eq!(block(name).trim(), format!("blocked {name}"));
    }
}

#[test]
fn a_replay_of_no_traffic_fails() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let replay = "replay --state-dir state --allowlist allow.toml";
    lab.cli(replay).fails(1, "nothing was replayed");
    gateway.curl("http://a.test:PORT/").ok();
    gateway.stop();
    lab.cli(replay).ok();
    lab.cli(&format!("{replay} --agent mistyped")).fails(1, "nothing was replayed");
}

#[test]
fn check_fails_on_a_server_that_could_not_start() {
    let lab = Lab::new();
    lab.write("egressd.toml", "[mcp.s]\ncommand = ['cat']\nmemory = 512");
    lab.cli("check --config egressd.toml")
        .fails(1, "egressd.toml:3: error: memory: this server cannot start");
}

#[test]
fn long_names_are_a_dns_tunnel_only_if_the_agent_chose_them() {
    let names: Vec<_> = (0..10).map(|index| format!("billing-service-prod-{index}.corp.test")).collect();
    for is_listed in [true, false] {
        let lab = Lab::new();
        let exact: String = names.iter().map(|name| lab.allow(name, "")).collect();
        let gateway = lab.serve(&if is_listed { exact } else { lab.allow("*.corp.test", "wildcard = true") });
        let server = ["@127.0.0.1".into(), format!("-p{}", gateway.dns.port())];
        Ran::of(lab.program("dig").args(server).args(&names)).ok();
        for name in &names {
            gateway.curl(&format!("http://{name}:PORT/")).ok();
        }
        assert_eq!(lab.events(json!({"alert": "dns_tunnel"})).is_empty(), is_listed);
    }
}

#[test]
fn after_a_sensitive_read_only_a_refused_attempt_raises_an_alert() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("rows", "private");
    rig.write("allow.toml", rig.allow("a.test", "after_sensitive = 'allow'") + &rig.allow("b.test", ""));
    let script = "curl -s https://d.test:PORT/ || true; cat /inputs/rows
        for host in a b c; do curl -s -d hi https://$host.test:PORT/ || true; done";
    rig.run("--sensitive rows", script).ok();
    let alerts = rig.events(json!({"alert": "read_then_send"}));
    assert_eq!(alerts.iter().map(|alert| &alert["host"]).collect::<Vec<_>>(), ["b.test", "c.test"]);
}
