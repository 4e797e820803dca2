//! Reviews, budgets, tokens, pins and blocks, for `egressd mcp` attached to a `serve`.

use std::fs::File;

use serde_json::json;

use super::scripted::call;
use super::{SCRIPTS, grant};
use crate::lab::{Gateway, Lab, Ran};

fn serve<'a>(lab: &'a Lab, config: &str, keys: &str) -> Gateway<'a> {
    lab.write("egressd.toml", config);
    Gateway::start(lab, &format!("--config egressd.toml {}", lab.flags(&grant(keys))))
}

fn operate(lab: &Lab, words: &str) -> Ran {
    Ran::of(lab.egressd(&format!("{words} --state-dir state")).env("USER", "kim")).ok()
}

fn wrap(lab: &Lab, flags: &str, token: Option<&str>, tools: &[&str]) -> Ran {
    let calls: String = tools.iter().map(|name| call(&format!(r#""name":"{name}""#)) + "\n").collect();
    let mut command = lab.egressd(&format!(
        "mcp --server demo --agent a --state-dir state --mount {SCRIPTS} {flags} \
         -- /usr/bin/python3 {SCRIPTS}/scripted.py -"
    ));
    command.envs(token.map(|token| ("EGRESSD_TOKEN", token.trim())));
    Ran::of(command.stdin(File::open(lab.write("calls", calls)).unwrap()))
}

/// The server repeats on standard error what it gets.
#[track_caller]
fn assert_ran(ran: Ran, count: usize, words: &str) {
    assert!(ran.err.matches("tools/call").count() == count && ran.out.contains(words), "{ran:#?}");
}

#[test]
fn an_approval_is_good_for_one_retry_and_a_denial_holds() {
    let lab = Lab::new();
    let _gateway = serve(&lab, "review_wait = '1ms'", "name = 'send'\nreview = true");
    let token = operate(&lab, "token issue --profile default --ttl 1h").out;
    for (answer, count, words) in [("approve", 1, "result"), ("deny", 0, "review_denied")] {
        assert_ran(wrap(&lab, "", Some(&token), &["send"]), 0, "review_pending");
        let case = operate(&lab, "review list --json").rows().remove(0);
        operate(&lab, &format!("review {answer} {}", case["id"].as_str().unwrap()));
        assert_ran(wrap(&lab, "", Some(&token), &["send"]), count, words);
    }
}

#[test]
fn a_budget_ends_a_loop() {
    let lab = Lab::new();
    let _gateway = serve(&lab, "tool_budget = 2", "name = 'echo'");
    assert_ran(wrap(&lab, "", None, &["echo"; 4]), 2, "budget_spent");
}

#[test]
fn a_narrowed_token_keeps_its_tools_and_its_chain_until_its_parent_is_blocked() {
    let lab = Lab::new();
    let _gateway = serve(&lab, "", "name = ['echo', 'delete']");
    let parent = operate(&lab, "token issue --profile default --ttl 1h --agent lead --session s1").out;
    let child = operate(&lab, &format!("token narrow {parent} --agent sub --tool echo")).out;
    assert_ran(wrap(&lab, "", Some(&child), &["echo", "delete"]), 1, "tool_not_allowed");
    lab.event(
        json!({"event": "tool", "tool": "echo", "agent": "lead/sub", "parent": "lead", "session": "s1"}),
    );
    operate(&lab, "agents block lead");
    crate::lab::eventually(|| wrap(&lab, "", Some(&child), &["echo"]).err.contains("agent_blocked"));
}

#[test]
fn the_hash_that_is_listed_pins_a_tool_after_a_reload() {
    let lab = Lab::new();
    let gateway = serve(&lab, "", "name = 'delete'");
    assert_ran(wrap(&lab, "", None, &["echo"]), 0, "tool_not_allowed");
    let rows = wrap(&lab, "--list --json", None, &[]).ok().rows();
    let echo = rows.iter().find(|row| row["name"] == "echo" && row["granted"] == false).unwrap();
    gateway.reload(&grant(&format!("name = 'echo'\nsha256 = {}", echo["sha256"])));
    assert_ran(wrap(&lab, "", None, &["echo"]), 1, "result");
}

#[test]
fn a_rollout_runs_what_it_would_refuse() {
    let lab = Lab::new();
    let _gateway = serve(&lab, "enforce = false", "name = 'echo'");
    assert_ran(wrap(&lab, "", None, &["delete"]), 1, "result");
    lab.event(json!({"event": "tool", "tool": "delete", "would_deny": "tool_not_allowed"}));
}
