//! The mounts that show the user's files, and those laid over them to hide some or keep them read-only.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::plan::{INPUTS, KERNEL_FOLDERS, OWN_FOLDERS, SCRATCH, overlap};
use super::{Error, Folder, OWN_FILES, Plan, Share, git};
use crate::os::{self, At, Locked, UntrustedFolder};

#[derive(Default)]
pub struct Mounts {
    /// Each comes after those that it lies within.
    pub list: Vec<Share>,
    /// The targets of those whose loss must end the run.
    pub guards: Vec<PathBuf>,
}

/// From the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    /// A mount point cannot be renamed, so what is protected beneath it cannot be moved aside.
    Pin,
    ReadOnly,
    /// A read-only copy of a git config, without its credentials.
    Scrubbed,
    Mask,
}

pub fn mounts(plan: &Plan, folder: &mut Folder) -> Result<Mounts, Error> {
    let mut mounts = Mounts::default();
    mounts.list.extend(home(plan, folder)?);
    if folder.inputs().exists() {
        mounts.list.push(Share { source: folder.inputs(), target: INPUTS.into(), writable: false });
    }
    let Plan { shares, hidden, .. } = plan;
    for share in shares {
        check(share, plan)?;
    }
    for (index, share) in shares.iter().enumerate() {
        let copy = plan.in_copy(&share.source);
        let covers = covers(share, plan, copy.is_some())?;
        let is_copy = copy.is_some();
        let staged = folder.stage(&Share { source: copy.unwrap_or(share.source.clone()), ..share.clone() });
        mounts.list.push(Share { source: staged.clone(), ..share.clone() });
        let mut outer: Vec<(&Path, Cover)> = Vec::new();
        for (path, &cover) in &covers {
            let target = share.target.join(path);
            let is_moot = |(folder, outer): &(&Path, Cover)| {
                path.starts_with(folder)
                    && (*outer == Cover::Mask || (*outer == Cover::ReadOnly && cover <= Cover::ReadOnly))
            };
            // A share within this one has covers of its own.
            if outer.iter().any(is_moot)
                || shares[index + 1..].iter().any(|inner| target.starts_with(&inner.target))
            {
                continue;
            }
            outer.push((path, cover));
            let on_host = share.source.join(path);
            if plan.runtime.is_gvisor() && !on_host.is_dir() && !on_host.is_file() {
                let fault =
                    "is a socket or a pipe, which gVisor cannot mask; remove it, or --hide its folder";
                return Err(Error::Plan(format!("{} {fault}", on_host.display())));
            }
            let is_vital = cover == Cover::Scrubbed
                || hidden.contains(&on_host)
                || plan.policy_files.iter().any(|file| is_same(file, &on_host));
            // A change to a policy file in a copy would not land even without its cover.
            if is_vital && !is_copy {
                mounts.guards.push(target.clone());
            }
            mounts.list.push(match cover {
                Cover::Mask => mask(folder, &on_host, target)?,
                Cover::Scrubbed => scrubbed(folder, &on_host, target)?,
                _ => Share { source: staged.join(path), target, writable: cover == Cover::Pin },
            });
        }
    }
    add_git_mounts(plan, folder, &mut mounts.list)?;
    Ok(mounts)
}

/// Leaves out those whose place a share of the user's own already has.
fn add_git_mounts(plan: &Plan, folder: &mut Folder, mounts: &mut Vec<Share>) -> Result<(), Error> {
    for share in &plan.git_mounts {
        let is_taken = mounts.iter().any(|mount| mount.target == share.target)
            || plan
                .shares
                .iter()
                .any(|outer| share.target.starts_with(&outer.target) && !share.target.is_dir());
        if is_taken || plan.in_copy(&share.target).is_some() {
            continue;
        }
        if let Ok(within) = share.target.strip_prefix(OWN_FILES) {
            for step in within.ancestors() {
                folder.make_dir(&Path::new("own").join(step).to_string_lossy())?;
            }
        }
        mounts.push(Share { source: folder.stage(share), ..share.clone() });
    }
    Ok(())
}

/// Mounts the home. In one that lasts, `out` is still this run's own, so that `--out` gets nothing of an earlier run's.
fn home(plan: &Plan, folder: &mut Folder) -> Result<Vec<Share>, Error> {
    let scratch = Share { source: folder.scratch(), target: SCRATCH.into(), writable: true };
    let Some(home) = &plan.home else { return Ok(vec![scratch]) };
    let out =
        Share { source: scratch.source.join("out"), target: scratch.target.join("out"), writable: true };
    let lasting = Share { source: home.clone(), ..scratch };
    let mut mounts = vec![Share { source: folder.stage(&lasting), ..lasting }];
    if out.source.exists() {
        UntrustedFolder::new(home.clone()).make_dir("out".as_ref())?;
        mounts.push(out);
    }
    Ok(mounts)
}

/// Second mounts that take the place of links, which nobody can make in a container's read-only root.
pub fn in_place_of_links(plan: &Plan, mounts: &[Share]) -> Vec<Share> {
    let mut copies = Vec::new();
    for link in plan.links_to_make() {
        if !plan.shares.iter().any(|share| share.target == link.target) {
            continue;
        }
        for mount in mounts {
            if let Ok(rest) = mount.target.strip_prefix(&link.target) {
                copies.push(Share { target: link.path.join(rest).components().collect(), ..mount.clone() });
            }
        }
    }
    copies
}

pub fn mask(folder: &Folder, on_host: &Path, target: PathBuf) -> Result<Share, Error> {
    let source = if on_host.is_dir() { folder.make_dir("empty") } else { folder.write("empty-file", "") }?;
    Ok(Share { source, target, writable: false })
}

pub fn scrubbed(folder: &Folder, git_config: &Path, target: PathBuf) -> Result<Share, Error> {
    let text = git::without_credentials(git_config).unwrap_or_default();
    let source = folder.write(&format!("gitconfig-{}", hex::encode(os::random::<8>())), text)?;
    Ok(Share { source, target, writable: false })
}

pub(super) fn check(Share { source, target, writable }: &Share, plan: &Plan) -> Result<(), Error> {
    let refuse = |why: String| Err(Error::Plan(format!("{} cannot be shown: {why}", source.display())));
    if let Some(folder) = plan.hidden.iter().find(|folder| source.starts_with(folder)) {
        return refuse(format!("{} is hidden from every run, or by --hide or --sensitive", folder.display()));
    } else if let Some(folder) = KERNEL_FOLDERS.iter().find(|folder| overlap(source, folder.as_ref())) {
        return refuse(format!("the host's {folder} is never shared"));
    } else if !source.is_dir() && !source.is_file() {
        return refuse("it is neither a folder nor a regular file".into());
    }
    let taken = OWN_FOLDERS.into_iter().find(|own| overlap(target, own.as_ref()));
    if let Some(own) = taken.or(["/tmp", "/var/tmp", "/etc"].into_iter().find(|own| target == *own)) {
        return refuse(format!("the sandbox has its own {own}"));
    } else if plan.shares.iter().filter(|other| other.target == *target).count() > 1 {
        return refuse(format!("{} is given twice", target.display()));
    }
    for file in plan.policy_files.iter().filter(|_| *writable) {
        if let Some(link) = os::links_on_the_way(file).into_iter().find(|link| link.starts_with(source)) {
            let (file, link) = (file.display(), link.display());
            return refuse(format!(
                "the command could change its own policy, as {file} is reached through the link {link}"
            ));
        } else if file.canonicalize().is_ok_and(|file| source.starts_with(file)) {
            return refuse(format!("it would make the policy in {} writable", file.display()));
        }
    }
    Ok(())
}

/// By path within the share. A private copy has no sockets, hidden files or credentials to cover.
fn covers(share: &Share, plan: &Plan, is_copy: bool) -> Result<BTreeMap<PathBuf, Cover>, Error> {
    let hidden = if is_copy { &[] } else { &plan.hidden[..] };
    let mut covers = BTreeMap::new();
    let mut configs_with_credentials = Vec::new();
    os::walk(&share.source, Locked::Skip, |found| {
        if is_copy {
            return Ok(false);
        }
        let on_host = || share.source.join(found.path);
        // Read-only stops neither a connection to a socket nor a write to a pipe.
        if matches!(found.kind, FileType::Socket | FileType::Fifo) {
            covers.insert(found.path.into(), Cover::Mask);
        } else if found.kind.is_file() && found.name.as_encoded_bytes().starts_with(b"config") {
            let path = on_host();
            if git::is_config(&path) && git::without_credentials(&path).is_some() {
                configs_with_credentials.push(path);
            }
        }
        Ok(found.kind.is_dir() && !found.is_too_deep() && !hidden.contains(&on_host()))
    })
    .at("look through", &share.source)?;

    let mut protect = |path: &Path, cover: Cover| {
        let Some(path) =
            path.canonicalize().ok().and_then(|path| Some(path.strip_prefix(&share.source).ok()?.to_owned()))
        else {
            return;
        };
        let pins = path.ancestors().skip(1).filter(|_| share.writable).map(|folder| (folder, Cover::Pin));
        for (path, cover) in pins.chain([(&*path, cover)]).filter(|(path, _)| *path != "") {
            let strongest = covers.entry(path.to_owned()).or_insert(cover);
            *strongest = cover.max(*strongest);
        }
    };
    for path in hidden {
        protect(path, Cover::Mask);
    }
    if share.writable {
        let is_hidden = |path: &PathBuf| {
            plan.hidden.iter().any(|hidden| path.canonicalize().is_ok_and(|path| path.starts_with(hidden)))
        };
        for path in plan.policy_files.iter().filter(|path| !is_hidden(path)) {
            protect(path, Cover::ReadOnly);
        }
    }
    for path in configs_with_credentials {
        protect(&path, Cover::Scrubbed);
    }
    Ok(covers)
}

fn is_same(path: &Path, canonical: &Path) -> bool {
    path.canonicalize().is_ok_and(|path| path == canonical)
}
