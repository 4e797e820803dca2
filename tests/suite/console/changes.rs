//! A run's changes, through the API and on the console's page.

use serde_json::json;

use super::pages::{MARKUP, enter};
use super::{call, login, serve};
use crate::lab::{Ran, Rig, Runtime};

fn rig_after(script: &str) -> Rig {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("work/main.py", "def main():\n\tprint(\"old\")\n");
    rig.run("--workspace work --writable", script).ok();
    rig
}

#[test]
fn a_diff_needs_a_reviewer_and_is_the_same_from_afar() {
    let rig = rig_after(r#"echo private > main.py; echo run > .envrc; echo odd > "$(printf 'a\n"\377')""#);
    let gateway = serve(&rig, "");
    let [viewer, reviewer] = ["viewer", "reviewer"].map(|role| login(&rig, role));
    let remote = |token: &str, words: &[&str]| {
        let mut command = rig.egressd(&format!("runs diff last --admin-url http://{}", gateway.admin));
        Ran::of(command.args(words).env("EGRESSD_ADMIN_TOKEN", token))
    };
    assert_eq!(gateway.admin("/api/v1/runs/last/diff").status, 401);
    remote(&viewer, &[]).fails(1, "for the role reviewer");
    for words in [&[][..], &["--stat"], &["--json"], &["main.py", ".envrc"]] {
        let local = Ran::of(rig.egressd("runs diff last --state-dir state").args(words)).ok();
        assert!(local.out.contains("main.py"));
        assert_eq!(remote(&reviewer, words).ok().out, local.out);
    }
    let odd = call(&gateway, &reviewer, r#"runs/last/diff?paths=%22a%5Cn%5C%22%5C377%22"#).ok().json();
    assert_eq!(odd["sections"][0]["files"][0]["patch"], "@@ -0,0 +1 @@\n+odd\n");
    for (words, status) in [("last/diff?stat=x", 400), ("last/diff?paths=%22a", 400), ("nonsense/diff", 404)]
    {
        assert_eq!(call(&gateway, &reviewer, &format!("runs/{words}")).status, status);
    }
}

#[test]
fn a_large_diff_is_cut_says_so_and_keeps_what_waits() {
    let rig = rig_after(
        r#"for name in a b c d; do yes "$(seq -s '' 400)" | head -c 900000 > $name; done
        mkdir z; echo run > z/.envrc; deep=y$(printf '/%0200d' 1 2 3 4 5); mkdir -p $deep; cd $deep; touch $(seq 2000)"#,
    );
    let gateway = serve(&rig, "");
    let reviewer = login(&rig, "reviewer");
    let reply = call(&gateway, &reviewer, "runs/last/diff").ok();
    let diff = reply.json();
    assert!(reply.body.len() < 4 << 20 && diff["truncated"] == true);
    assert!(diff["notes"][0].as_str().unwrap().contains("leaves out"), "{}", diff["notes"]);
    assert_eq!(diff["sections"][0]["files"][0]["patch"], "@@ -0,0 +1 @@\n+run\n");
    assert_eq!(diff["sections"][1]["files"][3]["omitted"], "cut");
    assert_eq!(call(&gateway, &reviewer, "runs/last/diff?paths=d").ok().json()["truncated"], false);
    assert_eq!(rig.cli("runs diff last --json --state-dir state").ok().rows()[0]["truncated"], false);
}

#[test]
fn the_run_page_shows_the_diff_as_text_to_a_reviewer() {
    let rig = rig_after(&format!(
        r"sed -i s/old/new/ main.py; printf '{MARKUP}\342\200\256\n' > '<b>name'; echo run-me > .envrc
        mkdir node_modules; touch node_modules/left-pad.js"
    ));
    let gateway = serve(&rig, "");
    let mut browser = enter(&rig, &gateway, "reviewer");
    browser.click("nav a", "runs");
    browser.click("main a", "main.py");
    for text in
        ["Held back, since tools run", "+run-me", "+\tprint(\"new\")", &format!("+{MARKUP}\\u{{202e}}")]
    {
        browser.sees(text);
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length"), 0);
    browser.evaluate("document.querySelector('.changes').scrollIntoView()");
    browser.screenshot("changes");
    browser.click(".changes a", "node_modules/");
    browser.sees("Show all changes");
    browser.until("document.querySelector('.changes .file').innerText.includes('node_modules/left-pad.js')");
    assert!(browser.exceptions.is_empty());
    drop(browser);

    let mut browser = enter(&rig, &gateway, "viewer");
    browser.click("nav a", "runs");
    browser.click("main a", "main.py");
    browser.sees("in profile");
    assert!(!browser.text().contains("Held back") && rig.events(json!({"action": "forbidden"})).is_empty());
}
