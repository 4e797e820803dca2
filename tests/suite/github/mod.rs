//! The `github` preset and `--git-push`, with the real gh, git and git-lfs against a mock of GitHub.

use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};

use serde_json::{Value, json};

use crate::lab::{Origin, Ran, Rig, Runtime, TOKEN, read_until};

const SEED: &str = "git config --global user.name lab; git config --global user.email lab@example.com
    git init -qb main seed; cd seed; git lfs install >/dev/null; git lfs track '*.bin' >/dev/null
    echo 'a large file' >large.bin; git add .; git commit -qm first; git clone -q --bare . ../site/acme/site.git";
const CLONE: &str = "git config --global user.name agent; git config --global user.email agent@example.com
    git lfs install >/dev/null; git clone -q https://github.com/acme/site.git; cd site";
const PUSH: &str = "git switch -qc agent/fix; echo fixed >door; git add .; git commit -qm Fix; git push -qu origin agent/fix";
const GIT_PUSH: &str = "--git-push acme/site:agent/*";

struct GitHub {
    rig: Rig,
    mock: Child,
}

impl GitHub {
    /// The preset names port 443, so each mock takes a loopback address of its own.
    fn start() -> Self {
        static STARTED: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let address = format!("127.{}.{low}.{}", high | 0x80, STARTED.fetch_add(1, Ordering::Relaxed));
        let rig = Rig::new(Runtime::Bwrap);
        for host in Origin::GITHUB_HOSTS {
            rig.names.set(host, &address);
        }
        rig.write("identity.pem", &rig.origin.identity);
        rig.write("seen.jsonl", "");
        Ran::of(rig.program("sh").args(["-ec", SEED])).ok();
        let mut command = rig.program("/usr/bin/python3");
        command.args(["-c", include_str!("mock.py"), &address]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut mock = command.spawn().unwrap();
        read_until(mock.stdout.as_mut().unwrap(), "up\n");
        Self { rig, mock }
    }

    fn run(&self, flags: &str, script: &str) -> Ran {
        let flags =
            format!("{flags} --allow-address 127.0.0.0/8 --secret GH_TOKEN --env GH_NO_UPDATE_NOTIFIER=1");
        Ran::of(self.rig.command(&flags, script).env("GH_TOKEN", TOKEN))
    }

    fn seen(&self) -> Vec<Value> {
        self.rig.read("seen.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn bodies_with(&self, word: &str) -> Vec<String> {
        let bodies = self.seen().into_iter().map(|seen| seen["body"].as_str().unwrap().to_owned());
        bodies.filter(|body| body.contains(word)).collect()
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        let _ = self.mock.kill();
        let _ = self.mock.wait();
    }
}

#[test]
fn gh_reads_through_graphql_with_the_users_token() {
    let github = GitHub::start();
    let script = "gh pr list -R acme/site; gh pr view 7 -R acme/site --json url; gh api graphql -f query='{viewer{login}}'";
    let ran = github.run("--preset github", script).ok();
    assert!(["Fix the door", "pull/7", "kim"].iter().all(|words| ran.out.contains(words)), "{ran:#?}");
    assert_eq!(ran.err, "");
    assert!(github.seen().iter().all(|seen| seen["authorization"] == format!("Bearer {TOKEN}")));
}

#[test]
fn gh_writes_nothing_under_the_preset_and_says_why() {
    let github = GitHub::start();
    for command in [
        "gh pr create -R acme/site --head agent/fix --title t --body b",
        "gh issue create -R acme/site --title t --body b",
        "gh api graphql -f query='query A {viewer{login}} mutation B {deleteRef{id}}' -f operationName=B",
    ] {
        github
            .run("--preset github", &format!("{command} 2>&1"))
            .fails(1, "egressd: api.github.com is read-only");
    }
    assert_eq!(github.bodies_with("mutation"), [""; 0]);
    github
        .rig
        .event(json!({"event": "done", "verdict": "deny", "reason": "write_not_allowed", "status": 403}));
}

#[test]
fn a_graphql_request_with_a_second_reading_does_not_leave() {
    let github = GitHub::start();
    let script = r#"ask() { curl -gso /dev/null -w '%header{egressd-reason} ' "$@"; }
        url=https://api.github.com/graphql; query='{"query":"{viewer{login}}"}'
        ask "$url?query=mutation{a}" -d "$query"
        echo "$query" | gzip | ask $url --data-binary @- -H Content-Encoding:gzip -H Content-Type:application/json
        ask $url -d "[$query]"
        ask "$url?query=mutation{a}"
        ask $url -X PUT -d "$query""#;
    let reasons = ["ambiguous_request "; 3].concat() + &["method_not_allowed "; 2].concat();
    assert_eq!(github.run("--preset github", script).ok().out, reasons);
    assert_eq!(github.seen(), [(); 0].map(|()| Value::Null));
}

#[test]
fn an_own_entry_for_the_whole_api_still_allows_mutations() {
    let github = GitHub::start();
    let flags = format!("--preset github {GIT_PUSH} --allow api.github.com");
    github.run(&flags, "gh api graphql -f query='mutation {deleteRef{id}}'").ok();
    assert_eq!(github.bodies_with("deleteRef").len(), 1);
}

#[test]
fn a_diff_link_is_followed_and_a_raw_file_gets_the_token() {
    let github = GitHub::start();
    let script = r#"curl -fsSL https://github.com/acme/site/pull/7.diff
        curl -fsS -H "Authorization: token $GH_TOKEN" https://raw.githubusercontent.com/acme/site/main/README.md"#;
    let ran = github.run("--preset github", script).ok();
    assert_eq!(ran.out + &ran.err, "from patch-diff.githubusercontent.com\nfrom raw.githubusercontent.com\n");
    let logins: Vec<_> = github.seen()[1..].iter().map(|seen| seen["authorization"].clone()).collect();
    assert_eq!(logins, [Value::Null, format!("Bearer {TOKEN}").into()]);
}

#[test]
fn git_lfs_downloads() {
    let github = GitHub::start();
    for flags in ["--preset github", GIT_PUSH] {
        let ran = github.run(flags, &format!("{CLONE}; cat large.bin")).ok();
        assert!(ran.out == "a large file\n" && !ran.err.contains("egressd"), "{ran:#?}");
    }
}

#[test]
fn git_lfs_does_not_upload() {
    let github = GitHub::start();
    let script = format!("{CLONE}; echo more >>large.bin; {PUSH} 2>&1");
    github.run(&format!("--preset github {GIT_PUSH}"), &script).fails(1, "only Git LFS downloads pass");
    assert_eq!(github.bodies_with("\"upload\""), [""; 0]);
}

#[test]
fn gh_opens_a_pull_request_in_the_repository_of_git_push() {
    for preset in ["--preset github", ""] {
        let github = GitHub::start();
        let ran = github
            .run(&format!("{preset} {GIT_PUSH}"), &format!("{CLONE}; {PUSH}; gh pr create --fill"))
            .ok();
        assert!(ran.out.ends_with("/acme/site/pull/8\n") && !ran.err.contains("egressd"), "{ran:#?}");
        let created = github.bodies_with("mutation");
        assert!(created.len() == 1 && created[0].contains("R_site") && created[0].contains("agent/fix"));
    }
}

#[test]
fn git_push_lets_gh_write_nothing_else() {
    let github = GitHub::start();
    // The agent learns the id of another repository first.
    let script = r#"gh api graphql -f owner=acme -f name=other -f query='query($owner: String!, $name: String!) {
            repository(owner: $owner, name: $name) { id } }' | grep -q R_other
        for command in "pr create -R acme/other --head agent/fix -t t -b b" "pr create -R acme/site --head evil:fix -t t -b b" \
            "issue create -R acme/site -t t -b b" "pr comment 7 -R acme/site -b b" "pr close 7 -R acme/site" \
            "api repos/acme/site/pulls -f title=t"; do gh $command 2>&1 | grep -c 'HTTP 403\|403 Forbidden'; done"#;
    assert_eq!(github.run(&format!("--preset github {GIT_PUSH}"), script).ok().out, "1\n".repeat(6));
    assert_eq!(github.bodies_with("mutation"), [""; 0]);
    assert!(github.seen().iter().all(|seen| seen["url"] == "api.github.com/graphql"));
}

#[test]
fn git_push_alone_reads_no_other_repository() {
    let github = GitHub::start();
    github.run(GIT_PUSH, "gh pr list -R acme/other").fails(1, "--preset github allows all queries");
    assert!(github.seen().is_empty());
}

#[test]
fn git_push_alone_reads_nothing_through_the_result_of_a_pull_request() {
    let github = GitHub::start();
    let script = r#"gh api graphql -f query='mutation { createPullRequest(input: {repositoryId: "R_site", headRefName: "agent/fix"}) {
        pullRequest { author { ... on User { repositories(first: 9) { nodes { name } } } } } } }'"#;
    github.run(GIT_PUSH, script).fails(1, "--preset github allows all queries");
    assert!(github.seen().is_empty());
}

#[test]
fn a_mistake_in_these_keys_is_named_and_a_loosening_shows() {
    let rig = Rig::new(Runtime::Bwrap);
    for (keys, words) in [
        ("read_only = true", "methods = [\"GET\"]"),
        ("pull_requests = ['site']", "OWNER/REPO"),
        ("read_only = 'git-lfs'; pull_requests = ['acme/site']", "GraphQL"),
        ("read_only = 'graphql'; mode = 'tunnel'", "cannot see requests"),
    ] {
        rig.cli(&format!("check {}", rig.flags(&rig.allow("a.test", keys)))).fails(1, words);
    }
    rig.write("old.toml", rig.allow("a.test", "read_only = 'GraphQL'"));
    for (keys, widened) in
        [("", "read_only"), ("read_only = 'graphql'; pull_requests = 'acme/site'", "pull_requests")]
    {
        let rows = rig
            .cli(&format!("check --against old.toml --json {}", rig.flags(&rig.allow("a.test", keys))))
            .rows();
        assert_eq!(rows.iter().filter_map(|row| row["key"].as_str()).collect::<Vec<_>>(), [widened]);
    }
}
