//! Turns a recipe into a run: first its keys and presets, and once the policy is known, its command and its home.

use std::env;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::home::{self, Home};
use super::keys::{FoundKeys, check_provider_in, find_keys, variable_of};
use super::{Error, programs};
use crate::config::{Recipe, RunFlags};
use crate::credential::{Offer, Subscription};
use crate::preset::{Preset, Setup};
use crate::sandbox::{Folder, Plan, Runtime, Share};

pub struct Launch {
    name: String,
    recipe: Recipe,
    /// The keys that were found in the user's variables, or saved by the agent's client.
    pub secrets: Vec<Offer>,
    /// False if only a credential of the config can still give the agent a key.
    has_key: bool,
    /// Whether the user has named a server of their own, with `--env`.
    has_own_provider: bool,
    /// The folder that holds this recipe's lasting homes.
    homes: PathBuf,
    keeps_home: bool,
    is_fresh: bool,
}

impl Launch {
    /// Adds to the flags the login that was found, and the preset that it needs.
    pub fn new(
        name: &str,
        recipe: Recipe,
        flags: &mut RunFlags,
        state_dir: &Path,
        is_fresh: bool,
    ) -> Result<Self, Error> {
        let mut secrets = Vec::new();
        let mut has_key = true;
        match find_keys(&recipe, flags)? {
            FoundKeys::InFlags => {}
            FoundKeys::Secrets(found) => secrets = found,
            FoundKeys::Login(subscription) => flags.login = Some(subscription),
            FoundKeys::Nothing => {
                let needs_none = recipe.keys.is_empty() && recipe.subscription.is_none();
                has_key = needs_none || flags.secret.iter().any(|secret| secret.contains('@'));
            }
        }
        flags.shared.policy.preset.extend(flags.login.map(|subscription| match subscription {
            Subscription::Claude => Preset::Anthropic,
            Subscription::Chatgpt => Preset::Chatgpt,
        }));

        // A later run, with the way out open, would find in the home what this one has read.
        let keeps_home = recipe.keep_home && flags.files.sensitive.is_empty();
        let homes = state_dir.join("homes").join(name);
        let has_own_provider =
            flags.env.iter().any(|variable| recipe.provider_variables.contains(&variable.name));

        Ok(Self {
            name: name.into(),
            recipe,
            secrets,
            has_key,
            has_own_provider,
            homes,
            keeps_home,
            is_fresh,
        })
    }

    /// Whether the recipe itself hides this path. A recipe serves many projects, and not each has that file.
    pub fn hides(&self, path: &Path) -> bool {
        self.recipe.flags.list("hide").iter().any(|hidden| path == hidden)
    }

    /// Completes a plan whose command is only the user's own arguments. The home is in use until it is dropped.
    pub fn complete(
        &self,
        plan: &mut Plan,
        setups: &[Setup],
        folder: &Folder,
        warnings: &mut Vec<String>,
    ) -> Result<Home, Error> {
        let only_asks = plan
            .command
            .iter()
            .any(|word| ["--help", "-h", "--version", "-V"].iter().any(|flag| word == flag));
        self.put_command_first(plan, setups, warnings)?;
        let key = self.key_in(plan);
        if key.is_none() && !self.has_key && !only_asks {
            return Err(self.no_key());
        }
        self.pass_variables(plan);

        let home = self.open_home(plan, folder)?;
        let brought = home.import(&self.recipe, key.as_deref(), plan, warnings)?;
        if !self.has_own_provider {
            for settings in &brought.settings {
                check_provider_in(settings, &self.recipe.provider_variables)?;
            }
        }
        protect_originals(brought.originals, plan);
        plan.home = Some(home.path());
        Ok(home)
    }

    fn open_home(&self, plan: &Plan, folder: &Folder) -> Result<Home, Error> {
        let project = plan.workspace_share().map(|share| share.source.clone()).unwrap_or_default();
        if self.keeps_home {
            return Home::open(&self.homes, &project, self.is_fresh);
        }
        if self.is_fresh {
            Home::open(&self.homes, &project, true)?;
        }
        Home::open(&folder.make_dir("homes")?, &project, false)
    }

    fn put_command_first(
        &self,
        plan: &mut Plan,
        setups: &[Setup],
        warnings: &mut Vec<String>,
    ) -> Result<(), Error> {
        let allowed: Vec<_> = setups.iter().flat_map(|setup| &setup.provider_tools).collect();
        let mut words: Vec<_> = self.recipe.command.iter().chain(&self.recipe.args).collect();
        for (tool, arguments) in &self.recipe.without_provider_tool {
            // A vendor's own name for a tool adds a version to the common one.
            if !allowed.iter().any(|name| name.starts_with(tool)) {
                words.extend(arguments);
            }
        }
        plan.command.splice(0..0, words.into_iter().map(Into::into));

        // By its full path, so that nothing in the lasting home can take the agent's place.
        let name = self
            .recipe
            .command
            .first()
            .filter(|name| plan.runtime == Runtime::Bubblewrap && !name.contains('/'));
        if let Some(name) = name {
            let found =
                programs::find(name, plan, warnings).ok_or_else(|| Error::NotInstalled(name.clone()))?;
            plan.command[0] = found.into();
        }
        Ok(())
    }

    /// The first of the recipe's keys that the sandbox has, which is usually a stand-in.
    fn key_in(&self, plan: &Plan) -> Option<String> {
        self.recipe.keys.iter().find_map(|key| {
            let (_, value) = plan.variables.iter().rfind(|(name, _)| name == variable_of(key))?;
            value.to_str().map(String::from)
        })
    }

    fn no_key(&self) -> Error {
        let variables: Vec<_> = self.recipe.keys.iter().map(|key| variable_of(key)).collect();
        let mut fixes = Vec::new();
        fixes
            .extend(self.recipe.subscription.map(|login| format!("log in with `{}`", login.login_command())));
        match &variables[..] {
            [] => {}
            [only] => fixes.push(format!("set {only}")),
            several => fixes.push(format!("set one of {}", several.join(", "))),
        }
        Error::NoKey { recipe: self.name.clone(), fix: fixes.join(", or ") }
    }

    /// They come first, so that `env` and `--env` win.
    fn pass_variables(&self, plan: &mut Plan) {
        let is_wanted = |name: &str| {
            self.recipe.pass_env.iter().any(|pattern| {
                pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
            })
        };
        let texts =
            env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let passed = texts.filter(|(name, value)| is_wanted(name) && !home::is_secret(name, value));
        plan.variables.splice(0..0, passed.map(|(name, value)| (name, value.into())));
    }
}

/// The user's own agent folder may lie within the project, as it does in a repository of dotfiles. The agents' logins
/// are then hidden, and the settings that the agent on the host obeys are read-only.
fn protect_originals(originals: Vec<PathBuf>, plan: &mut Plan) {
    let logins =
        Subscription::value_variants().iter().flat_map(|subscription| subscription.login().secret_files());
    plan.hidden.extend(logins.flat_map(|file| file.canonicalize()));
    for original in originals {
        let is_within =
            |share: &Share| share.writable && original.starts_with(&share.source) && original != share.source;
        if plan.shares.iter().any(is_within) {
            plan.policy_files.push(original);
        }
    }
}
