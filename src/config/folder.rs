//! Finds the allowlists in a folder, and the files there whose denials would be overlooked.

use std::path::{Path, PathBuf};

use crate::os::{self, At, FileError};

/// A larger file is a list of hosts rather than a misnamed allowlist, and is not searched.
const MAX_SEARCHED_SIZE: u64 = 1 << 20;

pub struct Folder {
    /// The `*.toml` files at the top level, in the order of their names.
    pub allowlists: Vec<PathBuf>,
    /// Files with `[[deny]]` entries that are not read, because they have another ending or lie in a subfolder.
    pub overlooked: Vec<PathBuf>,
}

impl Folder {
    pub fn list(path: &Path) -> Result<Self, FileError> {
        let (allowlists, others): (Vec<_>, Vec<_>) =
            visible_paths(path)?.into_iter().partition(|path| has_extension(path, "toml"));
        let mut overlooked = Vec::new();
        for other in others {
            if other.is_dir() {
                overlooked.extend(visible_paths(&other).unwrap_or_default());
            } else if !allowlists.iter().any(|allowlist| is_backup_of(&other, allowlist)) {
                overlooked.push(other);
            }
        }
        overlooked.retain(|path| !has_extension(path, "md") && has_denials(path));
        Ok(Self { allowlists, overlooked })
    }
}

fn visible_paths(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>).at("read", folder)?;
    let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Editors and package managers add to a file's name, as in `deny.toml~` and `deny.toml.dpkg-old`.
fn is_backup_of(path: &Path, original: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(original.as_os_str().as_encoded_bytes())
}

fn has_denials(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SEARCHED_SIZE)
        && os::read_text(path).is_ok_and(|text| text.lines().any(|line| line.trim().starts_with("[[deny]]")))
}
