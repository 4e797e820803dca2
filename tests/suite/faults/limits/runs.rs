//! What a run may leave, and what is kept of it.

use std::fs::File;

use serde_json::json;

use super::{assert_edge, padded};
use crate::lab::{Ran, Rig, Runtime};

#[test]
fn folders_within_each_other() {
    let rig = Rig::new(Runtime::Bwrap);
    let script = |depth: usize, seconds| format!("mkdir -p {}; sleep {seconds}", "d/".repeat(depth));
    rig.run("", &script(256, 2)).ok();
    rig.run("", &script(257, 20)).fails(137, "over 256 deep");
}

#[test]
fn files_that_are_named() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("work/old", "");
    rig.run("--workspace work --writable", "seq 10001 | xargs touch").ok();
    let events = rig.events(json!({"event": "file", "change": "created"}));
    let (named, counted): (Vec<_>, Vec<_>) = events.iter().partition(|event| event["path"].is_string());
    assert_eq!((named.len(), counted.len(), &counted[0]["count"]), (10_000, 1, &json!(1)));

    (0..1001).for_each(|number| drop(rig.write(&format!("set/{number}"), "")));
    rig.run("--sensitive set", "cat /inputs/set/*").ok();
    assert_eq!(rig.events(json!({"event": "file", "change": "read"})).len(), 1000);

    rig.run("--out out", "cd /scratch/out; seq 1001 | xargs touch").ok();
    let carried = rig.path("out").read_dir().unwrap().count();
    assert_eq!((rig.record()["outputs"].as_array().unwrap().len(), carried), (1000, 1001));
}

#[test]
fn the_script_and_the_streams_in_a_record() {
    let rig = Rig::new(Runtime::Bwrap);
    for words in ["--input job.sh -- sh /inputs/job.sh", "-- sh"] {
        assert_edge(1 << 20, |size| {
            let script = padded("#…\n", ',', size);
            let input = File::open(rig.write("job.sh", &script)).unwrap();
            Ran::of(rig.egressd(&format!("run --state-dir state {words}")).stdin(input)).ok();
            let record = rig.record();
            assert!(
                record["script_sha256"].is_string()
                    && (record["script"] == script || record["script"].is_null())
            );
            record["script"] == script
        });
    }
    assert_edge(2 * (32 << 10), |size| {
        let out = rig.run("", &format!("seq 20000 | head -c {size}")).ok().out;
        let record = rig.record();
        let kept = record["stdout"].as_str().unwrap();
        assert!(kept.starts_with(&out[..32 << 10]) && kept.ends_with(&out[size - (32 << 10)..]));
        assert_eq!(record["truncated"], kept != out);
        kept == out
    });
}
