//! The parts of an allowlist.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use http::{HeaderName, Method};
use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::read_only::{Protocol, Repository};
use super::{AfterSensitive, Host, ModelApi, OnSecret, PathPattern, Reason, RefPattern, Refusal, Review};
use crate::scan::Redaction;

/// One `[[allow]]`.
#[derive(Debug)]
pub struct Entry {
    pub host: HostPattern,
    pub ports: Vec<u16>,
    /// Never empty.
    pub paths: Vec<PathPattern>,
    pub terms: Terms,
    pub citation: Arc<Citation>,
}

/// What an entry grants once it is chosen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub mode: Mode,
    pub methods: Methods,
    pub websocket: bool,
    pub expires: Option<Timestamp>,
    pub addresses: Vec<IpNet>,
    pub forward_headers: Vec<HeaderName>,
    pub credential: Option<Arc<str>>,
    /// Without it, a push is a request like any other.
    pub git_push: Option<Vec<RefPattern>>,
    /// The protocol in which each body is read, so that only reads pass.
    pub read_only: Option<Protocol>,
    /// The repositories in which GitHub's GraphQL API may open a pull request.
    pub pull_requests: Vec<Repository>,
    pub max_response: u64,
    pub max_upload: u64,
    pub on_secret: OnSecret,
    pub after_sensitive: AfterSensitive,
    pub review: Review,
    pub redact: Vec<Redaction>,
    /// The tool server that it is.
    pub mcp: Option<Arc<str>>,
    /// The model API that the host speaks. Its requests are then read and judged.
    pub api: Option<ModelApi>,
    /// The tools that a request may have the model's provider run.
    pub provider_tools: Vec<String>,
}

/// Tells a person which entry decided, where it is and whom to ask.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Citation {
    /// Made from what the entry covers, so it survives a move to another line or file.
    pub rule: String,
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The entry's `reason`, which in a log would collide with the code of a refusal.
    #[serde(skip)]
    pub purpose: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostPattern {
    Exact(Host),
    /// `*.name`: every name beneath it, at any depth.
    Beneath(Host),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Inspect,
    Tunnel,
    Tcp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Methods {
    /// All but those that echo a request back or open another tunnel.
    #[default]
    Usual,
    Only(Vec<Method>),
}

impl Entry {
    pub fn new(
        host: HostPattern,
        ports: Vec<u16>,
        mut paths: Vec<PathPattern>,
        terms: Terms,
        cite: impl FnOnce(String) -> Citation,
    ) -> Self {
        let mut rule = format!("{host}:{}", joined(&ports));
        if let Methods::Only(methods) = &terms.methods {
            rule += &format!(" {}", joined(methods));
        }
        if paths.is_empty() {
            paths = vec![PathPattern::everything()];
        } else {
            rule += &format!(" {}", joined(&paths));
        }
        Self { host, ports, paths, terms, citation: Arc::new(cite(rule)) }
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.terms.expires.is_some_and(|expiry| now >= expiry)
    }
}

impl Citation {
    /// Whether it cites an allow entry that spells out this host, and not a wildcard or a deny.
    pub fn names_exactly(&self, host: &Host) -> bool {
        self.rule.starts_with(&format!("{host}:"))
    }
}

impl Terms {
    pub fn check_upload(&self, host: &Host, size: u64) -> Result<(), Refusal> {
        if size <= self.max_upload {
            return Ok(());
        }
        let detail = format!("the upload to {host} is over {} bytes; raise `max_upload`", self.max_upload);
        Err(Refusal::new(Reason::UploadTooLarge, detail))
    }

    pub fn check_response(&self, host: &Host, size: u64) -> Result<(), Refusal> {
        if size <= self.max_response {
            return Ok(());
        }
        let detail =
            format!("the response of {host} is over {} bytes; raise `max_response`", self.max_response);
        Err(Refusal::new(Reason::ResponseTooLarge, detail))
    }
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            methods: Methods::default(),
            websocket: true,
            expires: None,
            addresses: Vec::new(),
            forward_headers: Vec::new(),
            credential: None,
            git_push: None,
            read_only: None,
            pull_requests: Vec::new(),
            max_response: 1 << 30,
            max_upload: 100 << 20,
            on_secret: OnSecret::default(),
            after_sensitive: AfterSensitive::default(),
            review: Review::default(),
            redact: Vec::new(),
            mcp: None,
            api: None,
            provider_tools: Vec::new(),
        }
    }
}

impl Methods {
    pub fn admit(&self, method: &Method) -> bool {
        match self {
            Self::Usual => {
                !["TRACE", "TRACK", "CONNECT"].iter().any(|name| name.eq_ignore_ascii_case(method.as_str()))
            }
            Self::Only(methods) => {
                methods.contains(method) || (method == Method::HEAD && methods.contains(&Method::GET))
            }
        }
    }

    pub fn are_reads(&self) -> bool {
        matches!(self, Self::Only(methods) if methods.iter().all(is_read))
    }

    pub fn overlap(&self, other: &Self) -> bool {
        let any_admitted = |listed: &Self, by: &Self| match listed {
            Self::Usual => *by == Self::Usual,
            Self::Only(methods) => methods.iter().any(|method| by.admit(method)),
        };
        any_admitted(self, other) || any_admitted(other, self)
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Inspect, Self::Tunnel, Self::Tcp]
            .into_iter()
            .find(|mode| text.eq_ignore_ascii_case(&mode.to_string()))
            .ok_or_else(|| format!("{text:?} is not a mode; use \"inspect\", \"tunnel\" or \"tcp\""))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Inspect => "inspect",
            Self::Tunnel => "tunnel",
            Self::Tcp => "tcp",
        })
    }
}

impl HostPattern {
    pub fn covers(&self, host: &Host) -> bool {
        match self {
            Self::Exact(exact) => exact == host,
            Self::Beneath(base) => {
                let front = host.name().zip(base.name()).and_then(|(name, base)| name.strip_suffix(base));
                front.is_some_and(|front| front.ends_with('.'))
            }
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exact(host) => host.fmt(f),
            Self::Beneath(host) => write!(f, "*.{host}"),
        }
    }
}

pub fn is_read(method: &Method) -> bool {
    [Method::GET, Method::HEAD, Method::OPTIONS].contains(method)
}

/// Sorted, so that the order in which they were typed does not change a rule's name.
pub(super) fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    texts.sort();
    texts.dedup();
    texts.join(",")
}
