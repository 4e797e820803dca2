//! What bubblewrap is told: the host's system folders, read-only, and nothing else of the host.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{MemfdFlags, memfd_create};

use super::{PROXY, Plan, RESOLVER, client_variables, seccomp};

/// The user and group inside.
pub const USER_ID: u32 = 1000;

const HOME: &str = "/scratch";
const BUNDLE: &str = "/run/egressd/bundle.pem";
const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SYSTEM_FOLDERS: [&str; 8] = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// Where distributions keep the roots that wget, apt and others read whatever the environment says.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// A relative `PATH` entry is skipped: an agent may have written there.
pub fn find() -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or(SEARCH_PATH.into());
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&folders)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join("bwrap"))
        .find(is_program)
}

/// Also returns the descriptors that must stay open until the command is executed.
pub fn command(bwrap: &Path, plan: &Plan, status: BorrowedFd) -> io::Result<(Command, Vec<OwnedFd>)> {
    let mut options = Options::default();
    options.add([
        "--unshare-user",
        "--unshare-pid",
        "--unshare-ipc",
        "--unshare-uts",
        "--unshare-cgroup-try",
    ]);
    // Without a session of its own, the command could type into the caller's terminal.
    options.add(["--die-with-parent", "--new-session", "--hostname", "sandbox", "--cap-drop", "ALL"]);
    options.add_descriptor("--json-status-fd", rustix::io::dup(status)?);
    options.add_descriptor("--seccomp", in_memory(&seccomp::program()?)?);

    options.show_system(&plan.hidden)?;
    options
        .add(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm", "--tmpfs", "/tmp", "--tmpfs", HOME]);
    options.replace_system_files(&plan.bundle)?;
    options.add(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", HOME]);

    let basics = [("PATH", SEARCH_PATH), ("HOME", HOME), ("USER", "agent"), ("LANG", "C.UTF-8")];
    let basics = basics.map(|(name, value)| (name, value.to_owned()));
    for (name, value) in basics.into_iter().chain(client_variables(PROXY, Path::new(BUNDLE))) {
        options.add(["--setenv", name, &value]);
    }
    for (name, value) in &plan.variables {
        options.add(["--setenv".as_ref(), name.as_ref(), value.as_os_str()]);
    }

    // Through a descriptor, since anyone can read a command line and the variables may be secrets.
    let words = in_memory(&options.words)?;
    let mut command = Command::new(bwrap);
    command.args(["--args", &words.as_raw_fd().to_string(), "--"]).args(&plan.command).current_dir("/");
    options.open.push(words);
    Ok((command, options.open))
}

#[derive(Default)]
struct Options {
    /// Each ends with a NUL.
    words: Vec<u8>,
    open: Vec<OwnedFd>,
}

impl Options {
    fn add(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        for word in words {
            self.words.extend(word.as_ref().as_encoded_bytes().iter().chain(&[0]));
        }
    }

    fn add_descriptor(&mut self, option: &str, descriptor: OwnedFd) {
        self.add([option, &descriptor.as_raw_fd().to_string()]);
        self.open.push(descriptor);
    }

    fn add_file(&mut self, path: &Path, content: &str) -> io::Result<()> {
        self.add_descriptor("--ro-bind-data", in_memory(content.as_bytes())?);
        self.add([path]);
        Ok(())
    }

    fn show_system(&mut self, hidden: &[PathBuf]) -> io::Result<()> {
        for folder in SYSTEM_FOLDERS {
            match fs::read_link(folder) {
                Ok(target) => self.add(["--symlink".as_ref(), target.as_os_str(), folder.as_ref()]),
                Err(_) => self.add(["--ro-bind-try", folder, folder]),
            }
        }
        let is_shown = |path: &PathBuf| {
            SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder) && path != Path::new(folder))
        };
        // Read-only does not stop a connect, and a socket in the file system crosses network namespaces.
        let sockets = String::from_utf8_lossy(&fs::read("/proc/net/unix")?).into_owned();
        let sockets = sockets.lines().filter_map(|line| Some(Path::new(&line[line.find(" /")? + 1..])));
        let hidden = hidden.iter().map(PathBuf::as_path).chain(sockets);
        let mut hidden: Vec<_> =
            hidden.filter_map(|path| path.canonicalize().ok()).filter(is_shown).collect();
        hidden.sort();
        hidden.dedup_by(|path, folder| path.starts_with(folder));
        for path in hidden {
            if path.is_dir() {
                self.add(["--tmpfs".as_ref(), path.as_os_str(), "--remount-ro".as_ref(), path.as_os_str()]);
            } else {
                self.add_file(&path, "")?;
            }
        }
        Ok(())
    }

    fn replace_system_files(&mut self, bundle: &str) -> io::Result<()> {
        let passwd =
            format!("agent:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
        let group = format!("agent:x:{USER_ID}:\nnogroup:x:65534:\n");
        let resolver = format!("nameserver {}\n", RESOLVER.ip());
        let files = [
            ("/etc/passwd", passwd.as_str()),
            ("/etc/group", &group),
            ("/etc/resolv.conf", &resolver),
            ("/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"),
            ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
        ];
        for (path, content) in files.into_iter().chain(SYSTEM_BUNDLES.map(|path| (path, bundle))) {
            // Several are links, resolv.conf often into /run, and a mount needs the file itself.
            if let Ok(path) = fs::canonicalize(path) {
                self.add_file(&path, content)?;
            }
        }
        self.add_file(Path::new(BUNDLE), bundle)
    }
}

/// A file that the next program inherits.
fn in_memory(content: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("egressd", MemfdFlags::empty())?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file.into())
}
