//! How files pass between the folder and its copy.

use rustix::process::Signal;
use serde_json::json;

use super::{LIST_FILES, Project, user};
use crate::lab::signal;

#[test]
fn odd_names_modes_and_locked_folders_land_as_they_are() {
    let rig = user();
    let project = Project::new(&rig, "");
    let script = r#"mkdir -p locked/in empty; echo x | tee "$(printf 'new\nline%%41\377')" locked/in/f tool >-dash; chmod 750 tool
        ln -s /etc/passwd link; touch -d @1000000000 a; mkfifo pipe; chmod 0 locked/in locked"#;
    project.inside("", script);
    let shown = project.host("cat new* locked/in/f ./-dash; stat -c %a tool; stat -c %Y a; readlink link; ls -d empty; test ! -e pipe");
    assert_eq!(shown, "x\nx\nx\n750\n1000000000\n/etc/passwd\nempty\n");
    project.runs("undo last").ok();
    assert_eq!(project.host("ls"), "a\n");
}

#[test]
fn a_later_run_sees_the_host_whatever_became_of_the_copy_meanwhile() {
    let rig = user();
    let project = Project::new(&rig, "mkdir d; echo kept | tee d/f b c >e");
    project.inside("", "echo run >.envrc; mkfifo pipe");
    project.host("rm b; mkdir b; echo new | tee b/f >c; cd ../state/copies/*/tree; rm -r d; echo tampered >e; touch stray");
    let files = project.files();
    assert_eq!(project.inside("", LIST_FILES).out, files);
    assert_eq!(project.files(), files);
}

#[test]
fn deleting_the_state_folder_during_a_run_deletes_nothing_of_the_users() {
    let rig = user();
    let project = Project::new(&rig, "mkdir d; seq 300 | (cd d; xargs touch)");
    let files = project.files();
    let mut session = project.session("");
    session.run("sleep 0.3");
    project.host("find ../state/copies -depth -exec sh -c 'rm -df \"$1\" || true' sh {} ';'");
    assert!(session.end().err.contains("being deleted"));
    assert_eq!(project.files(), files);
}

#[test]
fn two_runs_in_one_project_see_each_others_work() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut first = project.session("");
    let mut second = project.session("");
    first.run("echo first >b; git add b; git commit -qm two");
    second.await_output("cat b; git log -1 --format=%s; git status -s", "first\ntwo\n");
    second.run("echo second >>b");
    first.await_output("cat b", "first\nsecond\n");
    first.end().ok();
    second.end().ok();
}

#[test]
fn growth_past_the_limit_ends_the_run_and_does_not_land() {
    for script in [
        "for n in $(seq 30); do head -c 100K /dev/zero >f$n; done",
        "mkdir many; cd many; seq 2000 | xargs touch; sleep 30",
        "head -c 3M /dev/zero >.git/filler; sleep 30",
        "mkdir .vscode; head -c 3M /dev/zero >.vscode/filler; sleep 30",
    ] {
        let rig = user();
        let project = Project::new(&rig, "");
        rig.run("--workspace work --writable --growth 1MiB", script).fails(137, "--growth allows more");
        assert_eq!(rig.record()["stopped_by"], "growth");
        let size: u64 = project.host("du -sb --exclude=.git . | cut -f1").trim().parse().unwrap();
        assert!(size < 1_200_000, "{script}: {size}");
    }
}

#[test]
fn a_virtualenv_is_one_event() {
    let rig = user();
    let project = Project::new(&rig, "");
    let said = project
        .inside(
            "",
            "/usr/bin/python3 -m venv --without-pip env; seq 50 | (cd env/lib; xargs touch); echo b >a",
        )
        .err;
    assert!(said.contains("1 file (") && said.contains("more in ignored folders) changed"), "{said}");
    let events = rig.events(json!({ "event": "file" }));
    let paths: Vec<_> = events.iter().map(|event| event["path"].as_str().unwrap()).collect();
    assert_eq!(paths, ["/workspace/a", "/workspace/env"]);
    assert!(events[1]["count"].as_u64().unwrap() > 50);
    assert_eq!(project.host("env/bin/python -c 'print(1)'"), "1\n");
    project.runs("undo last").ok();
    assert_eq!(project.host("ls"), "a\n");
}

#[test]
fn when_both_sides_change_a_file_at_once_neither_change_is_lost() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut session = project.session("");
    // While the launcher is stopped, nothing is carried across.
    signal(&session.launcher, Signal::STOP);
    project.host("echo user | tee -a a >b; cd ../state/copies/*/tree; echo agent | tee -a a >b");
    signal(&session.launcher, Signal::CONT);
    session.await_output("cat a b", "a\nuser\nagent\nuser\n");
    assert!(session.end().err.contains("at the same moment: work/b\n"));
    project.runs("apply last").fails(1, "yours is kept");
    assert_eq!(project.host("cat a b b.run-*"), "a\nuser\nagent\nuser\nagent\n");
}

#[test]
fn the_agent_goes_on_writing_to_an_open_file_that_the_user_has_added_to() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut session = project.session("");
    session.run("mkfifo /tmp/go; (echo first; cat /tmp/go) >>a 2>&1 &");
    project.await_on_host("cat a", "a\nfirst\n");
    project.host("touch a; echo user >>a");
    session.await_output("cat a", "a\nfirst\nuser\n");
    session.run("echo second >/tmp/go");
    project.await_on_host("cat a", "a\nfirst\nuser\nsecond\n");
    session.end().ok();
}

#[test]
fn a_download_of_the_users_is_not_the_runs_growth() {
    let rig = user();
    let project = Project::new(&rig, "echo data >.gitignore; mkdir data; truncate -s 65M data/big");
    let mut session = project.session("");
    for size in [1_u64, 2 << 30] {
        project.host(&format!("truncate -s {size} data/download; echo {size} >a"));
        session.await_output("cat a; stat -c %s data/download", &format!("{size}\n{size}\n"));
    }
    session.end().ok();
}
