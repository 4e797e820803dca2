//! Entries in the words of an allowlist: for the inventory, and for drafts.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::policy::{
    Citation, Deny, Entry, HostPattern, Methods, PathPattern, Profile, Review, Terms, ToolGrant,
};

/// In the order in which a person would write them. As JSON it has them all; as text, the unusual ones.
#[derive(Clone)]
pub struct Keys(Vec<Key>);

/// One line of the inventory.
#[derive(Serialize)]
pub struct Row {
    pub profile: Arc<str>,
    /// `allow`, `tool` or `deny`; in the matrix also `credential`, `mount`, `budget` or `indirect`.
    pub kind: &'static str,
    #[serde(flatten)]
    pub keys: Keys,
    #[serde(flatten)]
    pub citation: Arc<Citation>,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// The entries that allow something now, by host, then the grants, and then the denies.
pub fn inventory(profile: &Profile, now: Timestamp) -> Vec<Row> {
    let mut entries: Vec<_> = live_entries(profile, now).collect();
    entries.sort_by_cached_key(|entry| (entry.host.base().to_string(), entry.citation.clone()));
    let allows =
        entries.into_iter().map(|entry| Row::new(profile, "allow", Keys::of(entry), &entry.citation));
    let grants = live_grants(profile, now)
        .map(|grant| Row::new(profile, "tool", Keys::of_grant(grant), &grant.entry.citation));
    let denies =
        profile.denies().iter().map(|deny| Row::new(profile, "deny", Keys::of_deny(deny), &deny.citation));
    allows.chain(grants).chain(denies).collect()
}

pub fn live_entries(profile: &Profile, now: Timestamp) -> impl Iterator<Item = &Arc<Entry>> {
    profile.entries().filter(move |entry| !entry.is_expired(now) && !profile.is_overruled(entry))
}

pub fn live_grants(profile: &Profile, now: Timestamp) -> impl Iterator<Item = &ToolGrant> {
    profile.tools.all().filter(move |grant| !grant.entry.is_expired(now))
}

impl Row {
    pub fn new(profile: &Profile, kind: &'static str, keys: Keys, citation: &Arc<Citation>) -> Self {
        let (profile, reason) = (profile.name().clone(), citation.purpose.clone());
        Self { profile, kind, keys, citation: citation.clone(), reason, detail: None }
    }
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
            read_only,
            pull_requests,
            max_response,
            max_upload,
            on_secret,
            after_sensitive,
            review,
            redact,
            mcp,
            api,
            provider_tools,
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
            key("read_only", read_only.map(|protocol| protocol.to_string()), read_only.is_none()),
            key("pull_requests", texts(pull_requests), pull_requests.is_empty()),
            key("max_response", max_response, *max_response == usual.max_response),
            key("max_upload", max_upload, *max_upload == usual.max_upload),
            key("on_secret", on_secret.to_string(), *on_secret == usual.on_secret),
            key("after_sensitive", after_sensitive.to_string(), *after_sensitive == usual.after_sensitive),
            key("review", reviewed, *review == usual.review),
            key("redact", texts(redact), redact.is_empty()),
            key("mcp", mcp, mcp.is_none()),
            key("api", api, api.is_none()),
            key("provider_tools", texts(provider_tools), provider_tools.is_empty()),
        ])
    }

    pub fn of_grant(
        ToolGrant { server, feature, name, arguments, sha256, timeout, entry }: &ToolGrant,
    ) -> Self {
        let Terms { review, expires, redact, on_secret, after_sensitive, .. } = &entry.terms;
        let usual = ToolGrant::usual_terms();
        let limits = arguments.iter().map(|limit| {
            let is_choice = limit.optional && limit.one_of != Some(Vec::new());
            (
                limit.argument.clone(),
                format!("{limit}{}", if is_choice { ", or left out" } else { "" }).into(),
            )
        });
        Self(vec![
            key("server", server, false),
            key(feature.key(), &name.0, false),
            key("review", *review != Review::None, *review == usual.review),
            key("arguments", limits.collect::<Map<_, _>>(), arguments.is_empty()),
            key("sha256", sha256, sha256.is_none()),
            key("timeout", format!("{timeout:?}"), *timeout == ToolGrant::USUAL_TIMEOUT),
            key("expires", expires, expires.is_none()),
            key("on_secret", on_secret.to_string(), *on_secret == usual.on_secret),
            key("after_sensitive", after_sensitive.to_string(), *after_sensitive == usual.after_sensitive),
            key("redact", texts(redact), *redact == usual.redact),
        ])
    }

    /// A null is left out.
    pub fn listed(keys: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        Self(keys.into_iter().map(|(name, value)| Key { name, is_usual: value.is_null(), value }).collect())
    }

    pub fn of_deny(Deny { hosts, paths, category, is_quiet, .. }: &Deny) -> Self {
        let covers = match &hosts[..] {
            [host] => key("host", host.to_string(), false),
            list => key("hosts", list.len(), false),
        };
        Self(vec![
            covers,
            key("paths", texts(paths), paths.is_empty()),
            key("category", category, category.is_none()),
            key("quiet", is_quiet, !is_quiet),
        ])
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
        Value::Object(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|(name, value)| format!("{name}: {}", plain(value))).collect();
            format!("({})", fields.join("; "))
        }
        other => other.to_string(),
    }
}
