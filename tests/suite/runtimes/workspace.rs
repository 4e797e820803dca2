//! Where the workspace is, and where the command starts.

use std::os::unix::fs::symlink;

use super::FAILS;
use crate::lab::{Ran, Rig};

/// These writes succeed in the sandbox's own repository, and must not reach the host's.
const PLANT_IN_GIT: &str =
    "printf '[core]\\npager = evil\\n' >>.git/config; echo evil >.git/hooks/pre-commit";

pub fn the_command_starts_where_it_was_started_if_that_is_in_the_workspace(rig: &Rig) {
    rig.write("work/src/file", "");
    rig.write("work/keys/old/key", "");
    let work = rig.path("work");
    for (from, expected) in [("work/src", "work/src"), ("home", "work"), ("work/keys/old", "work")] {
        let mut command = rig.launcher_in(from);
        command.arg("--state-dir").arg(rig.path("state")).arg("--workspace").arg(&work);
        command.args(["--hide", "/workspace/keys", "--", "sh", "-c", "pwd -P; echo $PWD"]);
        assert_eq!(Ran::of(&mut command).ok().out, format!("{0}\n{0}\n", rig.path(expected).display()));
    }
}

pub fn every_name_of_the_workspace_has_the_same_protection(rig: &Rig) {
    let config = make_repository(rig);
    rig.write("work/.env", "secret");
    symlink("work", rig.path("link")).unwrap();
    let script = format!(
        "for name in {} {} /workspace; do
            cd $name; cat .env; echo $name >>visited; {PLANT_IN_GIT}
        done; wc -l <visited",
        rig.path("work").display(),
        rig.path("link").display(),
    );
    let ran = rig.run("--workspace link --writable --hide .env", &script).ok();
    assert_eq!(ran.out.trim(), "3");
    assert!(ran.err.contains("1 file changed"), "{ran:#?}");
    assert_nothing_planted(rig, &config);

    rig.run("--workspace link --writable", &format!("{PLANT_IN_GIT}; mv .git aside; cp -R aside .git")).ok();
    assert_nothing_planted(rig, &config);
}

pub fn a_mount_within_the_workspace_opens_nothing_that_is_protected(rig: &Rig) {
    let config = make_repository(rig);
    rig.write("work/data/secret", "secret");
    let script = format!(
        "{FAILS}; for name in . /workspace; do
            cd $name; cat data/secret; touch new; {PLANT_IN_GIT}; fails touch data/new
        done"
    );
    let flags =
        "--workspace work --writable --mount work --mount work/.git:rw --mount work/data --hide data/secret";
    assert_eq!(rig.run(flags, &script).ok().out, "");
    assert!(rig.path("work/new").exists());
    assert_nothing_planted(rig, &config);
}

/// Makes `work` a repository, and returns its config.
fn make_repository(rig: &Rig) -> String {
    Ran::of(rig.program("git").args(["init", "-q", "work"])).ok();
    rig.read("work/.git/config")
}

#[track_caller]
fn assert_nothing_planted(rig: &Rig, config: &str) {
    assert_eq!(rig.read("work/.git/config"), config);
    assert!(!rig.path("work/.git/hooks/pre-commit").exists());
}
