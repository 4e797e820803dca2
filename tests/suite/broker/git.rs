//! `git_push`, with the real git on both ends.

use serde_json::json;

use super::{SECRET, bearer, configure, last_authorization};
use crate::lab::{Ran, Rig, Runtime, TOKEN};

const CLONE: &str = "git clone -q https://a.test:PORT/git/repo.git 2>&1; cd repo
    git config user.name agent; git config user.email agent@example.com
    head -c 3000000 /dev/urandom >large; git add .; git commit -qm large";

fn rig(refs: &str) -> Rig {
    let rig = Rig::new(Runtime::Bwrap);
    configure(&rig);
    rig.write("allow.toml", rig.allow("a.test", &format!("credential = 'api'; git_push = {refs}")));
    let make = "git init -qb main seed; cd seed; git -c user.name=lab -c user.email=lab commit -qm first --allow-empty
        git branch agent/old; git clone -q --bare . ../site/repo.git";
    Ran::of(rig.program("sh").args(["-ec", make])).ok();
    rig
}

fn refs(rig: &Rig) -> String {
    let list = "--git-dir site/repo.git for-each-ref --format=%(refname)=%(subject)";
    Ran::of(rig.program("git").args(list.split(' '))).ok().out
}

#[test]
fn only_the_named_branches_can_be_pushed_and_git_says_why() {
    let rig = rig("['agent/*']");
    let before = refs(&rig);
    let refused = [
        "HEAD:main",
        "HEAD:refs/heads/agent/new HEAD:main",
        ":agent/old",
        "HEAD:refs/tags/agent/v1",
        "HEAD:refs/heads/agents",
    ];
    let attempts =
        refused.map(|refspec| format!("if git push origin {refspec}; then exit 9; fi 2>&1\n")).concat();
    let ran = rig.run("--config egressd.toml", &format!("{CLONE}\n{attempts}")).ok();
    assert_eq!(
        ran.out.matches("(egressd: only refs/heads/agent/* may be pushed)").count(),
        refused.len(),
        "{ran:#?}"
    );
    assert!(
        ran.out.contains("! [remote rejected] HEAD -> main") && ran.err.contains("ref_not_allowed"),
        "{ran:#?}"
    );
    assert_eq!(refs(&rig), before);
    // git probes with an empty list before a large push.
    assert!(
        rig.origin
            .seen()
            .iter()
            .all(|seen| !seen.target.ends_with("/git-receive-pack") || seen.body.as_deref() == Some(b"0000"))
    );
    rig.event(json!({"event": "done", "verdict": "deny", "reason": "ref_not_allowed", "refs": [":refs/heads/agent/old"]}));

    rig.run(
        "--config egressd.toml",
        &format!("{CLONE}; git push -q origin HEAD:refs/heads/agent/a/b HEAD:agent/old"),
    )
    .ok();
    assert_eq!(refs(&rig), "refs/heads/agent/a/b=large\nrefs/heads/agent/old=large\nrefs/heads/main=first\n");
    assert_eq!(last_authorization(&rig), bearer());
}

#[test]
fn git_shows_the_reason_for_any_refusal_of_a_push() {
    let leak = format!("echo {TOKEN} >z-leak; git add .; git commit -qm leak");
    let small = "git reset -q --hard HEAD~; git commit -qm small --allow-empty";
    for (keys, change, words) in [
        ("", format!("{small}; {leak}"), "github"),
        ("", leak.clone(), "github"),
        ("max_upload = '2MiB'", "true".into(), "max_upload"),
        ("paths = ['/git/repo.git/info/refs', '/git/repo.git/git-upload-pack']", small.into(), "path"),
        ("paths = ['/git/repo.git/info/refs', '/git/repo.git/git-upload-pack']", "true".into(), "path"),
    ] {
        let rig = rig("['agent/*']");
        rig.write("allow.toml", rig.allow("a.test", keys));
        let before = refs(&rig);
        let pushes = ["HTTP/1.1", "HTTP/2"].map(|version| {
            format!("if git -c http.version={version} push origin HEAD:main; then exit 9; fi 2>&1\n")
        });
        let ran = rig.run("", &format!("{CLONE}\n{change}\n{}", pushes.concat())).ok();
        let reports = ran.out.lines().filter(|line| {
            line.contains("[remote rejected] HEAD -> main (egressd: ") && line.to_lowercase().contains(words)
        });
        assert_eq!(reports.count(), 2, "{keys} {change}: {ran:#?}");
        assert!(!ran.out.contains("up-to-date"), "{ran:#?}");
        assert_eq!(refs(&rig), before);
        let pushed = rig.origin.seen().into_iter().filter(|seen| seen.target.ends_with("/git-receive-pack"));
        assert!(pushed.filter_map(|seen| seen.body).all(|body| body == "0000"));
    }
}

#[test]
fn deletes_and_tags_need_naming() {
    let rig = rig("['refs/*', ':agent/*', 'refs/tags/v*']");
    let script = "git push -q origin :agent/old HEAD:refs/tags/v1
        if git push origin HEAD:refs/tags/latest || git push origin :refs/tags/v1; then exit 9; fi";
    rig.run("--config egressd.toml", &format!("{CLONE}\n{script}")).ok();
    assert_eq!(refs(&rig), "refs/heads/main=first\nrefs/tags/v1=large\n");
}

#[test]
fn a_push_that_could_be_read_in_another_way_does_not_leave() {
    let rig = rig("['agent/*']");
    let gateway = super::serve(&rig, &rig.read("allow.toml"));
    let line = |text: String| format!("{:04x}{text}", text.len() + 4);
    let update = |name: &str| line(format!("{} {} {name}\0report-status", "a".repeat(40), "b".repeat(40)));
    let (allowed, main) = (update("refs/heads/agent/x") + "0000", update("refs/heads/main") + "0000");
    for (body, words) in [
        (main.clone(), "/git-receive-pack"),
        (main.clone(), "/GIT%252Dreceive-pack"),
        (main.clone(), "/other -H Content-Type:application/x-git-receive-pack-request"),
        (update("refs/heads/agent/x") + &main, "/git-receive-pack -H Transfer-Encoding:chunked"),
        (update("refs/heads/agent/../main") + "0000", "/git-receive-pack"),
        (update("refs/heads/agent/x"), "/git-receive-pack"),
        (line("push-cert\0".into()) + &main, "/git-receive-pack"),
        (update("refs/heads/agent/x").repeat(20_000) + &main, "/git-receive-pack"),
        (allowed.clone(), "/git-receive-pack -H Content-Encoding:none"),
        (allowed, "/refs/heads/main -X PUT"),
    ] {
        rig.write("body", body);
        gateway
            .curl(&format!("--data-binary @body https://a.test:PORT/git/repo.git{words}"))
            .refused("ref_not_allowed");
    }
    rig.assert_nothing_left();
}

#[test]
fn the_flag_opens_one_repository_of_github_and_closes_the_rest() {
    let rig = Rig::new(Runtime::Bwrap);
    let script = r#"push() { printf '0067%040d %040d refs/heads/%s\0000000' 1 1 $2 | curl -s --data-binary @- https://github.com/$1/git-receive-pack; }
        push acme/site.git ok/12; push acme/site v2/12; push acme/site main1; push acme/other.git ok/12; push acme/site/x ok/12"#;
    let flags = "--allow github.com --git-push acme/site:ok/*,release --git-push acme/site.git:v2/* --secret GH_TOKEN";
    let ran = Ran::of(rig.command(flags, script).env("GH_TOKEN", SECRET)).ok();
    // Here GitHub is at the lab's address, so what gets past the refs is refused for that.
    let reasons: Vec<_> = ran.rows().iter().map(|row| row["reason"].clone()).collect();
    assert_eq!(
        reasons,
        [
            "address_not_allowed",
            "address_not_allowed",
            "ref_not_allowed",
            "ref_not_allowed",
            "ref_not_allowed"
        ],
        "{ran:#?}"
    );
    rig.event(json!({"event": "done", "credential": "GH_TOKEN", "refs": ["refs/heads/ok/12"]}));
    rig.run("--git-push acme/site", "true").fails(2, "OWNER/REPO:REFS");
    rig.run("--git-push */*:main", "true").fails(2, "OWNER/REPO:REFS");
}
