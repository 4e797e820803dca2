//! Merges one of the user's settings files into the agent's copy of it.
//!
//! An agent writes its own settings too: a theme, a model, the folders that it trusts. So only what the user has
//! changed since the last launch is applied, and the rest of the copy stays as the agent left it.

use std::path::Path;

use serde_json::{Value, json};

use super::formats;
use super::secrets::remove_secrets;
use super::source::UserHome;
use crate::config::SettingsFile;
use crate::os::{self, FileError, UntrustedFolder};

const MAX_SIZE: u64 = 16 << 20;
/// Claude Code remembers an approved key by this many of its last characters.
const KEY_ENDING: usize = 20;

pub struct Import<'a> {
    pub path: &'a Path,
    pub rules: &'a SettingsFile,
    /// The value for `{key}`.
    pub key: Option<&'a str>,
    /// The value for `{project}`.
    pub project: &'a str,
    pub user: &'a UserHome,
    pub home: &'a UntrustedFolder,
}

impl Import<'_> {
    /// `imported` is what the user's file had at the last launch, and is brought up to date.
    pub fn update(&self, imported: &mut Value, warnings: &mut Vec<String>) {
        let name = self.path.display();
        let mut current = self.read_users().unwrap_or_else(|error| {
            warnings.push(format!("your settings were not brought into the agent's home: {error}"));
            imported.clone()
        });
        let secrets = remove_secrets(&mut current);
        if !secrets.is_empty() && current != *imported {
            warnings.push(format!(
                "the agent's copy of {name} leaves out {}, since a secret stays outside; --secret gives it a stand-in",
                secrets.join(", ")
            ));
        }
        match self.write_agents(imported, &current) {
            Ok(()) => *imported = current,
            Err(error) => warnings.push(format!("{error}; --fresh gives the agent a new home")),
        }
    }

    fn read_users(&self) -> Result<Value, FileError> {
        let takes_nothing = self.rules.only.as_ref().is_some_and(Vec::is_empty);
        let source = if takes_nothing { None } else { self.user.resolve(&self.user.locate(self.path))? };
        let Some(source) = source.filter(|source| source.is_file()) else { return Ok(Value::Null) };
        let mut settings = formats::parse(self.path, &self.user.as_seen_inside(&os::read_text(&source)?))?;

        if let Some(only) = &self.rules.only {
            settings = self.select(&settings, only);
        }
        for dotted in &self.rules.drop {
            let pointer = format!("/{}", dotted.replace('.', "/"));
            if let Some((parent, key)) = pointer.rsplit_once('/')
                && let Some(Value::Object(parent)) = settings.pointer_mut(parent)
            {
                parent.remove(key);
            }
        }
        Ok(settings)
    }

    /// The settings that have one of these dotted names, each at its own place.
    fn select(&self, all: &Value, only: &[String]) -> Value {
        let mut selected = Value::Null;
        for dotted in only {
            let keys: Vec<_> = dotted.split('.').map(|key| key.replace("{project}", self.project)).collect();
            let value = keys.iter().fold(all, |table, key| &table[key]);
            if !value.is_null() {
                let nested = keys.into_iter().rev().fold(value.clone(), |value, key| json!({ key: value }));
                apply_changes(&mut selected, &Value::Null, &nested);
            }
        }
        selected
    }

    fn write_agents(&self, imported: &Value, current: &Value) -> Result<(), FileError> {
        let found =
            self.home.read(self.path, MAX_SIZE).and_then(|bytes| formats::parse_untrusted(self.path, &bytes));
        let mut settings = found.clone().unwrap_or_default();
        apply_changes(&mut settings, if found.is_some() { imported } else { &Value::Null }, current);

        // Without a key, nothing that has a place for one is set.
        let mut forced = self.rules.set.clone();
        forced.retain(|_, value| fill_in_key(value, self.key));
        if !forced.is_empty() {
            apply_changes(&mut settings, &Value::Null, &forced.into());
        }

        if settings.is_null() && found.is_some() {
            self.home.remove(self.path)
        } else if settings.is_null() || Some(&settings) == found.as_ref() {
            Ok(())
        } else {
            self.home.write(self.path, formats::render(self.path, &settings)?.as_bytes(), 0o600)
        }
    }
}

/// Makes in `target` the changes that lead from `old` to `new`. Null stands for a setting that is absent.
fn apply_changes(target: &mut Value, old: &Value, new: &Value) {
    if old == new {
        return;
    }
    let is_table = |value: &Value| value.is_object() || value.is_null();
    let Some(settings) = target.as_object_mut().filter(|_| is_table(old) && is_table(new)) else {
        return new.clone_into(target);
    };
    let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|table| table.keys());
    for key in keys.filter(|key| old[*key] != new[*key]) {
        let mut value = settings.remove(key).unwrap_or_default();
        apply_changes(&mut value, &old[key], &new[key]);
        if !value.is_null() {
            settings.insert(key.clone(), value);
        }
    }
    // A table that the user has removed must not stay behind empty, which an agent may take for a broken setting.
    if new.is_null() && settings.is_empty() {
        *target = Value::Null;
    }
}

/// Returns false if the value has a place for the key, and there is none.
fn fill_in_key(value: &mut Value, key: Option<&str>) -> bool {
    match value {
        Value::String(text) if text.contains("{key") => {
            let Some(key) = key else { return false };
            let ending = &key[key.ceil_char_boundary(key.len().saturating_sub(KEY_ENDING))..];
            *text = text.replace("{key_ending}", ending).replace("{key}", key);
            true
        }
        Value::Array(items) => items.iter_mut().all(|item| fill_in_key(item, key)),
        Value::Object(table) => table.values_mut().all(|item| fill_in_key(item, key)),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_users_changes_apply_and_the_agents_own_stay() {
        let old = json!({ "model": "a", "theme": "dark", "env": { "A": "1", "B": "2" } });
        let new = json!({ "model": "b", "theme": "dark", "env": { "A": "1", "C": "3" } });
        let mut agents =
            json!({ "model": "a", "theme": "light", "trusted": true, "env": { "B": "2", "D": "4" } });
        apply_changes(&mut agents, &old, &new);
        assert_eq!(
            agents,
            json!({ "model": "b", "theme": "light", "trusted": true, "env": { "C": "3", "D": "4" } })
        );
    }

    fn nested_settings() -> impl Strategy<Value = Value> {
        let tables =
            |value| proptest::collection::btree_map("[a-c]", value, 0..3).prop_map(|table| json!(table));
        tables((0..3_u8).prop_map(Value::from).prop_recursive(3, 16, 3, tables).boxed())
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn a_copy_that_the_agent_left_alone_follows_the_users_file(old in nested_settings(), new in nested_settings()) {
            let mut copy = old.clone();
            apply_changes(&mut copy, &old, &new);
            prop_assert_eq!(copy, new);
        }
    }
}
