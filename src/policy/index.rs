//! Finds the rules for a host in one probe per label, however many rules there are.

// Only an operator adds keys, so the hash need not withstand an agent.
use foldhash::{HashMap, HashMapExt};

use super::{Host, HostPattern};

pub struct HostIndex<T> {
    exact: HashMap<Host, T>,
    beneath: HashMap<Box<str>, T>,
}

impl<T> HostIndex<T> {
    pub fn new() -> Self {
        Self { exact: HashMap::new(), beneath: HashMap::new() }
    }

    pub fn get_or_insert(&mut self, pattern: &HostPattern, make: impl FnOnce() -> T) -> &mut T {
        match pattern {
            HostPattern::Exact(host) => self.exact.entry(host.clone()).or_insert_with(make),
            HostPattern::Beneath(host) => self.beneath.entry(host.to_string().into()).or_insert_with(make),
        }
    }

    /// The exact match, else the longest wildcard.
    pub fn closest(&self, host: &Host) -> Option<&T> {
        self.exact.get(host).or_else(|| parents(host.name()?).find_map(|parent| self.beneath.get(parent)))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.exact.values().chain(self.beneath.values())
    }
}

impl<T: Clone> HostIndex<T> {
    /// Files `value` under the pattern and every name beneath it.
    pub fn cover(&mut self, pattern: &HostPattern, value: &T) {
        self.get_or_insert(pattern, || value.clone());
        if let HostPattern::Exact(host) = pattern
            && host.name().is_some()
        {
            self.get_or_insert(&HostPattern::Beneath(host.clone()), || value.clone());
        }
    }
}

/// `b.c` and then `c`, for `a.b.c`.
pub(super) fn parents(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(dot, _)| &name[dot + 1..])
}
