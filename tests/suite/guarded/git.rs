//! Git inside, and what of it reaches the host.

use super::{Project, user};
use crate::lab::{Rig, Runtime};

const REFS: &str = "git for-each-ref --format='%(refname) %(subject)'";

#[test]
fn branches_tags_stashes_and_upstreams_arrive_but_no_other_setting() {
    let rig = user();
    let project =
        Project::new(&rig, "git clone -q --bare . ../o.git; git remote add origin ../o.git; git fetch -q");
    let script = "git switch -qc topic origin/main; git branch -m topic/renamed; git tag -am note v1
        git remote add other https://a.test/r; git config core.pager evil; git config branch.main.remote https://a.test/r
        git replace HEAD $(git commit-tree -m forged HEAD^{tree}); echo b >a; git stash -q; echo c >c; git add c";
    let said = project.inside("", script).err;
    assert!(
        said.contains("not kept: branch.main.remote, core.pager, remote.other.fetch, remote.other.url"),
        "{said}"
    );
    assert_eq!(
        project.host("git for-each-ref --format='%(refname)'; git status -sb; git stash show --name-only"),
        "refs/heads/main\nrefs/heads/topic/renamed\nrefs/remotes/origin/main\nrefs/stash\nrefs/tags/v1\n\
         ## topic/renamed...origin/main\nA  c\na\n"
    );
    assert_eq!(project.host("grep -c -e evil -e a.test .git/config || true"), "0\n");
}

#[test]
fn no_commit_of_the_users_becomes_unreachable() {
    let setup = "git switch -qc side; git commit -q --allow-empty -m side; git switch -q main
        git commit -q --allow-empty -m two; git tag -am t tagged $(git commit-tree -m tagged HEAD^{tree})
        echo stashed >a; git stash -q";
    for script in [
        "git branch -qD side; git tag -d tagged; git stash clear; git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now",
        "rm -rf .git; git init -qb main; git add -A; git commit -qm fresh",
        "rm -rf .git/objects/* .git/refs/* .git/packed-refs .git/index",
        "rm -rf .git",
    ] {
        let rig = user();
        let project = Project::new(&rig, setup);
        let commits = project.host("git rev-list --all");
        project.inside("", script);
        let left = project.host("git gc -q --prune=now; git fsck --no-dangling; git rev-list --all");
        assert!(commits.lines().all(|commit| left.contains(commit)), "{script}");
    }
}

#[test]
fn a_commit_that_the_user_makes_during_the_run_is_kept_when_the_agent_resets_it() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut session = project.session("");
    project.host("git commit -q --allow-empty -m mine");
    session.await_output("git log -1 --format=%s", "mine\n");
    session.run("git reset -q --hard HEAD~");
    let said = session.end().ok().err;
    assert!(said.contains("kept at refs/egressd/"), "{said}");
    assert_eq!(project.host("git log --format=%s; git log --all --format=%s | sort"), "one\nmine\none\n");
}

#[test]
fn another_worktree_keeps_its_branch_and_the_agents_commit_gets_one_of_its_own() {
    let rig = user();
    let project =
        Project::new(&rig, "git worktree add -q ../other; echo staged >../other/b; git -C ../other add b");
    let said = project.inside("", "git gc -q; git switch -q other; git commit -q --allow-empty -m two").err;
    assert!(said.contains("or it is being rebased; the run's commits are on egressd/"), "{said}");
    assert_eq!(
        project.host("git -C ../other status -sb; git -C ../other log --format=%s"),
        "## other\nA  b\none\n"
    );
    assert_eq!(
        project.host("git branch --show-current; git log --branches=egressd -1 --format=%s"),
        "main\ntwo\n"
    );
}

#[test]
fn a_merge_or_rebase_that_the_user_began_can_be_finished_inside() {
    for (begin, finish, parents) in [("merge", "commit -q", 2), ("rebase", "rebase --continue", 1)] {
        let rig = user();
        let setup = format!(
            "git switch -qc side; echo side >a; git commit -qam side; git switch -q main; echo main >a
             git commit -qam main; git {begin} side >/dev/null 2>&1 || true"
        );
        let project = Project::new(&rig, &setup);
        project.inside(
            "--env GIT_EDITOR=true",
            &format!("git status -s | grep UU; echo both >a; git add a; git {finish}"),
        );
        assert_eq!(project.host("git status"), "On branch main\nnothing to commit, working tree clean\n");
        assert_eq!(
            project.host("git log -1 --format=%p | wc -w; git show HEAD:a"),
            format!("{parents}\nboth\n")
        );
    }
}

#[test]
fn an_unfinished_rebase_leaves_no_command_for_the_host() {
    let rig = user();
    let project = Project::new(&rig, "git commit -q --allow-empty -m two");
    let said = project.inside("", "git rebase -x false -x 'touch ran' HEAD~ || true").err;
    assert!(said.contains("left a rebase"), "{said}");
    assert_eq!(project.host("ls .git | grep -c rebase || true; git log -1 --format=%s main"), "0\ntwo\n");
}

#[test]
fn a_repository_that_the_agent_makes_arrives_with_its_history_and_goes_with_an_undo() {
    let rig = user();
    let project = Project::new(&rig, "git commit -q --allow-empty -m two; rm -rf ../fresh; mkdir ../fresh");
    let script = "git init -qb trunk; echo x >x; git add x; git commit -qm first; git config core.pager evil
        git commit -q --allow-empty -m second; git clone -q --depth 1 file://$PWD shallow";
    project.inside("--workspace fresh --writable", script);
    let shown = "cd ../fresh; git status -sb; git log --format=%s; git -C shallow log --format=%s; git config core.pager || true";
    let expected = "## trunk\n?? shallow/\nsecond\nfirst\nsecond\n";
    assert_eq!(project.host(shown), expected);
    project.runs("undo last").ok();
    assert_eq!(project.host("ls -A ../fresh"), "");
    project.runs("undo last").ok();
    assert_eq!(project.host(shown), expected);
}

#[test]
fn a_submodule_is_committed_in_from_the_top() {
    let rig = user();
    let project =
        Project::new(&rig, "git clone -q . ../lib; git submodule -q add ../lib lib; git commit -qm two");
    project.inside(
        "",
        "git submodule status; cd lib; echo b >a; git commit -qam inner; cd ..; git commit -qam outer",
    );
    assert_eq!(
        project.host("git status -s; git log -1 --format=%s; git -C lib log -1 --format=%s"),
        "outer\ninner\n"
    );
}

#[test]
fn a_writable_bare_repository_takes_a_push_and_no_hook() {
    let rig = user();
    let project = Project::new(&rig, "git clone -q --bare . ../o.git");
    let script =
        "git commit -q --allow-empty -m two; git push -q ../o.git main; echo evil >../o.git/hooks/update";
    project.inside("--mount o.git:rw", &format!("mkdir -p ../o.git/hooks; {script}"));
    assert_eq!(
        project.host("git -C ../o.git log -1 --format=%s; ls ../o.git/hooks | grep -vc sample || true"),
        "two\n0\n"
    );
    rig.run("--mount o.git/hooks:rw", "true").fails(125, "within a repository's own folder");
}

#[test]
fn links_pipes_and_forged_objects_in_the_private_repository_reach_nothing() {
    let rig = user();
    let project =
        Project::new(&rig, "git init -q ../other; git -C ../other commit -q --allow-empty -m private");
    let private = project.host("git -C ../other rev-parse HEAD");
    let (other, refs) = (rig.path("other/.git"), project.host(REFS));
    let other = other.display();
    for script in [
        format!(
            "echo {other}/objects >>.git/objects/info/alternates; echo {} >.git/refs/heads/stolen",
            private.trim()
        ),
        format!("rm -rf .git; ln -s {other} .git"),
        format!("rm -rf .git; echo gitdir: {other} >.git"),
        "rm .git/index .git/packed-refs; mkfifo .git/index .git/packed-refs .git/refs/heads/x; git() { :; }"
            .into(),
        "git hash-object -t commit -w --literally a >.git/refs/heads/broken".into(),
    ] {
        project.inside("", &script);
        assert_eq!(project.host(&format!("git fsck --no-dangling; {REFS}")), refs, "{script}");
        project.host(&format!("! git cat-file -e {}", private.trim()));
    }
}

#[test]
fn a_git_file_that_names_a_strangers_repository_shows_nothing_of_it() {
    let rig = user();
    let project = Project::new(
        &rig,
        "git init -q ../other; mkdir download; echo gitdir: ../../other/.git >download/.git",
    );
    let ran = project.inside("", "ls -A download");
    assert!(ran.out.is_empty() && ran.err.contains("does not know of it"), "{ran:#?}");
}

#[test]
fn large_files_of_git_lfs_arrive() {
    let rig = user();
    let project = Project::new(
        &rig,
        "git lfs install --local; git lfs track '*.bin'; echo old >old.bin; git add .; git commit -qm lfs",
    );
    project.inside("", "rm old.bin; git checkout old.bin; grep old old.bin; echo new >new.bin; git add .; git commit -qm new");
    assert_eq!(project.host("rm new.bin; git checkout -q new.bin; cat new.bin old.bin"), "new\nold\n");
}

#[test]
fn other_formats_of_repository_work() {
    for setup in [
        "git update-index --split-index",
        "rm -rf .git; git init -q --object-format=sha256; git add a; git commit -qm one",
        "mv .git ../first; git clone -q --shared --no-checkout ../first ../second; mv ../second/.git .; git reset -q",
        "git switch -q --detach",
    ] {
        let rig = user();
        let project = Project::new(&rig, setup);
        let ran = project.inside("", "echo b >a; git commit -qam two; git log --format=%s");
        assert_eq!(ran.out, "two\none\n", "{setup}");
        assert_eq!(project.host("git status -s; git log --format=%s"), "two\none\n", "{setup}: {}", ran.err);
    }
}

#[test]
fn under_root_all_that_lands_belongs_to_the_projects_owner() {
    let rig = Rig::new(Runtime::Bwrap);
    let project = Project::new(&rig, "chown -R 4321:4321 .");
    project
        .inside("", "mkdir d; echo b | tee d/b .envrc >a; git add -A; git commit -qm two; git init -q d/new");
    project.runs("apply last").ok();
    assert_eq!(project.host("find . ! -user 4321; git -c safe.directory='*' log -1 --format=%s"), "two\n");
}

#[test]
fn a_remote_branch_of_the_agents_is_no_home_for_the_users_commits() {
    let rig = user();
    let project = Project::new(&rig, "git commit -q --allow-empty -m two");
    project.inside("", "git update-ref refs/remotes/origin/x HEAD; git reset -q --hard HEAD~");
    assert_eq!(
        project.host("git update-ref -d refs/remotes/origin/x; git log --all --format=%s"),
        "two\none\n"
    );
}

#[test]
fn a_branch_that_another_worktree_is_rebasing_stays() {
    let rig = user();
    let setup = "git worktree add -q ../other; cd ../other; git commit -q --allow-empty -m two; git rebase -x false HEAD~ 2>&1 || true";
    let project = Project::new(&rig, setup);
    project.inside("", "git branch -D other");
    assert_eq!(
        project.host("cd ../other; git rebase --continue 2>/dev/null; git branch --show-current"),
        "other\n"
    );
}

#[test]
fn stashes_keep_their_order_an_intent_to_add_stays_inside_and_the_last_branch_is_known() {
    let rig = user();
    let project = Project::new(&rig, "");
    let script = "git switch -qc topic; for n in 1 2 3 4; do echo $n$n >a; git stash -qm s$n; done
        echo n >n; touch empty; git add -N n; git add empty";
    project.inside("", script);
    let shown = project
        .host("git stash list --format=%gs | cut -d' ' -f3; git status -s; git rev-parse --abbrev-ref @{-1}");
    assert_eq!(shown, "s4\ns3\ns2\ns1\nA  empty\n?? n\nmain\n");
}

#[test]
fn the_summary_says_where_the_hosts_files_and_git_have_parted() {
    let setup = "mkdir sub; echo s >sub/s; git add sub; git commit -qm two; echo b >a; git commit -qam three";
    for (flags, script, words) in [
        ("--workspace work/sub --writable", "git switch -qc old HEAD~", "index has changed for a,"),
        ("", "git sparse-checkout set none", "sparse checkout was not kept"),
        ("", "git bisect start HEAD HEAD~2", "left a bisect"),
        ("", "rm -rf .git", "which stays"),
    ] {
        let rig = user();
        let said = Project::new(&rig, setup).inside(flags, script).err;
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_small_index_that_stands_for_a_huge_one_does_not_land() {
    let rig = user();
    let project = Project::new(&rig, "");
    let script = r#"id=$(git rev-parse HEAD:a); kind='100644 blob'
        for level in 1 2 3 4 5; do id=$(seq 10 | sed "s/^/$kind $id\t/" | git mktree); kind='040000 tree'; done
        git sparse-checkout set --sparse-index none; git reset -q --hard $(git commit-tree -m big $id)"#;
    assert!(project.inside("--growth 4MiB", script).err.contains("larger than --growth allows"));
    assert_eq!(project.host("git ls-files"), "a\n");
}

#[test]
fn the_users_new_files_and_deleted_refs_reach_the_agent_with_the_commit() {
    let rig = user();
    let project = Project::new(&rig, "git tag old; echo s3cret >.env");
    let mut session = project.session("");
    project
        .host("echo t >page.tmp; git add page.tmp; git commit -qm two; git branch -m trunk; git tag -d old");
    session.await_output(REFS, "refs/heads/trunk two\n");
    assert_eq!(session.run("git status -sb"), "## trunk\n");
    session.end().ok();
}

#[test]
fn the_agents_commit_stays_out_of_a_rebase_that_the_user_began_meanwhile() {
    let rig = user();
    let project = Project::new(&rig, "git commit -q --allow-empty -m two");
    let mut session = project.session("");
    project.host("git rebase -x false HEAD~ >/dev/null 2>&1 || true");
    session.run("git switch -q main; echo w >w; git add w; git commit -qm agent");
    assert!(session.end().err.contains("the run's commits are on egressd/"));
    assert_eq!(
        project.host("git rebase --continue 2>/dev/null; git status -sb; git log --format=%s"),
        "## main\n?? w\ntwo\none\n"
    );
}
