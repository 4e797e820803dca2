//! Tells whether a name that an operator typed is that of an agent, and if not, which name it resembles.

use std::net::IpAddr;

/// How many letters may differ, apart from their case, in a name that is suggested.
const MAX_DISTANCE: usize = 2;

pub struct NameSearch<'a> {
    typed: &'a str,
    address: Option<IpAddr>,
    closest: Option<Suggestion>,
}

struct Suggestion {
    name: String,
    distance: usize,
}

impl<'a> NameSearch<'a> {
    pub fn new(typed: &'a str) -> Self {
        Self { typed, address: typed.parse().ok(), closest: None }
    }

    /// Whether a block of the typed name stops this agent: by its own name, an ancestor's, or its address.
    pub fn matches(&mut self, agent: &str, client: Option<IpAddr>) -> bool {
        let is_in_family =
            agent.strip_prefix(self.typed).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        if is_in_family || (client.is_some() && client == self.address) {
            return true;
        }
        let distance = strsim::damerau_levenshtein(&agent.to_lowercase(), &self.typed.to_lowercase());
        if distance <= MAX_DISTANCE && self.closest.as_ref().is_none_or(|closest| distance < closest.distance)
        {
            self.closest = Some(Suggestion { name: agent.into(), distance });
        }
        false
    }

    /// The most similar of the names that did not match.
    pub fn closest(&self) -> Option<&str> {
        self.closest.as_ref().map(|closest| &*closest.name)
    }
}
