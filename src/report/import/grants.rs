//! Adds up what several lines grant one host, so that no two of its entries tie.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Grant;
use crate::policy::{Methods, PathPattern};

/// One entry's worth of grants.
pub struct Sum {
    pub port: u16,
    pub methods: Methods,
    pub expires: Option<Timestamp>,
    /// Empty for all paths.
    pub paths: Vec<PathPattern>,
    /// Whether some of the methods were granted for longer than `expires`.
    pub ends_early: bool,
}

/// `grants` are all for one port.
pub fn add_up(grants: &[Grant]) -> Vec<Sum> {
    // A grant for all paths sorts first.
    let paths: BTreeMap<_, _> =
        grants.iter().map(|grant| (grant.path.as_ref().map(PathPattern::to_string), &grant.path)).collect();
    let mut sums = Vec::<Sum>::new();
    for path in paths.into_values() {
        // A path's entry shadows the one for all paths, so it takes in what that one grants.
        let applying: Vec<_> =
            grants.iter().filter(|grant| grant.path.is_none() || grant.path == *path).collect();
        let sum = sum_of(&applying, path);
        match sums.iter_mut().find(|known| known.methods == sum.methods && known.expires == sum.expires) {
            Some(known) if known.paths.is_empty() => {}
            Some(known) => known.paths.extend(sum.paths),
            None => sums.push(sum),
        }
    }
    sums
}

fn sum_of(grants: &[&Grant], path: &Option<PathPattern>) -> Sum {
    let end = |grant: &Grant| grant.expires.unwrap_or(Timestamp::MAX);
    let is_renewed = |grant: &Grant| {
        grants.iter().any(|other| end(other) > end(grant) && covers(&other.methods, &grant.methods))
    };
    let limited = grants.iter().filter(|grant| grant.expires.is_some() && !is_renewed(grant));
    let expires = limited.filter_map(|grant| grant.expires).min();
    Sum {
        port: grants[0].port,
        methods: grants.iter().map(|grant| grant.methods.clone()).reduce(union).unwrap_or_default(),
        expires,
        paths: path.iter().cloned().collect(),
        ends_early: expires.is_some_and(|expires| grants.iter().any(|grant| end(grant) > expires)),
    }
}

fn covers(wide: &Methods, narrow: &Methods) -> bool {
    match narrow {
        Methods::Usual => *wide == Methods::Usual,
        Methods::Only(methods) => methods.iter().all(|method| wide.admit(method)),
    }
}

fn union(first: Methods, second: Methods) -> Methods {
    match (first, second) {
        (Methods::Only(first), Methods::Only(second)) => {
            let mut methods = [first, second].concat();
            methods.sort_by(|a, b| a.as_str().cmp(b.as_str()));
            methods.dedup();
            Methods::Only(methods)
        }
        _ => Methods::Usual,
    }
}
