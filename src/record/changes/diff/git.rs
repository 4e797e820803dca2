//! Puts the changes to a repository into words.

use super::escape::escape_line;
use crate::record::changes::{GitPart, GitUpdate};

const SHORT_ID: usize = 10;

/// Returns a line for each update, but only one for all those of the index.
pub fn describe(updates: &[GitUpdate]) -> Vec<String> {
    let mut updates: Vec<_> = updates.iter().collect();
    updates.sort_by_key(|update| update.part);
    let mut lines: Vec<_> = updates.iter().filter_map(|update| describe_one(update)).collect();
    match updates.iter().filter(|update| update.part == GitPart::Index).count() {
        0 => {}
        1 => lines.push("index: 1 entry changed".into()),
        count => lines.push(format!("index: {count} entries changed")),
    }
    lines.iter().map(|line| escape_line(line.as_bytes())).collect()
}

fn describe_one(GitUpdate { part, name, before, after }: &GitUpdate) -> Option<String> {
    let before = before.as_deref();
    let after = after.as_deref();
    Some(match (part, after) {
        (GitPart::Index, _) => return None,
        (GitPart::Repository, Some(_)) => "repository: created".into(),
        (GitPart::Repository, None) => "repository: removed".into(),
        (GitPart::Ref | GitPart::Head, _) => {
            format!("{name}: {}", transition(before.map(shorten), after.map(shorten)))
        }
        (GitPart::Config, _) => format!("config {name}: {}", transition(before, after)),
        (GitPart::Stash, Some(message)) => format!("stash {}: added ({message})", shorten(name)),
        (GitPart::Stash, None) => {
            format!("stash {}: dropped ({})", shorten(name), before.unwrap_or_default())
        }
        (GitPart::Merge, Some(_)) => format!("{name}: written"),
        (GitPart::Merge, None) => format!("{name}: removed"),
    })
}

fn transition(before: Option<&str>, after: Option<&str>) -> String {
    format!("{} -> {}", before.unwrap_or("(none)"), after.unwrap_or("(none)"))
}

/// Shortens an object's id, and leaves the name of a ref whole.
fn shorten(value: &str) -> &str {
    let is_id = value.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_id { &value[..value.len().min(SHORT_ID)] } else { value }
}
