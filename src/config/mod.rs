//! Finds and reads egressd.toml and the allowlists, and points at everything that is wrong with them.

mod alerts;
mod allowlist;
mod broker;
mod credentials;
mod dates;
pub mod denylist;
mod flags;
mod folder;
mod git_push;
mod payloads;
mod preset_index;
mod presets;
mod problem;
mod profiles;
mod recipes;
mod run_flags;
mod schema;
mod server_checks;
mod servers;
mod settings;
mod sinks;
mod stamps;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod tools;
mod upstream;
mod values;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};

pub use dates::{InvalidDate, parse_date};
pub use flags::{Flags, ListenFlags, PlaceFlags, SharedFlags, UpstreamFlags};
pub use git_push::{GitPush, parse_git_push};
pub use payloads::parse_fingerprint;
pub use preset_index::PresetIndex;
pub use presets::Presets;
pub use problem::{Place, Problem, Problems};
pub use recipes::{Recipe, Recipes, SettingsFile};
pub use run_flags::{LimitFlags, RunFlags, Variable};
pub use schema::{FileKind, schema};
pub use settings::{Settings, hold_file};
pub use stamps::Stamps;
pub use values::{
    TypedHost, parse_count, parse_duration, parse_host, parse_logged_host, parse_method, parse_moment,
    parse_port, parse_size, parse_until,
};

use crate::credential::Credential;
use crate::policy::Policy;
use crate::scan::Catalog;
use crate::{alert, os};

pub struct Config {
    pub settings: Settings,
    pub policy: Policy,
    pub credentials: Vec<Credential>,
    /// The operator's patterns and canaries.
    pub catalog: Catalog,
    pub alerts: alert::Settings,
    pub presets: Presets,
    pub warnings: Vec<Problem>,
}

impl Config {
    /// Also returns what to watch for a change, which matters most when loading has failed.
    pub fn load(flags: &Flags) -> (Result<Self, Problems>, Stamps) {
        let loader = Loader::new();
        let (settings, mut profiles) = settings::read(&loader, flags);
        settings::check_files(&loader, &settings);
        let credentials = profiles.credentials.values().flatten().cloned().collect();
        let (catalog, alerts) = (std::mem::take(&mut profiles.catalog), profiles.alerts.clone());
        let (policy, presets) = profiles::build(&loader, flags, &settings, profiles);
        let config = Problems::sort_out(loader.problems.take()).map(|warnings| Self {
            settings,
            policy,
            credentials,
            catalog,
            alerts,
            presets,
            warnings,
        });
        (config, loader.stamps.take())
    }
}

impl Settings {
    /// Reads no allowlist, for commands that only need to know where things are.
    pub fn load(flags: &Flags) -> Result<Self, Problems> {
        let loader = Loader::new();
        let (settings, _) = settings::read(&loader, flags);
        Problems::sort_out(loader.problems.take()).map(|_| settings)
    }
}

impl Recipes {
    /// Reads the built-in recipes and the config's, and no allowlist.
    pub fn load(flags: &Flags) -> Result<Self, Problems> {
        let loader = Loader::new();
        let (_, plans) = settings::read(&loader, flags);
        let recipes = plans.recipes.unwrap_or_else(|| Self::built_in(&loader));
        Problems::sort_out(loader.problems.take()).map(|_| recipes)
    }
}

/// What one load has read and found so far.
struct Loader {
    problems: RefCell<Vec<Problem>>,
    stamps: RefCell<Stamps>,
    digest: RefCell<Context>,
    /// Where the config names the files that are looked at only after it has been read.
    named_at: RefCell<HashMap<PathBuf, Place>>,
}

impl Loader {
    fn new() -> Self {
        Self {
            problems: RefCell::default(),
            stamps: RefCell::default(),
            named_at: RefCell::default(),
            digest: Context::new(&SHA256).into(),
        }
    }

    fn report(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    fn read(&self, path: &Path) -> Result<String, os::FileError> {
        self.stamps.borrow_mut().add(path);
        os::read_text(path).inspect(|text| self.hash(text))
    }

    fn hash(&self, text: &str) {
        let mut digest = self.digest.borrow_mut();
        digest.update(&text.len().to_le_bytes());
        digest.update(text.as_bytes());
    }

    fn policy_hash(&self) -> String {
        hex::encode(&self.digest.borrow().clone().finish().as_ref()[..8])
    }
}
