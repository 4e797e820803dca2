//! What shells, `man` and editors are given, read by the real ones.

use std::collections::BTreeSet;

use crate::lab::{Lab, Ran};

const VALIDATE: &str = "import json, sys, tomllib, jsonschema
schema = json.load(open('schema.json'))
jsonschema.Draft7Validator.check_schema(schema)
for path in sys.argv[1:]:
    jsonschema.validate(json.loads(json.dumps(tomllib.load(open(path, 'rb')), default=str)), schema)";

#[test]
fn bash_completes_commands_flags_and_presets() {
    let lab = Lab::new();
    lab.write("completions", lab.cli("completions bash").ok().out);
    for (typed, offered) in
        [("expl", "explain"), ("run --works", "--workspace"), ("run --preset hug", "huggingface")]
    {
        let script = format!(
            "source completions; COMP_WORDS=(egressd {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _egressd egressd \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(Ran::of(lab.program("bash").args(["-c", &script])).ok().out.trim(), offered);
    }
}

#[test]
fn the_man_page_renders_cleanly_and_has_every_command() {
    let lab = Lab::new();
    lab.write("egressd.1", lab.cli("man").ok().out);
    let page = Ran::of(lab.program("groff").args(["-man", "-Tascii", "-P-cbou", "-wall", "egressd.1"])).ok();
    assert_eq!(page.err, "");
    let help = lab.cli("--help").ok().out;
    let commands = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    for name in
        commands.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next())
    {
        assert!(name == "help" || page.out.contains(&format!("\nEGRESSD {}", name.to_uppercase())), "{name}");
    }
    assert!(page.out.contains("--allow-address") && page.out.contains("EGRESSD LOG VERIFY"));
}

#[test]
fn the_schema_has_exactly_the_keys_that_are_read() {
    let lab = Lab::new();
    for (name, flag, table) in [
        ("", "allowlist", ""),
        ("allow", "allowlist", "[[allow]]"),
        ("deny", "allowlist", "[[deny]]"),
        ("tool", "allowlist", "[[tool]]"),
        ("", "config", ""),
        ("server", "config", "[mcp.a]"),
        ("profile", "config", "[profiles.a]"),
        ("recipe", "config", "[recipes.a]"),
        ("settings_file", "config", "[recipes.a.settings.'a.json']"),
        ("sink", "config", "[[sinks]]"),
        ("alerts", "config", "[alerts]"),
        ("alert", "config", "[alerts.bypass]"),
        ("burst", "config", "[alerts.dns_tunnel]"),
        ("spike", "config", "[alerts.spike]"),
        ("hours", "config", "[alerts.odd_hours]"),
        ("secret", "config", "[secrets.a]"),
        ("upstream", "config", "[upstream]"),
        ("credential", "config", "[credentials.a]"),
        ("source", "config", "[credentials.a.source]"),
        ("oauth2", "config", "[credentials.a.source.oauth2]"),
        ("github_app", "config", "[credentials.a.source.github_app]"),
        ("aws", "config", "[credentials.a.source.aws]"),
        ("audit", "config", "[audit]"),
        ("store", "config", "[store]"),
        ("tls", "config", "[tls]"),
        ("identity", "config", "[identity]"),
    ] {
        lab.write("file.toml", format!("{table}\nnothing_like_any_key = 1"));
        let complaints = lab.cli(&format!("check --{flag} file.toml")).err;
        let listed = complaints.lines().find_map(|line| line.split_once("here there can be ")).unwrap().1;
        let schema = lab.cli(&format!("schema {flag} --json")).ok().rows().remove(0);
        let described =
            schema["definitions"].get(name).unwrap_or(&schema)["properties"].as_object().unwrap().keys();
        assert_eq!(
            described.map(String::as_str).collect::<BTreeSet<_>>(),
            listed.split(", ").collect(),
            "{name}"
        );
    }
}

#[test]
fn a_validator_takes_our_own_files_and_finds_mistakes() {
    let (lab, root) = (Lab::new(), env!("CARGO_MANIFEST_DIR"));
    let validate = |kind: &str, files: &str| {
        lab.write("schema.json", lab.cli(&format!("schema {kind}")).ok().out);
        Ran::of(lab.program("sh").args(["-c", &format!("/usr/bin/python3 -c \"$0\" {files}"), VALIDATE]))
    };
    validate("", &format!("{root}/allowlists/*.toml {root}/tests/fixtures/v1/allow*.toml")).ok();
    validate("config", &format!("{root}/tests/fixtures/v1/egressd*.toml")).ok();
    for (kind, text, words) in [
        ("allowlist", "[[allow]]\nhost = 'a.test'", "'reason' is a required property"),
        ("allowlist", "[[allow]]\nhost = 'a.test'\nreason = 'x'\nmode = 'raw'", "'raw' is not one of"),
        ("config", "[profiles.a]\npresets = ['pypi']", "pypi"),
        ("config", "owner = 'me'", "'owner' was unexpected"),
    ] {
        lab.write("file.toml", text);
        validate(kind, "file.toml").fails(1, words);
    }
}
