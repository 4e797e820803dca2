//! Collects the hosts of a list or a spreadsheet. One that is blocked, or may be, is never allowed.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::hosts::{parse_item, parse_site};
use super::sections::Basis;
use super::stance::Stance;
use super::{Found, Grant, Line, Listed, enclosing};
use crate::policy::{HostPattern, Methods};

/// What a line says about each of its hosts.
#[derive(Default)]
pub struct Details {
    pub ports: Vec<u16>,
    pub methods: Methods,
    pub expires: Option<Timestamp>,
    pub owner: Option<String>,
    pub reason: Option<String>,
}

pub struct Items<'a> {
    pub found: &'a mut Found,
    blocked: Vec<Listed>,
    unclear: Vec<Listed>,
}

impl<'a> Items<'a> {
    pub fn new(found: &'a mut Found) -> Self {
        Self { found, blocked: Vec::new(), unclear: Vec::new() }
    }

    pub fn add(&mut self, line: &Line, word: &str, details: &Details, basis: &Basis) {
        let parsed = match basis.stance {
            Stance::Allowed => parse_item(word, &details.ports),
            Stance::Unclear | Stance::Blocked => parse_site(word).map(|hosts| (hosts, Vec::new())),
        };
        let (hosts, grants) = match parsed {
            Ok(item) => item,
            Err(fault) => return self.found.leave_out(line, fault),
        };
        if let Some(path) = grants.first().and_then(|grant| grant.path.as_ref()) {
            self.found.remark(line, format!("the URL's path is read as {path}"));
        }
        let limited = |grant| Grant { methods: details.methods.clone(), expires: details.expires, ..grant };
        let grants: Vec<_> = grants.into_iter().map(limited).collect();
        let listed = hosts.into_iter().map(|host| Listed {
            host,
            line: line.clone(),
            owner: details.owner.clone(),
            reason: details.reason.clone(),
            grants: grants.clone(),
        });
        let source = &basis.source;
        match basis.stance {
            Stance::Allowed => self.found.listed.extend(listed),
            Stance::Blocked => {
                self.found.remark(line, format!("{word} is read as blocked, because of {source}"));
                self.blocked.extend(listed);
            }
            Stance::Unclear => {
                let why = format!(
                    "it is unclear whether {word} is allowed, because of {source}; \
                     say Allowed or Blocked in a heading above it, or as its status"
                );
                self.found.leave_out(line, why);
                self.unclear.extend(listed);
            }
        }
    }

    pub fn finish(self) {
        let Self { found, blocked, unclear } = self;
        let blocked_at: HashMap<_, _> =
            blocked.iter().map(|item| (item.host.to_string(), &item.line)).collect();
        for item in std::mem::take(&mut found.listed) {
            match blocked_at.get(&item.host.to_string()) {
                Some(line) => {
                    found.leave_out(&item.line, format!("line {} blocks {}", line.number, item.host))
                }
                None => found.listed.push(item),
            }
        }
        inherit(&mut found.listed);

        let allowed: HashSet<_> = found.listed.iter().map(|item| item.host.to_string()).collect();
        for item in unclear.into_iter().filter(|item| !allowed.contains(&item.host.to_string())) {
            let wildcard = enclosing(&item.host).find(|name| allowed.contains(name));
            if let Some(wildcard) = wildcard {
                found.remark(&item.line, format!("{} is denied, or {wildcard} would allow it", item.host));
                found.listed.push(item);
            }
        }
        found.listed.extend(blocked);
    }
}

/// The lines of a list add up, whereas a host's own entry would shadow a wildcard.
fn inherit(listed: &mut [Listed]) {
    let is_carried_wildcard =
        |item: &&Listed| matches!(item.host, HostPattern::Beneath(_)) && !item.host.spans_a_registry();
    let mut wildcards = HashMap::<_, Vec<_>>::new();
    for item in listed.iter().filter(is_carried_wildcard) {
        wildcards.entry(item.host.to_string()).or_default().extend(item.grants.iter().cloned());
    }
    for item in listed {
        item.grants.extend(enclosing(&item.host).filter_map(|name| wildcards.get(&name)).flatten().cloned());
    }
}
