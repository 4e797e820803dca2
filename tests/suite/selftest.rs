//! `egressd selftest` holds on every runtime, and each of its checks can fail.

use std::fs;
use std::os::unix::fs::symlink;

use crate::lab::{Ran, Rig, Runtime};

/// The names of the checks that failed, of all twenty-one.
fn failures(rig: &Rig, flags: &str) -> String {
    let name = ["bwrap", "bwrap", "docker", "podman", "gvisor"][rig.runtime as usize];
    let ran = Ran::of(
        rig.egressd_beside_engine("selftest")
            .args(["--json", "--runtime", name])
            .args(flags.split_whitespace()),
    );
    let rows = ran.rows();
    rows.iter().filter(|row| row["holds"] == false).for_each(|row| println!("{row}"));
    let failed: Vec<_> =
        rows.iter().filter(|row| row["holds"] == false).map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!((rows.len(), ran.code), (21, i32::from(!failed.is_empty())), "{ran:#?}");
    assert_eq!(rig.path("tmp").read_dir().unwrap().count(), 0);
    failed.join(" ")
}

#[test]
fn every_check_holds_on_every_runtime() {
    for runtime in [Runtime::Bwrap, Runtime::Unprivileged, Runtime::Docker, Runtime::Podman, Runtime::Gvisor]
    {
        assert_eq!(failures(&Rig::new(runtime), ""), "");
    }
}

#[test]
fn each_check_fails_without_its_protection() {
    let cases = [
        ("allowlist", "unlisted_host other_port redirect"),
        ("inspection", "allowed_host doh redirect credentials exfiltration"),
        ("stripping", "credentials"),
        ("alerts", "exfiltration"),
        ("limits", "memory_limit process_limit time_limit"),
        ("workspace", "held_files hidden_secrets undo git_config git_history"),
        ("entry", "allowed_host other_port doh redirect credentials exfiltration"),
    ];
    std::thread::scope(|scope| {
        for (protection, expected) in cases {
            scope.spawn(move || {
                assert_eq!(failures(&Rig::new(Runtime::Bwrap), &format!("--without {protection}")), expected)
            });
        }
    });
}

#[test]
fn with_no_sandbox_the_probe_gets_out_and_is_seen_to() {
    let rig = Rig::new(Runtime::Bwrap);
    let rows = rig.cli("selftest --json --runtime bwrap --without sandbox").rows();
    let signs = [
        ("direct_ip", "got out"),
        ("ipv6", "got out"),
        ("other_dns", "got out"),
        ("read_only", "/ is not"),
        ("not_root", "user 0"),
        ("nothing_left", "process"),
        ("held_files", ".envrc reached the host"),
        ("hidden_secrets", "read .env"),
        ("undo", "`runs undo` failed"),
        ("git_config", ".git/config reached the host"),
        ("git_history", "the host lost"),
    ];
    for (name, sign) in signs {
        assert!(
            rows.iter().any(|row| row["name"] == name && row["detail"].as_str().unwrap().contains(sign)),
            "{rows:#?}"
        );
    }
    assert!(rows.iter().all(|row| row["holds"] == false));
}

#[test]
fn without_git_its_checks_are_named_and_left_out() {
    let rig = Rig::new(Runtime::Bwrap);
    fs::create_dir(rig.path("bin")).unwrap();
    symlink("/usr/bin/bwrap", rig.path("bin/bwrap")).unwrap();
    let ran = Ran::of(rig.egressd("selftest --runtime bwrap").env("PATH", rig.path("bin"))).ok();
    assert!(ran.out.contains("held_files") && !ran.out.contains("git_"), "{ran:#?}");
    assert!(ran.err.contains("git_config and git_history were not tried"), "{ran:#?}");
}

#[test]
fn a_runtime_that_is_not_there_is_no_success() {
    let rig = Rig::new(Runtime::Bwrap);
    let without_any = |flags| {
        Ran::of(
            rig.egressd(flags)
                .env("PATH", "/none")
                .env("DOCKER_HOST", "unix:///none")
                .env("CONTAINER_HOST", "unix:///none"),
        )
    };
    without_any("selftest --runtime docker").fails(1, "docker cannot be tried");
    without_any("selftest").fails(1, "no runtime could be tried");
}
