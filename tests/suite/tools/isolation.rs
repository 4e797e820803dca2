//! A server has a sandbox, a profile and credentials that the agent has not.

use serde_json::json;

use super::scripted::call;
use super::{SCRIPTS, grant};
use crate::lab::{Gateway, Lab, Ran, Rig, Runtime};

const POST: &str = "curl -s http://egressd.internal/mcp/demo -d @/inputs/call";

fn hosting(keys: &str, script: &str) -> Rig {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", grant("name = 'shell'") + &rig.allow("b.test", ""));
    rig.write("server.toml", rig.allow("a.test", ""));
    let server = format!("command = ['/usr/bin/python3', '{SCRIPTS}/scripted.py', '-']\nmount = '{SCRIPTS}'");
    rig.write(
        "egressd.toml",
        format!("[profiles.own]\nallowlist = 'server.toml'\n[mcp.demo]\n{server}\n{keys}"),
    );
    rig.write("call", call(&format!(r#""name":"shell","arguments":{{"script":"{}"}}"#, rig.at(script))));
    rig
}

#[test]
fn a_server_reaches_only_what_its_own_profile_does_and_ends_with_the_agent() {
    for (keys, reached) in [("profile = 'own'", &["/server"][..]), ("", &[])] {
        let rig = hosting(
            keys,
            "curl -s http://a.test:PORT/server http://b.test:PORT/wrong; ls /inputs; sleep 999 >/dev/null 2>&1 &",
        );
        let ran = rig
            .run(
                "--config egressd.toml --input call --agent kim",
                &format!("{POST}; curl -s http://a.test:PORT/agent"),
            )
            .ok();
        assert!(ran.out.contains("/inputs") && ran.out.contains("No such file"), "{}", ran.out);
        assert_eq!(rig.origin.targets(), reached);
        rig.event(json!({"agent": "kim/mcp-demo", "host": "b.test", "reason": "host_not_allowed"}));
        assert_eq!(rig.events(json!({"event": "run_end"})).len(), 2);
        rig.await_no_leftovers();
        rig.cli("log verify --state-dir state").ok();
    }
}

#[test]
fn after_a_sensitive_read_no_message_reaches_a_server() {
    let rig = hosting("profile = 'own'", "curl -s http://a.test:PORT/");
    rig.write("rows", "private");
    rig.write("ping", r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":{"_meta":{"a":"private"}}}"#);
    let script = format!("cat /inputs/rows; {POST}; {}", POST.replace("call", "ping"));
    let ran = rig.run("--config egressd.toml --input call --input ping --sensitive rows", &script).ok();
    assert_eq!(ran.out.matches(r#""reason":"sensitive_read""#).count(), 2, "{}", ran.out);
    assert!(rig.origin.targets().is_empty());
    rig.assert_never_written("_meta");
}

#[test]
fn a_server_that_cannot_start_is_an_error_for_the_agent_and_its_cause_is_told() {
    let rig = hosting("input = 'missing'", "true");
    let ran = rig.run("--config egressd.toml --input call", POST).ok();
    assert!(ran.out.contains("could not be started") && ran.err.contains("missing"), "{ran:#?}");
}

#[test]
fn a_remote_server_gets_the_gateways_credential_and_no_other_request() {
    let lab = Lab::new();
    lab.write("secret", "k7Qw9Zx41Vb8nM2p");
    lab.write("egressd.toml", "[credentials.api]\nsource = { file = 'secret' }");
    let allowlist = grant("name = 'echo'") + &lab.allow("a.test", "mcp = 'demo'; credential = 'api'");
    let gateway = Gateway::start(&lab, &format!("--config egressd.toml {}", lab.flags(&allowlist)));
    for flags in ["", "-X DELETE", "-X PUT -d x"] {
        gateway.curl(&format!("https://a.test:PORT/api {flags}")).refused("method_not_allowed");
    }
    assert!(lab.origin.targets().is_empty());
    gateway.curl(&format!("https://a.test:PORT/mcp -d {} -H authorization:mine", call(r#""name":"echo""#)));
    assert_eq!(lab.origin.last().header("authorization"), Some("Bearer k7Qw9Zx41Vb8nM2p"));
}

#[test]
fn a_server_can_be_wrapped_in_a_container() {
    for runtime in [Runtime::Docker, Runtime::Gvisor] {
        let rig = Rig::new(runtime);
        rig.write("allow.toml", grant("name = 'echo'"));
        let script = r#"read line; id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":{}}"; read line || true"#;
        let (mut command, calls) = (rig.launcher_of("mcp"), rig.write("calls", call(r#""name":"echo""#)));
        command
            .args("--server demo --allowlist allow.toml --state-dir state -- sh -c".split(' '))
            .arg(script);
        let ran = Ran::of(command.stdin(std::fs::File::open(calls).unwrap())).ok();
        assert_eq!(ran.rows(), [json!({"jsonrpc": "2.0", "id": 1, "result": {}})]);
    }
}
