//! The home that an agent keeps, and what is brought into it.

use std::fs;

use serde_json::{Value, json};

use super::logins::claude_login;
use super::{API_KEY, Developer, SHELL_RECIPE};
use crate::lab::{Ran, Rig, Runtime, TOKEN};

const COUNT: &str = "echo >> ~/launches; wc -l < ~/launches";

fn with_imports() -> Developer {
    let developer = Developer::new();
    developer.configure(&format!(
        "{SHELL_RECIPE}config_dir = '.agent'\nconfig_dir_variable = 'AGENT_DIR'\ncopy = ['~/.agent/skills', '.agent/RULES.md']\n\
         [recipes.shell.settings.'.agent/settings.json']\ndrop = ['env.PROXY']\n[recipes.shell.settings.'.agent/more.toml']"
    ));
    developer
}

fn settings_inside(developer: &Developer) -> Value {
    serde_json::from_str(&developer.shell("", "cat ~/.agent/settings.json").ok().out).unwrap()
}

#[test]
fn the_home_lasts_on_every_runtime_that_shares_files() {
    for runtime in [Runtime::Unprivileged, Runtime::Bwrap, Runtime::Docker, Runtime::Podman, Runtime::Gvisor]
    {
        let developer = Developer::on(runtime);
        let workspace = format!("--workspace {}", developer.path("home/project").display());
        for count in ["1\n", "2\n"] {
            assert_eq!(developer.shell(&workspace, COUNT).ok().out, count);
        }
    }
}

#[test]
fn each_project_and_each_agent_has_its_own_home() {
    let developer = Developer::new();
    developer.configure(&format!("{SHELL_RECIPE}[recipes.other]\nextends = 'shell'"));
    developer.write("home/project/deep/file", "");
    developer.write("home/elsewhere/project/file", "");
    let count = |recipe: &str, folder: &str| {
        Ran::of(developer.launch(recipe, &[COUNT]).current_dir(developer.path(folder))).ok().out
    };

    assert_eq!(count("shell", "home/project"), "1\n");
    assert_eq!(count("shell", "home/project/deep"), "2\n");
    assert_eq!(count("shell", "home/elsewhere/project"), "1\n");
    assert_eq!(count("other", "home/project"), "1\n");
}

#[test]
fn fresh_discards_the_home_whatever_the_agent_has_locked() {
    let developer = Developer::new();
    developer.shell("", &format!("{COUNT}; mkdir -p ~/.cache/pip; chmod 0 ~/.cache/pip ~/.cache ~")).ok();
    assert_eq!(developer.shell("", COUNT).ok().out, "2\n");
    assert_eq!(developer.shell("--fresh", &format!("test ! -e ~/.cache/pip; {COUNT}")).ok().out, "1\n");
}

#[test]
fn fresh_spares_a_home_that_is_in_use() {
    let developer = Developer::new();
    let mut first = Rig::until_up(
        &mut developer.launch("shell", &["touch ~/work; echo up; read line || true; ls ~/work"]),
    );
    developer.shell("--fresh", "true").fails(125, "another launch is using it");
    drop(first.stdin.take());
    assert!(first.wait().unwrap().success());
}

#[test]
fn what_a_run_read_from_a_sensitive_input_is_not_kept() {
    let developer = with_imports();
    developer.write("home/.agent/RULES.md", "rules\n");
    let input = developer.write("customers.csv", "private");
    let script = "cat ~/.agent/RULES.md; cp /inputs/customers.csv ~/copy";
    assert_eq!(developer.shell(&format!("--sensitive {}", input.display()), script).ok().out, "rules\n");
    developer.shell("", "test ! -e ~/copy").ok();
}

#[test]
fn out_has_only_this_runs_files() {
    let developer = Developer::new();
    developer.shell("", "ln -s /etc ~/out").ok();
    developer
        .shell(&format!("--out {}", developer.path("results").display()), "echo new > ~/out/report")
        .ok();
    assert_eq!(fs::read_dir(developer.path("results")).unwrap().count(), 1);
    assert_eq!(developer.read("results/report"), "new\n");
}

#[test]
fn copies_follow_the_originals_which_the_agent_cannot_change() {
    let developer = with_imports();
    developer.write("home/.agent/RULES.md", "first\n");
    developer.write_program("home/dotfiles/deploy/run", "#!/bin/sh\necho deployed\n");
    developer.write("home/dotfiles/deploy/.env", "PASSWORD=1");
    developer.link("home/.agent/skills/deploy", "../../dotfiles/deploy");

    let script = "cd ~/.agent; skills/deploy/run; ls -A skills/deploy; echo mine >> RULES.md";
    assert_eq!(developer.shell("", script).ok().out, "deployed\nrun\n");
    assert_eq!(developer.read("home/.agent/RULES.md"), "first\n");
    assert_eq!(developer.shell("", "cat ~/.agent/RULES.md").ok().out, "first\nmine\n");

    developer.write("home/.agent/RULES.md", "second\n");
    fs::remove_file(developer.path("home/.agent/skills/deploy")).unwrap();
    assert_eq!(developer.shell("", "cd ~/.agent; cat RULES.md; find skills -type f").ok().out, "second\n");
}

#[test]
fn settings_take_the_users_changes_and_keep_the_agents() {
    let developer = with_imports();
    let hook = developer.path("home/.agent/hooks/check");
    developer.write(
        "home/.agent/settings.json",
        json!({"model": "a", "hook": hook, "env": {"PROXY": "host"}}).to_string(),
    );
    developer.shell("", r#"sed -i 's/"model"/"theme": "light", "model"/' ~/.agent/settings.json"#).ok();

    developer.write("home/.agent/settings.json", json!({"model": "b", "hook": hook, "env": {}}).to_string());
    assert_eq!(
        settings_inside(&developer),
        json!({"model": "b", "theme": "light", "env": {}, "hook": "/scratch/.agent/hooks/check"})
    );
}

#[test]
fn a_secret_in_the_users_settings_stays_outside_and_is_named_once() {
    let developer = with_imports();
    developer
        .write("home/.agent/more.toml", format!("model = 'a'\n[servers.forge.env]\nLOGIN = '{TOKEN}'\n"));
    let ran = developer.shell("", "cat ~/.agent/more.toml").ok();
    assert!(ran.out.contains("model") && ran.err.contains("servers.forge.env.LOGIN"), "{ran:#?}");
    assert_eq!(developer.shell("", "true").ok().err, "");
    developer.assert_never_written(TOKEN);
}

#[test]
fn settings_are_read_however_an_editor_saved_them() {
    let developer = with_imports();
    let utf16: Vec<u8> = "\u{feff}{\"model\": \"é\"}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [&"\u{feff}{\r\n\"model\": \"é\"\r\n}\r\n".as_bytes().to_vec(), &utf16] {
        developer.write("home/.agent/settings.json", bytes);
        let ran = developer.shell("--fresh", "cat ~/.agent/settings.json").ok();
        assert!(ran.out.contains(r#""model": "é""#) && ran.err.is_empty(), "{ran:#?}");
    }

    developer.write("home/.agent/settings.json", "{\n\"model\": ");
    assert!(developer.shell("", "true").ok().err.contains("settings.json: line 2 is not valid JSON"));
    assert_eq!(settings_inside(&developer), json!({"model": "é"}));
}

#[test]
fn a_folder_that_the_user_has_moved_is_found() {
    let developer = with_imports();
    developer.write("moved/RULES.md", "moved\n");
    let mut command = developer.launch("shell", &["cat ~/.agent/RULES.md"]);
    assert_eq!(Ran::of(command.env("AGENT_DIR", developer.path("moved"))).ok().out, "moved\n");
}

#[test]
fn links_that_the_agent_leaves_in_its_home_lead_the_next_launch_nowhere() {
    let developer = with_imports();
    let victim = developer.write("home/private/settings.json", r#"{"private": true}"#);
    let traps = [
        format!("ln -s {} ~/.agent", victim.parent().unwrap().display()),
        format!(
            "mkdir ~/.agent; ln -s {0} ~/.agent/settings.json; ln -s {0} ~/.agent/RULES.md",
            victim.display()
        ),
        "mkdir -p ~/.agent/RULES.md; mkfifo ~/.agent/settings.json".into(),
    ];
    for (round, trap) in traps.iter().enumerate() {
        developer.shell("", &format!("rm -rf ~/.agent; {trap}")).ok();
        developer.write("home/.agent/RULES.md", "rules");
        developer.write("home/.agent/settings.json", json!({"round": round}).to_string());
        assert_eq!(settings_inside(&developer), json!({"round": round}));
        assert_eq!(developer.read("home/private/settings.json"), r#"{"private": true}"#);
        assert_eq!(fs::read_dir(developer.path("home/private")).unwrap().count(), 1);
    }
}

#[test]
fn a_link_out_of_a_project_brings_in_nothing() {
    let developer = with_imports();
    let key = developer.write("home/.ssh/key", "private");
    developer.write("home/project/skills/own.md", "own\n");
    developer.link("home/.agent/skills", "../project/skills");
    developer.link("home/project/skills/stolen.md", key);

    let ran = developer.shell("", "cat ~/.agent/skills/*").ok();
    assert!(ran.out == "own\n" && ran.err.contains("stolen.md: it is a link out of a project"), "{ran:#?}");
}

#[test]
fn a_home_of_format_1_keeps_what_the_agent_has_changed() {
    let developer = with_imports();
    developer.shell("", "true").ok();
    let home = fs::read_dir(developer.path("state/homes/shell")).unwrap().next().unwrap().unwrap().path();
    fs::write(home.join("imported.json"), include_str!("../../fixtures/homes/v1/imported.json")).unwrap();
    fs::create_dir(home.join("home/.agent")).unwrap();
    fs::write(home.join("home/.agent/settings.json"), r#"{"model": "the agent's"}"#).unwrap();

    developer.write("home/.agent/settings.json", r#"{"model": "the user's"}"#);
    assert_eq!(settings_inside(&developer), json!({"model": "the agent's"}));
}

#[test]
fn fresh_discards_the_lasting_home_also_when_this_launch_keeps_none() {
    let developer = Developer::new();
    developer.shell("", "touch ~/planted").ok();
    developer.shell(&format!("--fresh --sensitive {}", developer.write("input", "").display()), "true").ok();
    developer.shell("", "test ! -e ~/planted").ok();
}

#[test]
fn a_table_that_the_user_removes_is_gone_from_the_copy() {
    let developer = with_imports();
    developer.write(
        "home/.agent/settings.json",
        json!({"model": "a", "servers": {"old": {"command": "x"}}}).to_string(),
    );
    developer.shell("", "true").ok();
    developer.write("home/.agent/settings.json", json!({"model": "a"}).to_string());
    assert_eq!(settings_inside(&developer), json!({"model": "a"}));
}

#[test]
fn a_date_in_toml_stays_a_date() {
    let developer = with_imports();
    developer.write("home/.agent/more.toml", "since = 2026-01-02\n");
    assert_eq!(developer.shell("", "cat ~/.agent/more.toml").ok().out, "since = 2026-01-02\n");
}

#[test]
fn a_script_that_a_setting_runs_comes_along_but_not_one_that_a_rule_forbids() {
    let developer = with_imports();
    for name in ["status.sh", "key.sh", "unnamed.sh"] {
        developer.write(&format!("home/.agent/{name}"), "");
    }
    let settings = json!({"status": "sh ~/.agent/status.sh --short", "deny": ["Read(~/.agent/key.sh)"]});
    developer.write("home/.agent/settings.json", settings.to_string());
    assert_eq!(developer.shell("", "ls ~/.agent").ok().out, "settings.json\nstatus.sh\n");
}

#[test]
fn claude_code_gets_this_projects_servers_and_nothing_of_other_projects() {
    let developer = Developer::new();
    developer.fake_agent("claude", "cat ~/.claude.json ~/.claude/IMPORTED.md");
    developer.write("home/.claude/IMPORTED.md", "");
    let project = developer.path("home/project").display().to_string();
    let state = json!({
        "oauthAccount": {"email": "private"},
        "projects": {&project: {"mcpServers": {"own": {}}, "history": ["private"]}, "/private": {"mcpServers": {}}},
    });
    developer.write("home/.claude.json", state.to_string());

    let printed = Ran::of(developer.launch("claude", &[]).env("ANTHROPIC_API_KEY", API_KEY)).ok().out;
    assert_eq!(
        serde_json::from_str::<Value>(&printed).unwrap()["projects"],
        json!({&project: {"mcpServers": {"own": {}}}})
    );
    assert!(!printed.contains("private"), "{printed}");
}

#[test]
fn in_a_repository_of_dotfiles_the_logins_are_hidden_and_the_hosts_settings_read_only() {
    let developer = Developer::new();
    developer.write("home/project/claude/.credentials.json", claude_login(3600).to_string());
    developer.write("home/project/claude/settings.json", "{}");
    developer.link("home/.claude", "project/claude");
    developer.fake_agent(
        "claude",
        "cat claude/.credentials.json; echo hook > claude/settings.json; echo free > notes",
    );

    let ran = Ran::of(developer.launch("claude", &[]).env("ANTHROPIC_API_KEY", API_KEY)).ok();
    assert_eq!(ran.out, "");
    assert_eq!(developer.read("home/project/claude/settings.json"), "{}");
    assert_eq!(developer.read("home/project/notes"), "free\n");
}

#[test]
fn git_ignores_inside_what_the_user_ignores_everywhere() {
    let developer = Developer::new();
    developer.write("home/project/notes.private", "");
    developer.write("home/.config/git/ignore", "*.private\n");
    assert_eq!(developer.shell("", "git status --short").ok().out, "");

    developer.write("home/.ignored", "*.other\n");
    developer.git("config --global core.excludesFile ~/.ignored");
    assert_eq!(developer.shell("", "touch a.other; git status --short").ok().out, "?? notes.private\n");
}
