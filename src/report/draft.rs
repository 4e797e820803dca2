//! Entries for a person to finish, as TOML in which no text of an agent's can be more than a string.

use std::collections::HashMap;
use std::fmt::{self, Write};

use serde::Serialize;
use serde_json::Value;

use super::{Callee, Keys, uploads};
use crate::policy::{Citation, Deny, Entry, HostPattern, PathPattern, Terms, ToolGrant};

/// A list that is longer than this gets a line for each item.
const MAX_INLINE: usize = 90;

#[derive(Default)]
pub struct Drafts {
    /// What holds for them all.
    pub heading: Vec<&'static str>,
    pub entries: Vec<Draft>,
    pub remarks: Vec<Remark>,
}

#[derive(Serialize)]
pub struct Draft {
    kind: &'static str,
    #[serde(flatten)]
    keys: Keys,
    owner: String,
    reason: String,
    /// What kind of place it is, if anyone can receive an upload there.
    #[serde(skip_serializing_if = "Option::is_none")]
    upload: Option<&'static str>,
    notes: Vec<String>,
}

/// What was left out, or came out otherwise than it went in.
#[derive(Default, Serialize)]
#[serde(tag = "kind", rename = "remark")]
pub struct Remark {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(flatten)]
    pub callee: Option<Callee>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    pub detail: String,
}

/// An entry that nobody answers for yet.
pub fn unsigned(host: HostPattern, port: u16, paths: Vec<PathPattern>, terms: Terms) -> Entry {
    Entry::new(host, vec![port], paths, terms, blank_citation)
}

pub fn blank_citation(rule: String) -> Citation {
    Citation { rule, source: "the draft".into(), owner: None, purpose: String::new() }
}

impl Drafts {
    /// Takes the entries of one host, and makes one of those that differ only in their ports.
    pub fn allow(&mut self, entries: Vec<(Entry, Vec<String>)>) {
        let (mut merged, mut places) = (Vec::<(Entry, Vec<String>)>::new(), HashMap::new());
        for (entry, notes) in entries {
            let likeness = (Keys::of(&entry).without(&["ports"]).to_string(), entry.citation.purpose.clone());
            let place = *places.entry(likeness).or_insert(merged.len());
            let Some((first, known)) = merged.get_mut(place) else {
                merged.push((entry, notes));
                continue;
            };
            first.ports.extend(entry.ports);
            let news: Vec<_> = notes.into_iter().filter(|note| !known.contains(note)).collect();
            known.extend(news);
        }
        self.entries.extend(merged.into_iter().map(|(entry, notes)| Draft {
            upload: uploads::kind(&entry.host),
            // Only a person may open the way to a private network.
            ..Draft::new("allow", Keys::of(&entry).without(&["addresses"]), &entry.citation, notes)
        }));
    }

    pub fn grant(&mut self, grant: &ToolGrant, notes: Vec<String>) {
        self.entries.push(Draft::new("tool", Keys::of_grant(grant), &grant.entry.citation, notes));
    }

    pub fn deny(&mut self, deny: &Deny, notes: Vec<String>) {
        self.entries.push(Draft::new("deny", Keys::of_deny(deny), &deny.citation, notes));
    }
}

impl Draft {
    fn new(kind: &'static str, keys: Keys, citation: &Citation, notes: Vec<String>) -> Self {
        let (owner, reason) = (citation.owner.clone().unwrap_or_default(), citation.purpose.clone());
        Self { kind, keys, owner, reason, upload: None, notes }
    }
}

impl fmt::Display for Drafts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.heading.iter().try_for_each(|line| writeln!(f, "# {line}"))?;
        self.entries.iter().try_for_each(|draft| write!(f, "\n{draft}"))
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(kind) = self.upload {
            writeln!(f, "# WARNING: anyone can receive an upload here: it is {kind}.")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "# {}", escaped(note, &[])))?;
        writeln!(f, "[[{}]]", self.kind)?;
        self.keys.unusual().try_for_each(|(name, value)| writeln!(f, "{name} = {}", toml(value)))?;
        writeln!(f, "owner = {}\nreason = {}", quoted(&self.owner), quoted(&self.reason))
    }
}

fn toml(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(toml).collect();
            match items.join(", ") {
                inline if inline.len() <= MAX_INLINE => format!("[{inline}]"),
                _ => format!("[\n  {},\n]", items.join(",\n  ")),
            }
        }
        other => other.to_string(),
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(text, &['"', '\\']))
}

/// Leaves only what can be seen, so no line break and no terminal's escape.
fn escaped(text: &str, special: &[char]) -> String {
    text.chars().fold(String::new(), |mut escaped, c| {
        let _ = if special.contains(&c) {
            write!(escaped, "\\{c}")
        } else if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() {
            escaped.write_char(c)
        } else {
            write!(escaped, "\\U{:08X}", u32::from(c))
        };
        escaped
    })
}
