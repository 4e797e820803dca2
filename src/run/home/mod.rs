//! An agent's home for one project, which lasts from one launch to the next.
//!
//! ```text
//! homes/RECIPE/PROJECT-HASH/home/           the agent's, and so never trusted
//!                           imported.json   what was last brought in from the user's home
//!                           in-use          locked by each launch that has the home
//! ```

mod copy;
mod formats;
mod secrets;
mod settings;
mod source;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(super) use secrets::is_secret;

use super::Error;
use super::untrusted::Untrusted;
use crate::config::Recipe;
use crate::os::{self, At, FileError, UntrustedFolder};
use crate::sandbox::Plan;
use source::UserHome;

const MAX_NAME: usize = 40;
const HASH_DIGITS: usize = 16;

pub struct Home {
    root: PathBuf,
    project: PathBuf,
    _in_use: File,
}

/// What one launch has brought in.
#[derive(Default)]
pub(super) struct Brought {
    /// The user's settings, a value for each file.
    pub settings: Vec<serde_json::Value>,
    /// The canonical paths of the user's own files and folders.
    pub originals: Vec<PathBuf>,
}

/// What the user's files were at the last launch. Only a change to them overwrites what the agent has made of its own.
#[derive(Default, Serialize, Deserialize)]
struct Imported {
    v: u32,
    /// The project's path, for a person who looks through the homes.
    project: String,
    files: BTreeMap<PathBuf, copy::Stamp>,
    settings: BTreeMap<PathBuf, serde_json::Value>,
}

impl Imported {
    const VERSION: u32 = 1;
}

impl Home {
    /// Opens the project's home among those of one recipe. `is_fresh` empties it first.
    pub(super) fn open(homes: &Path, project: &Path, is_fresh: bool) -> Result<Self, Error> {
        let root = homes.join(folder_name(project));
        let _setting_up = os::lock_dir(&root)?;
        let root = root.canonicalize().at("find", &root)?;
        let lock_path = root.join("in-use");
        let in_use = File::create(&lock_path).at("create", &lock_path)?;
        let home = root.join("home");

        if is_fresh {
            in_use.try_lock().map_err(|_| Error::HomeInUse(root.display().to_string()))?;
            os::remove_tree(&home).at("remove", &home)?;
        }
        in_use.lock_shared().at("lock", &lock_path)?;
        if !home.exists() {
            let _ = fs::remove_file(root.join("imported.json"));
            os::create_private_dir(&home)?;
        }
        // The agent owns the folder, and may have locked itself out.
        os::set_mode(&home, 0o700).at("open", &home)?;
        Ok(Self { root, project: project.into(), _in_use: in_use })
    }

    pub(super) fn path(&self) -> PathBuf {
        self.root.join("home")
    }

    /// Brings in the user's files and settings, with a warning for each that had to be left out.
    pub(super) fn import(
        &self,
        recipe: &Recipe,
        key: Option<&str>,
        plan: &Plan,
        warnings: &mut Vec<String>,
    ) -> Result<Brought, FileError> {
        let _importing = os::lock_dir(&self.root)?;
        let manifest = self.root.join("imported.json");
        // Without it, everything is brought in again.
        let before: Imported =
            fs::read(&manifest).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let user = UserHome::new(recipe, Untrusted::of(plan), plan.hidden.clone());
        let home = UntrustedFolder::new(self.path());
        let project = self.project.display().to_string();

        let mut settings = before.settings;
        let mut to_copy: Vec<_> = recipe.copy.iter().flat_map(|pattern| user.expand(pattern)).collect();
        let mut brought = Brought::default();
        for (pattern, rules) in &recipe.settings {
            for path in user.expand(pattern) {
                let imported = settings.entry(path.clone()).or_default();
                settings::Import { path: &path, rules, key, project: &project, user: &user, home: &home }
                    .update(imported, warnings);
                to_copy.extend(user.files_named_in(imported));
                brought.settings.push(imported.clone());
                brought.originals.extend(user.locate(&path).canonicalize());
            }
        }
        let files = copy::update(&to_copy, &user, &home, &before.files, warnings);
        brought.originals.extend(to_copy.iter().flat_map(|path| user.locate(path).canonicalize()));

        let imported = Imported { v: Imported::VERSION, project, files, settings };
        let json = serde_json::to_vec(&imported).map_err(|fault| FileError::invalid(&manifest, fault))?;
        os::swap_file(&manifest, &json)?;
        Ok(brought)
    }
}

/// The project's name for a person, and the hash of its path to tell two of that name apart.
fn folder_name(project: &Path) -> String {
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let plain: String =
        name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(MAX_NAME).collect();
    format!("{plain}-{}", &os::sha256(project.as_os_str().as_encoded_bytes())[..HASH_DIGITS])
}
