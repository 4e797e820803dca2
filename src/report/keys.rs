//! Entries in the words of an allowlist: for the inventory, and for drafts.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::policy::{Citation, Deny, Entry, HostPattern, Methods, PathPattern, Profile, Review, Terms};

/// In the order in which a person would write them. As JSON it has them all; as text, the unusual ones.
#[derive(Clone)]
pub struct Keys(Vec<Key>);

/// One line of the inventory.
#[derive(Serialize)]
pub struct Row {
    pub profile: Arc<str>,
    /// `allow` or `deny`.
    pub kind: &'static str,
    #[serde(flatten)]
    pub keys: Keys,
    #[serde(flatten)]
    pub citation: Arc<Citation>,
    pub reason: String,
}

/// The entries that allow something now, by host, and then the denies.
pub fn inventory(profile: &Profile, now: Timestamp) -> Vec<Row> {
    let row = |kind, keys, citation: &Arc<Citation>| Row {
        profile: profile.name().clone(),
        kind,
        keys,
        citation: citation.clone(),
        reason: citation.purpose.clone(),
    };
    let is_live = |entry: &&Arc<Entry>| !entry.is_expired(now) && !profile.is_overruled(entry);
    let mut entries: Vec<_> = profile.entries().filter(is_live).collect();
    entries.sort_by_cached_key(|entry| (entry.host.base().to_string(), entry.citation.clone()));
    let allows = entries.into_iter().map(|entry| row("allow", Keys::of(entry), &entry.citation));
    allows
        .chain(profile.denies().iter().map(|deny| row("deny", Keys::of_deny(deny), &deny.citation)))
        .collect()
}

impl Keys {
    pub fn of(Entry { host, ports, paths, terms, .. }: &Entry) -> Self {
        let Terms {
            mode,
            methods,
            websocket,
            expires,
            addresses,
            forward_headers,
            credential,
            git_push,
            max_response,
            max_upload,
            on_secret,
            after_sensitive,
            review,
            redact,
            mcp,
        } = terms;
        let (usual, is_wildcard) = (Terms::default(), matches!(host, HostPattern::Beneath(_)));
        let listed = if let Methods::Only(methods) = methods { texts(methods) } else { Value::Null };
        let reviewed = if let Review::Only(methods) = review {
            texts(methods)
        } else {
            (*review == Review::Writes).into()
        };
        Self(vec![
            key("host", host.to_string(), false),
            key("wildcard", is_wildcard, !is_wildcard),
            key("ports", ports, ports == &[443]),
            key("mode", mode, *mode == usual.mode),
            key("methods", listed, *methods == usual.methods),
            key("paths", texts(paths), paths.iter().all(PathPattern::is_everything)),
            key(
                "websocket",
                websocket,
                *websocket == (*methods == usual.methods && *review == usual.review && mcp.is_none()),
            ),
            key("expires", expires, expires.is_none()),
            key("addresses", texts(addresses), addresses.is_empty()),
            key("forward_headers", texts(forward_headers), forward_headers.is_empty()),
            key("credential", credential, credential.is_none()),
            key("git_push", git_push.as_deref().map(texts), git_push.is_none()),
            key("max_response", max_response, *max_response == usual.max_response),
            key("max_upload", max_upload, *max_upload == usual.max_upload),
            key("on_secret", on_secret.to_string(), *on_secret == usual.on_secret),
            key("after_sensitive", after_sensitive.to_string(), *after_sensitive == usual.after_sensitive),
            key("review", reviewed, *review == usual.review),
            key("redact", texts(redact), redact.is_empty()),
            key("mcp", mcp, mcp.is_none()),
        ])
    }

    pub fn of_deny(Deny { hosts, category, .. }: &Deny) -> Self {
        let covers = match &hosts[..] {
            [host] => key("host", host.to_string(), false),
            list => key("hosts", list.len(), false),
        };
        Self(vec![covers, key("category", category, category.is_none())])
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.0.retain(|key| !names.contains(&key.name));
        self
    }

    /// Those that an allowlist would have to spell out.
    pub fn unusual(&self) -> impl Iterator<Item = (&'static str, &Value)> {
        self.0.iter().filter(|key| !key.is_usual).map(|key| (key.name, &key.value))
    }
}

impl Serialize for Keys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let present = self.0.iter().filter(|key| !key.value.is_null());
        serializer.collect_map(present.map(|key| (key.name, &key.value)))
    }
}

impl fmt::Display for Keys {
    /// As in `a.example ports=80,443 methods=GET`.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let words = self.unusual().filter_map(|(name, value)| match name {
            "host" => Some(plain(value)),
            "wildcard" => None,
            _ => Some(format!("{name}={}", plain(value))),
        });
        f.write_str(&words.collect::<Vec<_>>().join(" "))
    }
}

#[derive(Clone)]
struct Key {
    name: &'static str,
    value: Value,
    is_usual: bool,
}

fn key(name: &'static str, value: impl Serialize, is_usual: bool) -> Key {
    Key { name, value: json!(value), is_usual }
}

fn texts(items: &[impl ToString]) -> Value {
    items.iter().map(ToString::to_string).collect()
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
