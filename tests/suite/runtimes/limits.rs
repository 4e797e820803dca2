//! Each hog stops by itself before it could hurt the machine, so a limit that failed would only fail its test.

use serde_json::json;

use crate::lab::{Ran, Rig, Runtime};

#[track_caller]
fn assert_killed(rig: &Rig, flags: &str, script: &str, code: i32, outcome: &str, limit: &str) {
    let ran =
        rig.run(flags, &format!("{script}\nsleep 20; echo survived")).fails(code, &format!("--{limit}"));
    let record = rig.record();
    assert!(!ran.out.contains("survived") && record["outcome"] == outcome, "{ran:#?}");
    assert_eq!(record["stopped_by"], json!((outcome == "stopped").then_some(limit)));
    rig.event(json!({"event": "run_end", "run": record["id"], "outcome": outcome, "exit_code": code}));
    assert!(!rig.has_leftovers());
}

pub fn an_endless_loop_gets_its_share_of_cpu_until_time_is_up(rig: &Rig) {
    // It reports CPU time, which a busy machine can only lower.
    let script = "perl -e '$| = 1; while (1) { $spin++ for 1..100000; print((times)[0], qq(\\n)) }'";
    assert_killed(rig, "--timeout 3s --cpus 0.3", script, 124, "timeout", "timeout");
    let record = rig.record();
    let used: f64 = record["stdout"].as_str().unwrap().lines().last().unwrap().parse().unwrap();
    let held = record["limits"]["cpus"]["enforced_by"] == "cgroup";
    // gVisor's clock counts the time that it was held back as used, so there the engine's word has to do.
    assert!(if rig.runtime == Runtime::Gvisor { held } else { used < 1.8 }, "{used} s");
    assert!(record["limits"]["cpus"]["value"] == 0.3 && !(held && rig.runtime == Runtime::Unprivileged));
}

pub fn a_memory_hog_is_killed(rig: &Rig) {
    let hog = |mebibytes| format!("perl -e 'push @all, q(x) x 2**20 for 1..{mebibytes}; sleep $ARGV[0]'");
    rig.run("--memory 64MiB", &format!("{} 1", hog(20))).ok();
    assert_killed(rig, "--memory 64MiB", &format!("{} 20 || :", hog(500)), 137, "oom", "memory");
    let in_tmp = "for folder in /tmp /dev/shm; do head -c 50000000 /dev/zero >$folder/hog; done";
    assert_killed(rig, "--memory 64MiB", in_tmp, 137, "oom", "memory");
    // Scratch is not memory.
    rig.run("--memory 64MiB", "dd if=/dev/zero of=big bs=1M count=150 conv=fsync").ok();
}

pub fn a_fork_bomb_is_killed(rig: &Rig) {
    rig.run("--pids 20", "for i in $(seq 15); do sleep 1 & done; wait").ok();
    assert_killed(rig, "--pids 20", "perl -e 'fork for 1..8; sleep 20'", 137, "stopped", "pids");
    // A shell gives up at the first fork that fails.
    assert_killed(rig, "--pids 20", "for i in $(seq 200); do sleep 20 & done", 137, "stopped", "pids");
}

pub fn a_disk_filler_is_killed(rig: &Rig) {
    rig.run("--scratch 10MiB", "for i in 1 2 3 4; do head -c 8000000 /dev/zero >file; rm file; done").ok();
    for filler in [
        "head -c 200000000 /dev/zero >one",
        "mkdir locked; cd locked; chmod 300 .; for i in $(seq 40); do head -c 5000000 /dev/zero >$i; done",
        "perl -e 'for (1..40) { open $all[$_], q(>nameless); unlink q(nameless); syswrite $all[$_], q(x) x 5e6 } sleep 20'",
    ] {
        assert_killed(rig, "--scratch 10MiB", filler, 137, "stopped", "scratch");
    }
}

/// It fills 80 MiB, and shares that with a child for a second, in the way that its argument names.
const SHARING: &str = r#"
#define _GNU_SOURCE
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
static char stack[1 << 16];
static int rest(void *unused) { return sleep(1); }
int main(int count, char **words) {
    char *memory = memset(malloc(80 << 20), 1, 80 << 20);
    if (strstr(words[1], "hidden")) prctl(PR_SET_DUMPABLE, 0);
    if (strstr(words[1], "vfork") && !vfork()) _exit(sleep(1));
    if (strstr(words[1], "clone")) clone(rest, stack + sizeof stack, CLONE_VM | SIGCHLD, 0);
    if (strstr(words[1], "copy") && !fork()) { memset(memory, 2, 80 << 20); _exit(sleep(20)); }
    while (wait(0) > 0) {}
}"#;

pub fn memory_that_processes_share_counts_once(rig: &Rig) {
    rig.write("share.c", SHARING);
    Ran::of(rig.program("cc").args(["-static", "share.c", "-o", "share"])).ok();
    let flags = "--memory 128MiB --input share";
    rig.run(flags, "for way in vfork clone hidden-vfork; do /inputs/share $way; done").ok();
    for way in ["copy", "hidden-copy"] {
        assert_killed(rig, flags, &format!("/inputs/share {way} || :"), 137, "oom", "memory");
    }
}

/// The command is larger than any of its children, as an agent is beside the compilers that it starts.
pub fn a_session_outlives_the_child_that_passes_its_memory_limit(rig: &Rig) {
    let script = r#"exec perl -e 'push @all, q(x) x 2**20 for 1..50;
        system q(for i in 1 2 3; do perl -e "sleep 1; push @all, q(x) x 2**20 for 1..35; sleep 3" & done; wait);
        print q(survived)'"#;
    let ran = rig.run("--interactive --memory 128MiB", script).ok();
    assert!(
        ran.out.ends_with("survived") && ran.err.contains("ran out of memory and was killed"),
        "{ran:#?}"
    );
}
