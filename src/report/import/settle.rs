//! Turns what a file says of its hosts into entries that mean the same here, or less.

use std::collections::{BTreeMap, HashSet};

use super::grants::{self, Sum};
use super::{Found, ImportOptions, Listed, enclosing};
use crate::policy::{Citation, DOT_PORT, Deny, Entry, HostPattern, Methods, Profile, Terms, non_public};
use crate::report::draft::{Remark, blank_citation};
use crate::report::{Drafts, is_internal};

const HEADING: [&str; 3] = [
    "Imported. `egressd check` refuses an entry until it has an owner and a reason.",
    "A host that was listed with no port has only those of --port, which is 443 by default.",
    "Requests are inspected, and lose their credentials unless `forward_headers` names them.",
];

pub fn drafts(mut found: Found, options: &ImportOptions) -> Drafts {
    let mut hosts = BTreeMap::<_, Listed>::new();
    for item in std::mem::take(&mut found.listed) {
        match hosts.get_mut(&order(&item.host)) {
            Some(first) => {
                first.grants.extend(item.grants);
                first.owner = first.owner.take().or(item.owner);
                first.reason = match (first.reason.take(), item.reason) {
                    (Some(known), Some(more)) if !known.contains(&more) => Some(format!("{known}; {more}")),
                    (known, more) => known.or(more),
                };
            }
            None => drop(hosts.insert(order(&item.host), item)),
        }
    }
    let (allowed, denied): (Vec<_>, Vec<_>) = hosts.into_values().partition(|item| !item.grants.is_empty());
    let cite = |item: &Listed, rule| Citation {
        source: item.line.to_string(),
        owner: options.owner.clone().or(item.owner.clone()),
        purpose: item.reason.clone().or(options.reason.clone()).unwrap_or_default(),
        ..blank_citation(rule)
    };
    let denies = needed_denies(&allowed, &denied, &mut found).into_iter().map(|item| Deny {
        hosts: vec![item.host.clone()],
        paths: Vec::new(),
        category: None,
        is_quiet: false,
        citation: cite(item, item.host.to_string()).into(),
    });
    let profile = Profile::new("draft", Vec::new(), denies.collect());

    let mut drafts = Drafts { heading: HEADING.into(), ..Drafts::default() };
    for item in &allowed {
        if let Some(why) = obstacle(&item.host, &profile) {
            found.leave_out(&item.line, why);
            continue;
        }
        let entry = |Sum { port, methods, expires, paths, .. }| {
            let terms = Terms { websocket: methods == Methods::Usual, methods, expires, ..Terms::default() };
            let entry = Entry::new(item.host.clone(), vec![port], paths, terms, |rule| cite(item, rule));
            (entry, vec![format!("From {}", item.line)])
        };
        let mut grants = item.grants.clone();
        if grants.extract_if(.., |grant| grant.port == DOT_PORT).count() > 0 {
            found.leave_out(
                &item.line,
                format!("port {DOT_PORT} is for DNS over TLS, which no entry can allow"),
            );
        }
        grants.sort_by_key(|grant| grant.port);
        let sums: Vec<_> = grants.chunk_by(|a, b| a.port == b.port).flat_map(grants::add_up).collect();
        if sums.iter().any(|sum| sum.ends_early) {
            found.remark(
                &item.line,
                format!("the lines for {} expire at different times; the first holds for all", item.host),
            );
        }
        drafts.allow(sums.into_iter().map(entry).collect());
    }
    profile
        .denies()
        .iter()
        .for_each(|deny| drafts.deny(deny, vec![format!("From {}", deny.citation.source)]));
    let remark = |(line, detail): (super::Line, _)| Remark {
        callee: None,
        source: Some(line.to_string()),
        detail,
        ..Remark::default()
    };
    Drafts { remarks: found.remarks.into_iter().map(remark).collect(), ..drafts }
}

/// A name, and then its wildcard.
fn order(host: &HostPattern) -> (String, bool) {
    (host.base().to_string(), matches!(host, HostPattern::Beneath(_)))
}

/// Here a deny covers the names beneath it and outranks every allow, which is more than it did there.
fn needed_denies<'a>(allowed: &[Listed], denied: &'a [Listed], found: &mut Found) -> Vec<&'a Listed> {
    let names = |items: &[Listed]| items.iter().map(|item| item.host.to_string()).collect::<HashSet<_>>();
    let (is_allowed, is_denied) = (names(allowed), names(denied));
    let above_an_allow: HashSet<_> = allowed.iter().flat_map(|item| enclosing(&item.host)).collect();

    let mut needed = Vec::<&Listed>::new();
    for item @ Listed { host, line, .. } in denied {
        let beneath = format!("*.{}", host.base());
        let is_exception = enclosing(host).any(|name| is_allowed.contains(&name));
        if !is_exception && (above_an_allow.contains(&beneath) || is_allowed.contains(&beneath)) {
            let why =
                "it would outrank what is allowed beneath it, and what no entry allows is refused anyway";
            found.leave_out(line, format!("the deny of {}: {why}", host.base()));
        } else if needed.last().is_none_or(|last| last.host.base() != host.base()) {
            if is_exception && !is_denied.contains(&beneath) {
                found.remark(line, format!("the deny of {host} now covers the names beneath it too"));
            }
            needed.push(item);
        }
    }
    needed
}

fn obstacle(host: &HostPattern, profile: &Profile) -> Option<String> {
    if host.spans_a_registry() {
        Some(format!("{host} is every domain that anyone can register there"))
    } else if let Some(kind) = host.base().address().and_then(non_public) {
        Some(format!("{host} is {kind}; write its entry yourself, with `addresses`"))
    } else if is_internal(host.base()) {
        Some(format!("{host} is not on the public internet; write its entry yourself, with `addresses`"))
    } else {
        profile.check_not_denied(&host.example()).err().map(|refusal| match refusal.by {
            Some(deny) => {
                format!("{host} is under the deny from {}, which outranks every allow", deny.source)
            }
            None => format!("{host} serves encrypted DNS, which no entry can allow"),
        })
    }
}
