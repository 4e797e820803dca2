//! The user's own home, as the source of an agent's settings.

use std::env;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::config::Recipe;
use crate::os::{self, FileError};
use crate::run::untrusted::Untrusted;
use crate::sandbox::SCRATCH;

/// The endings of the files that are brought in because a setting names them.
const NAMED_FILES: [&str; 7] = ["js", "md", "mjs", "py", "sh", "ts", "txt"];

pub struct UserHome {
    home: PathBuf,
    config_dir: Option<ConfigDir>,
    untrusted: Untrusted,
    hidden: Vec<PathBuf>,
}

/// The agent's own folder, such as `.claude`.
struct ConfigDir {
    within_home: PathBuf,
    on_host: PathBuf,
}

impl UserHome {
    /// Nothing beneath a `hidden` path is brought in.
    pub fn new(recipe: &Recipe, untrusted: Untrusted, hidden: Vec<PathBuf>) -> Self {
        let home = env::home_dir().unwrap_or_default();
        let moved =
            recipe.config_dir_variable.as_ref().and_then(env::var_os).filter(|folder| !folder.is_empty());
        let config_dir = recipe.config_dir.clone().map(|within_home| {
            let on_host =
                moved.map_or_else(|| home.join(&within_home), |folder| os::absolute(folder.as_ref()));
            ConfigDir { within_home, on_host }
        });
        Self { home, config_dir, untrusted, hidden }
    }

    /// Where the user has the file that the agent's home has at this path.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let Some(ConfigDir { within_home, on_host }) = &self.config_dir else { return self.home.join(path) };
        if let Ok(rest) = path.strip_prefix(within_home) {
            return on_host.join(rest).components().collect();
        }
        // A file beside the folder, such as `.claude.json`, is inside it once the folder has been moved.
        let is_moved = *on_host != self.home.join(within_home);
        Some(on_host.join(path))
            .filter(|moved| is_moved && moved.exists())
            .unwrap_or_else(|| self.home.join(path))
    }

    /// The paths within the home that a recipe's path stands for. Its last name may begin with `*`.
    pub fn expand(&self, pattern: &Path) -> Vec<PathBuf> {
        let name = pattern.file_name().unwrap_or_default().to_string_lossy();
        let Some((ending, folder)) = name.strip_prefix('*').zip(pattern.parent()) else {
            return vec![pattern.into()];
        };
        let entries = self.locate(folder).read_dir().into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| name.ends_with(ending)).map(|name| folder.join(name)).collect()
    }

    /// The scripts and instructions in the agent's folder that these settings name, as a hook or a status line does.
    pub fn files_named_in(&self, settings: &Value) -> Vec<PathBuf> {
        let Some(ConfigDir { within_home, .. }) = &self.config_dir else { return Vec::new() };
        let text = settings.to_string();
        // A path right after "(" is that of a permission rule, which may well be there to keep the file from the agent.
        let words = text.split(|c: char| c.is_whitespace() || "\"'\\;=".contains(c));
        let paths = words.filter_map(|word| {
            ["~/", "$HOME/", "${HOME}/", "/scratch/"].iter().find_map(|home| word.strip_prefix(home))
        });
        let is_wanted = |path: &&Path| {
            path.starts_with(within_home)
                && !path.components().any(|step| step == Component::ParentDir)
                && path.extension().is_some_and(|ending| NAMED_FILES.iter().any(|wanted| ending == *wanted))
        };
        paths.map(Path::new).filter(is_wanted).map(PathBuf::from).collect()
    }

    /// Follows the user's own links, but none that a run could have made. Returns None if there is nothing to read.
    pub fn resolve(&self, path: &Path) -> Result<Option<PathBuf>, FileError> {
        let Ok(target) = path.canonicalize() else { return Ok(None) };
        if let Some(link) = self.untrusted.escaping_link(path) {
            let link = if link == path { "it".into() } else { link.display().to_string() };
            let fault = format!(
                "{link} is a link out of a project, which a run could have made; put a copy in its place"
            );
            return Err(FileError::invalid(path, fault));
        }
        Ok(Some(target).filter(|target| !self.is_hidden(target)))
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// Rewrites each mention of the agent's folder on the host to where the sandbox has it.
    pub fn as_seen_inside(&self, text: &str) -> String {
        let Some(ConfigDir { within_home, on_host }) = &self.config_dir else { return text.into() };
        text.replace(&format!("{}/", on_host.display()), &format!("{SCRATCH}/{}/", within_home.display()))
    }
}
