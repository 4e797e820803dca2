//! The system calls that a sandboxed command is refused, and those that are looked at.

use std::collections::BTreeMap;
use std::io;

use libc::*;
use seccompiler::SeccompCmpOp::{Eq, Le, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

/// A network namespace does not hold every family: a vsock reaches the machine's hypervisor.
const SOCKET_FAMILIES: [i32; 4] = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK];

#[rustfmt::skip]
const FORBIDDEN: &[i64] = &[
    // It can open a socket without calling `socket`.
    SYS_io_uring_setup,
    // The caller's kernel keyring is inherited.
    SYS_add_key, SYS_keyctl, SYS_request_key,
    // Common ways into a kernel bug.
    SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init, SYS_syslog, SYS_quotactl,
    // These need a capability that the command lacks. This is the second lock.
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_setns, SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fspick,
    SYS_mount_setattr, SYS_open_by_handle_at, SYS_init_module, SYS_finit_module, SYS_delete_module,
    SYS_kexec_load, SYS_reboot, SYS_swapon, SYS_swapoff, SYS_acct,
];

/// Each with the position of the process or thread that it acts on.
#[rustfmt::skip]
const MEDDLING: &[(i64, u8)] = &[
    (SYS_kill, 0), (SYS_tkill, 0), (SYS_tgkill, 0), (SYS_rt_sigqueueinfo, 0), (SYS_rt_tgsigqueueinfo, 0),
    (SYS_pidfd_open, 0), (SYS_prlimit64, 0), (SYS_setpriority, 1), (SYS_sched_setaffinity, 0),
    (SYS_sched_setscheduler, 0), (SYS_sched_setattr, 0), (SYS_ptrace, 1), (SYS_setpgid, 1),
];

pub const MAKING_NAMESPACES: [i64; 2] = [SYS_unshare, SYS_clone];

const FCHMODAT2: i64 = 452;
/// Each with the position of its mode.
#[rustfmt::skip]
const SETTING_A_MODE: &[(i64, u8)] = &[
    (SYS_fchmod, 1), (SYS_fchmodat, 2), (FCHMODAT2, 2), (SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")] (SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")] (SYS_creat, 1),
    #[cfg(target_arch = "x86_64")] (SYS_mknod, 1),
];
/// Each with the position of its flags, which its mode follows.
const OPENING: &[(i64, u8)] = &[
    (SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, 1),
];

/// A call, and the conditions on its arguments that must all hold.
type Case = (i64, Vec<(u8, SeccompCmpOp, u64)>);

/// Call it on the newest thread, so that every id up to its own is known to be `init`'s.
pub fn refuse_dangerous_calls(can_write_to_host: bool) -> io::Result<()> {
    let mut forbidden: Vec<Case> = FORBIDDEN.iter().map(|call| (*call, Vec::new())).collect();
    forbidden.push((SYS_socket, SOCKET_FAMILIES.map(|family| (0, Ne, family as u64)).into()));
    forbidden.extend([TIOCSTI, TIOCLINUX].map(|request| (SYS_ioctl, vec![(1, Eq, (request as u32).into())])));
    // The watchdog has the same user as the command, which must not stop or starve it.
    let newest = rustix::thread::gettid().as_raw_pid() as u64;
    forbidden.extend(MEDDLING.iter().map(|&(call, at)| (call, vec![(at, Ne, 0), (at, Le, newest)])));
    // A program left on the host with this bit would run as its owner, for anyone. Setgid must stay, since
    // shared folders have it and no filter can tell a folder from a file.
    if can_write_to_host {
        forbidden.extend(SETTING_A_MODE.iter().map(|&(call, at)| (call, vec![has_bits(at, S_ISUID)])));
        for making in [O_CREAT, O_TMPFILE] {
            let case = |&(call, at)| (call, vec![has_bits(at, making as u32), has_bits(at + 1, S_ISUID)]);
            forbidden.extend(OPENING.iter().map(case));
        }
    }
    // Their flags are in memory, where no filter can see. Libraries fall back to the older calls.
    let absent = [SYS_clone3, SYS_openat2].map(|call| (call, Vec::new())).into();
    // It can fill a disk between two looks of the watchdog. Libraries fall back to writing.
    let unsupported = vec![(SYS_fallocate, vec![(1, MaskedEq(FALLOC_FL_PUNCH_HOLE as u64), 0)])];

    for (cases, error) in [(forbidden, EPERM), (absent, ENOSYS), (unsupported, EOPNOTSUPP)] {
        let program = compile(cases, SECCOMP_RET_ERRNO | error as u32)?;
        seccompiler::apply_filter(&program).map_err(io::Error::other)?;
    }
    Ok(())
}

/// Takes `action` on each call that can name a destination, and on each that would make a user namespace.
/// Whoever is asked must refuse the latter. If nobody answers, the kernel does.
pub fn on_watched_calls(action: u32) -> io::Result<BpfProgram> {
    let mut cases: Vec<Case> = [SYS_connect, SYS_sendmsg, SYS_sendmmsg].map(|call| (call, Vec::new())).into();
    // Without an address, this is `send`.
    cases.push((SYS_sendto, vec![(5, Ne, 0)]));
    cases.extend(making_user_namespaces());
    compile(cases, action)
}

/// Refuses them without a word, where `on_watched_calls` cannot be used.
pub fn refuse_user_namespaces() -> io::Result<()> {
    let program = compile(making_user_namespaces(), SECCOMP_RET_ERRNO | EPERM as u32)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

/// A tracer of the command's own could let the watched calls through.
pub fn refuse_tracing() -> io::Result<BpfProgram> {
    compile(vec![(SYS_ptrace, Vec::new())], SECCOMP_RET_ERRNO | EPERM as u32)
}

/// In a user namespace of its own, a process has every capability.
fn making_user_namespaces() -> Vec<Case> {
    MAKING_NAMESPACES.map(|call| (call, vec![has_bits(0, CLONE_NEWUSER as u32)])).into()
}

fn has_bits(argument: u8, bits: u32) -> (u8, SeccompCmpOp, u64) {
    (argument, MaskedEq(bits.into()), bits.into())
}

fn compile(cases: Vec<Case>, action: u32) -> io::Result<BpfProgram> {
    let build = || {
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for (call, conditions) in cases {
            let compare = |(at, how, value)| SeccompCondition::new(at, SeccompCmpArgLen::Dword, how, value);
            let conditions: Vec<_> = conditions.into_iter().map(compare).collect::<Result<_, _>>()?;
            let rule = (!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose()?;
            rules.entry(call).or_default().extend(rule);
        }
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Trace(0), architecture)?.try_into()
    };
    let program: Result<BpfProgram, seccompiler::BackendError> = build();
    let mut program = program.map_err(io::Error::other)?;
    // seccompiler cannot name every action, so one stands in for them all.
    let is_stand_in =
        |step: &&mut sock_filter| u32::from(step.code) == BPF_RET && step.k == SECCOMP_RET_TRACE;
    program.iter_mut().filter(is_stand_in).for_each(|step| step.k = action);
    Ok(refuse_x32().into_iter().chain(program).collect())
}

/// On x86-64, each call has a second number with this bit set.
fn refuse_x32() -> [sock_filter; 3] {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JSET, 1, 0x4000_0000),
        step(BPF_RET, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
    ]
}
