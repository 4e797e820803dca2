//! `egressd run`, with real programs inside.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{self, BINARY, Lab, Ran, read_all, read_until};

fn command(lab: &Lab, allowlist: &str, flags: &str, script: &str) -> Command {
    let mut command = lab.egressd(&format!("run {} {flags} -- sh -ec", lab.flags(allowlist)));
    command.arg(lab.at(script));
    command
}

fn run(lab: &Lab, allowlist: &str, script: &str) -> Ran {
    Ran::of(&mut command(lab, allowlist, "", script))
}

/// Returns once the script has printed "up".
fn start(lab: &Lab, allowlist: &str, script: &str) -> Child {
    let mut child =
        command(lab, allowlist, "", script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    read_until(child.stdout.as_mut().unwrap(), "up\n");
    child
}

#[test]
fn the_gateway_is_the_only_network() {
    let lab = Lab::new();
    let script = "curl -fsS https://a.test:PORT/inspected https://c.test:PORT/tunnelled -H X-Api-Key:k
        fails() { if \"$@\" >/dev/null 2>&1; then echo \"$* worked\"; fi; }
        fails curl -f https://b.test:PORT/
        fails curl -m5 --noproxy '*' http://127.0.0.1:PORT/
        fails curl -m5 --noproxy '*' http://[::1]:PORT/
        fails getent hosts marker.b.test
        python3 -c 'import socket; socket.socket(socket.AF_VSOCK)' 2>&1 | grep -q 'not permitted'
        test \"$(grep -c : /proc/net/dev)\" = \"$(grep -cE '(lo|sit0|tunl0):' /proc/net/dev)\"
        test \"$(wc -l </proc/net/route)\" -le 1";
    let allowlist = lab.allow("a.test", "") + &lab.allow("c.test", "mode = 'tunnel'");
    let ran = Ran::of(&mut command(&lab, &allowlist, "--agent coder --session s1", script)).ok();
    assert_eq!(ran.out, "okok");
    assert_eq!(lab.origin.targets(), ["/inspected", "/tunnelled"]);
    assert!(lab.names.asked().iter().all(|asked| !asked.contains("b.test")));
    assert!(
        ran.err.contains(&lab.at("--allow b.test:PORT")) && ran.err.contains("stripped x-api-key"),
        "{ran:#?}"
    );

    let run =
        lab.event(json!({"event": "run_end", "exit_code": 0, "agent": "coder", "session": "s1"}))["run"]
            .clone();
    lab.event(json!({"event": "connect", "host": "b.test", "verdict": "deny", "run": run}));
    lab.event(json!({"event": "dns", "host": "marker.b.test", "verdict": "deny", "run": run}));
    lab.cli("log verify --state-dir state --sealed").ok();
}

#[test]
fn the_command_is_unprivileged_on_a_read_only_system_with_nothing_of_the_caller() {
    let lab = Lab::new();
    let script = "id -un; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status | tr -d '\\t'
        for path in /x /usr/x /etc/x /dev/x /etc/hosts; do if touch $path 2>/dev/null; then echo wrote $path; fi; done
        for path in /etc/shadow /root /home /sys /var $LAB /proc/self/fd/7; do if test -r $path; then echo read $path; fi; done
        touch /scratch/x /tmp/x /dev/shm/x; echo \"$PWD $HOME ${AMBIENT-unset} $PASSED $GIVEN\"
        if cat /proc/*/environ /proc/*/cmdline 2>/dev/null | grep -q 'ambient-[s]ecret'; then echo leaked; fi";
    let inner = command(
        &lab,
        "",
        &format!("--env PASSED --env GIVEN=a=b --env LAB={}", lab.path("").display()),
        script,
    );
    let mut outer = lab.program("sh");
    outer.args(["-c", "exec \"$0\" \"$@\" 7</dev/null", BINARY]).args(inner.get_args());
    let ran = Ran::of(outer.env("AMBIENT", "ambient-secret").env("PASSED", "passed")).ok();
    assert_eq!(
        ran.out,
        "agent\nCapEff:0000000000000000\nNoNewPrivs:1\nSeccomp:2\n/scratch /scratch unset passed a=b\n"
    );
    run(&lab, "", "test ! -e /scratch/x").ok();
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
fn it_needs_no_root() {
    let lab = Lab::new();
    // Copied by another process: a file that this one is writing is busy for whatever it forks meanwhile.
    Ran::of(lab.program("cp").args([BINARY, "egressd"])).ok();
    let mut command = lab.program(&lab.path("egressd").to_string_lossy());
    for name in ["egressd", ""] {
        std::fs::set_permissions(lab.path(name), std::fs::Permissions::from_mode(0o777)).unwrap();
    }
    if rustix::process::geteuid().is_root() {
        command.uid(12345).gid(12345);
    }
    let words = format!("run {} -- curl -fsS https://a.test:PORT/", lab.flags(&lab.allow("a.test", "")));
    assert_eq!(Ran::of(command.args(lab.at(&words).split(' '))).ok().out, "ok");
}

#[test]
fn the_exit_code_is_the_commands_or_125() {
    let lab = Lab::new();
    assert_eq!(["exit 1", "exit 42", "kill -TERM $$"].map(|script| run(&lab, "", script).code), [1, 42, 143]);
    lab.cli("run --state-dir state -- no-such-program").fails(125, "no-such-program");
    lab.cli("run --state-dir state --allowlist gone.toml -- true").fails(125, "gone.toml");
    lab.cli("run --state-dir state --env NO_SUCH -- true").fails(2, "NO_SUCH");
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
fn nothing_outlives_the_launcher() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let lab = Lab::new();
        let mut child = start(&lab, "", "trap '' INT TERM; sleep 60 & echo up; sleep 60; echo survived");
        lab::signal(&child, signal);
        assert_eq!(child.wait().unwrap().code(), code);
        // The pipe ends only when every process that had it is gone.
        assert_eq!(read_all(child.stdout.as_mut().unwrap()).0, "");
    }
}

#[test]
fn a_run_follows_changes_to_its_allowlist() {
    let lab = Lab::new();
    let mut child = start(&lab, "", "echo up; read -r _; curl -fsS https://a.test:PORT/");
    lab.write("allow.toml", lab.allow("a.test", ""));
    lab.event(json!({"event": "policy", "detail": "reloaded"}));
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(Ran::from(child.wait_with_output().unwrap()).ok().out, "ok");
}

#[test]
fn pip_installs_and_git_clones_through_inspected_tls() {
    let lab = Lab::new();
    lab.write("wheel/greet.py", "print('hello from the wheel')");
    lab.write("wheel/greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n");
    lab.write(
        "wheel/greet-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    lab.write("wheel/greet-1.0.dist-info/RECORD", "");
    lab.write("site/greet/index.html", "<!DOCTYPE html><a href='greet-1.0-py3-none-any.whl'>greet</a>");
    lab.write("site/project/README", "hello from the repository\n");
    let publish = "python3 -m zipfile -c site/greet/greet-1.0-py3-none-any.whl wheel/*
        cd site/project && git init -q && git add . && git -c user.name=lab -c user.email=lab@a.test commit -qm first";
    Ran::of(lab.program("sh").args(["-ec", publish])).ok();

    let allowlist = lab.allow("a.test", "methods = ['GET']; paths = ['/files/**']")
        + &lab.allow("c.test", "methods = ['GET']; paths = ['/git/*/info/refs']")
        + &lab.allow("c.test", "methods = ['POST']; paths = ['/git/*/git-upload-pack']");
    let script = "export PIP_CONFIG_FILE=/dev/null PIP_DISABLE_PIP_VERSION_CHECK=1
        pip() { python3 -m pip install -q --retries 0 --target lib \"$@\"; }
        if pip --index-url https://b.test:PORT/files/ greet; then exit 1; fi
        pip --index-url https://a.test:PORT/files/ greet && python3 lib/greet.py
        git clone -q https://c.test:PORT/git/project && cat project/README";
    assert_eq!(run(&lab, &allowlist, script).ok().out, "hello from the wheel\nhello from the repository\n");
    lab.event(json!({"event": "done", "status": 200, "path": "/files/greet/greet-1.0-py3-none-any.whl"}));
    lab.event(
        json!({"event": "done", "status": 200, "method": "POST", "path": "/git/project/git-upload-pack"}),
    );
    lab.event(json!({"verdict": "deny", "host": "b.test"}));
    lab.cli("log verify --state-dir state --sealed").ok();
}
