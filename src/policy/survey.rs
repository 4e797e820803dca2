//! A policy as a whole, for those who report on it.

use std::sync::Arc;

use ipnet::IpNet;
use percent_encoding::percent_encode_byte;

use super::glob::{self, Token};
use super::path::{self, Case, SegmentPattern};
use super::{Deny, Entry, Host, HostPattern, Methods, PathPattern, Policy, Profile};

impl Policy {
    pub fn clients(&self) -> &[(IpNet, Arc<Profile>)] {
        &self.clients
    }
}

impl Profile {
    pub fn denies(&self) -> &[Arc<Deny>] {
        &self.denies.all
    }

    pub fn rollout_addresses(&self) -> &[IpNet] {
        &self.rollout_addresses
    }

    pub fn is_enforced(&self) -> bool {
        self.is_enforced
    }
}

impl Entry {
    /// Whether it matters what is asked for inside a tunnel.
    pub fn limits_requests(&self) -> bool {
        self.terms.methods != Methods::Usual || !self.paths.iter().any(PathPattern::is_everything)
    }
}

impl HostPattern {
    /// Without the `*.`.
    pub fn base(&self) -> &Host {
        let (Self::Exact(host) | Self::Beneath(host)) = self;
        host
    }

    /// A host that this matches, and that no narrower rule is likely to.
    pub fn example(&self) -> Host {
        match self {
            Self::Exact(host) => host.clone(),
            Self::Beneath(host) => format!("_any_.{host}").parse().unwrap_or_else(|_| host.clone()),
        }
    }
}

impl PathPattern {
    /// The pattern of a path that an agent sent, in which nothing may act as a wildcard.
    pub fn literal(path: &str) -> Result<Self, &'static str> {
        if path::readings(path)?.iter().flatten().any(|segment| segment.contains('*')) {
            return Err("has a *, which a pattern would take for a wildcard");
        }
        let pattern = path.parse().ok().filter(|_| path.bytes().all(|byte| byte.is_ascii_graphic()));
        pattern.ok_or("has a character that a pattern cannot hold")
    }

    pub fn is_literal(&self) -> bool {
        !self.readings.iter().flatten().any(|token| match token {
            Token::Any => true,
            Token::One(segment) => segment.contains(&Token::Any),
        })
    }

    /// Whether some origin could take `path` for one that this matches.
    pub fn might_match(&self, path: &str) -> bool {
        path::readings(path).iter().flatten().any(|reading| self.matches(reading, Case::Ignored))
    }

    /// Paths that match, with up to `depth` segments for each `**`. A wildcard is filled with `*`, the one
    /// character that no other pattern can ask for.
    pub fn examples(&self, depth: usize) -> Vec<String> {
        self.readings.iter().flat_map(|pattern| examples(pattern, depth)).collect()
    }

    /// The same, of paths that match both.
    pub fn shared_examples(&self, other: &Self, depth: usize) -> Vec<String> {
        let both = |a: &SegmentPattern, b: &SegmentPattern| glob::intersect(a, b, u8::eq, |a, _| vec![*a]);
        let pairs = self.readings.iter().flat_map(|a| other.readings.iter().map(move |b| (a, b)));
        let shared = pairs.flat_map(|(a, b)| glob::intersect(a, b, path::segments_overlap, both));
        shared.flat_map(|pattern| examples(&pattern, depth)).collect()
    }
}

fn examples(pattern: &[Token<SegmentPattern>], depth: usize) -> Vec<String> {
    let spell = |token: &Token<u8>| match *token {
        Token::Any => "*".into(),
        Token::One(byte) if byte.is_ascii_alphanumeric() || b"-._~:@=+,".contains(&byte) => {
            char::from(byte).to_string()
        }
        Token::One(byte) => percent_encode_byte(byte).into(),
    };
    let with_segments = |count: usize| {
        let segments = pattern.iter().flat_map(|token| match token {
            Token::Any => vec!["*".into(); count],
            Token::One(segment) => vec![segment.iter().map(spell).collect::<String>()],
        });
        format!("/{}", segments.collect::<Vec<_>>().join("/"))
    };
    let counts = if pattern.contains(&Token::Any) { (1..=depth).chain([0]).collect() } else { vec![0] };
    counts.into_iter().map(with_segments).collect()
}
