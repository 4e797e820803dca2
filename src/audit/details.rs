//! The fields that only one kind of event has.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Event, Id};
use crate::policy::{Host, Scope};

/// What a `done` event adds.
#[derive(Default, Serialize)]
pub struct Outcome {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub bytes_out: u64,
    /// Those of them that the alerts were told of while they passed.
    #[serde(skip)]
    pub bytes_weighed: u64,
    /// The size of a request's method, target, headers and trailers, which `bytes_out` leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_bytes_out: Option<u64>,
    pub bytes_in: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_sha256: Option<String>,
    pub ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stripped: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forwarded: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    #[serde(flatten)]
    pub unfilled: Option<Unfilled>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// The kinds that were masked in the response.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub redacted: BTreeSet<&'static str>,
    /// The tools that the model's provider was let run.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub provider_tools: BTreeSet<String>,
    /// The hosts to which the gateway held those tools.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub provider_domains: BTreeSet<String>,
    /// The id under which it was held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<String>,
    #[serde(rename = "actor", skip_serializing_if = "Option::is_none")]
    pub reviewer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_sha256: Option<String>,
    /// The beginning of a call's answer, as the agent got it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
}

/// A stand-in that was sent as it is, in a URL's path.
#[derive(Serialize)]
pub struct Unfilled {
    #[serde(rename = "unfilled")]
    pub variable: String,
    /// What came before it in the path.
    #[serde(skip)]
    pub path_prefix: String,
}

/// A secret that a scan has found, or the failure of the scan.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    #[serde(rename = "in")]
    pub place: String,
    /// What `on_secret` made of it.
    pub action: String,
}

/// What a `review` event adds.
#[derive(Default, Serialize)]
pub struct Hearing<'a> {
    pub review: &'a str,
    pub action: &'static str,
    #[serde(rename = "actor", skip_serializing_if = "Option::is_none")]
    pub reviewer: Option<&'a str>,
    pub causes: &'a [String],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub findings: &'a [Finding],
    /// How long the answer took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ms: Option<u64>,
    /// Of an answer that stands for a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_sha256: Option<&'a str>,
}

/// What an `alert` event adds.
#[derive(Serialize)]
pub struct Alarm<'a> {
    pub alert: &'static str,
    pub severity: &'static str,
    pub evidence: &'a [Clue],
    /// How many like it were held back since the last.
    pub suppressed: u64,
    pub blocked: bool,
}

/// An event that led to an alert.
#[derive(Clone, Serialize, Deserialize)]
pub struct Clue {
    pub time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Host>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Cow<'static, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl Clue {
    pub fn of(event: &Event, time: Timestamp) -> Self {
        Self {
            time,
            id: event.id,
            host: event.subject.host.cloned(),
            reason: event.reason.map(|reason| reason.code().into()),
            count: event.count,
        }
    }
}

/// What a `run_end` event adds.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunEnd {
    pub outcome: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    /// Of the run record's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_sha256: Option<String>,
}

/// What an `admin` event about a token or a block adds.
#[derive(Clone, Copy, Serialize)]
pub struct Act<'a> {
    pub action: &'static str,
    #[serde(rename = "actor", skip_serializing_if = "Option::is_none")]
    pub person: Option<&'a str>,
    /// The address from which the person called the API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_token: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    #[serde(flatten)]
    pub scope: Option<&'a Scope>,
}

impl<'a> Act<'a> {
    pub fn new(action: &'static str, person: Option<&'a str>) -> Self {
        Self { action, person, client: None, parent_token: None, role: None, expires: None, scope: None }
    }
}

/// How many hex digits a finding's fingerprint has.
pub const FINGERPRINT_DIGITS: usize = 16;

/// Whether a finding of this kind can be let pass by its fingerprint. The gateway's own credentials never can.
pub fn can_be_allowed(kind: &str) -> bool {
    kind != "credential"
}

impl Finding {
    /// Says how to let this finding pass, if it can be.
    pub fn how_to_allow(&self) -> Option<String> {
        let fingerprint = self.fingerprint.as_ref().filter(|_| can_be_allowed(&self.kind))?;
        Some(format!(
            "if it is no secret, --allow-finding {fingerprint} or the config's `allow_findings` lets it pass"
        ))
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let words = [Some(&*self.kind), self.name.as_deref(), self.fingerprint.as_deref()];
        write!(f, "{} in its {}", words.into_iter().flatten().collect::<Vec<_>>().join(" "), self.place)
    }
}
