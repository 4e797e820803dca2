//! The advice that a run's summary gives on what was refused.

use crate::lab::{Rig, Runtime};

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} where expected in {text:?}")).1;
    }
}

#[test]
fn a_refused_request_is_named_and_the_narrowest_entry_is_offered() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", rig.allow("a.test", "paths = ['/open']"));
    let summary = rig.run("", "curl -s -d x 'https://a.test:PORT/v1/files?private'").ok().err;
    assert_in_order(
        &summary,
        &["path_not_allowed", &rig.at("POST a.test:PORT/v1/files:"), "egressd learn --run"],
    );
    assert!(!summary.contains("--allow") && !summary.contains("private"), "{summary}");

    let offered = summary.split('`').find(|words| words.starts_with("egressd learn")).unwrap();
    let draft = rig.cli(&format!("{} --state-dir state", offered.trim_start_matches("egressd"))).ok().out;
    assert_in_order(&draft, &["a.test", "POST", "/v1/files"]);
    rig.assert_nothing_left();
}

#[test]
fn a_preset_is_offered_before_the_whole_host() {
    let rig = Rig::new(Runtime::Bwrap);
    for (host, preset) in
        [("api.anthropic.com", "anthropic"), ("github.com", "github"), ("pypi.corp.test", "pip")]
    {
        let summary = rig.run("", &format!("curl -s https://{host}/ || true")).ok().err;
        assert_in_order(&summary, &[&format!("--preset {preset}"), &format!("--allow {host}")]);
    }
}

#[test]
fn many_paths_on_one_host_do_not_crowd_out_another_host() {
    let rig = Rig::new(Runtime::Bwrap);
    let summary = rig.run("", "curl -s 'http://a.test/[1-40]' http://b.test/last").ok().err;
    assert_in_order(&summary, &["GET a.test:80/1, ", "and more", "(40 times)", "GET b.test:80/last"]);
}

#[test]
fn a_push_to_github_is_offered_git_push() {
    let rig = Rig::new(Runtime::Bwrap);
    let summary =
        rig.run("--preset github", "curl -s -d x https://github.com/acme/site.git/git-receive-pack").ok().err;
    assert!(summary.contains("--git-push 'acme/site:BRANCH'") && !summary.contains("learn"), "{summary}");
}

#[test]
fn no_preset_is_guessed_from_the_middle_of_a_name() {
    let summary = Rig::new(Runtime::Bwrap).run("", "curl -s https://snpmaps.test/ || true").ok().err;
    assert!(summary.contains("--allow snpmaps.test") && !summary.contains("--preset"), "{summary}");
}
