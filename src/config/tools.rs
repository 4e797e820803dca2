//! Reads `[[tool]]` grants.

use std::sync::Arc;

use super::allowlist::{as_set, read_citation};
use super::table::Table;
use super::values;
use crate::json;
use crate::policy::{Feature, Limit, OnSecret, Review, Terms, ToolGrant, Wildcard, parse_server_name};
use crate::scan::Redaction;

const LIMITS: [&str; 5] = ["one_of", "pattern", "min", "max", "max_length"];

/// One for each name. It reads every key before it gives up on any, so that all the mistakes are reported.
pub fn read(table: &Table, file_owner: &Option<String>) -> Option<Vec<ToolGrant>> {
    let cite = read_citation(table, file_owner);
    let server = table.get("server", parse_server_name);
    let names = Feature::ALL
        .map(|feature| Some((feature, table.list(feature.key(), |text| parse_name(feature, text))?)));
    let (terms, timeout) = (read_terms(table), table.get("timeout", values::parse_duration));
    let sha256 = table.get("sha256", parse_hash);
    let mut arguments = Vec::new();
    table.table("arguments").iter().for_each(|limits| read_limits(limits, "", &mut arguments));

    if !table.has("server") {
        table.error("server", "is required");
    }
    if Feature::ALL.iter().filter(|feature| table.has(feature.key())).count() != 1 {
        table.error("name", "a grant needs one of `name`, `resource`, `prompt` and `request`");
    }
    let (feature, names) = names.into_iter().flatten().next()?;
    if names.is_empty() {
        table.error(feature.key(), "is empty, which would grant nothing");
    } else if table.has("sha256") && (feature != Feature::Tool || names.len() > 1) {
        table.error("sha256", "pins one tool, so it needs one `name`");
    } else if table.has("arguments") && feature == Feature::Resource {
        table.error("arguments", "a resource has none");
    }
    let (server, cite): (Arc<str>, _) = (server?, cite?);
    let grant = |name| ToolGrant {
        arguments: arguments.clone(),
        sha256: sha256.clone(),
        timeout: timeout.unwrap_or(ToolGrant::USUAL_TIMEOUT),
        ..ToolGrant::new((server.clone(), feature, name), terms.clone(), cite.clone())
    };
    Some(names.into_iter().map(grant).collect())
}

fn read_terms(table: &Table) -> Terms {
    let on_secret = table.get("on_secret", |text| match text.parse()? {
        OnSecret::Redact => {
            Err("a call runs as it was judged or not at all; use deny, review or log".to_owned())
        }
        action => Ok(action),
    });
    let redact = match table.list("redact", str::parse) {
        Some(kinds) if kinds.is_empty() => kinds,
        kinds => kinds.into_iter().flatten().chain([Redaction::Secret]).collect(),
    };
    Terms {
        review: if table.get("review", values::parse_bool) == Some(true) {
            Review::Writes
        } else {
            Review::None
        },
        expires: table.get("expires", super::parse_date),
        redact: as_set(redact),
        on_secret: on_secret.unwrap_or_default(),
        after_sensitive: table.get("after_sensitive", str::parse).unwrap_or_default(),
        ..Terms::default()
    }
}

/// A table with none of the keys of a limit is an argument that has others within it.
fn read_limits(table: &Table, prefix: &str, limits: &mut Vec<Limit>) {
    for name in table.keys() {
        let argument = format!("{prefix}{name}");
        let Some(keys) = table.is_table(name).then(|| table.table(name)).flatten() else {
            let one_of = table.list(name, wildcard);
            let optional = one_of.as_ref().is_some_and(Vec::is_empty);
            limits.push(Limit { argument, one_of, optional, ..Limit::default() });
            continue;
        };
        if keys.keys().next().is_none() {
            table.error(name, format!("limits nothing; it can have {}", LIMITS.join(", ")));
        } else if !LIMITS.iter().chain(&["optional"]).any(|key| keys.has(key)) {
            read_limits(&keys, &format!("{argument}."), limits);
        } else {
            limits.push(read_limit(&keys, argument));
        }
    }
}

fn read_limit(keys: &Table, argument: String) -> Limit {
    let number = |text: &str| {
        text.parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .ok_or_else(|| format!("{text:?} is not a number"))
    };
    let limit = Limit {
        argument,
        one_of: keys.list("one_of", wildcard),
        pattern: keys.get("pattern", str::parse),
        min: keys.get("min", number),
        max: keys.get("max", number),
        max_length: keys.get("max_length", values::parse_count),
        optional: keys.get("optional", values::parse_bool).unwrap_or(false),
    };
    if !LIMITS.iter().any(|key| keys.has(key)) {
        keys.error("optional", format!("needs a limit beside it: {}", LIMITS.join(", ")));
    } else if limit.min.zip(limit.max).is_some_and(|(least, most)| least > most) {
        keys.error("min", "is over `max`, so no value would do");
    }
    limit
}

fn wildcard(text: &str) -> Result<Wildcard, String> {
    Ok(Wildcard(text.into()))
}

fn parse_name(feature: Feature, text: &str) -> Result<String, String> {
    if feature == Feature::Request {
        let is_meant = |method: &&str| {
            method.eq_ignore_ascii_case(text)
                || method.split('/').next().is_some_and(|word| word.eq_ignore_ascii_case(text))
        };
        let method = Feature::REQUESTS.into_iter().find(is_meant).map(String::from);
        method.ok_or_else(|| format!("{text:?} is not sampling, elicitation or roots"))
    } else if text.is_empty() || text.contains(json::is_hidden) {
        Err(format!("{text:?} is empty, or has a character that cannot be seen"))
    } else if feature != Feature::Resource && text.contains('*') {
        Err("takes exact names, since a server can add more at any time; list them, as in [\"a\", \"b\"]"
            .into())
    } else {
        Ok(text.into())
    }
}

fn parse_hash(text: &str) -> Result<String, &'static str> {
    let bytes =
        hex::decode(text.strip_prefix("sha256:").unwrap_or(text)).ok().filter(|bytes| bytes.len() == 32);
    bytes.map(hex::encode).ok_or("must be 64 hex digits, as `egressd mcp --list` and the log have them")
}
