//! The changes that wait for a yes.

use super::{Project, user};

#[test]
fn what_tools_run_waits_at_any_depth_and_the_agent_sees_its_own() {
    let rig = user();
    let project = Project::new(&rig, "mkdir .claude; echo mine | tee .claude/settings.json >mise.toml");
    let before = project.files();
    let files = [
        ".ENVRC",
        "deep/er/.envrc",
        ".vscode/tasks.json",
        "deep/.mcp.json",
        ".claude/settings.json",
        "deep/HEAD",
    ];
    let mut session = project.session("");
    session.run(&format!(
        "mkdir -p .vscode deep/er; rm mise.toml; for f in {}; do echo run >$f; done; touch z",
        files.join(" ")
    ));
    project.await_on_host("ls z", "z\n");
    assert_eq!(session.run("cat .claude/settings.json deep/er/.envrc"), "run\nrun\n");
    let said = session.end().ok().err;
    assert!(files.iter().chain(&["mise.toml"]).all(|file| said.contains(file)), "{said}");
    project.host("rm z; rmdir deep/er deep");
    assert_eq!(project.files(), before);

    assert_eq!(
        project.inside("", "cat .claude/settings.json; ls -A").out,
        "mine\n.claude\n.git\na\nmise.toml\n"
    );
    let id = &rig.cli("runs list --json --state-dir state").rows()[0]["id"];
    let id = id.as_str().unwrap();
    project.runs(&format!("apply {id} a")).fails(1, "no change to a waits");
    project.runs(&format!("apply {id} work/.vscode")).ok();
    assert_eq!(project.host("cat .vscode/tasks.json .claude/settings.json"), "run\nmine\n");
    project.runs(&format!("apply {id}")).ok();
    assert_eq!(project.host(&format!("cat {}; ls", files.join(" "))), "run\n".repeat(6) + "a\ndeep\n");
}

#[test]
fn no_link_or_rename_brings_such_a_file_in() {
    let rig = user();
    let setup = "mkdir conf tools; echo mine | tee conf/env tools/hook >tools/clean; ln -s conf/env .envrc
        ln -s ../../tools/hook .git/hooks/pre-push; ln -s conf/later .mcp.json; git config filter.x.clean 'sh tools/clean %f'";
    let project = Project::new(&rig, setup);
    let script = "echo run | tee conf/env conf/later tools/hook >tools/clean; mkdir -p x/hooks y; echo run | tee x/hooks/h >y/tasks.json
        sleep 0.3; ln -s x .github; mv y .vscode; ln a .cursorrules";
    project.inside("", script);
    assert_eq!(
        project.host("cat .envrc tools/*; ls -A . conf"),
        "mine\nmine\nmine\n.:\n.envrc\n.git\n.mcp.json\na\nconf\ntools\nx\n\nconf:\nenv\n"
    );
}

#[test]
fn the_list_grows_and_shrinks_by_a_flag_or_the_users_file() {
    let rig = user();
    rig.write("home/.config/egressd/hold.txt", "\u{feff}# Mine\r\n.github/workflows/ \r\n\r\n!AGENTS.md\r\n");
    let project = Project::new(&rig, "");
    project.inside(
        "--hold Makefile",
        "mkdir -p .github/workflows; touch .github/workflows/ci.yml Makefile AGENTS.md",
    );
    assert_eq!(project.host("find * .github -type f"), "AGENTS.md\na\n");
    rig.run("--workspace work --writable --hold {a", "true").fails(125, "--hold");
}

#[test]
fn a_writable_mount_is_guarded_unless_it_is_direct() {
    let rig = user();
    let project = Project::new(&rig, "mkdir ../one ../two");
    project.inside("--mount one:rw --mount two:direct", "touch ../one/.envrc ../one/b ../two/.envrc");
    assert_eq!(project.host("ls -A ../one; ls -A ../two"), "b\n.envrc\n");
    project.runs("undo last").ok();
    assert_eq!(project.host("ls -A ../one"), "");
    rig.run("--review --mount two:direct", "true").fails(125, "--review cannot hold back");
}

#[test]
fn a_file_that_a_program_on_the_host_is_writing_is_not_replaced() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut open = std::fs::File::options().append(true).open(rig.path("work/a")).unwrap();
    let said = project.inside("", "echo agent >a").err;
    std::io::Write::write_all(&mut open, b"user\n").unwrap();
    assert!(said.contains("held back") && rig.read("work/a") == "a\nuser\n", "{said}");
}

#[test]
fn what_a_filter_or_a_hook_of_the_users_runs_waits_too() {
    let rig = user();
    let setup = r#"mkdir tools; touch tools/f.sh check.sh old.py; echo 'sh "$top/check.sh"' >.git/hooks/pre-commit
        git config filter.x.clean '"$(git rev-parse --show-toplevel)"/tools/f.sh'; git config filter.y.clean 'python3 -m strip'"#;
    let project = Project::new(&rig, setup);
    let script = "mkdir -p re src .husky/.claude/worktrees .claude/worktrees
        echo run | tee tools/f.sh check.sh old.py json.py re/__init__.py src/json.py .husky/.claude/worktrees/x >.claude/worktrees/x";
    project.inside("", script);
    assert_eq!(
        project.host("grep -rlx run . --exclude-dir=.git | sort"),
        "./.claude/worktrees/x\n./old.py\n./src/json.py\n"
    );
}

#[test]
fn what_the_user_sets_up_during_the_run_is_guarded_from_then_on() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut session = project.session("");
    project.host("git config core.hooksPath hooks; git clone -q --bare . r.git; git init -q n; git -C n config core.hooksPath h");
    session.await_output("ls -d n r.git/config", "n\nr.git/config\n");
    session.run("mkdir hooks n/h; echo run | tee -a hooks/pre-commit n/h/pre-commit >>r.git/config");
    session.end().ok();
    assert_eq!(project.host("grep -rlx run . || true"), "");
}

#[test]
fn a_new_repository_waits_if_the_users_global_config_would_run_its_files() {
    let rig = user();
    let project = Project::new(&rig, "git config --global core.hooksPath .hooks");
    let said = project
        .inside("", "git init -q plain; git init -q n; mkdir n/.hooks; touch n/.hooks/post-index-change")
        .err;
    assert!(said.contains("the new repository waits"), "{said}");
    assert_eq!(project.host("ls -d */.git"), "plain/.git\n");
}

#[test]
fn a_direct_mount_within_the_workspace_is_the_folder_itself() {
    let rig = user();
    let project = Project::new(&rig, "mkdir db; touch db/data lone");
    let ran = project.inside(
        "--mount work/db:direct --mount work/lone:direct",
        "stat -c %i db/data lone; touch db/.envrc .envrc",
    );
    assert_eq!(ran.out + "./db/.envrc\n", project.host("stat -c %i db/data lone; find . -name .envrc"));
}

#[test]
fn applying_the_move_of_a_folder_leaves_no_empty_one() {
    let rig = user();
    let project = Project::new(&rig, "mkdir d; touch d/.envrc d/f");
    project.inside("", "mv d e");
    project.runs("apply last").ok();
    assert_eq!(project.host("ls; ls -A e"), "a\ne\n.envrc\nf\n");
}

#[test]
fn what_an_envrc_or_an_agents_hook_of_the_users_runs_waits_too() {
    let rig = user();
    let setup = r#"mkdir .claude; touch start.sh other.sh; echo 'use flake' >.envrc
        printf %s '{"command": "\"$CLAUDE_PROJECT_DIR\"/start.sh"}' >.claude/settings.json"#;
    let project = Project::new(&rig, setup);
    project.inside("", "echo run | tee start.sh other.sh >flake.nix");
    assert_eq!(project.host("grep -rlx run ."), "./other.sh\n");
}
