//! Which files around a program belong to it.

use std::path::{Path, PathBuf};

use crate::run::project::{holds_home, user_home};
use crate::sandbox::Symlink;

/// The folders of an installation that hold code and data. Its root and its `etc` may hold a login, as `~/.cargo` does.
const PARTS: [&str; 7] = ["bin", "include", "lib", "lib64", "libexec", "sbin", "share"];
/// A Homebrew package links against others, which it finds through these.
const HOMEBREW_PARTS: [&str; 3] = ["Cellar", "lib", "opt"];
/// Files that mark the root of an installation which is needed whole: Go's, and a JDK's.
const MARKERS: [&str; 2] = ["go.env", "release"];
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
    } else if let Some(packages) = outermost("node_modules") {
        installation.mounts.push(packages.into());
    } else if let Some(prefix) = prefix_of(file) {
        let manifest = format!("{}-package.json", file.file_name().unwrap_or_default().display());
        if MARKERS.into_iter().chain([&*manifest]).any(|marker| prefix.join(marker).is_file()) {
            installation.mounts.push(prefix.into());
        } else {
            installation.add_parts(prefix, &PARTS);
        }
    }
    installation
}

/// The folder above the program's `bin`. The home and `~/.local` are shared by many programs, and hold the user's data.
fn prefix_of(file: &Path) -> Option<&Path> {
    let folder = file
        .parent()
        .filter(|folder| ["bin", "sbin", "libexec"].iter().any(|name| folder.ends_with(name)))?;
    let is_shared =
        |prefix: &Path| holds_home(prefix) || user_home().is_some_and(|home| home.join(".local") == prefix);
    folder.parent().filter(|prefix| !is_shared(prefix))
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
