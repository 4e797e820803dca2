//! What bubblewrap is told.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{USER_ID, sysfs};
use crate::sandbox::addresses::HOSTNAME;
use crate::sandbox::cgroup::OOM_COUNTERS_INSIDE;
use crate::sandbox::plan::SYSTEM_FOLDERS;
use crate::sandbox::{Error, Folder, Plan, Share, etc, git, shares};

/// In a user namespace root's files are nobody's, and ssh gives up if one that it includes is.
const SSH_INCLUDES: &str = "/etc/ssh/ssh_config.d";
const SYSTEM_GIT_CONFIG: &str = "/etc/gitconfig";

pub fn for_plan(
    plan: &Plan,
    folder: &Folder,
    shares: &[Share],
    in_memory: &[Share],
    oom_counter: Option<&Path>,
) -> Result<Vec<OsString>, Error> {
    let mut options = Options::default();
    options.add([
        "--unshare-user",
        "--unshare-pid",
        "--unshare-ipc",
        "--unshare-uts",
        "--unshare-cgroup-try",
    ]);
    options.add([
        "--as-pid-1",
        "--die-with-parent",
        "--new-session",
        "--hostname",
        HOSTNAME,
        "--cap-drop",
        "ALL",
    ]);
    for name in SYSTEM_FOLDERS {
        match fs::read_link(name) {
            Ok(target) => options.add(["--symlink".as_ref(), target.as_os_str(), name.as_ref()]),
            Err(_) => options.add(["--ro-bind-try", name, name]),
        }
    }
    options.add(["--proc", "/proc", "--dev", "/dev"]);
    for share in in_memory.iter().chain(&sysfs::mounts(&plan.limits, folder)?) {
        options.mount(share);
    }
    if let Ok(config) = Path::new(SYSTEM_GIT_CONFIG).canonicalize()
        && git::without_credentials(&config).is_some()
    {
        options.mount(&shares::scrubbed(folder, &config, config.clone())?);
    }
    let mut read_only = vec![PathBuf::from("/dev"), PathBuf::from("/")];
    for path in private_parts(plan, folder)? {
        if plan.shares.iter().any(|share| share.target.starts_with(&path) && share.target != path) {
            // It stays writable until the share's mount point has been made in it.
            options.add(["--tmpfs".as_ref(), path.as_os_str()]);
            read_only.push(path);
        } else {
            options.mount(&shares::mask(folder, &path, path.clone())?);
        }
    }

    options.mount(&etc::own_files(folder));
    if let Some(counter) = oom_counter {
        options.mount(&Share {
            source: counter.into(),
            target: OOM_COUNTERS_INSIDE[0].into(),
            writable: false,
        });
    }
    shares.iter().for_each(|share| options.mount(share));
    for link in plan.links_to_make() {
        options.add(["--symlink".as_ref(), link.target.as_os_str(), link.path.as_os_str()]);
    }
    for share in etc::replacements(plan, folder, (USER_ID, USER_ID))? {
        // Several are links, resolv.conf often into /run, and a mount needs the file itself.
        if let Ok(target) = share.target.canonicalize() {
            options.mount(&Share { target, ..share });
        }
    }
    for path in
        read_only.iter().filter(|path| !plan.shares.iter().any(|share| path.starts_with(&share.target)))
    {
        options.add(["--remount-ro".as_ref(), path.as_os_str()]);
    }
    options.add(["--chdir", "/"]);
    Ok(options.0)
}

#[derive(Default)]
struct Options(Vec<OsString>);

impl Options {
    fn add(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.0.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
    }

    fn mount(&mut self, Share { source, target, writable }: &Share) {
        self.add([
            if *writable { "--bind" } else { "--ro-bind" }.as_ref(),
            source.as_os_str(),
            target.as_os_str(),
        ]);
    }
}

/// What must not be seen, and lies within a system folder.
fn private_parts(plan: &Plan, folder: &Folder) -> Result<Vec<PathBuf>, Error> {
    if let Some(path) = plan
        .hidden
        .iter()
        .find(|path| SYSTEM_FOLDERS.iter().any(|folder| Path::new(folder).starts_with(path)))
    {
        return Err(Error::Plan(format!(
            "all of {} cannot be hidden; name what is in it, or use --image",
            path.display()
        )));
    }
    let is_shown =
        |path: &PathBuf| SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder) && path != *folder);
    // Those in use. Looking through all of /usr for the rest would take longer than most runs.
    let sockets = String::from_utf8_lossy(&fs::read("/proc/net/unix")?).into_owned();
    let sockets = sockets.lines().filter_map(|line| Some(PathBuf::from(&line[line.find(" /")? + 1..])));
    let own = ["/etc/egressd".into()].into_iter().chain(std::env::home_dir());
    let ssh = fs::read_dir(SSH_INCLUDES).ok().and_then(|mut files| files.next()).map(|_| SSH_INCLUDES.into());
    let paths = plan.hidden.iter().chain(&plan.policy_files).cloned().chain(own).chain(sockets).chain(ssh);
    let paths = paths.chain(folder.stand_in().map(|_| closed_parents(plan)).unwrap_or_default());
    let mut paths: Vec<_> = paths.filter_map(|path| path.canonicalize().ok()).filter(is_shown).collect();
    paths.sort();
    paths.dedup_by(|path, folder| path.starts_with(folder));
    Ok(paths)
}

/// The folders above a share that the user `nobody` cannot pass through.
fn closed_parents(plan: &Plan) -> Vec<PathBuf> {
    let parents = plan.shares.iter().flat_map(|share| share.target.ancestors().skip(1));
    parents
        .filter(|path| path.metadata().is_ok_and(|found| found.mode() & 1 == 0))
        .map(PathBuf::from)
        .collect()
}
