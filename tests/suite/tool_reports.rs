//! What the reports, the API and the sinks make of tool calls and their grants.

use serde_json::{Value, json};

use crate::lab::{Gateway, Lab, Ran, eventually};

const GRANT: &str = "[[tool]]\nserver = 's'\nname = 'look'\nowner = 'me'\nreason = 'needed'\n";
/// It answers each request with the same result.
const SERVER: &str = r#"s/.*"id":\([^,}]*\).*/{"jsonrpc":"2.0","id":\1,"result":{"tools":[{"name":"look"},{"name":"wipe"}],"content":[]}}/p"#;

/// Calls `look` and `wipe` through a real gate.
fn call_both(lab: &Lab) {
    let call = |id, name| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": {"n": 1}}});
    let input = lab.write("calls", format!("{}\n{}\n", call(1, "look"), call(2, "wipe")));
    let mut command = lab.egressd("mcp --server s --config egressd.toml -- sed -un");
    Ran::of(command.arg(SERVER).stdin(std::fs::File::open(input).unwrap())).ok();
}

fn lab_with(settings: &str) -> Lab {
    let lab = Lab::new();
    lab.write("lists/a.toml", GRANT);
    lab.write("egressd.toml", format!("allowlists = ['lists']\nstate_dir = 'state'\n{settings}"));
    lab
}

#[test]
fn a_rollout_of_tools_is_learnt_and_replayed() {
    let lab = lab_with("enforce = false");
    call_both(&lab);
    lab.cli("replay --config egressd.toml").fails(1, "1  s/wipe [tool_not_allowed]");
    let draft = lab.cli("learn --config egressd.toml").ok().out;
    assert!(
        draft.contains("# Calls: 1.") && draft.contains("[[tool]]\nserver = \"s\"\nname = \"wipe\"\n"),
        "{draft}"
    );
    lab.write("lists/b.toml", draft.replace("= \"\"", "= 'filled in'"));
    assert_eq!(
        lab.cli("check --config egressd.toml").ok().out,
        "ok: profile default has 0 entries and 2 grants\n"
    );
    assert_eq!(
        lab.cli("replay --config egressd.toml").ok().out,
        "2 exchanges: 0 newly denied, 0 newly allowed, 0 unknown\n"
    );
    let widened = lab.cli("check --config egressd.toml --against lists/a.toml").ok().out;
    assert!(widened.contains("- `s/wipe` name: adds") && !widened.contains("look"), "{widened}");
}

#[test]
fn a_changed_server_and_a_larger_budget_are_widenings_and_another_checkout_is_not() {
    let settings = |budget, key| {
        format!("tool_budget = {budget}\n[mcp.s]\ncommand = ['x']\nworkspace = 'work'\nenv = ['KEY={key}']")
    };
    let lab = lab_with(&settings(5, "one"));
    for name in ["egressd.toml", "lists/a.toml"] {
        lab.write(&format!("old/{name}"), lab.read(name));
    }
    let check = || lab.cli("check --config egressd.toml --against old").ok().out;
    assert_eq!(check(), "ok: profile default has 0 entries and 1 grant\n\nNothing is widened.\n");
    lab.write("egressd.toml", format!("allowlists = ['lists']\n{}", settings(6, "hunter2")));
    let text = check() + &lab.cli("inventory --config egressd.toml").ok().out;
    for words in [
        "tool_budget: 6 calls an hour in place of 5",
        "mcp: changes env of the tool server s",
        "work writable=false",
    ] {
        assert!(text.contains(words) && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn the_api_and_each_format_of_sink_name_the_tool() {
    let sink = |format| format!("[[sinks]]\nkind = 'file'\npath = '{format}'\nformat = '{format}'\n");
    let lab = lab_with(&["ocsf", "ecs", "cef"].map(sink).concat());
    call_both(&lab);
    let gateway = Gateway::start(&lab, "--config egressd.toml");
    let login = lab.cli("token issue --role viewer --name kim --state-dir state").ok().out;
    let get = |route: &str| -> Value {
        let (header, url) = (
            format!("Authorization: Bearer {}", login.trim()),
            format!("http://{}/api/v1/{route}", gateway.admin),
        );
        serde_json::from_str(&Ran::of(lab.program("curl").args(["-s", "-H", &header, &url])).ok().out)
            .unwrap()
    };
    let refused = lab.event(json!({"tool": "wipe"}));
    let suggested = get(&format!("events/{}/entry", refused["id"].as_str().unwrap()));
    assert!(suggested["toml"].as_str().unwrap().contains("name = \"wipe\""), "{suggested}");
    eventually(|| get("allowlist")["entries"][0]["last_used"].is_string());
    let agent = &lab.cli("agents list --json --state-dir state").ok().rows()[0];
    assert_eq!([&agent["allowed"], &agent["denied"]], [1, 1]);
    gateway.stop();

    let done = |format: &str, sign: &str| {
        lab.read(format).lines().find(|line| line.contains(sign) && line.contains("look")).unwrap().to_owned()
    };
    let [ocsf, ecs] =
        ["ocsf", "ecs"].map(|format| done(format, r#""event":"done""#).parse::<Value>().unwrap());
    let (api, arguments) = (&ocsf["api"], r#"{"n":1}"#);
    assert_eq!(
        json!([
            ocsf["class_uid"],
            api["operation"],
            api["service"]["name"],
            ocsf["resources"],
            api["request"]["data"]
        ]),
        json!([6003, "tools/call", "s", [{"type": "tool", "name": "look"}], arguments])
    );
    assert_eq!(
        json!([ecs["event"]["category"], ecs["service"]["target"]["name"], ecs["labels"], ecs["http"]]),
        json!([["api"], "s", {"tool": "look", "arguments": arguments}, null])
    );
    let fields = "destinationServiceName=s flexString1Label=tool flexString1=look flexString2Label=arguments flexString2=";
    assert!(done("cef", "|done|").contains(&format!("{fields}{arguments}")));
}
