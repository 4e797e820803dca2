//! A recipe's keys for the flags of `run`. They are made from the flags' own definition, so none can be missing.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::LazyLock;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Args, Command};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::add_new;
use crate::config::table::Table;
use crate::config::{RunFlags, values};
use crate::os;

/// The rest of the config has these keys in the plural, so people type that here too.
const PLURALS: [(&str, &str); 4] = [
    ("allow_finding", "allow_findings"),
    ("allowlist", "allowlists"),
    ("preset", "presets"),
    ("provider_tool", "provider_tools"),
];
/// Policy and state are found from the config file, and never from a project, where an agent may have written.
const RELATIVE_TO_CONFIG: [&str; 4] = ["allowlist", "gateway", "state_dir", "upstream_ca"];

static RUN: LazyLock<Command> =
    LazyLock::new(|| RunFlags::augment_args(Command::new("run").no_binary_name(true)));

/// The values of a recipe's flags, by the flag's name with `_` for `-`.
#[derive(Clone, Default, Serialize)]
pub struct FlagValues(BTreeMap<String, FlagValue>);

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum FlagValue {
    Switch(bool),
    One(String),
    Many(Vec<String>),
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct InvalidValue(String);

impl FlagValues {
    /// The flags as they would be typed.
    pub fn to_words(&self) -> Vec<String> {
        let mut words = Vec::new();
        for (key, value) in &self.0 {
            let flag = format!("--{}", key.replace('_', "-"));
            match value {
                FlagValue::Switch(false) => {}
                FlagValue::Switch(true) => words.push(flag),
                FlagValue::One(value) => words.push(format!("{flag}={value}")),
                FlagValue::Many(values) => words.extend(values.iter().map(|value| format!("{flag}={value}"))),
            }
        }
        words
    }

    /// The values of a flag that repeats.
    pub fn list(&self, key: &str) -> &[String] {
        match self.0.get(key) {
            Some(FlagValue::Many(values)) => values,
            _ => &[],
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn apply(&mut self, table: &Table) {
        for (key, flag) in keys() {
            let name = flag.get_id().as_str();
            let parse = |text: &str| parse(flag, text, table);
            let value = match flag.get_action() {
                ArgAction::SetTrue => table.get(key, values::parse_bool).map(FlagValue::Switch),
                ArgAction::Append => table.list(key, parse).map(FlagValue::Many),
                _ => table.get(key, parse).map(FlagValue::One),
            };
            match (self.0.get_mut(name), value) {
                (Some(FlagValue::Many(inherited)), Some(FlagValue::Many(more))) => {
                    add_new(inherited, Some(more))
                }
                (_, Some(value)) => drop(self.0.insert(name.into(), value)),
                (_, None) => {}
            }
        }
    }
}

/// The properties of a JSON Schema for these keys.
pub fn describe_flag_keys() -> Map<String, Value> {
    let describe = |(key, flag): (&str, &Arg)| {
        let types = match flag.get_action() {
            ArgAction::SetTrue => json!("boolean"),
            ArgAction::Append => json!(["array", "string"]),
            _ => json!(["string", "number"]),
        };
        let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
        (key.to_owned(), json!({ "type": types, "description": help.replace(" (repeats)", "") }))
    };
    keys().map(describe).collect()
}

/// Each key with its flag. `--config` has none, since it names the file that the recipe is in.
fn keys() -> impl Iterator<Item = (&'static str, &'static Arg)> {
    RUN.get_arguments().filter(|flag| flag.get_id() != "config").flat_map(|flag| {
        let name = flag.get_id().as_str();
        let plural = PLURALS.iter().find(|(singular, _)| *singular == name).map(|(_, plural)| *plural);
        [name].into_iter().chain(plural).map(move |key| (key, flag))
    })
}

/// Checks a value with the flag's own parser, so that `egressd check` finds a mistake.
fn parse(flag: &Arg, text: &str, table: &Table) -> Result<String, InvalidValue> {
    let name = flag.get_id().as_str();
    let is_path = flag
        .get_value_names()
        .into_iter()
        .flatten()
        .any(|kind| ["DIR", "FILE", "PATH"].iter().any(|word| kind.starts_with(word)));
    let value = if RELATIVE_TO_CONFIG.contains(&name) || (is_path && text.starts_with("~/")) {
        let path = table.path()(text).map_err(|fault| InvalidValue(fault.into()))?;
        os::absolute(&path).display().to_string()
    } else {
        text.to_owned()
    };

    let Err(error) = RUN.clone().try_get_matches_from([format!("--{}={value}", name.replace('_', "-"))])
    else {
        return Ok(value);
    };
    let choices: Vec<_> =
        flag.get_possible_values().iter().map(|choice| choice.get_name().to_owned()).collect();
    match (error.kind(), error.source()) {
        (ErrorKind::ValueValidation, Some(cause)) => Err(InvalidValue(cause.to_string())),
        (ErrorKind::InvalidValue, _) if choices.is_empty() => Err(InvalidValue("must not be empty".into())),
        (ErrorKind::InvalidValue, _) => {
            Err(InvalidValue(format!("{text:?} is not one of {}", choices.join(", "))))
        }
        // The flag needs another one, which may come from the command line.
        _ => Ok(value),
    }
}
