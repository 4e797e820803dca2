//! Cases in the state folder: `reviews/AGENT/ID.json`, each with its preview beside it, and all under one lock.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Case;
use super::desk::{Change, Decision};
use crate::os::{self, At, FileError};
use crate::store::Unkept;

pub struct Files(PathBuf);

impl Files {
    pub fn new(state: &Path) -> Self {
        Self(state.join("reviews"))
    }

    pub fn folders(&self) -> Result<Vec<String>, FileError> {
        match self.0.read_dir().at("read", &self.0) {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            folders => Ok(folders?.flatten().flat_map(|folder| folder.file_name().into_string()).collect()),
        }
    }

    /// A case that cannot be read approves nothing.
    pub fn edit<T>(&self, folder: &str, decide: impl FnOnce(Vec<Case>) -> Decision<T>) -> Result<T, Unkept> {
        let _lock = os::lock_dir(&self.0)?;
        let paths = self.0.join(folder).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let cases = paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
            .filter_map(|path| serde_json::from_slice(&fs::read(&path).ok()?).ok());
        let (result, changes) = decide(cases.collect())?;
        changes.into_iter().try_for_each(|change| self.apply(folder, change))?;
        Ok(result)
    }

    pub fn preview(&self, folder: &str, id: &str) -> Result<String, FileError> {
        let path = self.path(folder, id, "txt");
        fs::read_to_string(&path).at("read", &path)
    }

    pub fn stamp(&self, folder: &str, id: &str) -> Option<u64> {
        self.path(folder, id, "json").metadata().ok().map(|file| file.ino())
    }

    fn apply(&self, folder: &str, change: Change) -> Result<(), FileError> {
        match change {
            Change::Add(case, preview) => {
                os::create_private_dir(&self.0.join(folder))?;
                os::replace_file(&self.path(folder, &case.id, "txt"), preview.as_bytes(), 0o600)?;
                self.apply(folder, Change::Replace(case))
            }
            Change::Replace(case) => {
                let json = serde_json::json!(case).to_string();
                os::replace_file(&self.path(folder, &case.id, "json"), json.as_bytes(), 0o600)
            }
            Change::Remove(id) => {
                let path = self.path(folder, &id, "json");
                fs::remove_file(&path).at("remove", &path)?;
                let _ = fs::remove_file(path.with_extension("txt"))
                    .and_then(|()| fs::remove_dir(self.0.join(folder)));
                Ok(())
            }
        }
    }

    fn path(&self, folder: &str, id: &str, extension: &str) -> PathBuf {
        self.0.join(format!("{folder}/{id}.{extension}"))
    }
}
