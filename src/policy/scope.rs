//! The part of a profile that a narrowed token keeps. It only ever takes away.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Ask, Authority, Call, Entry, Feature, Host, HostPattern, InvalidHost, Profile, Reason, Refusal};

/// Ends the words of each refusal that no entry could lift.
pub const OUT_OF_SCOPE: &str = "is outside what this token was narrowed to";

const MAX_ITEMS: usize = 32;
const MAX_TOOL_NAME: usize = 128;

/// None is all that the profile has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<Reach>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
}

/// `HOST` or `*.HOST`, on one port or on any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reach {
    host: HostPattern,
    port: Option<u16>,
}

impl Scope {
    pub fn is_whole(&self) -> bool {
        *self == Self::default()
    }

    pub fn narrow(&self, Self { hosts, tools }: Self) -> Result<Self, Refusal> {
        let is_name = |tool: &String| {
            (1..=MAX_TOOL_NAME).contains(&tool.len()) && tool.bytes().all(|byte| byte.is_ascii_graphic())
        };
        if hosts.iter().flatten().count().max(tools.iter().flatten().count()) > MAX_ITEMS {
            Err(Refusal::bad_request(format!(
                "a token holds at most {MAX_ITEMS} hosts and {MAX_ITEMS} tools"
            )))
        } else if !tools.iter().flatten().all(is_name) {
            Err(Refusal::bad_request(format!(
                "a tool's name is 1 to {MAX_TOOL_NAME} visible ASCII characters"
            )))
        } else if let Some(wider) = hosts.iter().flatten().find(|reach| !self.covers(reach)) {
            Err(Refusal::new(Reason::HostNotAllowed, format!("{wider} {OUT_OF_SCOPE}")))
        } else if let Some(wider) = tools.iter().flatten().find(|tool| !self.has_tool(tool)) {
            Err(Refusal::new(Reason::ToolNotAllowed, format!("the tool {wider} {OUT_OF_SCOPE}")))
        } else {
            Ok(Self { hosts: hosts.or(self.hosts.clone()), tools: tools.or(self.tools.clone()) })
        }
    }

    /// A request's `Host` counts too, which a profile that is not enforced would let differ.
    pub fn check(&self, ask: &Ask) -> Result<(), Refusal> {
        if let Some(call) = ask.call() {
            return self.check_call(call);
        }
        let port = ask.destination().map(|destination| destination.port);
        self.check_host(ask.host(), port)?;
        let mut others = ask.request().into_iter().flat_map(|request| request.also_named.iter().flatten());
        others.try_for_each(|other| self.check_host(&other.host, other.port.or(port)))
    }

    pub fn check_host(&self, host: &Host, port: Option<u16>) -> Result<(), Refusal> {
        let reach = Reach { host: HostPattern::Exact(host.clone()), port };
        if host.is_own_name() || self.covers(&reach) {
            return Ok(());
        }
        Err(Refusal::new(Reason::HostNotAllowed, format!("{reach} {OUT_OF_SCOPE}")))
    }

    /// A list of tools leaves no resource or prompt. What a server asks of the client is part of a tool's work.
    pub fn check_call(&self, call: &Call) -> Result<(), Refusal> {
        let is_left = match call.feature {
            Feature::Tool => self.has_tool(&call.name),
            Feature::Resource | Feature::Prompt => self.tools.is_none(),
            Feature::Request => true,
        };
        is_left
            .then_some(())
            .ok_or_else(|| Refusal::new(Reason::ToolNotAllowed, format!("{call} {OUT_OF_SCOPE}")))
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.iter().any(|tool| tool == name))
    }

    /// The hosts and ports of `entry` that are left.
    pub fn parts_of<'a>(&'a self, entry: &'a Entry, profile: &Profile) -> Vec<(&'a HostPattern, Vec<u16>)> {
        match &self.hosts {
            Some(hosts) => hosts.iter().filter_map(|reach| reach.part_of(entry, profile)).collect(),
            None => vec![(&entry.host, entry.ports.clone())],
        }
    }

    fn covers(&self, other: &Reach) -> bool {
        let covers =
            |own: &Reach| own.host.includes(&other.host) && own.port.is_none_or(|_| own.port == other.port);
        self.hosts.as_ref().is_none_or(|hosts| hosts.iter().any(covers))
    }
}

impl Reach {
    pub fn part_of<'a>(&'a self, entry: &'a Entry, profile: &Profile) -> Option<(&'a HostPattern, Vec<u16>)> {
        let decides = || profile.entries_for(&self.host.example()).iter().any(|its| its.host == entry.host);
        let host = match (self.host.includes(&entry.host), entry.host.includes(&self.host)) {
            (true, _) => &entry.host,
            (_, true) if decides() => &self.host,
            _ => return None,
        };
        let ports: Vec<_> =
            entry.ports.iter().copied().filter(|port| self.port.is_none_or(|own| own == *port)).collect();
        (!ports.is_empty()).then_some((host, ports))
    }
}

impl HostPattern {
    /// Whether it matches every host that `other` does.
    pub(super) fn includes(&self, other: &Self) -> bool {
        self == other || (matches!(self, Self::Beneath(_)) && self.covers(other.base()))
    }
}

impl FromStr for Reach {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        let beneath = text.strip_prefix("*.");
        let Authority { host, port } = beneath.unwrap_or(text).parse()?;
        match (beneath, host.name()) {
            (None, _) => Ok(Self { host: HostPattern::Exact(host), port }),
            (Some(_), Some(_)) => Ok(Self { host: HostPattern::Beneath(host), port }),
            (Some(_), None) => Err(InvalidHost::Malformed),
        }
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.host.fmt(f)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl TryFrom<String> for Reach {
    type Error = InvalidHost;

    fn try_from(text: String) -> Result<Self, InvalidHost> {
        text.parse()
    }
}

impl From<Reach> for String {
    fn from(reach: Reach) -> Self {
        reach.to_string()
    }
}
