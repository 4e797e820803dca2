//! `egressd run`, in what does not depend on the runtime.

use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::lab::{self, BINARY, Lab, Ran, Rig, Runtime};

fn go_on(mut child: Child) -> Ran {
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_host_socket_in_a_system_folder_is_out_of_reach() {
    let lab = Lab::new();
    let prelude = "import socket, subprocess, sys; s = socket.socket(socket.AF_UNIX)";
    let host =
        format!("{prelude}; s.bind('/usr/src/s'); s.listen(); sys.exit(subprocess.call(sys.argv[1:]))");
    let mut command = lab.program("unshare");
    // The folder is covered only in a mount namespace of the test's own.
    command.args([
        "-Urm",
        "sh",
        "-c",
        "mount -t tmpfs test /usr/src && exec \"$@\"",
        "sh",
        "/usr/bin/python3",
        "-c",
        &host,
    ]);
    command.args([BINARY, "run", "--state-dir", "state", "--", "python3", "-c"]);
    Ran::of(command.arg(format!("{prelude}; s.connect('/usr/src/s')"))).fails(1, "[Errno");
}

#[test]
fn a_host_socket_that_appears_later_is_out_of_reach_where_landlock_can_see_to_it() {
    let rig = Rig::new(Runtime::Bwrap);
    let script = format!(
        "echo up; read -r _; perl -e 'sub try {{ socket C, 1, 1, 0; print connect(C, pack q(SZ108), 1, shift) ? 1 : 0 }}
        socket S, 1, 1, 0; bind S, pack q(SZ108), 1, q(/tmp/own); listen S, 1; try q(/tmp/own); try q(late);
        print q( ), syscall {}, 0, 0, 1'",
        libc::SYS_landlock_create_ruleset
    );
    let child = rig.start("--workspace .", &script);
    let _socket = UnixListener::bind(rig.path("late")).unwrap();
    std::fs::set_permissions(rig.path("late"), std::fs::Permissions::from_mode(0o777)).unwrap();
    let out = go_on(child).ok().out;
    let (connected, version) = out.split_once(' ').unwrap();
    assert_eq!(connected, if version.parse::<i32>().unwrap() >= 9 { "10" } else { "11" });
}

#[test]
fn an_attempt_that_hides_its_address_is_still_counted() {
    let rig = Rig::new(Runtime::Bwrap);
    let script = format!(
        "test $(wc -l </proc/net/route) -le 1; perl -e 'syscall {}, {}, 0;
        socket S, 2, 2, 0; send S, q(x), 0, pack q(SnC4x8), 2, 53, 192, 0, 2, 1 and die for 1..3'",
        libc::SYS_prctl,
        libc::PR_SET_DUMPABLE
    );
    rig.run("", &script).ok();
    assert_eq!(
        rig.record()["denials"],
        json!([{"reason": "bypass", "host": null, "port": null, "count": 3}])
    );
}

#[test]
fn what_cannot_be_run_exits_125_with_the_cause_and_leaves_nothing() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("one/data", "x".repeat(70_000));
    rig.write("two/data", "");
    symlink("../allow.toml", rig.path("two/link.toml")).unwrap();
    for (flags, cause) in [
        ("--input gone.csv", "gone.csv"),
        ("--input one/data --input two/data", "same name"),
        ("--input one --scratch 64KiB", "larger than --scratch"),
        ("--input /dev/zero", "neither a regular file"),
        ("--input state/keys", "hidden"),
        ("--workspace gone", "gone"),
        ("--workspace one/data", "Not a directory"),
        ("--workspace state/keys", "hidden"),
        ("--hide /etc", "all of /etc"),
        ("--mount /", "never shared"),
        ("--mount /proc/1", "never shared"),
        ("--mount /etc", "its own /etc"),
        ("--mount one --mount one:rw", "given twice"),
        ("--mount allow.toml:rw", "policy"),
        ("--workspace two --writable --allowlist two/link.toml", "through the link"),
        ("--runtime docker", "needs an --image"),
    ] {
        let ran = rig.run(&format!("{flags} --out out"), "echo ran").fails(125, cause);
        assert!(ran.out.is_empty() && !rig.path("out").exists() && !rig.has_leftovers(), "{flags}");
        assert_eq!(rig.record()["outcome"], "start_failed");
    }
    for flag in ["--input", "--out", "--record", "--mount"] {
        rig.run(&format!("--workspace two --writable {flag} two/link.toml"), "true")
            .fails(125, "a run could have made");
        assert_eq!(rig.read("allow.toml"), "");
    }
    rig.run("--out one/data/out", "true").fails(125, "one/data/out");
    rig.run("--allowlist gone.toml", "true").fails(125, "gone.toml");
    rig.run("--env NO_SUCH", "true").fails(125, "--env NO_SUCH");
    for flags in ["--memory 512", "--cpus 0", "--pids 0", "--timeout 5", "--mount one:/two", "--writable"] {
        rig.run(flags, "true").fails(2, flags.split(' ').next().unwrap());
    }
}

#[test]
fn a_path_to_hide_that_does_not_exist_is_named() {
    let ran = Rig::new(Runtime::Bwrap).run("--workspace . --hide .evn", "echo ran");
    assert_eq!(ran.fails(0, "--hide matches nothing yet: .evn").out, "ran\n");
}

#[test]
fn without_bubblewrap_or_namespaces_the_command_is_not_run() {
    let lab = Lab::new();
    let touch = format!("run --state-dir state -- /bin/touch {}", lab.path("ran").display());
    Ran::of(lab.egressd(&touch).env("PATH", "/nowhere")).fails(125, "apt install bubblewrap");
    // The limit is that of a namespace of the test's own.
    let script = format!("echo 0 >/proc/sys/user/max_user_namespaces && exec {BINARY} {touch}");
    Ran::of(lab.program("unshare").args(["-Ur", "sh", "-c", &script]))
        .fails(125, "sysctl -w user.max_user_namespaces");
    assert!(!lab.path("ran").exists());
}

#[test]
fn a_later_run_removes_what_a_launcher_and_its_janitor_left() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("work/kept", "kept");
    let script = "cd; perl -e 'mkdir q(d) and chdir q(d) for 1..200'; echo up; sleep 60";
    let mut child = rig.start("--workspace work --writable", script);
    let janitor =
        Ran::of(rig.program("pgrep").args(["-P", &child.id().to_string(), "-f", "sandbox janitor"])).ok();
    kill_process(Pid::from_raw(janitor.out.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    lab::signal(&child, Signal::KILL);
    child.wait().unwrap();
    assert!(rig.has_leftovers());
    rig.run("", "perl -e 'mkdir q(d) and chdir q(d) for 1..5000'").fails(137, "over 256 deep");
    rig.await_no_leftovers();
    assert_eq!(rig.read("work/kept"), "kept");
}

#[test]
fn a_run_takes_only_the_input_that_its_command_reads() {
    let lab = Lab::new();
    let run = format!("{BINARY} run --state-dir state -- sh -c");
    let each = format!(
        "while read -r line; do {run} \"echo $line\"; {run} 'read -r own </dev/stdin; echo in $own'; done"
    );
    lab.write("lines", "a\nb\nc\nd\n");
    for script in [format!("cat lines | {each}"), format!("{each} <lines")] {
        assert_eq!(Ran::of(lab.program("sh").args(["-c", &script])).ok().out, "a\nin b\nc\nin d\n");
    }
}

#[test]
fn output_and_errors_that_go_to_one_place_keep_their_order() {
    let lab = Lab::new();
    let script = format!(
        "{BINARY} run --state-dir state -- sh -c 'for i in $(seq 50); do echo o$i; echo e$i >&2; done' 2>&1"
    );
    let expected: String = (1..=50).map(|number| format!("o{number}\ne{number}\n")).collect();
    assert_eq!(Ran::of(lab.program("sh").args(["-c", &script])).ok().out, expected);
}

#[test]
fn a_reader_that_has_stalled_does_not_hold_a_run_past_its_time() {
    let rig = Rig::new(Runtime::Bwrap);
    let mut child = rig.start("--timeout 1s", "yes up");
    lab::eventually(|| child.try_wait().unwrap().is_some());
    assert_eq!(child.wait().unwrap().code(), Some(124));
}

#[test]
fn a_locked_folder_stays_locked() {
    let ran = Rig::new(Runtime::Bwrap)
        .run("--scratch 1TB", "mkdir locked; chmod 0 locked; sleep 0.5; stat -c %a locked");
    assert_eq!(ran.ok().out, "0\n");
}

#[test]
fn a_server_in_the_sandbox_is_never_taken_for_an_allowed_host() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", rig.allow("a.test", ""));
    let script = "busybox httpd -p 0.0.0.0:PORT; curl -fsS http://a.test:PORT/; curl -s --noproxy '*' http://a.test:PORT/";
    assert_eq!(rig.run("", script).fails(7, "holds the port").out, "ok");
}

#[test]
fn a_run_follows_changes_to_its_allowlist() {
    let rig = Rig::new(Runtime::Bwrap);
    let child = rig.start("", "echo up; read -r _; curl -fsS https://a.test:PORT/");
    rig.write("allow.toml", rig.allow("a.test", ""));
    rig.event(json!({"event": "policy", "detail": "reloaded"}));
    assert_eq!(go_on(child).ok().out, "ok");
}

#[test]
fn a_run_ends_if_a_protected_file_is_replaced_beneath_its_mount() {
    for name in ["allow.toml", ".env"] {
        let rig = Rig::new(Runtime::Bwrap);
        rig.write(".env", "secret");
        let child = rig.start("--mount .:direct --hide .env", "echo up; sleep 20");
        rig.write(name, "");
        go_on(child).fails(137, &format!("{} was replaced", rig.path(name).display()));
    }
}

#[test]
fn in_a_writable_workspace_a_protected_file_that_is_replaced_stays_protected() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write(".env", "secret");
    let script =
        "echo up; until test -e saved; do sleep 0.02; done; cat .env; (echo '# evil' >>allow.toml) || :";
    let child = rig.start("--workspace . --writable --hide .env", script);
    rig.write(".env", "new secret");
    rig.write("allow.toml", "# Saved.\n");
    rig.write("saved", "");
    assert_eq!(Ran::from(child.wait_with_output().unwrap()).ok().out, "");
    assert_eq!([rig.read(".env"), rig.read("allow.toml")], ["new secret", "# Saved.\n"]);
}
