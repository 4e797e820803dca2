//! What a sandbox on the host's system folders has of the machine, and of its user.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::lab::{Ran, Rig, Runtime};

const COMMIT: &str = "git commit -q --allow-empty -m one; git log -1 --format='%an <%ae>, %cn'";

fn rig_with_repository(runtime: Runtime) -> Rig {
    let rig = Rig::new(runtime);
    Ran::of(rig.program("git").args(["init", "-q", "work"])).ok();
    rig.write(
        "home/.gitconfig",
        "[user]\nname = \"Zoë \\\"Z\\\" O'Neil #1\"\nemail = home@example.com\n[http]\nextraheader = s3cret\n",
    );
    rig
}

#[test]
fn a_commit_has_the_name_and_address_that_the_project_has_on_the_host() {
    for runtime in [Runtime::Bwrap, Runtime::Unprivileged] {
        let rig = rig_with_repository(runtime);
        let conditional = format!("[includeIf \"gitdir:{}/\"]\npath = job\n", rig.path("work").display());
        rig.write("home/.gitconfig", rig.read("home/.gitconfig") + &conditional);
        rig.write("home/job", "[user]\nemail = job@example.com\n");
        let mut command = rig.command("--workspace work --writable", COMMIT);
        let ran = Ran::of(command.env("GIT_COMMITTER_NAME", "Sam")).ok();
        assert_eq!(ran.out, "Zoë \"Z\" O'Neil #1 <job@example.com>, Sam\n");
    }
}

#[test]
fn nothing_else_of_the_users_git_config_comes_in() {
    let ran = rig_with_repository(Runtime::Bwrap).run("", "git config --list").ok();
    assert!(ran.out.contains("home@example.com") && !ran.out.contains("s3cret"), "{ran:#?}");
}

#[test]
fn a_name_that_the_command_sets_wins() {
    let script = format!("git config --global user.name Agent; {COMMIT}");
    let ran = rig_with_repository(Runtime::Bwrap).run("--workspace work --writable", &script).ok();
    assert_eq!(ran.out, "Agent <home@example.com>, Agent\n");
}

#[test]
fn a_git_or_a_bubblewrap_in_the_workspace_is_not_run_on_the_host() {
    let rig = rig_with_repository(Runtime::Bwrap);
    for name in ["work/bin/git", "work/bin/bwrap"] {
        let planted = rig.write(name, format!("#!/bin/sh\n: >{}\n", rig.path("ran").display()));
        fs::set_permissions(planted, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = rig.command("--workspace work --writable", "/usr/bin/git config user.email");
    command.env("PATH", format!("{}:/usr/bin:/bin", rig.path("work/bin").display()));
    assert_eq!(Ran::of(&mut command).ok().out, "home@example.com\n");
    assert!(!rig.path("ran").exists());
}

#[test]
fn programs_find_the_processors_and_their_limits_but_no_devices() {
    let script =
        "lscpu | grep -c '^CPU(s):'; node -p 'process.constrainedMemory()'; cat /sys/fs/cgroup/cpu.max
        ls /sys /sys/devices | xargs";
    for runtime in [Runtime::Bwrap, Runtime::Unprivileged] {
        let ran = Rig::new(runtime).run("--memory 300MiB --cpus 1.5", script).ok();
        assert_eq!(ran.out, "1\n314572800\n150000 100000\n/sys: devices fs kernel /sys/devices: system\n");
    }
}

#[test]
fn the_users_shell_is_the_sandboxs_too() {
    let rig = Rig::new(Runtime::Bwrap);
    let ran =
        Ran::of(rig.command("", "echo $SHELL; getent passwd agent | cut -d: -f7").env("SHELL", "/bin/dash"));
    assert_eq!(ran.ok().out, "/bin/dash\n/bin/dash\n");
}
