//! Reads and writes an agent's settings files, each by the ending of its name.

use std::path::Path;

use saphyr::{LoadableYamlNode, Scalar, Yaml};
use serde::Deserialize;
use serde_json::Value;

use crate::os::FileError;

/// A blank file has no settings, which is null. An error names the line and quotes nothing, since it may hold a key.
pub fn parse(path: &Path, text: &str) -> Result<Value, FileError> {
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    let invalid =
        |line: usize, format: &str| FileError::invalid(path, format!("line {line} is not valid {format}"));
    match path.extension().and_then(|ending| ending.to_str()) {
        Some("toml") => toml::from_str(text).map_err(|fault| {
            let before = fault.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            invalid(before.split('\n').count(), "TOML")
        }),
        Some("yaml" | "yml") => {
            let documents =
                Yaml::load_from_str(text).map_err(|fault| invalid(fault.marker().line(), "YAML"))?;
            Ok(documents.first().map(from_yaml).unwrap_or_default())
        }
        _ => serde_json::from_str(text).map_err(|fault| invalid(fault.line(), "JSON")),
    }
}

/// Parses a file that the agent may have written. YAML's aliases can make a small file huge, so only the JSON form
/// of YAML is read here, which is the form that `render` writes.
pub fn parse_untrusted(path: &Path, bytes: &[u8]) -> Option<Value> {
    match path.extension().is_some_and(|ending| ending == "toml") {
        true => toml::from_slice(bytes).ok(),
        false => serde_json::from_slice(bytes).ok(),
    }
}

/// JSON is YAML too.
pub fn render(path: &Path, settings: &Value) -> Result<String, FileError> {
    if path.extension().is_some_and(|ending| ending == "toml") {
        // By way of TOML's own type, which restores dates.
        let table = toml::Table::deserialize(settings).map_err(|fault| FileError::invalid(path, fault))?;
        toml::to_string_pretty(&table).map_err(|fault| FileError::invalid(path, fault))
    } else {
        Ok(format!("{settings:#}\n"))
    }
}

fn from_yaml(node: &Yaml) -> Value {
    match node {
        Yaml::Value(Scalar::Boolean(truth)) => (*truth).into(),
        Yaml::Value(Scalar::Integer(number)) => (*number).into(),
        Yaml::Value(Scalar::FloatingPoint(number)) => number.0.into(),
        Yaml::Value(Scalar::String(text)) => text.as_ref().into(),
        Yaml::Sequence(items) => items.iter().map(from_yaml).collect(),
        Yaml::Mapping(pairs) => {
            let pairs =
                pairs.iter().filter_map(|(key, value)| Some((key.as_str()?.to_owned(), from_yaml(value))));
            Value::Object(pairs.collect())
        }
        _ => Value::Null,
    }
}
