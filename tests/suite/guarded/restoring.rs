//! `--review`, `runs apply` and `runs undo`.

use rustix::process::Signal;

use super::{Project, user};
use crate::lab::signal;

const GIT_STATE: &str =
    "git for-each-ref; git status -sb; git ls-files -s; git stash list; git config --local -l | sort";

#[test]
fn an_undo_restores_files_work_and_refs_and_a_second_reverses_it() {
    let rig = user();
    let setup = "git branch side; mkdir -p d/e ignored; echo ignored >.gitignore; echo f | tee d/e/f tool swap >ignored/notes
        ln -s a link; echo staged >a; git add a; echo dirty >>a";
    let project = Project::new(&rig, setup);
    let state = || project.files() + &project.host(GIT_STATE);
    let before = state();
    let script = "git stash -q; git switch -qc topic --track main; git branch -qD side; rm -r d swap; echo file >d; mkdir swap
        echo in >swap/in; chmod +x tool; ln -sf tool link; echo lost >ignored/notes; git add -A; git commit -qm two";
    project.inside("", script);
    let after = state();
    assert_ne!(after, before);
    for expected in [&before, &after, &before] {
        project.runs("undo last").ok();
        assert_eq!(&state(), expected);
    }
}

#[test]
fn an_undo_leaves_what_the_user_has_changed_since_and_names_it() {
    let rig = user();
    let project = Project::new(&rig, "echo b >b");
    project.inside("", "echo run | tee a b >new; git commit -qam two");
    project.host("echo mine | tee -a a >>new; git commit -q --allow-empty -m three");
    let said = project.runs("undo last").fails(1, "work/a: changed since").err;
    assert!(said.contains("work/new: changed since") && said.contains("main was left as it is"), "{said}");
    assert_eq!(
        project.host("cat a b new; git log --format=%s"),
        "run\nmine\nb\nrun\nmine\nthree\ntwo\none\n"
    );
}

#[test]
fn an_undo_keeps_the_edits_that_the_user_made_during_the_run() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut session = project.session("");
    session.run("echo first >a");
    project.await_on_host("cat a", "first\n");
    project.host("echo mine | tee a >b");
    session.await_output("cat a b", "mine\nmine\n");
    session.run("echo second >a");
    project.runs("undo last").fails(1, "still going");
    session.end().ok();
    project.runs("undo last").fails(1, "work/a: changed by you during the run");
    assert_eq!(project.host("cat a b"), "mine\nmine\n");
}

#[test]
fn a_review_lands_nothing_and_is_then_merged_with_the_users_edits() {
    let rig = user();
    let setup = "seq 9 | tee apart same >gone; printf '\\0' >binary; mkdir d; echo f >d/f; git add .; git commit -qm two";
    let project = Project::new(&rig, setup);
    let before = project.files() + &project.host(&format!("{GIT_STATE}; git count-objects"));
    let script =
        "sed -i s/1/run/ apart same; rm gone; printf '\\0run' >binary; perl -e 'rename \"d\", \"e\" or die'
        mkdir node_modules; echo p >node_modules/p; git add e d; git commit -qam three; sleep 0.3";
    assert!(project.inside("--review", script).err.contains("waiting for review"));
    assert_eq!(project.files() + &project.host(&format!("{GIT_STATE}; git count-objects")), before);

    project.host(
        "sed -i s/9/mine/ apart; sed -i s/1/mine/ same gone; printf '\\0mine' >binary; git commit -qam mine",
    );
    project.runs("apply last").fails(1, "the run's commits are on egressd/");
    assert_eq!(
        project.host("grep -v '^[0-9]' apart gone; grep -x -e run -e mine same"),
        "apart:run\napart:mine\ngone:mine\nmine\nrun\n"
    );
    assert_eq!(project.host("cat binary binary.run-* e/f node_modules/p; test ! -e d"), "\0mine\0runf\np\n");
    assert_eq!(
        project.host("git log -1 --format=%s; git log -1 --branches=egressd --format=%s"),
        "mine\nthree\n"
    );
}

#[test]
fn a_reviewed_commit_is_applied_and_undone_as_a_whole() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut session = project.session("--review");
    session.run("echo b >a; git commit -qam two");
    session.kill();
    project.runs("apply last").ok();
    assert_eq!(project.host("cat a; git status -s; git log --format=%s"), "b\ntwo\none\n");
    project.runs("undo last").ok();
    assert_eq!(project.host("cat a; git status -s; git log --all --format=%s"), "a\none\n");
    project.runs("apply last").fails(1, "this run is undone");
}

#[test]
fn a_large_ignored_folder_is_named_at_the_start_and_its_deletion_is_still_undone() {
    let rig = user();
    let project = Project::new(
        &rig,
        "echo data >.gitignore; mkdir data; truncate -s 65M data/big; echo small >data/small",
    );
    let said = project.inside("", "cat data/small; rm -r data").err;
    assert!(said.contains("over 64 MiB") && said.contains("work/data\n"), "{said}");
    project.runs("undo last").ok();
    assert_eq!(project.host("cat data/small; stat -c %s data/big"), format!("small\n{}\n", 65 << 20));
    project.inside("", "echo a >data/f; sleep 1.5; echo bb >data/g; mv data/g data/f");
    assert_eq!(rig.read("work/data/f"), "bb\n");
    project.inside("--review", "echo changed >data/small");
    assert_eq!(rig.read("work/data/small"), "small\n");
}

#[test]
fn what_the_user_writes_in_a_new_ignored_folder_can_be_brought_back() {
    let rig = user();
    let project = Project::new(&rig, "echo data >.gitignore");
    let mut session = project.session("");
    session.run("mkdir data; echo agent >data/theirs");
    project.await_on_host("cat data/theirs", "agent\n");
    project.host("echo user | tee -a data/theirs >data/mine");
    session.await_output("cat data/*", "user\nagent\nuser\n");
    session.run("echo agent >data/mine; rm data/theirs");
    session.end().ok();
    project.runs("undo last");
    assert_eq!(project.host("cat data/*"), "user\nagent\nuser\n");
}

#[test]
fn an_undo_that_met_a_fault_is_finished_by_the_next() {
    let rig = user();
    let project = Project::new(&rig, "");
    project.inside("", "echo b >a; git commit -qam two");
    project.host("touch .git/index.lock");
    project.runs("undo last").fails(1, "tries the rest again");
    project.runs("apply last").fails(1, "cut short");
    project.host("rm .git/index.lock");
    project.runs("undo last").ok();
    assert_eq!(project.host("cat a; git status -s; git log --format=%s"), "a\none\n");
    project.runs("undo last").ok();
    assert_eq!(project.host("cat a; git status -s; git log --format=%s"), "b\ntwo\none\n");
}

#[test]
fn an_undo_brings_back_the_users_unfinished_rebase() {
    let rig = user();
    let setup = "git commit -q --allow-empty -m two; echo dirty >a; git rebase --autostash -x false HEAD~ >/dev/null 2>&1 || true";
    let project = Project::new(&rig, setup);
    project.inside("", "git rebase --abort");
    project.runs("undo last").ok();
    assert_eq!(
        project.host("git rebase --continue >/dev/null 2>&1; git branch --show-current; cat a"),
        "main\ndirty\n"
    );
}

#[test]
fn an_undo_keeps_a_merged_branch_that_the_user_has_deleted_since() {
    let rig = user();
    let project = Project::new(
        &rig,
        "git switch -qc feature; git commit -q --allow-empty -m feature; git switch -q main",
    );
    project.inside("", "git merge -q --no-ff -m merge feature");
    project.host("git branch -qd feature");
    assert!(project.runs("undo last").ok().err.contains("kept at refs/egressd/"));
    assert_eq!(project.host("git log --format=%s; git log --all --format=%s | sort"), "one\nfeature\none\n");
}

#[test]
fn an_undo_leaves_the_user_on_a_branch_of_the_agents_that_the_user_has_committed_on() {
    let rig = user();
    let project = Project::new(&rig, "");
    project.inside("", "git switch -qc topic");
    project.host("echo g >g; git add g; git commit -qm mine");
    project.runs("undo last").fails(1, "HEAD was left as it is");
    assert_eq!(project.host("git status -sb"), "## topic\n");
}

#[test]
fn an_undo_says_that_commits_stay_beneath_the_users_and_stages_no_revert() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut session = project.session("");
    session.run("echo b >a; git commit -qam first");
    project.await_on_host("git log -1 --format=%s", "first\n");
    project.host("git commit -q --allow-empty -m mine");
    session.await_output("git log -1 --format=%s", "mine\n");
    session.run("echo c >c; git add c; git commit -qm second");
    session.end().ok();
    project.runs("undo last").fails(1, "commits of the run's stay");
    assert_eq!(project.host("git status -s; git log --format=%s"), " M a\nmine\nfirst\none\n");
}

#[test]
fn a_kill_between_a_journals_line_and_its_change_loses_nothing() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut session = project.session("");
    session.run("echo bb >a; git commit -qam two");
    project.await_on_host("git log -1 --format=%s; git status -s", "two\n");
    // The lock keeps the next commit from landing before the kill.
    project.host("touch .git/index.lock");
    session.run("echo ccc >a; git commit -qam three");
    signal(&session.launcher, Signal::STOP);
    project.host("rm .git/index.lock");
    session.kill();
    rig.await_no_leftovers();
    assert_eq!(project.host("git log -1 --format=%s; git status -s"), "three\n");
    // The repeated line stands for one whose change a kill prevented.
    project.host("cd ../state/changes/*; line=$(grep '\"entry\":\"git\"' journal.jsonl | tail -1); printf '\\n%s' \"$line\" >>journal.jsonl");
    project.runs("undo last").ok();
    assert_eq!(project.host("git log --all --format=%s; git status -s; cat a"), "one\na\n");
}
