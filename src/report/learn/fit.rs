//! Fits new entries in among the present ones. Nothing falls through to a broader entry, so a new one could
//! take away what is allowed today: each draft repeats what it shadows, and is tried before it is offered.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use jiff::Timestamp;

use super::need::Need;
use crate::policy::{
    Ask, Destination, Entry, Host, HostPattern, Methods, ModelApi, PathPattern, Profile, Request, Scheme,
};
use crate::report::{probe, some_of};

/// Each with its notes. What does not fit goes to `left_out`, with its count.
pub fn entries(
    profile: &Profile,
    host: &Host,
    needs: BTreeMap<u16, Need>,
    now: Timestamp,
    left_out: &mut Vec<(u64, String)>,
) -> Vec<(Entry, Vec<String>)> {
    let (present, mut drafted) = (profile.entries_for(host), Vec::new());
    let was_private = needs.values().any(|need| need.was_private);
    for (port, need) in needs.into_iter().filter(|(_, need)| need.count > 0) {
        let beside: Vec<_> = present.iter().filter(|entry| entry.ports.contains(&port)).collect();
        let site = Site { destination: Destination { host: host.clone(), port }, beside, now };
        let api = profile.model_api_of(host).or(ModelApi::of_host(host));
        match need
            .requests
            .spellings()
            .iter()
            .find_map(|paths| site.fit(need.entries(host, port, *paths, api), &need))
        {
            Some(entries) => drafted.extend(entries),
            None => {
                let sources = some_of(site.beside.iter().map(|entry| &entry.citation.source));
                left_out
                    .push((need.count, format!("no new entry fits beside {sources}; widen what is there")));
            }
        }
    }
    if !drafted.is_empty() {
        let wildcards = present.iter().filter(|entry| matches!(entry.host, HostPattern::Beneath(_)));
        drafted.extend(wildcards.map(|entry| repeat(entry, copy(entry, host))));
    }
    let note = match present.iter().find(|entry| !entry.terms.addresses.is_empty()) {
        Some(entry) => {
            Some(format!("If the host is private, this needs `addresses`, as at {}.", entry.citation.source))
        }
        None => was_private.then(|| "The host was at a private address, so this needs `addresses`.".into()),
    };
    drafted.iter_mut().for_each(|(_, notes)| notes.extend(note.clone()));
    drafted
}

/// One port of a host, and the entries that it has now.
struct Site<'a> {
    destination: Destination,
    beside: Vec<&'a Arc<Entry>>,
    now: Timestamp,
}

impl Site<'_> {
    fn fit(&self, mut drafted: Vec<(Entry, Vec<String>)>, need: &Need) -> Option<Vec<(Entry, Vec<String>)>> {
        let before = self.with(&[]);
        let patterns: BTreeMap<_, _> = drafted
            .iter()
            .flat_map(|(entry, _)| &entry.paths)
            .map(|path| (path.to_string(), path.clone()))
            .collect();
        for entry in &self.beside {
            let paths: Vec<_> =
                patterns.values().filter(|path| self.shadows(path, entry, &before)).cloned().collect();
            if !paths.is_empty() {
                let ports = vec![self.destination.port];
                drafted.push(repeat(entry, Entry { ports, paths, ..copy(entry, &self.destination.host) }));
            }
        }

        let after = self.with(&drafted);
        let is_allowed = |request: &Request| after.decide(&Ask::Request(request.clone()), self.now).is_ok();
        let takes_nothing = || probe::gains(&after, &before, &self.destination.host, self.now).is_empty();
        (after.conflicts().is_empty() && need.requests.samples().all(is_allowed) && takes_nothing())
            .then_some(drafted)
    }

    /// Whether `entry` decides on this path now, and would be outranked there.
    fn shadows(&self, path: &PathPattern, entry: &Entry, before: &Profile) -> bool {
        let method =
            if let Methods::Only(methods) = &entry.terms.methods { &methods[0] } else { &Method::GET };
        let request =
            Request::plain(Scheme::Https, self.destination.clone(), method.clone(), &path.to_string());
        let is_outranked = |own: &PathPattern| own.specificity() < path.specificity();
        entry.paths.iter().filter(|own| own.might_match(&request.path)).all(is_outranked)
            && before
                .decide(&Ask::Request(request), self.now)
                .is_ok_and(|chosen| chosen.citation == entry.citation)
    }

    fn with(&self, drafted: &[(Entry, Vec<String>)]) -> Profile {
        let entries = self.beside.iter().map(|entry| &***entry).chain(drafted.iter().map(|(entry, _)| entry));
        Profile::new("draft", entries.map(|entry| copy(entry, &self.destination.host)).collect(), Vec::new())
    }
}

fn copy(Entry { ports, paths, terms, citation, .. }: &Entry, host: &Host) -> Entry {
    let (ports, paths, terms, citation) = (ports.clone(), paths.clone(), terms.clone(), citation.clone());
    Entry { host: HostPattern::Exact(host.clone()), ports, paths, terms, citation }
}

fn repeat(original: &Entry, copy: Entry) -> (Entry, Vec<String>) {
    (copy, vec![format!("Repeats {}, which the new entries would shadow here.", original.citation.source)])
}
