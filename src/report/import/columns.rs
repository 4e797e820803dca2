//! Works out from a spreadsheet's row of titles what each column holds.

use super::stance::{self, Stance, words_of};

/// A column with one of these in its title is about where traffic comes from, or about a person.
const NOT_THE_DESTINATION: &[&str] = &[
    "client",
    "contact",
    "doc",
    "documentation",
    "from",
    "local",
    "old",
    "owner",
    "requester",
    "source",
    "src",
    "ticket",
];
const DESTINATION: &[&str] = &["dest", "destination", "dst", "remote", "target", "to"];
const STATUS: &[&str] = &[
    "access",
    "action",
    "active",
    "approval",
    "decision",
    "enabled",
    "outcome",
    "permission",
    "policy",
    "result",
    "state",
    "status",
    "verdict",
];
const REASON: &[&str] = &["justification", "purpose", "reason", "why"];
const EXPIRY: &[&str] = &["end", "expiration", "expire", "expiry", "until"];

#[derive(Default)]
pub struct Columns {
    /// There are several where allowed and blocked hosts each have one.
    pub hosts: Vec<usize>,
    pub statuses: Vec<usize>,
    pub port: Option<usize>,
    pub protocol: Option<usize>,
    pub methods: Option<usize>,
    pub expires: Option<usize>,
    pub owner: Option<usize>,
    pub reason: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum UnclearTitles {
    #[error("no column is titled as the destination; call one of them Destination")]
    NoDestination,
    #[error("the columns {titles:?} could each be the {role}; keep one, or rename the others")]
    Several { role: &'static str, titles: Vec<String> },
    #[error("an entry lists what it allows, and cannot follow the column {0:?}")]
    Negative(String),
}

/// The words of one title.
struct Title(Vec<String>);

impl Title {
    fn has(&self, wanted: &[&str]) -> bool {
        self.0
            .iter()
            .any(|word| wanted.iter().any(|name| word == name || word.strip_suffix('s') == Some(*name)))
    }

    fn has_host_noun(&self) -> bool {
        self.0.iter().any(|word| stance::is_host_noun(word))
    }

    fn may_be_the_host(&self) -> bool {
        let names_a_host = self.0.iter().any(|word| stance::is_host_noun(word) && word != "destination");
        let is_a_destination =
            self.has(&["dest", "destination", "dst", "target"]) && !self.has(&["port", "date"]);
        (names_a_host || is_a_destination) && !self.has(NOT_THE_DESTINATION)
    }

    /// Orders the titles that may be the host's. A site is often a place or a product's name, so it comes last.
    fn rank_as_host(&self) -> impl Ord + use<> {
        let rest: Vec<_> =
            self.0.iter().map(String::as_str).filter(|word| !DESTINATION.contains(word)).collect();
        let is_plain = rest.is_empty() || stance::is_about_hosts(&rest.join(" "));
        (self.has(DESTINATION) && is_plain, is_plain, self.has(DESTINATION), !self.has(&["site"]))
    }

    /// "Approved" and "Review status" are titles of a status, and "Approved by" and "Approval date" are not.
    fn is_status(&self) -> bool {
        let is_about_the_act =
            self.has(&["at", "by", "date", "id", "method", "on", "port", "reason", "until"]);
        (self.has(STATUS) || Stance::of(&self.0.join(" ")).is_some())
            && !is_about_the_act
            && !self.has_host_noun()
    }
}

impl Columns {
    /// Whether any of these cells is a title of hosts, be they the source or the destination.
    pub fn are_titles(cells: &[String]) -> bool {
        cells
            .iter()
            .map(|cell| Title(words_of(cell)))
            .any(|title| title.has_host_noun() || title.may_be_the_host())
    }

    pub fn from_titles(texts: &[String]) -> Result<Self, UnclearTitles> {
        let titles: Vec<_> = texts.iter().map(|text| Title(words_of(text))).collect();
        let several = |role, columns: &[usize]| UnclearTitles::Several {
            role,
            titles: columns.iter().map(|column| texts[*column].clone()).collect(),
        };
        let mut hosts: Vec<_> =
            (0..titles.len()).filter(|column| titles[*column].may_be_the_host()).collect();
        let best = hosts.iter().map(|column| titles[*column].rank_as_host()).max();
        let best = best.ok_or(UnclearTitles::NoDestination)?;
        hosts.retain(|column| titles[*column].rank_as_host() == best);
        if hosts.len() > 1 && hosts.iter().any(|column| Stance::of(&texts[*column]).is_none()) {
            return Err(several("destination", &hosts));
        }

        let all = |is_wanted: &dyn Fn(&Title) -> bool| -> Vec<usize> {
            (0..titles.len())
                .filter(|column| !hosts.contains(column) && is_wanted(&titles[*column]))
                .collect()
        };
        let only = |role, columns: Vec<usize>| match columns[..] {
            [] | [_] => Ok(columns.first().copied()),
            _ => Err(several(role, &columns)),
        };
        let is_port = |title: &Title| title.has(&["port"]) && !title.has(NOT_THE_DESTINATION);
        let is_methods = |title: &Title| {
            title.has(&["method", "verb"]) && !title.has(&["auth", "authentication", "login"])
        };
        // A column of what is blocked must not be read as what is allowed.
        let limits = all(&|title| is_port(title) || is_methods(title));
        if let Some(column) =
            limits.iter().find(|column| Stance::of(&texts[**column]) > Some(Stance::Allowed))
        {
            return Err(UnclearTitles::Negative(texts[*column].clone()));
        }
        Ok(Self {
            statuses: all(&Title::is_status),
            port: only("port", all(&is_port))?,
            protocol: all(&|title| title.has(&["proto", "protocol"]) && !is_port(title)).first().copied(),
            methods: only("methods", all(&is_methods))?,
            expires: only("expiry", all(&|title| title.has(EXPIRY) && !title.has(&["user", "point"])))?,
            owner: all(&|title| title.has(&["owner"])).first().copied(),
            reason: all(&|title| title.has(REASON)).first().copied(),
            hosts,
        })
    }

    /// Every column that is read, from left to right.
    pub fn read(&self) -> Vec<usize> {
        let single = [self.port, self.protocol, self.methods, self.expires, self.owner, self.reason];
        let mut read: Vec<_> =
            self.hosts.iter().chain(&self.statuses).chain(single.iter().flatten()).copied().collect();
        read.sort_unstable();
        read.dedup();
        read
    }
}
