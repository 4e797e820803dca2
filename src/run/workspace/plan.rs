//! Works out which of a run's folders need a private copy, and the rules for each.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rustix::fs::Access as Permission;

use super::git::is_git_dir;
use super::guard::resolve;
use super::hiding::Secrets;
use super::patterns::{Case, Patterns, is_glob, literal};
use super::scan::is_git;
use super::tree::Tree;
use super::{Access, Error, Notices, RunId, Spec};
use crate::os::{self, At, Locked};
use crate::sandbox::{Plan, Share, WORKSPACE};

/// What the user asked for.
pub struct Options {
    /// The paths and globs of `--hide`, as they were typed, like `show`.
    pub hide: Vec<PathBuf>,
    pub show: Vec<PathBuf>,
    /// More lines for the list of files that are held back.
    pub hold: Vec<String>,
    /// The user's own file of such lines. It need not exist.
    pub hold_file: Option<PathBuf>,
    /// The file that egressd itself writes the run's record to.
    pub record_file: Option<PathBuf>,
    /// The canonical paths of the writable mounts that are shown as they are.
    pub direct: Vec<PathBuf>,
    pub is_review: bool,
    pub max_growth: u64,
}

impl Options {
    /// The canonical paths that `--hide` names outright, and that exist.
    pub fn existing_hidden_paths(&self, workspace: Option<&Path>) -> Vec<PathBuf> {
        Named::new(&self.hide, workspace).paths.into_iter().filter(|path| path.exists()).collect()
    }
}

/// The words of `--hide` or `--show`, sorted by kind.
#[derive(Default)]
struct Named {
    /// Absolute, with their links resolved. They need not exist.
    paths: Vec<PathBuf>,
    globs: Vec<PathBuf>,
}

/// Also adds to the plan what is to be hidden in the folders that get no copy.
pub(super) fn specs(
    plan: &mut Plan,
    options: &Options,
    run: &RunId,
    notices: &mut Notices,
) -> Result<Vec<Spec>, Error> {
    let workspace = plan.workspace_share().map(|share| share.source.clone());
    let hide = Named::new(&options.hide, workspace.as_deref());
    let show = Named::new(&options.show, workspace.as_deref());
    let is_missing =
        |typed: &&PathBuf| !meanings(typed, workspace.as_deref()).iter().any(|path| path.exists());
    notices.unmatched = options.hide.iter().filter(is_missing).cloned().collect();

    let roots = roots(plan, options, &show)?;
    let is_copied = |path: &Path| roots.iter().any(|root| path.starts_with(root));
    // A repository's own folder is shown by `git`, and not as part of the copy.
    plan.shares.retain(|share| {
        let mut within = roots.iter().filter_map(|root| share.source.strip_prefix(root).ok());
        !within.any(|path| path.iter().any(is_git))
    });
    for share in plan.shares.iter().filter(|share| !hide.globs.is_empty() && !is_copied(&share.source)) {
        let globs = patterns("--hide", &hide.globs_in(&share.source))?;
        let found = find(&share.source, |path, is_folder| globs.lists(path, is_folder))?;
        notices.unmatched.retain(|pattern| !matches_any(pattern, &found));
        plan.hidden.extend(found.iter().map(|path| resolve(&share.source.join(path))));
    }

    let mut hold = options.hold.clone();
    if let Some(file) = options.hold_file.as_ref().filter(|file| !roots.is_empty() && file.exists()) {
        hold.extend(os::read_text(file)?.lines().map(|line| line.trim().to_owned()));
    }
    patterns("--hold", &hold)?;
    let mut specs = Vec::new();
    for root in &roots {
        let within = |path: &PathBuf| Some(path.strip_prefix(root).ok()?.to_owned());
        let share_access =
            |share: &Share| Some(Access { path: within(&share.source)?, is_writable: share.writable });
        let policy = plan
            .policy_files
            .iter()
            .chain(&options.hold_file)
            .chain(&options.record_file)
            .filter_map(|file| within(&resolve(&os::absolute(file))));
        let policy_access = policy.map(|path| Access { path, is_writable: false });
        let spec = Spec {
            run: run.id.into(),
            state: os::absolute(run.state),
            root: root.clone(),
            is_git_dir: is_git_dir(root),
            shows_enclosing_repository: Some(root) == workspace.as_ref()
                && Some(root) == plan.workspace.as_ref(),
            access: plan.shares.iter().filter_map(share_access).chain(policy_access).collect(),
            hide_paths: plan.hidden.iter().chain(&hide.paths).filter_map(within).collect(),
            direct_paths: options.direct.iter().filter_map(within).collect(),
            hide_globs: hide.globs_in(root),
            show: show.patterns_in(root),
            hold: hold.clone(),
            is_review: options.is_review,
            max_growth: options.max_growth,
            boot: os::boot_id(),
            untrusted: plan.untrusted_folders(),
        };
        patterns("--hide", &spec.hide_globs)?;
        patterns("--show", &spec.show)?;
        specs.push(spec);
    }
    Ok(specs)
}

/// Whether a glob of `--hide` matches one of these relative paths.
pub(super) fn matches_any(glob: &Path, paths: &BTreeSet<PathBuf>) -> bool {
    let patterns = Patterns::new([&*glob.to_string_lossy()], Case::Sensitive);
    patterns.is_ok_and(|patterns| paths.iter().any(|path| patterns.covers(path, true)))
}

/// Returns the outermost folders that are writable, and a read-only workspace if it has something to hide.
fn roots(plan: &Plan, options: &Options, show: &Named) -> Result<Vec<PathBuf>, Error> {
    let mut roots = BTreeSet::new();
    for share in &plan.shares {
        let Share { source, writable, .. } = share;
        let is_direct = options.direct.contains(source);
        if *writable && !is_direct && source.ancestors().skip(1).any(is_git_dir) && !is_git_dir(source) {
            return Err(Error::WithinGit(source.clone()));
        } else if *writable && options.is_review && (is_direct || !source.is_dir()) {
            return Err(Error::Unreviewable(source.clone()));
        } else if is_direct || !source.is_dir() || !plan.may_show(share) {
            continue;
        } else if *writable && rustix::fs::access(source, Permission::WRITE_OK).is_err() {
            return Err(Error::NotWritable(source.clone()));
        }
        let is_workspace = plan.workspace_share() == Some(share);
        if *writable || (is_workspace && (!options.hide.is_empty() || has_secrets(source, plan, show)?)) {
            roots.insert(source.clone());
        }
    }
    let mut roots: Vec<_> = roots.into_iter().collect();
    roots.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(roots)
}

fn has_secrets(root: &Path, plan: &Plan, show: &Named) -> Result<bool, Error> {
    let secrets =
        Secrets::new(&show.patterns_in(root)).map_err(|cause| Error::Pattern { flag: "--show", cause })?;
    let tree = Tree::of_host(root).at("open", root)?;
    let found = find(root, |path, is_folder| !is_folder && secrets.is_secret(&tree, path))?;
    Ok(found.iter().any(|path| !plan.hidden.iter().any(|hidden| root.join(path).starts_with(hidden))))
}

/// Returns the outermost paths beneath `root` that pass the test, which is also told whether each is a folder.
fn find(root: &Path, test: impl Fn(&Path, bool) -> bool) -> Result<BTreeSet<PathBuf>, Error> {
    let mut matches = BTreeSet::new();
    os::walk(root, Locked::Skip, |found| {
        if test(found.path, found.kind.is_dir()) {
            matches.insert(found.path.to_owned());
            return Ok(false);
        }
        Ok(!found.is_too_deep() && !is_git(found.name))
    })
    .at("look through", root)?;
    Ok(matches)
}

fn patterns(flag: &'static str, lines: &[String]) -> Result<Patterns, Error> {
    Patterns::new(lines.iter().map(String::as_str), Case::Sensitive)
        .map_err(|cause| Error::Pattern { flag, cause })
}

/// A person may mean a path from here, from the workspace, or as the sandbox sees it.
fn meanings(typed: &Path, workspace: Option<&Path>) -> Vec<PathBuf> {
    let in_workspace =
        workspace.map(|workspace| workspace.join(typed.strip_prefix(WORKSPACE).unwrap_or(typed)));
    in_workspace.into_iter().chain([os::absolute(typed)]).map(|path| resolve(&path)).collect()
}

impl Named {
    fn new(words: &[PathBuf], workspace: Option<&Path>) -> Self {
        let mut named = Self::default();
        for typed in words {
            let meanings = meanings(typed, workspace);
            if !is_glob(typed) || meanings.iter().any(|path| path.exists()) {
                named.paths.extend(meanings);
            } else if typed.components().count() == 1 {
                named.globs.push(typed.clone());
            } else {
                named.globs.extend(meanings);
            }
        }
        named
    }

    /// A glob with no slash matches at any depth in every folder. The others are absolute.
    fn globs_in(&self, root: &Path) -> Vec<String> {
        let in_root = |glob: &PathBuf| match glob.strip_prefix(root) {
            Ok(within) => Some(format!("/{}", within.display())),
            Err(_) => glob.is_relative().then(|| glob.display().to_string()),
        };
        self.globs.iter().filter_map(in_root).collect()
    }

    fn patterns_in(&self, root: &Path) -> Vec<String> {
        let paths = self.paths.iter().filter_map(|path| path.strip_prefix(root).ok());
        let pattern = |path: &Path| if path == "" { "*".into() } else { literal(path) };
        paths.map(pattern).chain(self.globs_in(root)).collect()
    }
}
