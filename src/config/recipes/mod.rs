//! Recipes: how `egressd launch` starts an agent. The built-in ones are written as a config's are.

mod flag_keys;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;

pub use flag_keys::{FlagValues, describe_flag_keys};

use super::table::{self, Table};
use super::{Loader, values};
use crate::credential::Subscription;

const BUILT_IN: [&str; 3] = [
    include_str!("../../../allowlists/recipes/aider.toml"),
    include_str!("../../../allowlists/recipes/claude.toml"),
    include_str!("../../../allowlists/recipes/codex.toml"),
];
/// The keys that every recipe starts from.
const DEFAULTS: &str = include_str!("../../../allowlists/recipes/defaults.toml");

/// One `[recipes.NAME]`. It serialises to the keys that it is read from.
#[derive(Clone, Default, Serialize)]
pub struct Recipe {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub command: Vec<String>,
    /// Arguments that follow the command, before the user's own.
    pub args: Vec<String>,
    /// The variables that may hold the agent's key, each as `NAME[@HOST]`. Those that are set become `--secret`s.
    pub keys: Vec<String>,
    /// The login to use if none of the keys is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription: Option<Subscription>,
    /// Variables that send the agent to another server, to which the user's key may then belong.
    pub provider_variables: Vec<String>,
    /// Variables that are passed on if they are set. A name may end in `*`.
    pub pass_env: Vec<String>,
    /// By provider tool, the arguments that turn it off in the agent.
    pub without_provider_tool: BTreeMap<String, Vec<String>>,
    pub keep_home: bool,
    /// The agent's own folder within the home, and the variable by which a user moves it on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_dir: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_dir_variable: Option<String>,
    /// Files and folders of the user's home that are copied into the agent's.
    pub copy: Vec<PathBuf>,
    /// Settings files of the user's home that are merged into the agent's.
    pub settings: BTreeMap<PathBuf, SettingsFile>,
    #[serde(flatten)]
    pub flags: FlagValues,
}

/// What is taken from one settings file, and what is added to it.
#[derive(Clone, Default, Serialize)]
pub struct SettingsFile {
    /// The keys to take, with dots between their levels. None means all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<Vec<String>>,
    /// Keys to leave out, with dots between their levels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drop: Vec<String>,
    /// Values that are set on every launch.
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub set: serde_json::Map<String, Value>,
}

pub struct Recipes {
    pub by_name: BTreeMap<String, Recipe>,
    defaults: Recipe,
}

impl Recipes {
    pub(super) fn built_in(loader: &Loader) -> Self {
        let source = Path::new("built-in recipe");
        let mut defaults = Recipe::default();
        table::with_text(loader, source, DEFAULTS, |file| defaults.apply(file));
        let mut recipes = Self { by_name: BTreeMap::new(), defaults };
        for text in BUILT_IN {
            table::with_text(loader, source, text, |file| {
                if let Some(section) = file.table("recipes") {
                    recipes.add(&section);
                }
            });
        }
        recipes
    }

    pub(super) fn with(mut self, section: &Table) -> Self {
        self.add(section);
        self
    }

    /// A recipe adds to the one that it `extends`, or else to the built-in one of its own name.
    fn add(&mut self, section: &Table) {
        let mut pending: Vec<_> =
            section.named_tables().map(|(name, table)| (name, table.text("extends"), table)).collect();
        while !pending.is_empty() {
            // A base comes before what extends it. In a circle none is ready, and the first is reported.
            let is_pending = |base: &String| pending.iter().any(|(name, ..)| name == base);
            let ready = pending.iter().position(|(name, base, _)| {
                base.as_ref().is_none_or(|base| base == name || !is_pending(base))
            });
            let (name, base, table) = pending.remove(ready.unwrap_or(0));

            let found = self.by_name.get(base.as_deref().unwrap_or(name));
            if let Some(base) = base.as_ref().filter(|_| found.is_none() || ready.is_none()) {
                table.error("extends", format!("there is no recipe {base:?}, or it extends this one"));
            }
            let mut recipe = found.unwrap_or(&self.defaults).clone();
            recipe.apply(&table);
            if recipe.command.is_empty() && base.is_none() {
                table.error("command", "is required, as in [\"my-agent\", \"--yes\"]");
            }
            if !is_recipe_name(name) {
                section.error(name, "a recipe's name has only letters, digits, - and _");
            }
            self.by_name.insert(name.into(), recipe);
        }
    }
}

impl Recipe {
    /// A list adds to the inherited one. Any other value replaces it, and so does `command`.
    fn apply(&mut self, table: &Table) {
        self.description = table.text("description").or(self.description.take());
        if let Some(command) = table.words("command") {
            self.command = command;
        }
        // A recipe that was pasted from `launch --show` repeats the arguments that it inherits.
        let args = table.words("args").unwrap_or_default();
        if args.starts_with(&self.args) {
            self.args.clear();
        }
        self.args.extend(args);

        add_new(&mut self.keys, table.list("keys", parse_key));
        let subscription = table.get("subscription", |name| {
            Subscription::from_str(name, true).map_err(|_| "must be \"claude\" or \"chatgpt\"")
        });
        self.subscription = subscription.or(self.subscription);
        add_new(&mut self.provider_variables, table.list("provider_variables", str::parse));
        add_new(&mut self.pass_env, table.list("pass_env", str::parse));
        if let Some(tools) = table.table("without_provider_tool") {
            for tool in tools.keys() {
                self.without_provider_tool.insert(tool.into(), tools.words(tool).unwrap_or_default());
            }
        }

        self.keep_home = table.get("keep_home", values::parse_bool).unwrap_or(self.keep_home);
        self.config_dir = table.get("config_dir", parse_home_path).or(self.config_dir.take());
        self.config_dir_variable = table.text("config_dir_variable").or(self.config_dir_variable.take());
        add_new(&mut self.copy, table.list("copy", parse_home_path));
        if let Some(files) = table.table("settings") {
            for (name, file) in files.named_tables() {
                match parse_settings_path(name) {
                    Ok(path) => self.settings.entry(path).or_default().apply(&file),
                    Err(fault) => files.error(name, fault),
                }
            }
        }
        self.flags.apply(table);
    }
}

impl SettingsFile {
    fn apply(&mut self, table: &Table) {
        if let Some(keys) = table.list("only", str::parse) {
            add_new(self.only.get_or_insert_default(), Some(keys));
        }
        add_new(&mut self.drop, table.list("drop", str::parse));
        match table.json("set") {
            Some(Value::Object(values)) => self.set.extend(values),
            Some(_) => table.error("set", "must be a table of settings"),
            None => {}
        }
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, items: Option<Vec<T>>) {
    for item in items.into_iter().flatten() {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

/// The name is also that of a folder.
fn is_recipe_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// The error does not repeat the text, which may be a key that was typed in place of its name.
fn parse_key(text: &str) -> Result<String, &'static str> {
    let variable = text.split('@').next().unwrap_or_default();
    let is_name = !variable.is_empty() && variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| text.into()).ok_or("takes the names of variables, and never a value: NAME or NAME@HOST")
}

fn parse_home_path(text: &str) -> Result<PathBuf, &'static str> {
    let path: PathBuf = Path::new(text.strip_prefix("~/").unwrap_or(text))
        .components()
        .filter(|step| *step != Component::CurDir)
        .collect();
    let is_within_home = path.components().all(|step| matches!(step, Component::Normal(_)));
    if is_within_home && path != *"" && path != *"~" {
        Ok(path)
    } else {
        Err("must be a file or folder within the home, such as \".claude/skills\"")
    }
}

fn parse_settings_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = parse_home_path(text)?;
    let has_known_format = path
        .extension()
        .is_some_and(|ending| ["json", "toml", "yaml", "yml"].iter().any(|known| ending == *known));
    has_known_format.then_some(path).ok_or("must end in .json, .toml or .yaml; any other file goes in `copy`")
}
