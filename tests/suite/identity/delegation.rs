use std::io::Write;

use serde_json::{Value, json};

use super::{assert_cut, get, issue, login, operate, serve, tunnel};
use crate::lab::{Gateway, Lab, Ran, Reply, Rig, Runtime, read_until};

fn narrow(gateway: &Gateway, token: &str, asked: Value) -> Reply {
    get(gateway, token, &format!("http://egressd.internal/tokens -d {asked}"))
}

fn token_in(reply: Reply) -> String {
    reply.ok().json()["token"].as_str().unwrap().into()
}

#[test]
fn a_child_reaches_and_sees_only_what_it_was_given() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let root = issue(&lab, "--agent lead");
    let flags = "--agent reader --host x.b.test --host raw.test:1 --tool search --tool close --ttl 9h";
    let child = operate(&lab, &format!("token narrow {root} {flags}"));
    for url in ["https://a.test:PORT/", "http://y.b.test:PORT/", "https://raw.test:PORT/"] {
        get(&gateway, &child, url).refused("host_not_allowed");
    }
    lab.assert_nothing_left();
    assert!(lab.names.asked().is_empty());
    // A refusal for a token's scope says nothing about the policy.
    lab.cli("replay --config egressd.toml --state-dir state").fails(1, "nothing was replayed");

    let grandchild = token_in(narrow(&gateway, &child, json!({"agent": "lead", "tools": ["search"]})));
    get(&gateway, &grandchild, "http://x.b.test:PORT/").ok();
    lab.event(json!({"event": "done", "status": 200, "agent": "lead/reader/lead", "parent": "lead/reader"}));
    let page = get(&gateway, &grandchild, "http://egressd.internal/").ok().json();
    assert_eq!(json!([page["allow"][0]["host"], page["allow"][1]]), json!(["x.b.test", null]));
    assert_eq!(page["token"]["tools"], json!(["search"]));
    assert_eq!(get(&gateway, &child, "http://egressd.internal/?host=y.b.test").json()["allow"], json!([]));

    let [first, second, third] = &lab.events(json!({"event": "admin"}))[..] else { panic!() };
    assert!(second["parent_token"] == first["token"] && third["parent_token"] == second["token"]);
    assert!(third["action"] == "token_narrow" && third["expires"] == first["expires"]);
    assert_eq!(third["hosts"], json!(["x.b.test", "raw.test:1"]));
}

#[test]
fn asking_for_more_is_refused() {
    let lab = Lab::new();
    let gateway = serve(&lab, "clients = ['127.0.0.1']");
    let root = issue(&lab, "");
    narrow(&gateway, &root, json!({"hosts": ["c.test"]})).refused("host_not_allowed");
    let child = token_in(narrow(&gateway, &root, json!({"hosts": ["x.b.test"], "tools": [], "ttl": "10m"})));
    narrow(&gateway, &child, json!({"hosts": ["*.b.test"]})).refused("host_not_allowed");
    narrow(&gateway, &child, json!({"tools": ["search"]})).refused("tool_not_allowed");
    lab.cli(&format!("token narrow {child} --host a.test --state-dir state")).fails(1, "a.test is outside");
    let faulty = [
        json!({"host": "a.test"}),
        json!({"profile": "other"}),
        json!({"agent": "../other"}),
        json!({"ttl": "-1h"}),
        json!({"hosts": vec!["a.test"; 33]}),
    ];
    for asked in faulty {
        narrow(&gateway, &root, asked).is(400, "bad_request");
    }
    get(&gateway, &root, "http://egressd.internal/tokens?host=a.test -d {}").is(400, "bad_request");
    gateway.curl("http://egressd.internal/tokens -d {}").is(407, "auth_required");
    assert_eq!(lab.events(json!({"action": "token_narrow"})).len(), 1);
}

#[test]
fn chains_and_minting_are_bounded() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let root = issue(&lab, "");
    let last = (0..8).fold(root.clone(), |token, _| token_in(narrow(&gateway, &token, json!({}))));
    narrow(&gateway, &last, json!({})).is(400, "bad_request");
    let request = format!(
        "POST http://egressd.internal/tokens HTTP/1.1\r\n{}\r\nContent-Length: 2\r\n\r\n{{}}",
        login(&root)
    );
    (0..1000)
        .map(|_| gateway.ask(&request))
        .find(|reply| reply.status != 200)
        .unwrap()
        .is(429, "rate_limited");
}

#[test]
fn revoking_a_parent_ends_its_children_and_no_others() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let root = issue(&lab, "");
    let child = narrow(&gateway, &root, json!({})).ok().json();
    let [sibling, grandchild] =
        [&*root, child["token"].as_str().unwrap()].map(|token| token_in(narrow(&gateway, token, json!({}))));
    let (open, spared) = (tunnel(&gateway, &grandchild), tunnel(&gateway, &sibling));

    operate(&lab, &format!("token revoke {}", child["id"].as_str().unwrap()));
    assert_cut(open);
    get(&gateway, &grandchild, "https://a.test:PORT/no").is(407, "auth_required");
    lab.cli(&format!("token narrow {grandchild} --state-dir state")).fails(1, "revoked");
    get(&gateway, &sibling, "https://a.test:PORT/yes").ok();
    lab.event(json!({"action": "token_revoke", "token": child["id"]}));

    let piped = std::fs::File::open(lab.write("root.jwt", root + "\n")).unwrap();
    Ran::of(lab.egressd("token revoke --state-dir state").stdin(piped)).ok();
    assert_cut(spared);
    drop(gateway);
    get(&serve(&lab, ""), &sibling, "https://a.test:PORT/no").is(407, "auth_required");
    assert_eq!(lab.origin.targets(), ["/yes"]);
}

#[test]
fn a_narrowing_holds_while_nothing_else_is_enforced() {
    let lab = Lab::new();
    let gateway = serve(&lab, "enforce = false");
    let child = token_in(narrow(&gateway, &issue(&lab, ""), json!({"hosts": ["a.test"]})));
    get(&gateway, &child, "https://x.b.test:PORT/").refused("host_not_allowed");
    get(&gateway, &child, "http://a.test:PORT/ -H Host:x.b.test").refused("host_not_allowed");
    lab.assert_nothing_left();
    let fronted = "https://x.b.test:PORT/ --connect-to x.b.test:PORT:a.test:PORT";
    assert!(!get(&gateway, &child, fronted).is_whole && lab.origin.seen().is_empty());
    lab.event(json!({"event": "done", "verdict": "deny", "reason": "host_not_allowed"}));
    get(&gateway, &child, "https://a.test:PORT/").ok();
}

#[test]
fn a_run_narrows_itself_and_its_tokens_work_nowhere_else() {
    let rig = Rig::new(Runtime::Bwrap);
    let allowlist = rig.allow("a.test", "") + &rig.allow("b.test", "");
    rig.write("allow.toml", &allowlist);
    let status = "status() { curl -so /dev/null -w '%{http_code} ' -U agent:$1 http://$2:PORT/; }";
    rig.run("", &format!("{status}; test $(status guess a.test) = 200")).ok();
    assert!(!rig.path("state/keys/identity.key").exists());

    let script = format!(
        r#"{status}; curl -fsS egressd.internal/tokens -d '{{"agent": "reader", "hosts": ["a.test"]}}' >reply
        token=$(grep -o 'eyJ[^"]*' reply); echo up; echo $token; read -r issued
        status $token a.test; status $token b.test; status guess b.test; status $issued b.test"#
    );
    let mut run = rig.start("--agent lead", &script);
    let token = read_until(run.stdout.as_mut().unwrap(), "\n").trim().to_owned();
    writeln!(run.stdin.take().unwrap(), "{}", operate(&rig, "token issue --agent other")).unwrap();
    assert_eq!(Ran::from(run.wait_with_output().unwrap()).ok().out, "200 403 200 200 ");
    let id = &rig.record()["id"];
    rig.event(
        json!({"event": "done", "agent": "lead/reader", "parent": "lead", "run": id, "host": "a.test"}),
    );
    assert!(rig.events(json!({"event": "request", "agent": "other"})).is_empty());

    assert_eq!(rig.run("--agent lead", &format!("{status}; status {token} a.test")).ok().out, "407 ");
    get(&rig.serve(&allowlist), &token, "http://a.test:PORT/").is(407, "auth_required");
    assert_eq!(rig.origin.seen().len(), 4);
}

#[test]
fn a_runs_child_keeps_its_secrets_for_the_hosts_that_it_keeps() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", rig.allow("a.test", ""));
    let script = r#"for hosts in '' '"a.test"'; do
        token=$(curl -fsS egressd.internal/tokens -d "{\"hosts\": [$hosts]}" | grep -o 'eyJ[^"]*')
        curl -s -U agent:$token -H "Authorization: Bearer $KEY" https://a.test:PORT/ || :; done"#;
    Ran::of(rig.command("--secret KEY@a.test", script).env("KEY", "the-real-value")).ok();
    let [seen] = &rig.origin.seen()[..] else { panic!("{:#?}", rig.origin.seen()) };
    assert_eq!(seen.header("authorization"), Some("Bearer the-real-value"));
}
