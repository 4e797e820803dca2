//! The shell commands of the manual, as they stand there, with the lab's hosts in place of the examples.

use std::fs;

use serde_json::json;

use crate::lab::{BINARY, Gateway, Lab, Ran};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// `deploy` runs the commands of the first two. Those of the others are the benchmarks, and these tests.
const OTHER_PAGES: [&str; 4] = ["deploy.md", "install.md", "performance.md", "faults.md"];

/// A part of each command that shows a failure, with its exit code.
const FAILING: [(&str, i32); 4] = [
    ("curl https://c.test", 56),
    ("--allowlist team.toml", 1),
    ("--method POST", 1),
    ("--checkpoint exported.json", 1),
];

/// These need a terminal, an engine, a registry or another program, so here only egressd's flags are checked.
/// docs/install.md names those that no other test runs.
const ELSEWHERE: [&str; 19] = [
    "launch claude",
    "launch codex",
    "launch aider",
    "--login",
    "deploy/quickstart",
    "tests/run",
    "fuzz/run",
    "--preset pip",
    " -i ",
    "--interactive",
    "--image",
    "docker ",
    "systemd-run",
    "selftest",
    "git push",
    "git worktree",
    "--mount /opt/tickets",
    "chromium",
    "ssh -o",
];

const CONFIG: &str = "state_dir = 'state'\nupstream_ca = 'origin-ca.pem'
    allowlist = 'allow.toml'\nreview_wait = '1ms'\n[profiles.triage]\nallowlists = ['allow.toml']
    [[sinks]]\nkind = 'file'\npath = 'siem.jsonl'";

const PREPARE: &str = r#"
    mkdir base work; cp egressd.toml allow.toml origin-ca.pem base; cd work; cp ../base/* .; mkdir certs
    cp -r "$ROOT/allowlists" .
    printf 'acl ok dstdomain a.test\nhttp_access allow ok\n' >squid.conf
    printf '[[allow]]\nhost = "a.test"\nprots = [1]\n' >team.toml
    echo 'print(42)' >job.py; touch data.csv customers.csv
    cp ../state/keys/audit.pub .; egressd log show --json >from-the-siem.log
    sed 's/"seq":\([0-9]*\)/"seq":9\1/' from-the-siem.log >exported.json
    for _ in 1 2 3 4 5; do curl -s -x "$PROXY" http://unlisted.test/; done
    export ANTHROPIC_API_KEY=made-up-for-a-test API_KEY=made-up-for-a-test GITHUB_TOKEN=made-up-for-a-test
    JAVA_HOME=$(dirname "$(dirname "$(realpath /usr/bin/javac)")")
    export LOGIN=$(egressd token issue --role reviewer --name reviewer-1)
    export EGRESSD_ADMIN_TOKEN=$LOGIN
    token=$(egressd token issue --profile triage)
    start_a_run() {
        egressd run --timeout 30s -- sh -c 'echo up; sleep 30' >up 2>&1 &
        until grep -q up up; do sleep 0.1; done
        egressd runs list --json | head -1 | sed 's/.*"id":"\([0-9a-f]*\)".*/\1/'
    }
"#;

/// Those of its `sh` blocks, and those after a prompt in its `console` blocks.
fn commands(page: &str) -> Vec<String> {
    let blocks = |kind: &'static str| page.split(kind).skip(1).map(|rest| rest.split("```").next().unwrap());
    let typed = blocks("```console\n").flat_map(str::lines).filter_map(|line| line.strip_prefix("$ "));
    let mut commands: Vec<String> = Vec::new();
    for line in blocks("```sh\n").flat_map(str::lines).chain(typed) {
        match commands.last_mut() {
            Some(command) if line.starts_with(' ') => *command += &format!("\n{line}"),
            _ if line.is_empty() || line.starts_with('#') => {}
            _ => commands.push(line.into()),
        }
    }
    commands
}

fn walk_through(page: &str) -> Ran {
    let lab = Lab::new();
    lab.write("allow.toml", lab.allow("a.test", "paths = ['/']") + &lab.allow("h1.test", "review = true"));
    lab.write("egressd.toml", format!("resolver = '{}'\n{CONFIG}", lab.names.address));
    let gateway = Gateway::start(&lab, "--config egressd.toml");
    gateway.curl("http://h1.test:PORT/ -d report").refused("review_pending");
    let held = lab.event(json!({"action": "hold"}))["id"].as_str().unwrap().to_owned();
    let (proxy, admin) = (gateway.proxy.to_string(), format!("http://{}", gateway.admin));
    let stand_ins = [
        ("https://egressd.example.com", &*admin),
        ("http://127.0.0.1:9128", &admin),
        ("127.0.0.1:3128", &proxy),
        ("platform@example.com", "lab"),
        ("@api.example.com", "@a.test"),
        ("api.example.com", "a.test:PORT"),
        (" example.com", " a.test:PORT"),
        ("curl https://example.com", "curl https://a.test:PORT"),
        ("example.org", "c.test:PORT"),
        ("-- my-agent", "-- true"),
        ("-- app", "-- true"),
        ("5f0c9a1e77b2d340", &held),
        ("5f0c9a1e", "$(start_a_run)"),
        ("TOKEN=...", "TOKEN=$LOGIN"),
        (
            "egressd token revoke   ",
            "egressd token issue --role viewer --name viewer-1 | egressd token revoke ",
        ),
        (
            "echo \"$token\" | egressd token revoke",
            "egressd token issue --profile triage | egressd token revoke",
        ),
    ];
    let mut script = format!("set -e\n{PREPARE}\nset -x\n");
    for command in commands(page) {
        let command = stand_ins.iter().fold(command, |command, (example, own)| command.replace(example, own));
        if let Some((_, code)) = FAILING.iter().find(|(part, _)| command.contains(part)) {
            script += &format!("code=0; {{ {command}\n}} || code=$?; test $code = {code}\n");
        } else if !ELSEWHERE.iter().any(|part| command.contains(part)) {
            script += &format!("{command}\n");
        } else if let Some((_, words)) = format!(" {command}").split_once(" egressd ")
            && !words.starts_with('-')
        {
            let flags = words.split(" -- ").next().unwrap().split(" #").next().unwrap();
            script += &format!("egressd {flags} --help >/dev/null\n");
        }
    }
    let path = format!("{}:{}", BINARY.trim_end_matches("/egressd"), std::env::var("PATH").unwrap());
    let mut shell = lab.program("bash");
    shell
        .envs([("PATH", &*path), ("ROOT", ROOT), ("PROXY", &proxy)])
        .env("EGRESSD_CONFIG", lab.path("egressd.toml"));
    Ran::of(shell.args(["-c", &lab.at(&script)]))
}

#[test]
fn the_commands_of_every_page_run() {
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|page| page.unwrap().path());
    let pages = docs.chain(["README.md", "certs/README.md"].map(|name| format!("{ROOT}/{name}").into()));
    let pages = pages.filter(|page| !OTHER_PAGES.iter().any(|other| page.ends_with(other)));
    let texts: Vec<_> =
        pages.flat_map(fs::read_to_string).filter(|text| !commands(text).is_empty()).collect();
    assert!(texts.len() >= 15);
    let failures = texts.iter().map(|text| walk_through(text)).filter(|ran| ran.code != 0);
    let failures: Vec<_> = failures.map(|ran| ran.err).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn every_page_is_linked_from_the_readme_and_no_link_is_broken() {
    let readme = fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let mut pages = vec!["README.md".to_owned(), "certs/README.md".into()];
    for page in fs::read_dir(format!("{ROOT}/docs")).unwrap() {
        let name = format!("docs/{}", page.unwrap().file_name().display());
        assert!(readme.contains(&format!("]({name})")), "{name} is not in the README");
        pages.extend(name.ends_with(".md").then_some(name));
    }
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages.iter().map(|name| std::path::Path::new(ROOT).join(name)) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_part =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == part);
            if !(target.exists() && (part.is_empty() || fs::read_to_string(target).is_ok_and(has_part))) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
