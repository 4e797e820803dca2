//! What guards a writable folder. tests/suite/guarded has the finer points, on one runtime.

use crate::guarded::Project;
use crate::lab::Rig;

/// Has the host's next `git status` create the file `mark` beside the project.
const TRAP: &str = "core.fsmonitor \"touch $MARK #\"";

pub fn edits_and_commits_are_live_in_both_directions(rig: &Rig) {
    let project = Project::new(rig, "");
    let mut session = project.session("");
    session.run("mkdir d; echo agent >d/new; mv d e; echo more >>a; git add -A; git commit -qm two");
    project
        .await_on_host("cat a e/new; git log --format=%s; git status --short", "a\nmore\nagent\ntwo\none\n");

    // The agent has looked for the new file before, and the save is one by rename.
    session.run("cat later");
    project
        .host("echo user >later; echo saved >draft; mv draft a; rm -r e; git add -A; git commit -qm three");
    session.await_output(
        "cat a later; ls; git log -1 --format=%s; git status --short",
        "saved\nuser\na\nlater\nthree\n",
    );
    assert_eq!(session.end().code, 0);
    assert_eq!(
        project.host("git status --short; git fsck --no-dangling; git for-each-ref --format='%(refname)'"),
        "refs/heads/main\n"
    );
}

pub fn git_works_in_a_linked_worktree_a_submodule_and_a_subfolder(rig: &Rig) {
    let setup =
        "git clone -q . ../lib; git submodule -q add ../lib lib; mkdir sub; echo s >sub/s; git add sub
        git commit -qm two; git worktree add -q ../linked";
    let project = Project::new(rig, setup);
    let commit = "echo new >new; git add -A; git commit -qm three; git status --short";
    for folder in ["linked", "work/lib", "work/sub"] {
        assert_eq!(project.inside(&format!("--workspace {folder} --writable"), commit).out, "");
        let shown = project.host(&format!(
            "cd ../{folder}; git show --format=%s --name-only --relative; git status --short ."
        ));
        assert_eq!(shown, "three\n\nnew\n", "{folder}");
    }
    assert_eq!(project.host("git ls-tree -r --name-only HEAD"), ".gitmodules\na\nlib\nsub/new\nsub/s\n");
}

pub fn the_hosts_git_runs_nothing_of_the_sandboxs_during_the_run_or_after(rig: &Rig) {
    let setup =
        "mkdir hooks; git config core.hooksPath hooks; touch team.cfg; git config include.path ../team.cfg";
    let project = Project::new(rig, setup);
    let mut session = project.session(&format!("--env MARK={}", rig.path("mark").display()));
    let said = session.run(&format!(
        "git init -q nested; git -C nested commit -q --allow-empty -m n; git add nested 2>/dev/null;
         git init -q --bare bare; git -C bare config core.bare false; git -C bare config core.worktree .;
         mkdir pointer; echo gitdir: ../nested/.git >pointer/.git;
         for file in nested/.git/config bare/config team.cfg .git/config; do git config -f $file {TRAP}; done;
         printf '#!/bin/sh\\ntouch %s\\n' $MARK | tee hooks/pre-commit >hooks/post-index-change; chmod +x hooks/*;
         echo done >last"
    ));
    assert_eq!(said, "");
    project.await_on_host("cat last; git ls-files", "done\na\nnested\n");
    let use_git = "for folder in . nested bare pointer; do git -C $folder status >/dev/null; done; git commit -q --allow-empty -m x";
    project.host(use_git);
    session.end().ok();
    project.host(use_git);
    assert!(!rig.path("mark").exists());
    assert_eq!(project.host("git -C nested log --format=%s"), "n\n");
}

pub fn a_hidden_file_stays_hidden_when_the_host_saves_it(rig: &Rig) {
    let project = Project::new(rig, "mkdir deep; echo s3cret | tee .env deep/.env.local >local.cfg");
    for flags in ["--workspace work --writable --hide local.cfg", "--workspace work --hide local.cfg"] {
        let mut session = project.session(flags);
        session.run("(while :; do grep -r s3cret . --exclude-dir=.git; done >/tmp/seen 2>/dev/null &)");
        project.host("for n in 1 2 3 4 5; do sed -i s/$/$n/ .env deep/.env.local local.cfg; cp local.cfg local.cfg~; done; date +%N >a");
        session.await_output("cat a", &project.host("cat a"));
        assert_eq!(session.run("cat /tmp/seen .env deep/.env.local local.cfg"), "");
        session.end().ok();
    }
    assert_eq!(project.host("cat .env"), "s3cret1234512345\n");
}

pub fn a_killed_run_leaves_nothing_to_run_and_can_be_applied_and_undone(rig: &Rig) {
    let project = Project::new(rig, "echo dirty >>a; echo mine >untracked");
    let before = project.files();
    let mut session = project.session("");
    session.run(
        "mkdir -p x/y; echo run | tee .envrc x/y/.envrc x/y/plain >a; rm untracked; git commit -qam two",
    );
    session.kill();
    rig.await_no_leftovers();
    assert_eq!(
        project.host("find . -name .git -prune -o -type f -print | sort; git log -1 --format=%s"),
        "./a\n./x/y/plain\ntwo\n"
    );

    project.runs("apply last x").ok();
    assert_eq!(project.host("find . -name .envrc"), "./x/y/.envrc\n");
    project.runs("undo last").ok();
    assert_eq!(project.files(), before);
    assert_eq!(project.host("git log --all --format=%s; git status --short"), "one\n M a\n?? untracked\n");
}
