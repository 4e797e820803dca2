//! The system calls that a sandboxed command is refused.

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// A network namespace does not hold every family: a vsock reaches the machine's hypervisor.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

const REFUSED: [i64; 4] = [
    // It can open a socket without calling `socket`.
    libc::SYS_io_uring_setup,
    // The caller's kernel keyring is inherited.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
];

/// On x86-64, each call has a second number with this bit set.
const X32: i64 = 0x4000_0000;

/// The filter, as the kernel takes it.
pub fn program() -> io::Result<Vec<u8>> {
    let instructions = compile().map_err(io::Error::other)?;
    let bytes =
        |i: seccompiler::sock_filter| [&i.code.to_ne_bytes()[..], &[i.jt, i.jf], &i.k.to_ne_bytes()].concat();
    Ok(instructions.into_iter().flat_map(bytes).collect())
}

fn compile() -> Result<BpfProgram, seccompiler::BackendError> {
    let is_not = |family| SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family as u64);
    let other_family = SeccompRule::new(SOCKET_FAMILIES.into_iter().map(is_not).collect::<Result<_, _>>()?)?;

    let calls =
        REFUSED.map(|call| (call, Vec::new())).into_iter().chain([(libc::SYS_socket, vec![other_family])]);
    let rules: BTreeMap<_, _> =
        calls.flat_map(|(call, rules)| [(call | X32, Vec::new()), (call, rules)]).collect();
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()
}
