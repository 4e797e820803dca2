//! Shows a folder in a second place, with its owner's files belonging to another user. Only root can.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::process::{Pid, WaitOptions, waitpid};

/// On a file system that cannot change owners, the files keep theirs.
pub fn mount_as(source: &Path, target: &Path, user: u32, writable: bool) -> io::Result<()> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(CWD, source, flags)?;
    let read_only = if writable { 0 } else { libc::MOUNT_ATTR_RDONLY };
    // Private, or unmounting the copy would unmount whatever is mounted within the original.
    set_attributes(&tree, libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | read_only, libc::MS_PRIVATE, 0)?;

    let owner = source.metadata()?;
    let _ = namespace_mapping(owner.uid(), owner.gid(), user)
        .and_then(|namespace| set_attributes(&tree, libc::MOUNT_ATTR_IDMAP, 0, namespace.as_raw_fd() as u64));
    Ok(move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn set_attributes(tree: &OwnedFd, attr_set: u64, propagation: u64, userns_fd: u64) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation, userns_fd };
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: the call reads the empty string and `size` bytes of the attributes.
    match unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree.as_raw_fd(), c"".as_ptr(), flags, &attributes, size)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A namespace needs a process to begin with. One that has exited will do, until it is waited for.
fn namespace_mapping(uid: u32, gid: u32, user: u32) -> io::Result<File> {
    // SAFETY: this is `fork`, and the child does nothing but exit.
    let child =
        match unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_NEWUSER | libc::SIGCHLD, 0, 0, 0, 0) } {
            // SAFETY: `_exit` runs no handlers, so it needs none of the threads that the child lacks.
            0 => unsafe { libc::_exit(0) },
            ..0 => return Err(io::Error::last_os_error()),
            child => child,
        };
    // Root needs a name there too: gVisor's file server makes a file as root, and then gives it away.
    let swap = |owner| format!("{owner} {user} 1\n{} 0 1", if owner == user { 0 } else { user });
    let namespace = fs::write(format!("/proc/{child}/uid_map"), swap(uid))
        .and_then(|()| fs::write(format!("/proc/{child}/gid_map"), swap(gid)))
        .and_then(|()| File::open(format!("/proc/{child}/ns/user")));
    rustix::io::retry_on_intr(|| waitpid(Pid::from_raw(child as i32), WaitOptions::empty()))?;
    namespace
}
