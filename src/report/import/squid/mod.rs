//! Works out what a squid.conf allows for each host that it names.

mod access;
mod conf;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::stance::Stance;
use super::{Found, ImportOptions, Listed};
use crate::os::FileError;
use access::Access;
use conf::{Acl, Conf, Rule};

pub fn read(path: &Path, text: &str, options: &ImportOptions, found: &mut Found) -> Result<(), FileError> {
    let mut conf = Conf::read(path, text, found)?;
    if conf.rules.is_empty() {
        judge_lists_by_name(&mut conf, found);
    }
    let access = Access::new(&conf, &options.ports, found);
    // Each ACL with whether a match counts for a request, as in `allow sites` or `deny !sites`, or against it.
    let mut uses = HashSet::new();
    for Rule { allows, conditions, .. } in &conf.rules {
        uses.extend(conditions.iter().map(|(name, wanted)| (name, allows == wanted)));
    }

    let by_line: BTreeMap<_, _> = conf.acls.iter().map(|(name, (line, acl))| ((line, name), acl)).collect();
    for ((line, name), acl) in by_line.into_iter().filter(|((line, _), _)| line.number > 0) {
        let [is_for, is_against] = [true, false].map(|side| uses.contains(&(name, side)));
        if !is_for && !is_against {
            found.leave_out(line, format!("no http_access uses {name}"));
            continue;
        }
        let Acl::Hosts(hosts) = acl else { continue };
        for (host, line) in hosts {
            let ((grants, adds_https), name) = (access.grants(host), host.base());
            if adds_https {
                found.remark(
                    line,
                    format!("Squid refuses a CONNECT to {name}, but an entry admits https too"),
                );
            }
            if grants.is_empty() && !is_against {
                found.leave_out(line, format!("{name} is denied first, or its rule or port is left out"));
                continue;
            } else if !grants.is_empty() && !is_for {
                found.remark(line, format!("{name} is denied only in part, or too late, so it is allowed"));
            }
            found.listed.push(Listed {
                host: host.clone(),
                line: line.clone(),
                owner: None,
                reason: None,
                grants,
            });
        }
    }
    Ok(())
}

/// For a snippet, whose `http_access` lines are elsewhere. A list is allowed unless its name speaks against that.
fn judge_lists_by_name(conf: &mut Conf, found: &mut Found) {
    for (name, (line, _)) in conf.acls.iter().filter(|(_, (_, acl))| matches!(acl, Acl::Hosts(_))) {
        let allows = Stance::of(name).is_none_or(|stance| stance == Stance::Allowed);
        let taken_as = if allows { "allowed" } else { "denied" };
        found.remark(line, format!("there is no http_access, so {name} is taken as {taken_as}; is it?"));
        conf.rules.push(Rule { line: line.clone(), allows, conditions: vec![(name.clone(), true)] });
    }
    conf.rules.sort_by_key(|rule| rule.allows);
}
