//! Who the command is, and what it can see and do.

use std::os::fd::AsRawFd;

use super::FAILS;
use crate::lab::{Ran, Rig, Runtime};

pub fn the_command_is_unprivileged_on_a_read_only_system_with_nothing_of_the_caller(rig: &Rig) {
    // As a socket that the caller's shell left open would be.
    let inherited = rustix::io::dup(std::fs::File::open(rig.write("inherited", "")).unwrap()).unwrap();
    let script = format!(
        r#"{FAILS}; id -un; test "$(id -u)" != 0
        grep -E '^Cap(Prm|Eff|Bnd):' /proc/self/status | tr -d '\t'
        perl -e 'print "no new privileges: ", syscall({prctl}, {no_new_privs}, 0, 0, 0, 0), "\n"'
        for path in /x /usr/x /etc/x /dev/x /etc/hosts /run/x /run/egressd/x /sys/fs/cgroup/x /inputs/x; do fails touch $path; done
        for path in /etc/shadow /root /home "$LAB" /proc/self/fd/{inherited} /run/docker.sock; do fails test -r $path; done
        cp /usr/bin/perl /dev/shm; fails /dev/shm/perl -e 1
        fails sh -c ': </dev/tty'
        echo "$PWD $HOME ${{AMBIENT-unset}} ${{LD_PRELOAD-unset}} $PASSED $GIVEN"
        fails sh -c 'cat /proc/*/environ /proc/*/cmdline | grep "ambient-[s]ecret"'
        test "$(ls -d /proc/[0-9]* | wc -l)" -lt 6"#,
        prctl = libc::SYS_prctl,
        no_new_privs = libc::PR_GET_NO_NEW_PRIVS,
        inherited = inherited.as_raw_fd(),
    );
    let flags = format!("--env PASSED --env GIVEN=a=b --env LAB={}", rig.path("allow.toml").display());
    let ran =
        Ran::of(rig.command(&flags, &script).env("AMBIENT", "ambient-secret").env("PASSED", "passed")).ok();
    let none = "0000000000000000";
    assert_eq!(
        ran.out,
        format!(
            "agent\nCapPrm:{none}\nCapEff:{none}\nCapBnd:{none}\nno new privileges: 1\n/scratch /scratch unset unset passed a=b\n"
        )
    );
    assert_eq!(rig.run("", "ls -A /scratch | sed /^.pki$/d; ls -A /tmp").ok().out, "");
}

pub fn dangerous_calls_are_refused_and_the_first_process_is_out_of_reach(rig: &Rig) {
    let calls = [
        format!("{}, {}", libc::SYS_unshare, libc::CLONE_NEWUSER),
        format!("{}, {}, {}, 0", libc::SYS_socket, libc::AF_VSOCK, libc::SOCK_STREAM),
        format!("{}, 0, {}, 0", libc::SYS_ioctl, libc::TIOCSTI),
        format!("{}, 0, {} + 2**32, 0", libc::SYS_ioctl, libc::TIOCSTI),
        format!("{}, 1, 0", libc::SYS_io_uring_setup),
        format!("{}, 0, -3, 0", libc::SYS_keyctl),
        format!("{}, 0, 0, 0", libc::SYS_bpf),
        format!("{}, {}, 1, 0, 0", libc::SYS_ptrace, libc::PTRACE_ATTACH),
    ];
    let tries: String =
        calls.iter().map(|call| format!("print syscall({call}) < 0 ? $! + 0 : 'worked', ' ';")).collect();
    // Debian 12's gVisor lets any process of the same user open them.
    let descriptors = if rig.runtime == Runtime::Gvisor { ":" } else { "fails sh -c ': >/proc/1/fd/1'" };
    let script = format!(
        "{FAILS}; perl -e \"$TRIES\"; fails sh -c ': </proc/1/mem'; {descriptors}
        for thread in $(ls /proc/1/task); do fails kill -STOP $thread; fails renice -n 19 -p $thread; done; echo alive"
    );
    let ran = Ran::of(rig.command("--env TRIES", &script).env("TRIES", tries));
    assert_eq!(ran.ok().out, format!("{}alive\n", format!("{} ", libc::EPERM).repeat(calls.len())));
}

pub fn the_summary_explains_a_refused_user_namespace(rig: &Rig) {
    let clone = format!("syscall({}, {} | 17, 0, 0, 0, 0)", libc::SYS_clone, libc::CLONE_NEWUSER);
    let ran = rig.run("", &format!("perl -e 'print {clone} < 0 ? $! + 0 : q(worked) for 1, 2'")).ok();
    assert_eq!(ran.out, libc::EPERM.to_string().repeat(2));
    // Docker's own filter refuses the call before egressd's is asked.
    let expected = usize::from(rig.runtime != Runtime::Docker);
    assert_eq!(ran.err.matches("refused a user namespace").count(), expected, "{ran:#?}");
    assert_eq!(rig.run("", "true & wait").ok().err, "");
}
