//! Recipes, and how `egressd launch` turns one into a run.

use std::collections::BTreeSet;

use serde_json::json;

use super::{API_KEY, Developer, SHELL_RECIPE};
use crate::lab::{Gateway, Lab, Ran};

#[test]
fn the_list_has_the_built_in_recipes_and_the_users() {
    let rows = Developer::new().cli("launch --list --json").ok().rows();
    let names: Vec<_> = rows.iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["aider", "claude", "codex", "shell"]);
}

#[test]
fn a_shown_recipe_is_valid_config_that_means_the_same() {
    let lab = Lab::new();
    for name in ["aider", "claude", "codex"] {
        let shown = lab.cli(&format!("launch --show {name}")).ok().out;
        lab.write("same.toml", &shown);
        lab.write("renamed.toml", shown.replace(&format!("recipes.{name}"), "recipes.mine"));
        assert_eq!(lab.cli("check --config renamed.toml").ok().err, "");
        assert_eq!(lab.cli(&format!("launch --config same.toml --show {name}")).ok().out, shown);
        assert_eq!(lab.cli("launch --config renamed.toml --show mine").ok().out, lab.read("renamed.toml"));
    }
}

#[test]
fn every_flag_of_run_is_a_flag_of_launch_and_a_key_of_a_recipe() {
    let lab = Lab::new();
    let flags = |command: &str| -> BTreeSet<String> {
        let help = lab.cli(&format!("{command} --help")).ok().out;
        let lines = help.lines().map(|line| line.trim_start().trim_start_matches("-i, "));
        lines.filter_map(|line| Some(line.strip_prefix("--")?.split([' ', ',']).next()?.to_owned())).collect()
    };
    let schema = lab.cli("schema config --json").ok().rows().remove(0);
    assert!(flags("run").len() > 30);
    for flag in flags("run").into_iter().filter(|flag| flag != "config") {
        assert!(schema["definitions"]["recipe"]["properties"][flag.replace('-', "_")].is_object(), "{flag}");
        assert!(flags("launch").contains(&flag) || flag == "writable", "{flag}");
    }
}

#[test]
fn a_recipe_adds_to_the_built_in_one_and_the_command_line_to_both() {
    let developer = Developer::new();
    developer.fake_agent("claude", r#"echo "$A $B $ANTHROPIC_MODEL $DISABLE_AUTOUPDATER"; echo "$@""#);
    developer.configure(
        "[recipes.claude]\nargs = ['--verbose']\nenv = ['A=recipe', 'B=recipe']\nmemory = '1GiB'\npids = 99",
    );

    let mut command = developer.launch("claude --env B=flag --pids 77", &["-p", "hi"]);
    let ran = Ran::of(command.env("ANTHROPIC_API_KEY", API_KEY).env("ANTHROPIC_MODEL", "opus")).ok();
    let arguments = r#"--settings {"sandbox":{"enabled":false}} --verbose --disallowedTools=WebSearch -p hi"#;
    assert_eq!(ran.out, format!("recipe flag opus 1\n{arguments}\n"));
    let limits = &developer.record()["limits"];
    assert_eq!([&limits["memory"]["value"], &limits["pids"]["value"]], [&json!(1 << 30), &json!(77)]);
}

#[test]
fn a_headless_launch_has_the_limits_of_an_agent() {
    let developer = Developer::new();
    Ran::of(developer.in_project("launch").args(["shell", "--", "test ! -t 0"])).ok();
    let limits = &developer.record()["limits"];
    assert_eq!(
        [&limits["memory"]["value"], &limits["timeout"]["value"]],
        [&json!(4_u64 << 30), &json!(43_200.0)]
    );
}

#[test]
fn mistakes_in_a_recipe_are_reported_with_their_lines() {
    let lab = Lab::new();
    for (keys, complaint) in [
        ("[recipes.claude]\nmemory = 'lots'", "egressd.toml:2: error: memory"),
        ("[recipes.claude]\nmemroy = '1GiB'", "did you mean `memory`?"),
        ("[recipes.claude]\npresets = ['pypi']", "is not one of"),
        ("[recipes.claude]\ncopy = ['../other']", "within the home"),
        ("[recipes.claude]\ncopy = ['~/']", "within the home"),
        ("[recipes.claude.settings.'a.ini']", "must end in"),
        ("[recipes.mine]\nallow = 'a.test'", "command: is required"),
        ("[recipes.mine]\nextends = 'cloud'", "there is no recipe"),
        ("[recipes.a]\nextends = 'b'\n[recipes.b]\nextends = 'a'", "or it extends this one"),
        ("[recipes.'../x']\ncommand = ['x']", "only letters"),
    ] {
        lab.write("egressd.toml", keys);
        lab.cli("check --config egressd.toml").fails(1, complaint);
    }
    lab.cli("launch cloud").fails(125, "there are aider, claude, codex");
}

#[test]
fn an_agent_that_is_not_installed_is_named() {
    let developer = Developer::new();
    developer.configure("[recipes.mine]\ncommand = ['no-such-agent']");
    Ran::of(&mut developer.launch("mine", &[])).fails(125, "no-such-agent is not on your PATH");
}

#[test]
fn the_workspace_is_the_whole_repository_and_the_agent_starts_where_the_user_is() {
    let developer = Developer::new();
    developer.write("home/project/src/main.c", "");
    let mut command = developer.launch("shell", &["pwd; echo goodbye > ../greeting.txt"]);
    let ran = Ran::of(command.current_dir(developer.path("home/project/src"))).ok();
    assert_eq!(ran.out.trim(), developer.path("home/project/src").to_str().unwrap());
    assert_eq!(developer.read("home/project/greeting.txt"), "goodbye\n");
}

#[test]
fn the_home_is_never_the_project() {
    let developer = Developer::new();
    developer.write("home/.git/HEAD", "");
    developer.write("home/notes/today", "");
    let list_parent =
        |folder: &str| Ran::of(developer.launch("shell", &["ls -A .."]).current_dir(developer.path(folder)));
    list_parent("home").fails(125, "never gets a whole home");
    list_parent("").fails(125, "never gets a whole home");
    assert_eq!(list_parent("home/notes").ok().out, "notes\n");
}

#[test]
fn a_recipe_adds_to_the_users_profile_and_its_denies_still_hold() {
    let developer = Developer::new();
    let _provider = developer.start_provider();
    let deny = developer.write("deny.toml", "[[deny]]\nhost = 'api.openai.com'\nreason = 'Not approved'");
    developer.configure(&format!(
        "allowlists = ['{}']\n{SHELL_RECIPE}presets = ['anthropic', 'openai']",
        deny.display()
    ));

    developer.shell("", "curl -s https://c.test/page https://api.anthropic.com/v1/models https://api.openai.com/v1/models || true").ok();
    let hosts: Vec<_> = developer.received("").iter().map(|request| request["host"].clone()).collect();
    assert_eq!(hosts, ["c.test", "api.anthropic.com"]);
}

#[test]
fn a_launch_adds_to_the_flags_of_a_running_gateway() {
    let developer = Developer::on(crate::lab::Runtime::Bwrap);
    let _provider = developer.start_provider();
    developer.configure(&format!("{SHELL_RECIPE}presets = ['anthropic', 'openai']"));
    developer.write(
        "own.toml",
        developer.allow("a.test", "") + "[[deny]]\nhost = 'api.openai.com'\nreason = 'Not approved'",
    );
    let _gateway = Gateway::start(&developer, "--allowlist own.toml");

    let script = "curl -s https://a.test:PORT/own https://api.anthropic.com/v1/models https://api.openai.com/v1/models || true";
    developer.shell("", &developer.at(script)).ok();
    assert_eq!(developer.origin.targets(), ["/own"]);
    let hosts: Vec<_> = developer.received("").iter().map(|request| request["host"].clone()).collect();
    assert_eq!(hosts, ["api.anthropic.com"]);
}
