//! Places the workspace in a sandbox: its path, the links to it, and the folder that the command starts in.

use std::env;
use std::path::{Component, Path, PathBuf};

use crate::os::{self, At, FileError};
use crate::sandbox::{self, Plan, Share, Symlink, WORKSPACE};

/// Shows the folder at its own path, or at `/workspace` if the sandbox needs that path for itself.
/// The plan's other shares and its hidden paths must be known already.
pub fn add(plan: &mut Plan, typed: &Path, writable: bool) -> Result<(), FileError> {
    let source = find(typed)?;
    let target = if sandbox::is_reserved(&source) { PathBuf::from(WORKSPACE) } else { source.clone() };

    let mut other_names = vec![PathBuf::from(WORKSPACE)];
    other_names.extend(paths_through_links(typed, &source));
    other_names.sort();
    other_names.dedup();
    other_names.retain(|path| *path != target);
    plan.links.extend(other_names.into_iter().map(|path| Symlink { path, target: target.clone() }));

    // A mount that was named through one of those links is reached through it inside too.
    for share in &mut plan.shares {
        let is_beneath_a_link =
            plan.links.iter().any(|link| link.path != *WORKSPACE && share.target.starts_with(&link.path));
        if is_beneath_a_link || share.target.starts_with(&target) {
            share.target = share.source.clone();
        }
    }
    let is_mounted_writable = plan.shares.iter().any(|share| share.target == target && share.writable);
    plan.shares.retain(|share| share.target != target || share.source != source);

    plan.start_in = Some(match current_subfolder(&source, &plan.hidden) {
        Some(subfolder) => target.join(subfolder).components().collect(),
        None => target.clone(),
    });
    plan.shares.push(Share { source, target: target.clone(), writable: writable || is_mounted_writable });
    plan.workspace = Some(target);
    Ok(())
}

/// Returns the workspace's canonical path on the host.
pub fn find(typed: &Path) -> Result<PathBuf, FileError> {
    // By way of ".", so that a file is refused.
    typed.join(".").canonicalize().at("find the workspace", typed)
}

/// Returns the host's folder that the command starts in, or else the current one.
pub fn start_on_host(plan: &Plan) -> PathBuf {
    let within =
        |share: &Share| Some(share.source.join(plan.start_in.as_ref()?.strip_prefix(&share.target).ok()?));
    plan.workspace_share().and_then(within).unwrap_or(".".into())
}

/// The paths by which the user and the user's shell know the workspace. A virtualenv may have them written in it.
fn paths_through_links(typed: &Path, source: &Path) -> Vec<PathBuf> {
    let shell_folder = PathBuf::from(env::var_os("PWD").unwrap_or_default());
    let typed = os::absolute(typed);
    let candidates = shell_folder.ancestors().chain([typed.as_path()]);
    candidates
        .filter(|path| path.is_absolute() && !path.components().any(|step| step == Component::ParentDir))
        .filter(|path| path.canonicalize().is_ok_and(|found| found == source))
        .map(|path| path.components().collect())
        .collect()
}

/// The current folder relative to the workspace, if the sandbox can see it.
fn current_subfolder(source: &Path, hidden: &[PathBuf]) -> Option<PathBuf> {
    let current = env::current_dir().ok()?;
    if hidden.iter().any(|path| current.starts_with(path)) {
        return None;
    }
    Some(current.strip_prefix(source).ok()?.into())
}
