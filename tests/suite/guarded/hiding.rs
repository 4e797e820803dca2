//! The files that the sandbox sees as empty.

use super::{Project, user};

const SEARCH: &str = "grep -rl s3cret . --exclude-dir=.git | sort";

#[test]
fn secrets_are_hidden_at_any_depth_and_their_harmless_kin_are_not() {
    let rig = user();
    let setup = "mkdir -p x/y lib/.env node_modules/p; key='-----BEGIN RSA PRIVATE KEY-----'
        for f in .env x/y/.env.production x/prod.env .env.example .env.test lib/.env/cfg cert.pem real; do echo s3cret >$f; done
        for f in x/id_rsa tls.key node_modules/p/test.key; do printf '%s\\ns3cret\\n' \"$key\" >$f; done
        ln -s real .env.local; git add .env.test; git commit -qm two";
    let project = Project::new(&rig, setup);
    let visible = "./.env.example\n./.env.test\n./cert.pem\n./lib/.env/cfg\n./node_modules/p/test.key\n";
    for flags in ["--workspace work", "--workspace work --writable"] {
        let ran = project.inside(flags, SEARCH);
        assert_eq!(ran.out, visible);
        let notice = "hidden, as likely secrets: work/.env, work/.env.local, work/real, work/tls.key, work/x/id_rsa, work/x/prod.env, \
                      work/x/y/.env.production; --show PATH reveals one\n";
        assert_eq!(ran.err, format!("egressd: {notice}"));
    }
    assert_eq!(
        project.inside("--show .env --show *.key", SEARCH).out,
        format!("./.env\n{visible}./tls.key\n")
    );
    assert_eq!(project.inside("", SEARCH).out, visible);
}

#[test]
fn tracking_a_secrets_path_does_not_reveal_it_to_a_later_run() {
    let rig = user();
    let project = Project::new(&rig, "");
    project.inside("", "touch .env; git add .env; git commit -qm two");
    project.host("echo s3cret >.env");
    assert_eq!(project.inside("", &format!("{SEARCH}; git status -s")).out, "");
}

#[test]
fn a_secret_that_appears_during_the_run_is_hidden_too() {
    let rig = user();
    let project = Project::new(&rig, "");
    let mut session = project.session("--hide later.txt --hide *.db");
    session.run("echo KEY= >.env.local");
    project.await_on_host("cat .env.local", "KEY=\n");
    project.host("mkdir d; echo s3cret | tee .env .env.local later.txt >d/x.db; touch z");
    session.await_output("ls z", "z\n");
    assert_eq!(session.run(SEARCH), "");
    assert!(session.end().ok().err.contains("--hide matches nothing yet: later.txt, *.db"));
}

#[test]
fn git_never_takes_a_hidden_file_for_empty_or_deleted() {
    let rig = user();
    let project = Project::new(
        &rig,
        "mkdir d; echo s3cret | tee .env 'd/o[d]d name' >x.cfg; git add d x.cfg; git commit -qm two",
    );
    let before = project.host("cat .env d/* x.cfg");
    let script = format!(
        "{SEARCH}; echo b >a; git add -A; git stash -q; git stash pop -q; git commit -qam three; git reset -q --hard; git clean -qfdx; git status -s"
    );
    assert_eq!(project.inside("--hide d --hide *.cfg", &script).out, "");
    assert_eq!(project.host("git show --format= --name-only; git status -s"), "a\n?? .env\n");
    assert_eq!(project.host("cat .env d/* x.cfg"), before);
}

#[test]
fn what_the_agent_writes_over_a_hidden_file_never_replaces_it() {
    let rig = user();
    let project = Project::new(&rig, "echo s3cret >.env");
    assert!(project.inside("", "rm -f .env; echo new >.env").err.contains("hidden or read-only: work/.env"));
    project.runs("apply last").ok();
    project.runs("apply last .env").fails(1, "yours is kept");
    assert_eq!(project.host("cat .env .env.run-*"), "s3cret\nnew\n");
}

#[test]
fn a_glob_hides_in_a_read_only_mount_too() {
    let rig = user();
    rig.write("data/deep/x.db", "s3cret");
    assert_eq!(
        rig.run("--mount data --hide *.db", &format!("cat {}", rig.path("data/deep/x.db").display()))
            .ok()
            .out,
        ""
    );
}

#[test]
fn one_run_cannot_bring_a_secret_into_view_for_the_next() {
    let rig = user();
    let setup = "mkdir cfg; echo s3cret | tee cfg/dev .netrc >.netrc~; ln -s cfg/dev .env
        git clone -q --bare . r.git; git -C r.git remote set-url origin https://me:s3cret@a.test/r";
    let project = Project::new(&rig, setup);
    project.inside("--show .netrc", "rm -f .env");
    assert_eq!(project.inside("", SEARCH).out, "");
}

#[test]
fn moving_a_folder_leaves_its_hidden_files_and_makes_no_empty_ones() {
    let rig = user();
    let project = Project::new(
        &rig,
        "mkdir conf; echo s3cret | tee conf/.env >conf/s.yml; echo p >conf/plain; git add conf/[sp]*; git commit -qm two",
    );
    let said = project
        .inside("--hide conf/s.yml", "mv conf moved; cp -r moved copied; git add -A; git commit -qm three")
        .err;
    assert!(said.contains("is hidden, and stays where it was"), "{said}");
    assert_eq!(project.host("git ls-tree -r --name-only HEAD"), "a\nconf/s.yml\ncopied/plain\nmoved/plain\n");
    assert_eq!(
        project.host("find conf moved copied -type f | sort"),
        "conf/.env\nconf/s.yml\ncopied/plain\nmoved/plain\n"
    );
}
