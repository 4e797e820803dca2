//! Reads whether a heading, a key or a cell says that hosts are allowed or blocked.

const ALLOWING: &[&str] = &[
    "accept",
    "accepted",
    "allow",
    "allowed",
    "allowlist",
    "allowlisted",
    "approve",
    "approved",
    "granted",
    "permit",
    "permitted",
    "trusted",
    "whitelist",
    "whitelisted",
];
const BLOCKING: &[&str] = &[
    "ban",
    "banned",
    "blacklist",
    "blacklisted",
    "block",
    "blocked",
    "blocklist",
    "blocklisted",
    "declined",
    "denied",
    "deny",
    "denylist",
    "disallow",
    "disallowed",
    "forbid",
    "forbidden",
    "prohibited",
    "refused",
    "reject",
    "rejected",
    "revoked",
    "unapproved",
    "untrusted",
];
/// These say that a host is not simply allowed, without saying that it is blocked.
const DOUBTING: &[&str] = &[
    "bad",
    "deprecated",
    "disabled",
    "drop",
    "except",
    "exception",
    "exceptions",
    "exclude",
    "excluded",
    "exclusions",
    "expired",
    "inactive",
    "malicious",
    "pending",
    "proposed",
    "removed",
    "requested",
    "retired",
];
/// The `t` is what is left of "don't" and "isn't".
const NEGATING: &[&str] = &["never", "no", "non", "not", "t"];
/// These add nothing to the meaning of a heading.
const FILLING: &[&str] = &[
    "access",
    "agent",
    "agents",
    "all",
    "always",
    "are",
    "be",
    "do",
    "don",
    "egress",
    "following",
    "for",
    "global",
    "is",
    "list",
    "must",
    "name",
    "names",
    "network",
    "of",
    "our",
    "outbound",
    "the",
    "these",
    "to",
    "use",
    "web",
];
/// A sentence with one of these is about the hosts that the file does not list.
const ABOUT_THE_REST: &[&str] = &["default", "else", "otherwise", "unlisted"];
const HOST_NOUNS: &[&str] =
    &["destination", "domain", "endpoint", "fqdn", "host", "hostname", "site", "url", "website"];

/// A longer text that merely has a doubting word in it is a note, and no heading.
const MAX_HEADING_WORDS: usize = 3;

/// Where two things speak of one host, the later variant wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stance {
    Allowed,
    Unclear,
    Blocked,
}

impl Stance {
    /// None if the text takes no stance. Only a plain heading allows or blocks: prose that speaks of blocking is unclear.
    pub fn of(text: &str) -> Option<Self> {
        let words = words_of(text);
        let has = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
        let is_known = |word: &String| {
            is_host_noun(word)
                || [ALLOWING, BLOCKING, DOUBTING, NEGATING, FILLING]
                    .iter()
                    .any(|list| list.contains(&word.as_str()))
        };
        let is_plain = words.iter().all(is_known);
        let refuses = has(BLOCKING) || (has(ALLOWING) && has(NEGATING));
        let is_mixed = has(BLOCKING) && (has(ALLOWING) || has(NEGATING));
        let doubts = (has(DOUBTING) && (is_plain || has(ALLOWING) || words.len() <= MAX_HEADING_WORDS))
            || (has(NEGATING) && is_plain && words.len() > 1);

        if has(ABOUT_THE_REST) && words.len() > 2 && !words.iter().any(|word| is_host_noun(word)) {
            None
        } else if refuses {
            Some(if is_plain && !is_mixed && !has(DOUBTING) { Self::Blocked } else { Self::Unclear })
        } else if doubts {
            Some(Self::Unclear)
        } else {
            (is_plain && has(ALLOWING)).then_some(Self::Allowed)
        }
    }
}

/// Whether the text says no more than that hosts follow, and perhaps that they are allowed or blocked.
pub fn is_about_hosts(text: &str) -> bool {
    let words = words_of(text);
    let is_telling =
        |word: &String| is_host_noun(word) || ALLOWING.contains(&&**word) || BLOCKING.contains(&&**word);
    words.iter().any(is_telling) && words.iter().all(|word| is_telling(word) || FILLING.contains(&&**word))
}

pub fn is_host_noun(word: &str) -> bool {
    HOST_NOUNS.contains(&word.trim_end_matches('s'))
}

/// The words in lower case. Those of `deniedDomains` and `denied_domains` are the same.
pub fn words_of(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for c in text.chars() {
        if follows_lower_case && c.is_uppercase() {
            spaced.push(' ');
        }
        follows_lower_case = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    let spaced =
        spaced.replace("(s)", "s").replace("black list", "blacklist").replace("white list", "whitelist");
    spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(String::from).collect()
}
