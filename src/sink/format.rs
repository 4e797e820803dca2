//! One event as one line, in each of the formats.

use std::borrow::Cow;
use std::str::FromStr;

use serde_json::{Value, json};

use super::{cef, ecs, ocsf};
use crate::audit::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Ocsf,
    Ecs,
    Cef,
}

impl Format {
    pub(super) fn name(self) -> &'static str {
        ["json", "ocsf", "ecs", "cef"][self as usize]
    }

    pub(super) fn render(self, record: &Record) -> Cow<'_, str> {
        match self {
            Self::Json => flattened(record),
            Self::Ocsf => with_original(ocsf::of(record), "unmapped", record).into(),
            Self::Ecs => with_original(ecs::of(record), "egressd", record).into(),
            Self::Cef => cef::of(record).into(),
        }
    }

    pub(super) fn as_json(self, record: &Record) -> Cow<'_, str> {
        if self == Self::Cef { json!(self.render(record)).to_string().into() } else { self.render(record) }
    }

    pub(super) fn lines(self, batch: &[Record]) -> String {
        batch.iter().fold(String::new(), |lines, record| lines + &self.render(record) + "\n")
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = [Self::Json, Self::Ocsf, Self::Ecs, Self::Cef]
            .into_iter()
            .find(|format| text.eq_ignore_ascii_case(format.name()));
        known.ok_or_else(|| format!("{text:?} is not json, ocsf, ecs or cef"))
    }
}

/// From 0, which is routine, to 3.
pub(super) fn severity(record: &Record) -> usize {
    match (record.severity.as_deref(), record.verdict.as_deref()) {
        (Some("high"), _) => 3,
        (Some("medium"), _) | (_, Some("deny")) => 2,
        (Some(_), _) | (_, Some("error" | "hold")) => 1,
        _ => 0,
    }
}

/// What it is, in one word.
pub(super) fn label(record: &Record) -> &str {
    [&record.alert, &record.reason, &record.action]
        .into_iter()
        .find_map(Option::as_deref)
        .unwrap_or(&record.event)
}

/// For a person. It quotes the agent.
pub(super) fn summary(record: &Record) -> String {
    let kind = [
        record.verdict.as_deref(),
        Some(&*record.event),
        Some(label(record)).filter(|label| *label != record.event),
    ];
    let agent = record.agent.as_ref().map(|agent| format!("from {agent}"));
    let head = kind.into_iter().flatten().map(String::from).chain(agent).collect::<Vec<_>>().join(" ");
    [Some(head), record.detail.clone(), record.target()].into_iter().flatten().collect::<Vec<_>>().join(": ")
}

/// As text, like those of `flattened`.
pub(super) fn arguments(record: &Record) -> Option<&str> {
    record.arguments.as_ref().map(|raw| raw.get())
}

/// Nothing of the event is lost, and its line can still be checked against the chain.
fn with_original(mut mapped: Value, key: &str, record: &Record) -> String {
    prune(&mut mapped);
    let mut text = mapped.to_string();
    text.pop();
    format!("{text},\"{key}\":{}}}", flattened(record))
}

/// `arguments` becomes a string of the same bytes, so that an agent's keys make no fields in an index.
fn flattened(record: &Record) -> Cow<'_, str> {
    let Some(arguments) = arguments(record).filter(|raw| raw.starts_with('{')) else {
        return Cow::from(&record.line);
    };
    record
        .line
        .replacen(&format!(r#""arguments":{arguments}"#), &format!(r#""arguments":{}"#, json!(arguments)), 1)
        .into()
}

/// Removes nulls, and objects that had nothing else. Returns whether anything is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| prune(field));
            !fields.is_empty()
        }
        other => !other.is_null(),
    }
}
