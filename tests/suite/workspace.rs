//! The workspace at its own path, wherever on the machine that is.

use std::fs;

use crate::lab::{Ran, Rig, Runtime};

/// Runs with the lab's `place` mounted over `/usr/src`, `/home` or the like, and returns what the script printed.
fn run_at(place: &str, workspace: &str, script: &str) -> String {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("place/me/project/.env", "secret");
    rig.write("place/me/private", "private");
    fs::set_permissions(rig.path("place/me"), std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    let flags = format!("--workspace {workspace} --writable --hide {place}/me/project/.env");
    rig.run_with_mount(("place", place), &flags, script).ok().out
}

#[test]
fn a_workspace_keeps_its_path_and_shows_nothing_beside_it() {
    for place in ["/home", "/usr/src", "/var/lib", "/opt"] {
        let workspace = format!("{place}/me/project");
        let out =
            run_at(place, &workspace, "pwd; readlink /workspace; cat .env; touch new; ls ..; ! touch ../new");
        assert_eq!(out, format!("{workspace}\n{workspace}\nproject\n"));
    }
}

#[test]
fn a_workspace_that_would_replace_a_folder_of_the_sandbox_is_only_at_workspace() {
    let out = run_at("/var/tmp", "/var/tmp", "pwd -P; cat me/project/.env; ls; test ! -e /var/tmp/me");
    assert_eq!(out, "/workspace\nme\n");
}

#[test]
fn a_virtualenv_works_on_both_sides_whichever_made_it() {
    let rig = Rig::new(Runtime::Bwrap);
    fs::create_dir(rig.path("work")).unwrap();
    Ran::of(rig.program("/usr/bin/python3").args(["-m", "venv", "--without-pip", "work/outer"])).ok();
    let prefix = |name| format!(". work/{name}/bin/activate; python3 -c 'import sys; print(sys.prefix)'");
    let script = format!("python3 -m venv --without-pip inner; cd ..; {}", prefix("outer"));
    let inside = rig.run("--workspace work --writable", &script).ok();
    let outside = Ran::of(rig.program("sh").args(["-c", &prefix("inner")])).ok();
    assert_eq!(inside.out.trim(), rig.path("work/outer").to_str().unwrap());
    assert_eq!(outside.out.trim(), rig.path("work/inner").to_str().unwrap());
}
