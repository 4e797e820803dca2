//! The real Claude Code, Codex and aider, against a mock of their providers.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::logins::{chatgpt_login, claude_login};
use super::{API_KEY, Developer};
use crate::lab::{Ran, Runtime, eventually};
use crate::terminal::Tmux;

/// Edit, test, commit and fetch a page.
const TASK: &str = "<<sed -i s/hello/goodbye/ greeting.txt ;; grep -c goodbye greeting.txt \
                    ;; git commit -qam Farewell ;; curl -sS https://c.test/page>>";
const PAGE: &str = "painted ochre";
const UNATTENDED: &str = "--dangerously-skip-permissions";

fn installed(path: &str) -> PathBuf {
    let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/agents"));
    assert!(folder.join("agents.txt").exists(), "tests/run installs what is needed");
    folder.join(path).canonicalize().unwrap()
}

/// Installs a copy in the user's home, linked from `~/.local/bin` as the makers' installers do it.
fn with_agent(name: &str, package: &str, program: &str) -> Developer {
    let developer = Developer::new();
    Ran::of(developer.program("cp").arg("-r").arg(installed(package)).arg("home/.agent")).ok();
    developer.link(&format!("home/.local/bin/{name}"), format!("../../.agent/{program}"));
    developer
}

fn with_claude() -> Developer {
    with_agent("claude", "programs/claude_agent_sdk/_bundled", "claude")
}

fn with_codex() -> Developer {
    with_agent("codex", "programs/codex_cli_bin", "bin/codex")
}

fn with_key(mut command: Command, variable: &str) -> Command {
    command.env(variable, API_KEY);
    command
}

impl Developer {
    #[track_caller]
    fn assert_committed(&self) {
        assert_eq!(self.git("log -1 --format=%an"), "Developer\n");
        assert_eq!(self.git("show HEAD:greeting.txt"), "goodbye\n");
    }

    /// No refusal but the quiet ones, and no alert above low.
    #[track_caller]
    fn assert_healthy(&self) {
        assert_eq!(self.events(json!({"verdict": "deny", "quiet": null})), Vec::<serde_json::Value>::new());
        let alerts = self.events(json!({"event": "alert"}));
        assert!(alerts.iter().all(|alert| alert["severity"] == "low"), "{alerts:#?}");
    }

    #[track_caller]
    fn assert_model_got(&self, path: &str, key: &str) {
        let requests = self.received(path);
        assert!(
            !requests.is_empty() && requests.iter().all(|request| request["key"] == key),
            "{requests:#?}"
        );
    }

    fn all_sent_to(&self, path: &str) -> String {
        self.received(path).iter().map(|request| request["body"].as_str().unwrap().to_owned()).collect()
    }
}

/// The summary of a healthy run says what changed, and nothing else.
#[track_caller]
fn assert_silent(ran: &Ran) {
    let mut own =
        ran.err.lines().filter(|line| line.starts_with("egressd:") || line.contains("WARN egressd"));
    assert!(own.all(|line| line.contains(" changed; see `egressd runs diff ")), "{ran:#?}");
}

#[test]
fn claude_code_finishes_a_task() {
    let developer = with_claude();
    let _provider = developer.start_provider();
    developer.write("home/.claude/CLAUDE.md", "Always mention the lighthouse.");
    let task = TASK.replace("curl -sS", "fetch");

    let ran =
        Ran::of(&mut with_key(developer.launch("claude", &[UNATTENDED, "-p", &task]), "ANTHROPIC_API_KEY"))
            .ok();
    assert!(ran.out.contains(PAGE), "{ran:#?}");
    assert_silent(&ran);
    developer.assert_committed();
    developer.assert_healthy();
    developer.assert_model_got("/v1/messages", API_KEY);
    assert!(!developer.received("/api/claude_code/settings").is_empty(), "a company's policy is asked for");

    let sent = developer.all_sent_to("/v1/messages");
    assert!(sent.contains("lighthouse") && !sent.contains(r#""name":"WebSearch""#));
    developer.assert_never_written(API_KEY);
}

#[test]
fn claude_code_on_a_terminal_asks_only_once_whether_to_trust_the_project() {
    let developer = with_claude();
    let _provider = developer.start_provider();
    let start = || {
        let command = with_key(
            developer.launch("claude", &["--permission-mode", "default", "--allowedTools", "Bash"]),
            "ANTHROPIC_API_KEY",
        );
        Tmux::start(&developer, &command)
    };

    let tmux = start();
    tmux.answer("Trust this folder", &["Down", "Enter"]);
    tmux.await_text("for shortcuts");
    tmux.submit(TASK);
    tmux.await_text("Script 1 is complete");
    tmux.submit("/exit");
    tmux.await_text("exit 0, terminal restored");
    drop(tmux);
    developer.assert_committed();
    developer.assert_healthy();

    start().await_text("for shortcuts");
}

#[test]
fn claude_code_continues_a_conversation_until_the_home_is_discarded() {
    let developer = with_claude();
    let _provider = developer.start_provider();
    for (flags, scripts) in [("claude", 1), ("claude", 2), ("claude --fresh", 1)] {
        let command = developer.launch(flags, &[UNATTENDED, "--continue", "-p", "<<true>>"]);
        let ran = Ran::of(&mut with_key(command, "ANTHROPIC_API_KEY")).ok();
        assert!(ran.out.contains(&format!("Script {scripts} is complete")), "{flags}: {ran:#?}");
    }
}

#[test]
fn claude_code_works_on_a_subscription_whose_token_has_expired() {
    let developer = with_claude();
    let _provider = developer.start_provider();
    developer.write("home/.claude/.credentials.json", claude_login(-60).to_string());

    let ran = Ran::of(&mut developer.launch("claude", &[UNATTENDED, "-p", TASK])).ok();
    assert_silent(&ran);
    developer.assert_committed();
    developer.assert_healthy();
    developer.assert_model_got("/v1/messages", "made-up-access-2");
    assert!(developer.read("home/.claude/.credentials.json").contains("made-up-refresh-2"));
    developer.assert_never_written("made-up-");
}

#[test]
fn codex_finishes_a_task() {
    let developer = with_codex();
    let _provider = developer.start_provider();
    developer.write("home/.codex/AGENTS.md", "Always mention the lighthouse.");

    let ran = Ran::of(&mut with_key(developer.launch("codex", &["exec", TASK]), "CODEX_API_KEY")).ok();
    assert!(ran.out.contains(PAGE), "{ran:#?}");
    assert_silent(&ran);
    developer.assert_committed();
    developer.assert_healthy();
    developer.assert_model_got("/v1/responses", API_KEY);
    assert!(developer.all_sent_to("/v1/responses").contains("lighthouse"));
    developer.assert_never_written(API_KEY);

    // A refused tunnel would be tried again some twenty times.
    let tunnels = developer.events(json!({"event": "connect", "host": "chatgpt.com"}));
    assert!(tunnels.len() < 10, "{tunnels:#?}");
}

#[test]
fn codex_with_an_older_model_offers_the_hosted_search_only_if_it_is_allowed() {
    let developer = with_codex();
    let _provider = developer.start_provider();
    // The options of the user's own come after the recipe's, and must not displace them.
    let arguments = ["exec", "-c", "model_reasoning_effort=low", "--model", "gpt-5.4", "<<true>>"];
    for (flags, offers_search) in [("codex", false), ("codex --provider-tool web_search", true)] {
        let ran = Ran::of(&mut with_key(developer.launch(flags, &arguments), "OPENAI_API_KEY")).ok();
        assert!(ran.out.contains("exited with code 0"), "{ran:#?}");
        assert_eq!(developer.all_sent_to("/v1/responses").contains(r#""type":"web_search""#), offers_search);
    }
    developer.assert_healthy();
}

/// A script in which Codex's default model uses its web tool.
fn web_script(commands: &str) -> String {
    format!("<<js text(await tools.web__run({commands}))>>")
}

#[test]
fn codex_searches_within_the_allowlist_with_a_key_or_a_subscription() {
    let script = web_script("{search_query: [{q: 'mirror'}], open: [{ref_id: 'https://c.test/page'}]}");
    for path in ["/v1/alpha/search", "/backend-api/codex/alpha/search"] {
        let developer = with_codex();
        let _provider = developer.start_provider();
        let has_key = path.starts_with("/v1");
        if !has_key {
            developer.write("home/.codex/auth.json", chatgpt_login("2020-01-01T00:00:00Z").to_string());
        }
        let command = developer.launch("codex --provider-tool web_search", &["exec", &script]);
        let mut command = if has_key { with_key(command, "CODEX_API_KEY") } else { command };

        let ran = Ran::of(&mut command).ok();
        assert!(ran.out.contains(PAGE), "{ran:#?}");
        developer.assert_healthy();
        let sent: serde_json::Value = developer.all_sent_to(path).parse().unwrap();
        assert_eq!(sent["settings"]["filters"], json!({"allowed_domains": ["c.test"]}));
        developer.event(json!({"host": "c.test", "path": "/page", "verdict": "allow"}));
    }
}

#[test]
fn codex_cannot_have_the_provider_open_a_page_that_is_not_allowed() {
    let developer = with_codex();
    let _provider = developer.start_provider();
    let script = web_script("{open: [{ref_id: 'https://b.test/x?d=data'}]}");
    let command = developer.launch("codex --provider-tool web_search", &["exec", &script]);

    let ran = Ran::of(&mut with_key(command, "CODEX_API_KEY")).ok();
    assert!(ran.out.contains("provider_url_not_allowed"), "{ran:#?}");
    assert_eq!(developer.all_sent_to("/alpha/search"), "");
    developer.event(json!({"host": "b.test", "verdict": "deny", "provider": "api.openai.com"}));
}

#[test]
fn codex_has_no_web_tool_unless_search_is_allowed() {
    let developer = with_codex();
    let _provider = developer.start_provider();
    let command = developer.launch("codex", &["exec", "<<js text('It is ' + typeof tools.web__run)>>"]);

    let ran = Ran::of(&mut with_key(command, "CODEX_API_KEY")).ok();
    assert!(ran.out.contains("It is undefined"), "{ran:#?}");
    developer.assert_healthy();
}

#[test]
fn codex_makes_and_edits_an_image_on_a_subscription() {
    let developer = with_codex();
    let _provider = developer.start_provider();
    developer.write("home/.codex/auth.json", chatgpt_login("2020-01-01T00:00:00Z").to_string());
    let script = "<<js generatedImage(await tools.image_gen__imagegen({prompt: 'a mirror'})) \
                  ;; js await tools.image_gen__imagegen({prompt: 'in ochre', num_last_images_to_include: 1})>>";

    let ran = Ran::of(&mut developer.launch("codex", &["exec", script])).ok();
    developer.assert_healthy();
    assert!(developer.all_sent_to("/images/generations").contains("a mirror"), "{ran:#?}");
    assert!(developer.all_sent_to("/images/edits").contains("in ochre"), "{ran:#?}");
}

#[test]
fn codex_on_a_terminal_finishes_a_task() {
    let developer = with_codex();
    let _provider = developer.start_provider();
    let command =
        with_key(developer.launch("codex", &["--ask-for-approval", "never", TASK]), "OPENAI_API_KEY");

    let tmux = Tmux::start(&developer, &command);
    tmux.answer("Trust this folder", &["Enter"]);
    tmux.await_text("Script 1 is complete");
    // The run is still going, so its commit takes a moment to reach the host.
    eventually(|| developer.git("log -1 --format=%s") == "Farewell\n");
    developer.assert_committed();
    developer.assert_healthy();
}

#[test]
fn codex_works_on_a_subscription_whose_token_has_expired() {
    let developer = with_codex();
    let _provider = developer.start_provider();
    developer.write("home/.codex/auth.json", chatgpt_login("2020-01-01T00:00:00Z").to_string());

    let ran = Ran::of(&mut developer.launch("codex", &["exec", TASK])).ok();
    assert_silent(&ran);
    developer.assert_committed();
    developer.assert_healthy();
    developer.assert_model_got("/backend-api/codex/responses", "made-up-access-2");
    assert!(developer.read("home/.codex/auth.json").contains("made-up-refresh-2"));
    developer.assert_never_written("made-up-");
}

#[test]
fn aider_edits_and_commits_with_the_users_settings() {
    // Its virtualenv cannot be moved, and only root is sure to reach it where it is.
    let developer = Developer::on(Runtime::Bwrap);
    developer.link("home/.local/bin/aider", installed("aider/bin/aider"));
    developer.write(
        "home/.aider.conf.yml",
        "model: gpt-4o\nedit-format: whole\nstream: false\nyes-always: true\n",
    );
    let _provider = developer.start_provider();

    let command =
        developer.launch("aider", &["--no-show-release-notes", "--message", "<<goodbye>>", "greeting.txt"]);
    assert_silent(&Ran::of(&mut with_key(command, "OPENAI_API_KEY")).ok());
    assert_eq!(developer.git("show HEAD:greeting.txt"), "goodbye\n");
    developer.assert_healthy();
    developer.assert_model_got("/v1/chat/completions", API_KEY);
}
