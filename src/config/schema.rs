//! The JSON Schema with which an editor completes and checks our files. A test holds it to the parser's keys.

use clap::ValueEnum;
use serde_json::{Value, json};

use super::recipes::describe_flag_keys;
use crate::preset::Preset;

#[derive(Clone, Copy, ValueEnum)]
pub enum FileKind {
    Allowlist,
    Config,
}

pub fn schema(kind: FileKind) -> Value {
    let mut schema: Value = serde_json::from_str(include_str!("schema.json")).expect("a test reads it");
    let definitions = &mut schema["definitions"];
    let presets: Vec<_> = Preset::value_variants().iter().map(Preset::to_string).collect();
    definitions["preset"] = json!({ "enum": presets });
    for (key, value) in describe_flag_keys() {
        definitions["recipe"]["properties"][key] = value;
    }
    // What a profile takes can stand at the top of the file too.
    for (key, value) in definitions["profile"]["properties"].as_object().cloned().into_iter().flatten() {
        definitions["config"]["properties"][key] = value;
    }
    let root = definitions.as_object_mut().and_then(|all| {
        let [allowlist, config] = ["allowlist", "config"].map(|name| all.remove(name));
        if matches!(kind, FileKind::Config) { config } else { allowlist }
    });
    for (key, value) in root.iter().filter_map(Value::as_object).flatten() {
        schema[key] = value.clone();
    }
    schema
}
