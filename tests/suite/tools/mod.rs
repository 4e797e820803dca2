//! The tool gate, with the official SDK as client and server on each way in.

mod conversations;
mod isolation;
mod oversight;
mod scripted;

use serde_json::json;

use crate::lab::{BINARY, Lab, Ran, Rig, Runtime, Server, Tools};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/tools");

fn grant(keys: &str) -> String {
    format!("[[tool]]\nserver = 'demo'\nowner = 'lab'\nreason = 'test'\n{keys}\n")
}

fn rig() -> Rig {
    let rig = Rig::new(Runtime::Bwrap);
    let grants = [
        "name = 'search'\nredact = ['email']\narguments = { q = 'cat*' }",
        "resource = 'doc://open/*'",
        "prompt = 'open'",
        "name = ['roots', 'sample']",
        "request = 'roots'",
    ];
    rig.write("allow.toml", grants.map(grant).concat() + &rig.allow("b.test", "mcp = 'demo'"));
    rig
}

fn sandbox_flags() -> String {
    format!("{} --mount {SCRIPTS}", Tools::python().flags())
}

#[track_caller]
fn assert_gated(lab: &Lab, client: Ran) {
    assert_eq!(client.ok().out, "2026-07-28\n2025-11-25\n");
    lab.event(json!({"event": "tool", "verdict": "allow", "tool": "search", "arguments": {"q": "cats"}}));
    lab.event(json!({"event": "tool", "verdict": "deny", "tool": "delete", "reason": "tool_not_allowed"}));
}

#[test]
fn a_wrapped_server_is_gated() {
    let rig = rig();
    let words = format!(
        "{SCRIPTS}/sdk_client.py {BINARY} mcp --server demo --allowlist allow.toml --state-dir state {} \
         -- python {SCRIPTS}/sdk_server.py",
        sandbox_flags()
    );
    assert_gated(&rig, Ran::of(rig.program(&Tools::python().path("python")).args(words.split_whitespace())));
}

#[test]
fn a_remote_server_is_gated() {
    let rig = rig();
    let mut command = rig.program(&Tools::python().path("python"));
    command.args([&format!("{SCRIPTS}/sdk_server.py"), Server::ADDRESS, &rig.at("PORT")]);
    let _server = Server::start_until(&rig, &mut command, "running on");
    assert_gated(
        &rig,
        rig.run(&sandbox_flags(), &format!("python {SCRIPTS}/sdk_client.py http://b.test:PORT/mcp")),
    );
}

#[test]
fn a_server_that_the_gateway_starts_is_gated() {
    let (rig, python) = (rig(), Tools::python().path("python"));
    let folder = python.trim_end_matches("/bin/python");
    rig.write(
        "egressd.toml",
        format!(
            "[mcp.demo]\ncommand = ['{python}', '{SCRIPTS}/sdk_server.py']\nmount = ['{folder}', '{SCRIPTS}']"
        ),
    );
    let script = format!("python {SCRIPTS}/sdk_client.py http://egressd.internal/mcp/demo");
    assert_gated(&rig, rig.run(&format!("--config egressd.toml {}", sandbox_flags()), &script));
}

#[test]
fn grants_servers_and_tool_events_of_version_1_still_open() {
    let lab = Lab::new();
    let copy = format!("cp -r {SCRIPTS}/../../fixtures/v1/*tools* . && mv tools-state state");
    Ran::of(lab.program("sh").args(["-c", &copy])).ok();
    assert_eq!(lab.cli("check --config egressd-tools.toml").ok().err, "");
    lab.cli("log verify --state-dir state").ok();
    lab.event(json!({"event": "tool", "tool": "close_ticket", "reason": "review_pending"}));
}
