//! What a change of policy lets tools do that they could not before.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use jiff::Timestamp;

use super::widening::widened;
use super::{Callee, Finding, Keys, probe, some_of};
use crate::os;
use crate::policy::{Limit, Policy, Profile, Review, ToolGrant, ToolServer, Wildcard};

pub fn in_grants(old: &Profile, new: &Profile, now: Timestamp) -> Vec<Finding> {
    // The old names too: where a grant is gone, a wildcard may have taken over.
    let callees: BTreeSet<_> = old.tools.all().chain(new.tools.all()).map(Callee::from).collect();
    let mut findings = Vec::new();
    for callee in callees {
        let [was, is] =
            [old, new].map(|profile| profile.tools.find(&callee.server, callee.feature, &callee.name));
        let Some(is) = is.filter(|grant| !grant.entry.is_expired(now)) else { continue };
        let gains = match was {
            None => vec![(is.feature.key(), format!("adds {}", Keys::of_grant(is)))],
            Some(was) => wider(was, is),
        };
        findings.extend(gains.into_iter().map(|(key, detail)| Finding {
            callee: Some(callee.clone()),
            ..widened(new, key, detail).about_grant(is)
        }));
    }
    findings
}

/// It names keys and no values, since `env` and `command` may hold secrets.
pub fn in_servers(old: &Policy, new: &Policy) -> Vec<Finding> {
    let findings = new.servers.values().filter_map(|server| {
        let (name, is) = (&server.name, settings(server));
        let detail = match old.servers.get(name).map(|was| settings(was)) {
            None => format!("adds the tool server {name}"),
            Some(was) if was == is => return None,
            Some(was) => {
                let keys: BTreeSet<_> = was.symmetric_difference(&is).map(|(key, _)| *key).collect();
                format!("changes {} of the tool server {name}", some_of(keys))
            }
        };
        Some(widened(new.profile(&server.profile)?, "mcp", format!("{detail} ({})", server.source)))
    });
    findings.collect()
}

/// Paths are relative to its file again, as the older side is often another checkout.
fn settings(server: &ToolServer) -> BTreeSet<(&'static str, OsString)> {
    let file = os::absolute(Path::new(server.source.rsplit_once(':').unwrap_or_default().0));
    let folder = file.parent().unwrap_or(&file);
    let flags = server.flags.iter().map(|(key, value)| {
        let value = Path::new(value.as_deref().unwrap_or_default());
        (*key, value.strip_prefix(folder).unwrap_or(value).into())
    });
    flags
        .chain([("command", server.command.join("\0").into()), ("profile", server.profile.clone().into())])
        .collect()
}

fn wider(old: &ToolGrant, new: &ToolGrant) -> Vec<(&'static str, String)> {
    let (was, is) = (&old.entry.terms, &new.entry.terms);
    // No review holds a GET, so that is left to be told in a call's words.
    let mut wider = probe::wider_terms(was, is, &http::Method::GET);
    if was.review != Review::None && is.review == Review::None {
        wider.push(("review", "no longer waits for a person".into()));
    }
    if old.sha256.is_some() && new.sha256 != old.sha256 {
        let words = |pin: &String| format!("accepts another description or schema, {pin}");
        wider.push(("sha256", new.sha256.as_ref().map_or("is no longer pinned".into(), words)));
    }
    if new.timeout > old.timeout {
        wider.push(("timeout", format!("{:?} in place of {:?}", new.timeout, old.timeout)));
    }
    for was in &old.arguments {
        let is = match new.arguments.iter().find(|is| is.argument == was.argument) {
            Some(is) if is_within(is, was) => continue,
            Some(is) if is.optional => format!("{is}, or left out,"),
            Some(is) => is.to_string(),
            None => "anything".into(),
        };
        wider.push(("arguments", format!("{} may be {is} in place of {was}", was.argument)));
    }
    wider
}

/// Two different regular expressions are not compared, and so count as wider.
fn is_within(new: &Limit, old: &Limit) -> bool {
    let has_all = |known: &Vec<Wildcard>| {
        let is_known = |one: &Wildcard| known.iter().any(|known| known == one || known.matches(&one.0));
        new.one_of.as_ref().is_some_and(|all| all.iter().all(is_known))
    };
    (old.optional || !new.optional)
        && old.one_of.as_ref().is_none_or(has_all)
        && (old.pattern.is_none() || new.pattern == old.pattern)
        && old.min.is_none_or(|was| new.min.is_some_and(|is| is >= was))
        && old.max.is_none_or(|was| new.max.is_some_and(|is| is <= was))
        && old.max_length.is_none_or(|was| new.max_length.is_some_and(|is| is <= was))
}
