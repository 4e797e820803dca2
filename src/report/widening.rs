//! What a change of policy allows that was not allowed before.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::iter::successors;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use jiff::Timestamp;
use toml::de::DeTable;

use super::{Finding, probe, regrant, some_of, uploads, written_profiles};
use crate::config::{Config, Flags, Problems};
use crate::os;
use crate::policy::{Deny, PathPattern, Policy, Profile};

/// The older side of a comparison.
pub struct Baseline {
    policy: Policy,
    /// Or else allowlists, which say nothing of profiles, clients or `enforce`.
    is_config: bool,
}

impl Baseline {
    /// `path` is the whole of the older policy: whatever else took part might hide a change.
    pub fn load(path: &Path, state_dir: &Path) -> Result<Self, Problems> {
        let config = [path.join("egressd.toml"), path.into()].into_iter().find(|path| is_config(path));
        let mut flags = Flags { offline: true, is_excerpt: config.is_none(), ..Flags::default() };
        flags.policy.allowlist.extend(config.is_none().then(|| path.into()));
        flags.place.state_dir = Some(state_dir.into());
        flags.place.config = config.clone().or(Some("/dev/null".into()));
        Ok(Self { policy: Config::load(&flags).0?.policy, is_config: config.is_some() })
    }

    /// Files that both sides read, so that a change within them cannot show.
    pub fn shared_files(&self, new: &Policy) -> Vec<PathBuf> {
        files_of(&self.policy).intersection(&files_of(new)).cloned().collect()
    }
}

/// An older allowlist is compared with the profile that is `selected`, or the only one.
pub fn widenings(
    old: &Baseline,
    new: &Policy,
    selected: &str,
    now: Timestamp,
) -> Result<Vec<Finding>, String> {
    let mut findings = Vec::new();
    if old.is_config {
        for profile in new.profiles() {
            let nothing = Profile::new(profile.name(), Vec::new(), Vec::new());
            let before = old.policy.profile(profile.name()).map_or(&nothing, |before| before);
            findings.extend(in_profile(before, profile, now));
            if before.is_enforced() && !profile.is_enforced() {
                findings.push(widened(
                    profile,
                    "enforce",
                    "is off, so any public host can be reached".into(),
                ));
            }
            let is_new =
                |range: &&IpNet| !before.rollout_addresses().iter().any(|known| known.contains(*range));
            let opened = profile.rollout_addresses().iter().filter(is_new);
            findings.extend(
                opened.map(|range| widened(profile, "allow_address", format!("adds {range} for any host"))),
            );
            if let Some(was) = before
                .ration
                .upload_budget
                .filter(|was| profile.ration.upload_budget.is_none_or(|is| is > *was))
            {
                findings.push(widened(profile, "upload_budget", format!("is no longer {was} bytes")));
            }
            let [was, is] = [before, &**profile].map(|profile| profile.ration.calls_an_hour());
            if is > was {
                findings.push(widened(
                    profile,
                    "tool_budget",
                    format!("{is} calls an hour in place of {was}"),
                ));
            }
            if let Some(url) = profile
                .oversight
                .reviewer
                .as_ref()
                .filter(|url| before.oversight.reviewer.as_ref() != Some(url))
            {
                findings.push(widened(
                    profile,
                    "reviewer",
                    format!("lets {} approve", url.split('?').next().unwrap_or_default()),
                ));
            }
            let admitted = profile.certificates.iter().filter(|name| !before.certificates.contains(name));
            findings.extend(admitted.map(|name| widened(profile, "certificates", format!("adds {name}"))));
        }
        findings.extend(in_clients(&old.policy, new));
        findings.extend(regrant::in_servers(&old.policy, new));
    } else {
        let written: Vec<_> = written_profiles(new).collect();
        let profile = if let [only] = written[..] { only } else { new.choose(selected)? };
        findings.extend(in_profile(&old.policy.profiles()[0], profile, now));
    }
    findings.sort();
    Ok(findings)
}

pub(super) fn in_profile(old: &Profile, new: &Profile, now: Timestamp) -> Vec<Finding> {
    // The old hosts too: where an entry is gone, a wildcard may have taken over.
    let hosts: BTreeMap<_, _> =
        old.entries().chain(new.entries()).map(|entry| (entry.host.to_string(), &entry.host)).collect();
    let mut findings = regrant::in_grants(old, new, now);
    for (name, host) in hosts {
        for probe::Gain { entry, key, mut detail } in probe::gains(old, new, &host.example(), now) {
            if entry.host != *host {
                detail += &format!("; it now falls under {}", entry.host);
            }
            if let Some(kind) = uploads::kind(host).filter(|_| ["host", "methods", "paths"].contains(&key)) {
                detail += &format!("; anyone can receive an upload here: it is {kind}");
            }
            findings.push(Finding { host: Some(name.clone()), ..widened(new, key, detail).about(entry) });
        }
    }
    for deny in old.denies() {
        if !deny.paths.is_empty() {
            findings.extend(lifted_paths(deny, new));
            continue;
        }
        let lifted: Vec<_> =
            deny.hosts.iter().filter(|host| new.check_not_denied(&host.example()).is_ok()).collect();
        if !lifted.is_empty() {
            let finding = widened(new, "deny", format!("no longer denies {}", some_of(&lifted)));
            let host = if let [only] = &lifted[..] { Some(only.to_string()) } else { None };
            findings.push(Finding { host, citation: Some(deny.citation.clone()), ..finding });
        }
    }
    findings
}

fn in_clients(old: &Policy, new: &Policy) -> Vec<Finding> {
    let [before, after] =
        [old, new].map(|policy| policy.clients().iter().cloned().collect::<HashMap<_, _>>());
    let ranges: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let findings = ranges.into_iter().filter_map(|range| {
        let [was, is] = [&before, &after]
            .map(|owners| successors(Some(*range), IpNet::supernet).find_map(|range| owners.get(&range)));
        let (was, is) = (was.map(|profile| profile.name()), is?);
        let whence = was.map(|name| format!(", which had profile {name}")).unwrap_or_default();
        (was != Some(is.name())).then(|| widened(is, "clients", format!("adds {range}{whence}")))
    });
    findings.collect()
}

/// Reports the paths of an old deny that no deny of the new profile has.
fn lifted_paths(deny: &Deny, new: &Profile) -> Option<Finding> {
    let host = deny.hosts.first()?;
    let successors: Vec<_> = new.denies().iter().filter(|other| other.hosts == deny.hosts).collect();
    let is_kept = |path: &&PathPattern| successors.iter().any(|other| other.paths.contains(path));
    let lifted: Vec<_> = deny.paths.iter().filter(|path| !is_kept(path)).collect();
    if lifted.is_empty() || new.check_not_denied(&host.example()).is_err() {
        return None;
    }
    let finding = widened(new, "deny", format!("no longer denies {}", some_of(&lifted)));
    Some(Finding { host: Some(host.to_string()), citation: Some(deny.citation.clone()), ..finding })
}

pub(super) fn widened(profile: &Profile, key: &'static str, detail: String) -> Finding {
    Finding::of_profile(profile, "widened", key, detail)
}

/// A pipe can be read only once, and is taken for an allowlist.
fn is_config(path: &Path) -> bool {
    let Some(text) = path.is_file().then(|| os::read_text(path).ok()).flatten() else { return false };
    let (root, _) = DeTable::parse_recoverable(&text);
    let has_entries = root.get_ref().iter().any(|(key, value)| match &**key.get_ref() {
        "allow" => {
            value.get_ref().as_array().is_some_and(|items| items.iter().any(|item| item.get_ref().is_table()))
        }
        key => ["owner", "deny", "tool"].contains(&key),
    });
    !has_entries && (!root.get_ref().is_empty() || path.ends_with("egressd.toml"))
}

fn files_of(policy: &Policy) -> BTreeSet<PathBuf> {
    let entries = policy
        .profiles()
        .iter()
        .flat_map(|profile| profile.entries().chain(profile.tools.all().map(|grant| &grant.entry)));
    let names: BTreeSet<_> =
        entries.filter_map(|entry| Some(entry.citation.source.rsplit_once(':')?.0)).collect();
    names.into_iter().filter_map(|name| Path::new(name).canonicalize().ok()).collect()
}
