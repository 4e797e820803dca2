//! A run's streams, and its end.

use std::fs::File;
use std::os::unix::process::CommandExt;

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{self, Ran, Rig, read_all};
use crate::terminal::Tmux;

pub fn streams_pass_whole_and_the_exit_code_is_the_commands(rig: &Rig) {
    let text: String = (0..400_000).map(|number| format!("{number}\n")).collect();
    let input = File::open(rig.write("input", &text)).unwrap();
    let ran = Ran::of(rig.command("", "sleep 60 & cat; echo complaint >&2; exit 42").stdin(input));
    assert!(ran.out == text && (ran.code, &*ran.err) == (42, "complaint\n"), "{} {}", ran.code, ran.err);

    let record = rig.record();
    let kept = record["stdout"].as_str().unwrap();
    assert!(kept.starts_with("0\n1\n") && kept.ends_with("\n399999\n") && kept.len() < 66_000);
    assert_eq!(
        json!([record["outcome"], record["exit_code"], record["stderr"], record["truncated"]]),
        json!(["exited", 42, "complaint\n", true])
    );
    assert_eq!(
        record["image_digest"].as_str().is_some_and(|digest| digest.starts_with("sha256:")),
        rig.engine().is_some()
    );

    assert_eq!(rig.run("", "kill -TERM $$").code, 143);
    Ran::of(rig.launcher().args(["--state-dir", "state", "no-such-program"])).fails(125, "no-such-program");
    assert!(rig.record()["outcome"] == "start_failed" && !rig.has_leftovers());

    let mut endless = rig.start("", "while echo up; do :; done");
    drop(endless.stdout.take());
    assert_eq!(endless.wait().unwrap().code(), Some(128 + libc::SIGPIPE));
}

pub fn nothing_outlives_the_launcher(rig: &Rig) {
    rig.write("work/kept", "kept");
    // A survivor's writes to the workspace would stay in its copy, so the beat goes to a folder that is shared as it is.
    let beat = rig.write("pulse/beat", "");
    let script = "trap '' INT TERM; sleep 60 & mkdir -p a/b /scratch/locked/in; chmod 0 /scratch/locked; echo up; sleep 60";
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let mut child = rig.start(
            "--workspace work --writable --mount pulse:direct",
            &format!("(while :; do echo >>{}; sleep 0.02; done) & {script}", beat.display()),
        );
        assert!(rig.record()["outcome"].is_null() && rig.has_leftovers());
        lab::signal(&child, signal);
        assert_eq!(child.wait().unwrap().code(), code);
        assert_eq!(read_all(child.stdout.as_mut().unwrap()).0, "");
        if signal == Signal::KILL {
            rig.await_no_leftovers();
        }
        let beats = rig.read("pulse/beat");
        assert!(!rig.has_leftovers() && rig.record()["outcome"] == "stopped");
        std::thread::sleep(std::time::Duration::from_millis(100));
        assert_eq!([rig.read("pulse/beat"), rig.read("work/kept")], [beats, "kept".into()]);
    }
}

pub fn a_terminal_follows_keys_and_size(rig: &Rig) {
    let tmux = Tmux::start(rig, &rig.command("--interactive", "PS1='inside> ' exec sh -i"));
    tmux.await_text("inside>");
    tmux.type_line("stty size; echo $TERM; echo $((6 * 7)) >$(tty)");
    tmux.await_text(&format!("24 80\n{}\n42", Tmux::TERM));
    tmux.resize(100, 30);
    tmux.type_line("until stty size | grep 100; do sleep 0.1; done");
    tmux.await_text("30 100");
    tmux.type_line("sh -c 'echo sleep$((1 + 1)); exec sleep 60'");
    tmux.await_text("sleep2");
    tmux.press("C-c");
    tmux.type_line("echo interrupted $?");
    tmux.await_text("interrupted 130");
    tmux.type_line("exit 7");
    tmux.await_text("exit 7, terminal restored, typed []");
    let record = rig.record();
    assert_eq!(json!([record["stdout"], record["limits"]["pids"]["value"]]), json!(["", 4096]));
}

/// The program does what Claude Code and Codex do, which read Ctrl-Z as a key.
pub fn a_program_that_stops_itself_suspends_the_run_until_fg(rig: &Rig) {
    let script = "stty raw -echo; printf ready; head -c 1 >/dev/null; stty sane; echo tidied; kill -TSTP 0
        stty size; read -r line; echo \"got $line\"";
    let tmux = Tmux::start_in_shell(rig, &rig.command("--interactive", script));
    tmux.await_text("ready");
    tmux.press("C-z");
    tmux.await_text("tidied");
    tmux.await_text("Stopped");
    tmux.resize(100, 30);
    tmux.type_line("echo outside $((6 * 7)); fg");
    tmux.await_text("outside 42");
    tmux.await_text("30 100");
    tmux.type_line("keys");
    tmux.await_text("got keys");
    assert_eq!(rig.event(json!({"event": "run_end"}))["exit_code"], 0);
}

pub fn a_run_without_a_terminal_stops_and_goes_on_with_its_launcher(rig: &Rig) {
    rig.write("work/beat", "");
    let work = rig.path("work");
    let script =
        format!("cd {}; echo up; until test -e done; do echo >>beat; sleep 0.02; done", work.display());
    // A stopped launcher carries no changes out of a guarded copy, so there the beat would cease either way.
    let mut command = rig.command("--mount work:direct --cpus 0.5", &script);
    let mut child = Rig::until_up(command.process_group(0));
    lab::signal(&child, Signal::TSTP);
    lab::eventually(|| {
        std::fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap().contains(") T ")
    });
    std::thread::sleep(std::time::Duration::from_millis(200));
    let beats = rig.read("work/beat");
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(rig.read("work/beat"), beats);
    lab::signal(&child, Signal::CONT);
    lab::eventually(|| rig.read("work/beat") != beats);
    rig.write("work/done", "");
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

pub fn ctrl_z_suspends_a_plain_command_and_fg_resumes_it(rig: &Rig) {
    let tmux = Tmux::start_in_shell(
        rig,
        &rig.command("-i", "echo ready; while read -r line; do echo got $line; done"),
    );
    tmux.await_text("ready");
    for round in ["first", "second"] {
        tmux.press("C-z");
        tmux.await_text("Stopped");
        tmux.type_line("clear; fg");
        lab::eventually(|| !tmux.ask(&["capture-pane", "-pJ"]).contains("Stopped"));
        tmux.type_line(round);
        tmux.await_text(&format!("got {round}"));
    }
}
