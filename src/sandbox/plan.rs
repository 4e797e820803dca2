//! What a sandbox is asked to be.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{GitSetting, OWN_FILES, WindowSize};

pub const SCRATCH: &str = "/scratch";
pub const INPUTS: &str = "/inputs";
/// A second name for the workspace, which is at its own path.
pub const WORKSPACE: &str = "/workspace";
/// Where the sandbox has the objects of the host's git repositories, read-only.
pub const BORROWED_GIT: &str = "/run/egressd/git";
/// The host's folders that bubblewrap shows. An image has its own.
pub(super) const SYSTEM_FOLDERS: [&str; 8] =
    ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// The folders whose files are kept in memory, and count towards its limit.
pub(super) const IN_MEMORY: [&str; 3] = ["/tmp", "/var/tmp", SHARED_MEMORY];
/// The one folder in memory from which no program can be run.
pub(super) const SHARED_MEMORY: &str = "/dev/shm";
pub(super) const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
/// The folders that hold only what egressd and the command put there.
pub(super) const OWN_FOLDERS: [&str; 3] = [SCRATCH, INPUTS, OWN_FILES];
/// The folders that a workspace may lie within, but may not replace.
const NEEDED_FOLDERS: [&str; 6] = ["/tmp", "/var/tmp", "/etc", "/usr/bin", "/usr/lib", "/usr/local/bin"];

/// Host paths in it are canonical, but for the policy's.
pub struct Plan {
    pub runtime: Runtime,
    pub image: Option<String>,
    /// An engine's network with a gateway on it.
    pub network: Option<String>,
    /// Empty for the image's own.
    pub command: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    /// Folders to search for programs, before the system's.
    pub programs: Vec<PathBuf>,
    /// With their text, by path within the home. The command owns them.
    pub home_files: Vec<(PathBuf, String)>,
    /// The names and addresses that git is to put on commits.
    pub git_identity: Vec<GitSetting>,
    pub terminal: Option<WindowSize>,
    /// Whether errors go down the same pipe as output.
    pub merge_streams: bool,
    pub limits: Limits,
    /// In the order of their targets.
    pub shares: Vec<Share>,
    /// The copies that are shown in place of each share at or beneath their original.
    pub copies: Vec<PrivateCopy>,
    /// The folders and files that are shown as they are, even if they lie within an original.
    pub direct: Vec<PathBuf>,
    /// What git needs beside those copies. These are shown as they are.
    pub git_mounts: Vec<Share>,
    /// A folder of the host's to use as the home, in place of an empty one.
    pub home: Option<PathBuf>,
    /// The target of the share that is the workspace.
    pub workspace: Option<PathBuf>,
    /// The folder that the command starts in. The default is the image's, or the home.
    pub start_in: Option<PathBuf>,
    /// Links to make. One whose place is taken by a share or a system folder is left out.
    pub links: Vec<Symlink>,
    /// Never shown.
    pub hidden: Vec<PathBuf>,
    /// Read-only in a share, and hidden in a system folder.
    pub policy_files: Vec<PathBuf>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Runtime {
    Bubblewrap,
    Docker,
    Podman,
    /// One that is registered with Docker's engine under this name.
    Oci(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub memory: u64,
    pub cpus: f64,
    pub pids: u64,
    pub scratch: u64,
    pub timeout: Duration,
    /// Past the memory limit only the largest process is killed, and past the limit on processes forks fail.
    /// Otherwise either ends the run.
    pub keep_session: bool,
}

/// A file or folder of the host's, and where the sandbox sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

/// A copy of one of the host's folders, which has none of what is hidden.
pub struct PrivateCopy {
    pub original: PathBuf,
    pub path: PathBuf,
}

/// A symbolic link in the sandbox. A container gets only those that lead to a share, as a second mount of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symlink {
    pub path: PathBuf,
    pub target: PathBuf,
}

/// Which limits a cgroup holds. The watchdog has the others.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub memory: bool,
    pub cpus: bool,
    pub pids: bool,
}

/// Whether a workspace at this path would cover, or lie within, a folder that the sandbox needs for itself.
pub fn is_reserved(path: &Path) -> bool {
    OWN_FOLDERS.iter().any(|own| overlap(path, own.as_ref()))
        || NEEDED_FOLDERS.iter().any(|needed| Path::new(needed).starts_with(path))
}

/// Whether the path lies in one of the host's folders that bubblewrap always shows.
pub fn is_system_path(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Whether either path lies within the other.
pub(super) fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

impl Plan {
    pub fn workspace_share(&self) -> Option<&Share> {
        self.shares.iter().find(|share| Some(&share.target) == self.workspace.as_ref())
    }

    /// Whether a share is free of the faults that would keep the sandbox from being made.
    pub fn may_show(&self, share: &Share) -> bool {
        super::shares::check(share, self).is_ok()
    }

    /// Where a path of the host's is in a private copy, if it is in one.
    pub(super) fn in_copy(&self, path: &Path) -> Option<PathBuf> {
        let copy = self.copies.iter().find(|copy| path.starts_with(&copy.original))?;
        if self.direct.iter().any(|direct| path.starts_with(direct) && direct.starts_with(&copy.original)) {
            return None;
        }
        Some(copy.path.join(path.strip_prefix(&copy.original).ok()?).components().collect())
    }

    /// The host's folders that this run or an earlier one may have written. No runtime is started from them.
    pub fn untrusted_folders(&self) -> Vec<PathBuf> {
        let shares = self.shares.iter().filter(|share| share.writable).chain(self.workspace_share());
        let folders = shares.map(|share| share.source.clone());
        folders.filter(|folder| !Path::new("/usr/bin").starts_with(folder)).collect()
    }

    /// The links whose place is free.
    pub fn links_to_make(&self) -> Vec<&Symlink> {
        let mut links: Vec<&Symlink> = Vec::new();
        // A link comes before those beneath it, which it makes unnecessary.
        let mut wanted: Vec<_> = self.links.iter().collect();
        wanted.sort_by_key(|link| &link.path);
        for link in wanted {
            let system = SYSTEM_FOLDERS.iter().chain(&KERNEL_FOLDERS).map(Path::new);
            let shares = self.shares.iter().map(|share| share.target.as_path());
            let mut taken = system.chain(shares).chain(links.iter().map(|earlier| earlier.path.as_path()));
            if !is_reserved(&link.path) && !taken.any(|place| overlap(place, &link.path)) {
                links.push(link);
            }
        }
        links
    }

    /// The size of each folder in memory. Killing a process frees none of it, so in a session that is kept they fill first.
    pub(super) fn room_in_memory(&self) -> u64 {
        self.limits.memory / if self.limits.keep_session { 4 } else { 1 }
    }
}

impl Limits {
    /// Where forks begin to fail. It leaves room for the sandbox's own threads, and for the watchdog to see
    /// the limit passed even if the command gives up at the first failure.
    pub(super) fn pids_ceiling(&self) -> u64 {
        self.pids + 16
    }
}

impl Runtime {
    pub fn is_gvisor(&self) -> bool {
        matches!(self, Self::Oci(name) if name == "runsc")
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Bubblewrap => "bwrap",
            Self::Docker => "docker",
            Self::Podman => "podman",
            _ if self.is_gvisor() => "gvisor",
            Self::Oci(name) => name,
        }
    }
}

impl FromStr for Runtime {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_lowercase().as_str() {
            "" => Err("the name is empty"),
            "bwrap" | "bubblewrap" => Ok(Self::Bubblewrap),
            "docker" => Ok(Self::Docker),
            "podman" => Ok(Self::Podman),
            "gvisor" => Ok(Self::Oci("runsc".into())),
            _ => Ok(Self::Oci(name.into())),
        }
    }
}
