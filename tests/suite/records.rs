//! Run records, and `egressd runs`.

use std::fs::File;

use serde_json::{Value, json};

use crate::lab::{Ran, Rig, Runtime};

fn sha256(rig: &Rig, pattern: &str) -> String {
    Ran::of(rig.program("sh").args(["-c", &format!("sha256sum {pattern}")])).ok().out[..64].into()
}

#[test]
fn the_script_is_kept_however_it_was_given() {
    let rig = Rig::new(Runtime::Bwrap);
    let script = "echo the script ran";
    for words in ["--input job.sh -- sh /inputs/job.sh", "--workspace . -- sh -e job.sh", "-- sh", "-- sh -c"]
    {
        let mut command = rig.egressd(&format!("run --state-dir state {words}"));
        command
            .args(words.ends_with("-c").then_some(script))
            .stdin(File::open(rig.write("job.sh", script)).unwrap());
        assert_eq!(Ran::of(&mut command).ok().out, "the script ran\n");
        let hash = sha256(&rig, "job.sh");
        rig.write("job.sh", "changed since");
        assert_eq!(
            json!([rig.record()["script"], rig.record()["script_sha256"]]),
            json!([script, hash]),
            "{words}"
        );
    }
}

#[test]
fn a_record_is_anchored_in_the_log_and_an_edit_is_found() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.run(
        "--record copy.json --session s1 --env TOKEN=a-secret-value",
        "printf '\\033]0;title\\007said\\n'",
    )
    .ok();
    assert_eq!(serde_json::from_str::<Value>(&rig.read("copy.json")).unwrap(), rig.record());
    assert!(!rig.read("copy.json").contains("a-secret-value"));
    rig.event(
        json!({"event": "run_end", "session": "s1", "record_sha256": sha256(&rig, "state/runs/*/*.json")}),
    );
    let shown = rig.cli("runs show last --state-dir state").ok();
    assert!(shown.out.contains("said") && !shown.out.contains('\x1b') && shown.err.is_empty(), "{shown:#?}");

    for edit in [
        "s/said/sang/",
        r#"s/"ended":"2/"ended":"3/"#,
        r#"s/"ended":"[^"]*"/"ended":null/"#,
        r#"s/"id":"/"id":"0/"#,
    ] {
        Ran::of(rig.program("sh").args(["-c", "sed -i \"$0\" state/runs/*/*.json", edit])).ok();
        rig.cli("runs show last --state-dir state").fails(1, "changed after the run");
    }
}

#[test]
fn a_command_cannot_pass_off_a_record_of_its_own() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("work/copy.json", "");
    let flags = "--workspace work --writable --record work/copy.json";
    let assert_genuine =
        || assert_eq!(serde_json::from_str::<Value>(&rig.read("work/copy.json")).unwrap(), rig.record());
    for script in ["seq 10000 >copy.json", "rm copy.json; echo {} >copy.json"] {
        rig.run(flags, script).ok();
        assert_genuine();
    }

    let flags = "--mount work:direct --record work/copy.json";
    let copy = rig.path("work/copy.json").display().to_string();
    rig.run(flags, &format!("seq 10000 >{copy}")).ok();
    assert_genuine();
    rig.run(flags, &format!("rm {copy}; echo {{}} >{copy}")).fails(0, "do not believe it");
}

#[test]
fn runs_are_listed_found_and_stopped() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.cli("runs show last --state-dir state").fails(1, "there are no runs");
    rig.run("--session first", "exit 3");
    let mut running = rig.start("--session second", "echo up; sleep 60");
    let listed = rig.cli("runs list --state-dir state").ok().out;
    let [first, second] = listed.lines().collect::<Vec<_>>()[..] else { panic!("{listed}") };
    assert!(first.contains("exited 3") && second.contains("running"), "{listed}");
    assert_eq!(rig.cli("runs list --session first --state-dir state").out.trim(), first);
    assert_eq!(rig.cli("runs list -n 1 --state-dir state").out.trim(), second);

    let stopped =
        rig.cli(&format!("runs stop {} --json --state-dir state", &second[..8])).ok().rows().remove(0);
    assert!(stopped["outcome"] == "stopped" && stopped["stdout"] == "up\n" && !rig.has_leftovers());
    assert_eq!(running.wait().unwrap().code(), Some(143));
    rig.cli("runs stop last --state-dir state").fails(0, "already ended");

    let mut older = rig.start("", "echo up; sleep 60");
    rig.run("", "true").ok();
    rig.cli("runs stop last --state-dir state").ok();
    assert_eq!(older.wait().unwrap().code(), Some(143));
    rig.cli("runs show ../../keys --state-dir state").fails(1, "there is no run");
}

#[test]
fn records_are_kept_for_as_long_as_the_log() {
    let rig = Rig::new(Runtime::Bwrap);
    let day = |days_ago: u64| {
        (jiff::Timestamp::now() - std::time::Duration::from_hours(24 * days_ago)).strftime("%F").to_string()
    };
    let [old, recent] =
        [402, 399].map(|days| rig.write(&format!("state/runs/{}/000000-000000-1.json", day(days)), "{}"));
    rig.run("", "true").ok();
    assert!(!old.exists() && recent.exists());
}
