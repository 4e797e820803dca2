//! The built-in allowlists, and the package managers that four of them ask.

mod packages;
mod workspace;

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::lab::{Lab, Ran};

/// The host's own package managers must be able to look these up too.
const INDEX: &str = "http://127.0.0.1:PORT";
const DOWNLOADS: &str = "http://localhost:PORT";
const LOOPBACK: &str = "--allow-address 127.0.0.1 --allow-address ::1";

/// With the system's package managers, and the toolchain that built the tests.
fn egressd(lab: &Lab, words: &str) -> Command {
    let mut command = lab.egressd(words);
    let toolchain = Path::new(env!("CARGO")).parent().unwrap();
    command.env("PATH", format!("{}:/usr/bin:/bin", toolchain.display()));
    command
}

fn run(lab: &Lab, flags: &str, script: &str) -> Ran {
    let words = format!("run {} {flags} --timeout 90s -- sh -ec", lab.upstream_flags());
    Ran::of(egressd(lab, &words).arg(lab.at(script)))
}

/// "allow", or the code of the refusal.
fn verdict(lab: &Lab, flags: &str, request: &str) -> String {
    let explained =
        Ran::of(&mut egressd(lab, &format!("explain --json --state-dir state {flags} --method {request}")));
    let row = explained.rows().pop().unwrap_or_else(|| panic!("{explained:#?}"));
    row["reason"].as_str().unwrap_or("allow").into()
}

#[test]
fn each_preset_allows_its_job_and_no_way_to_store_data() {
    let lab = Lab::new();
    let cases = "
        github GET github.com/o/r.git/info/refs allow
        github POST github.com/o/r.git/git-upload-pack allow
        github POST github.com/o/r.git/git-receive-pack method_not_allowed
        github POST github.com/o/r.git/git-upload-pack/../git-receive-pack path_not_allowed
        github GET api.github.com/repos/o/r/branches/a%2Fb allow
        github POST api.github.com/gists method_not_allowed
        github POST api.github.com/graphql allow
        github POST github.com/o/r.git/info/lfs/locks method_not_allowed
        github PUT github-cloud.githubusercontent.com/alambic/media/1 method_not_allowed
        github GET uploads.github.com/ host_not_allowed
        github GET anyone.github.io/ host_not_allowed
        anthropic POST api.anthropic.com/v1/messages?beta=true allow
        anthropic GET api.anthropic.com/v1/models allow
        anthropic POST api.anthropic.com/v1/files path_not_allowed
        anthropic POST api.anthropic.com/v1/messages/batches path_not_allowed
        anthropic GET api.anthropic.com/api/hello allow
        anthropic GET api.anthropic.com/api/web/domain_info?domain=a.test allow
        anthropic GET api.anthropic.com/api/claude_code/settings allow
        anthropic GET api.anthropic.com/api/claude_code/policy_limits allow
        anthropic GET platform.claude.com/v1/oauth/hello allow
        anthropic POST api.anthropic.com/api/hello method_not_allowed
        openai GET api.openai.com/v1/responses/resp_1 allow
        openai POST api.openai.com/v1/responses/resp_1/cancel allow
        openai POST api.openai.com/v1/responses/compact allow
        gemini GET generativelanguage.googleapis.com/v1beta/interactions/i1 allow
        gemini POST generativelanguage.googleapis.com/v1beta/interactions/i1/cancel allow
        openai POST api.openai.com/v1/responses allow
        openai POST api.openai.com/v1/chat/completions allow
        openai POST api.openai.com/v1/files path_not_allowed
        openai DELETE api.openai.com/v1/models/tuned method_not_allowed
        gemini POST generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse allow
        gemini POST generativelanguage.googleapis.com/v1/models/m:generateContent allow
        gemini POST generativelanguage.googleapis.com/v1beta/models/m:batchGenerateContent method_not_allowed
        gemini POST generativelanguage.googleapis.com/upload/v1beta/files path_not_allowed
        huggingface HEAD huggingface.co/o/m/resolve/refs%2Fpr%2F1/config.json allow
        huggingface POST huggingface.co/api/models/o/m/paths-info/refs%2Fpr%2F1 allow
        huggingface GET us.aws.cdn.hf.co/x allow
        huggingface POST huggingface.co/api/models/o/m/commit/main method_not_allowed
        huggingface POST cas-server.xethub.hf.co/v1/xorbs/default/x path_not_allowed
        huggingface GET anyone.hf.space/ host_not_allowed";
    for case in cases.trim().lines() {
        let [preset, method, url, wanted] = case.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{case}")
        };
        assert_eq!(
            verdict(&lab, &format!("--preset {preset}"), &format!("{method} {url}")),
            wanted,
            "{case}"
        );
    }
}

#[test]
fn a_shown_preset_is_an_allowlist_whose_lines_the_citations_name() {
    let lab = Lab::new();
    assert_eq!(lab.cli("presets list --json").ok().rows().len(), 13);
    assert_eq!(lab.cli(&format!("check --allowlist {}/allowlists", env!("CARGO_MANIFEST_DIR"))).ok().err, "");

    lab.write("copy.toml", Ran::of(lab.egressd("presets show GitHub").env("USER", "o'b\"rien")).ok().out);
    let [copied, built_in] = ["--allowlist copy.toml", "--preset github"].map(|flag| {
        let mut explain = lab.egressd(&format!("explain --json {flag} api.github.com"));
        Ran::of(explain.env("USER", "o'b\"rien")).ok().rows().remove(0)
    });
    assert_eq!(copied["source"].as_str().unwrap().replace("copy.toml", "preset github"), built_in["source"]);
    assert_eq!((&copied["owner"], &built_in["owner"]), (&json!("o'b\"rien"), &json!("o'b\"rien")));

    lab.cli("check --preset pypi").fails(2, "huggingface");
    lab.write("egressd.toml", "[profiles.a]\npresets = ['Anthropic', 'pypi']");
    lab.cli("check --config egressd.toml")
        .fails(1, "egressd.toml:2: error: presets: there is no preset \"pypi\"");
}

#[test]
fn an_entry_of_the_users_takes_the_place_of_one_that_it_conflicts_with() {
    let lab = Lab::new();
    let flags = "--preset github --allow api.github.com";
    assert_eq!(verdict(&lab, flags, "POST api.github.com/gists"), "allow");
    assert_eq!(verdict(&lab, flags, "POST github.com/o/r/git-receive-pack"), "method_not_allowed");
}
