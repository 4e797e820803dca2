//! Which files around a program belong to it.

use std::env;
use std::path::{Path, PathBuf};

use super::python;
use crate::run::project::holds_home;
use crate::sandbox::Symlink;

/// The folders of an installation that hold code and data. Its root and its `etc` may hold a login, as `~/.cargo` does.
const PARTS: [&str; 7] = ["bin", "include", "lib", "lib64", "libexec", "sbin", "share"];
/// A Homebrew package links against others, which it finds through these.
const HOMEBREW_PARTS: [&str; 3] = ["Cellar", "lib", "opt"];
/// Pairs of paths that together mark the root of an installation which is needed whole: Go's, and a JDK's.
const MARKERS: [[&str; 2]; 2] = [["go.env", "pkg/tool"], ["release", "lib/modules"]];
const NIX_STORE: &str = "/nix/store";

#[derive(Default)]
pub struct Installation {
    pub mounts: Vec<PathBuf>,
    pub links: Vec<Symlink>,
}

/// `file` is canonical. If nothing shows that it is part of something larger, it is shown alone.
pub fn of(file: &Path) -> Installation {
    let mut installation = Installation { mounts: vec![file.into()], links: Vec::new() };
    let outermost = |name: &str| file.ancestors().filter(|folder| folder.ends_with(name)).last();

    if file.starts_with(NIX_STORE) {
        installation.mounts.push(NIX_STORE.into());
    } else if let Some(prefix) = outermost("Cellar").and_then(Path::parent) {
        installation.add_parts(prefix, &HOMEBREW_PARTS);
    } else if let Some(packages) = outermost(".pnpm").or_else(|| outermost("node_modules")) {
        installation.mounts.push(packages.into());
    } else if let Some(prefix) = prefix_of(file) {
        let manifest = format!("{}-package.json", file.file_name().unwrap_or_default().display());
        let has_markers = MARKERS.iter().any(|pair| pair.iter().all(|marker| prefix.join(marker).exists()));
        if has_markers || prefix.join(manifest).is_file() {
            installation.mounts.push(prefix.into());
        } else if ["lib", "lib64", "libexec"].iter().any(|part| prefix.join(part).is_dir()) {
            installation.add_parts(prefix, &PARTS);
        }
    } else if python::is_interpreter(file) {
        installation.mounts.extend(file.ancestors().nth(2).into_iter().flat_map(python::libraries));
    }
    installation
}

/// The folder above the program's `bin`, unless that is where the user keeps programs and data of every kind.
fn prefix_of(file: &Path) -> Option<&Path> {
    let folder = file
        .parent()
        .filter(|folder| ["bin", "sbin", "libexec"].iter().any(|name| folder.ends_with(name)))?;
    let prefix = folder.parent().filter(|prefix| !holds_home(prefix))?;

    // Any of these may be a link to another disk, or into a repository of dotfiles.
    let home = env::home_dir().unwrap_or_default();
    let usual = ["bin", ".local/bin", ".local/share"].map(|name| home.join(name));
    let mut shared = usual
        .into_iter()
        .chain(env::var_os("XDG_DATA_HOME").map(PathBuf::from))
        .flat_map(|path| path.canonicalize());
    (!shared.any(|path| path.starts_with(prefix))).then_some(prefix)
}

impl Installation {
    /// A part that is a link stays a link, and what it leads to is not shown for its sake.
    fn add_parts(&mut self, prefix: &Path, parts: &[&str]) {
        for path in parts.iter().map(|part| prefix.join(part)) {
            match path.read_link() {
                Ok(target) => self.links.push(Symlink { path, target }),
                Err(_) if path.is_dir() => self.mounts.push(path),
                Err(_) => {}
            }
        }
    }
}
