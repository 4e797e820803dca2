//! What one line of the log says. Field names are a promise to every SIEM rule written against them.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize, Serializer};

use super::{Act, Alarm, Hearing, Id, Outcome, RunEnd};
use crate::policy::{Ask, Citation, Host, Mode, Reason, Refusal, ShownCall};

const MAX_LOGGED_PATH: usize = 1024;

#[derive(Clone, Copy, Serialize)]
pub struct Event<'a> {
    pub event: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would_deny: Option<Reason>,
    /// Whether a quiet deny entry expected this refusal.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub quiet: bool,
    #[serde(flatten)]
    pub actor: Option<&'a Actor>,
    /// The agent that delegated to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<&'a str>,
    /// The agent's oldest ancestor, or itself.
    #[serde(skip)]
    pub payer: Option<&'a str>,
    /// The alerts pass over it.
    #[serde(skip)]
    pub is_unwatched: bool,
    /// The id of its token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<&'a str>,
    #[serde(flatten)]
    pub subject: Subject<'a>,
    /// The model's API that would make this request for the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<&'a Host>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(flatten)]
    pub citation: Option<&'a Citation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<&'a str>,
    #[serde(flatten)]
    pub outcome: Option<&'a Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<&'a str>,
    #[serde(flatten)]
    pub run_end: Option<&'a RunEnd>,
    #[serde(flatten)]
    pub act: Option<&'a Act<'a>>,
    #[serde(flatten)]
    pub hearing: Option<&'a Hearing<'a>>,
    #[serde(flatten)]
    pub alarm: Option<&'a Alarm<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Connect,
    Request,
    Dns,
    Done,
    Bypass,
    Tool,
    Review,
    Alert,
    File,
    RunStart,
    RunEnd,
    Policy,
    Admin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Allow,
    Deny,
    Hold,
    Error,
}

/// Who asked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Actor {
    pub agent: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<IpAddr>,
}

/// What was asked for.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Subject<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<&'a Host>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "bounded_ascii")]
    pub path: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qtype: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<&'a str>,
    #[serde(flatten)]
    pub call: Option<&'a ShownCall>,
}

impl<'a> Event<'a> {
    pub fn new(event: Kind) -> Self {
        Self {
            event,
            id: None,
            verdict: None,
            reason: None,
            would_deny: None,
            quiet: false,
            actor: None,
            parent: None,
            payer: None,
            is_unwatched: false,
            token: None,
            profile: None,
            subject: Subject::default(),
            provider: None,
            mode: None,
            citation: None,
            policy: None,
            outcome: None,
            count: None,
            change: None,
            run_end: None,
            act: None,
            hearing: None,
            alarm: None,
            detail: None,
        }
    }

    /// What is let through only because the profile is not enforced.
    pub fn waived(self, refusal: Option<&'a Refusal>) -> Self {
        let Some(refusal) = refusal else { return self };
        Self { would_deny: Some(refusal.reason), detail: Some(&refusal.detail), ..self }
    }

    /// Once for each exchange, though its decision and its `done` both have it.
    pub fn final_would_deny(&self) -> Option<Reason> {
        self.would_deny.filter(|_| {
            let last_event = if self.subject.qtype.is_some() { Kind::Dns } else { Kind::Done };
            self.event == last_event || self.provider.is_some()
        })
    }

    pub fn refused(self, refusal: &'a Refusal) -> Self {
        Self {
            verdict: Some(if refusal.reason.is_failure() { Verdict::Error } else { Verdict::Deny }),
            reason: Some(refusal.reason),
            citation: refusal.by.as_deref().or(self.citation),
            detail: Some(&refusal.detail),
            ..self
        }
    }
}

impl Actor {
    /// For a run that was given no name.
    pub fn name_of_run(run: Id) -> String {
        format!("run-{:.8}", run.to_string())
    }

    pub fn is_named_after_its_run(&self) -> bool {
        self.run.is_some_and(|run| self.agent.starts_with(&Self::name_of_run(run)))
    }
}

impl<'a> From<&'a Ask> for Subject<'a> {
    fn from(ask: &'a Ask) -> Self {
        if let Some(call) = ask.call() {
            return Self { method: Some(call.method), call: Some(&call.shown), ..Self::default() };
        }
        Self {
            call: None,
            host: Some(ask.host()),
            port: ask.destination().map(|destination| destination.port),
            method: ask.request().map(|request| request.method.as_str()),
            path: ask.request().map(|request| request.masked_path.as_ref().unwrap_or(&request.path).as_str()),
            qtype: if let Ask::Lookup(_, qtype) = ask { Some(qtype) } else { None },
            protocol: ask.request().filter(|request| request.websocket).map(|_| "websocket"),
        }
    }
}

impl From<&Ask> for Kind {
    fn from(ask: &Ask) -> Self {
        match ask {
            Ask::Lookup(..) => Self::Dns,
            Ask::Connect(_) => Self::Connect,
            Ask::Request(_) => Self::Request,
            Ask::Call(_) => Self::Tool,
        }
    }
}

impl Kind {
    pub const ALL: [Self; 13] = [
        Self::Connect,
        Self::Request,
        Self::Dns,
        Self::Done,
        Self::Bypass,
        Self::Tool,
        Self::Review,
        Self::Alert,
        Self::File,
        Self::RunStart,
        Self::RunEnd,
        Self::Policy,
        Self::Admin,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Request => "request",
            Self::Dns => "dns",
            Self::Done => "done",
            Self::Bypass => "bypass",
            Self::Tool => "tool",
            Self::Review => "review",
            Self::Alert => "alert",
            Self::File => "file",
            Self::RunStart => "run_start",
            Self::RunEnd => "run_end",
            Self::Policy => "policy",
            Self::Admin => "admin",
        }
    }
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Hold => "hold",
            Self::Error => "error",
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// A path may hold any UTF-8, line separators and bidirectional controls included.
fn bounded_ascii<S: Serializer>(path: &Option<&str>, serializer: S) -> Result<S::Ok, S::Error> {
    let path = Cow::from(utf8_percent_encode(path.unwrap_or_default(), CONTROLS));
    if path.len() > MAX_LOGGED_PATH {
        return serializer.collect_str(&format_args!("{}...", &path[..MAX_LOGGED_PATH]));
    }
    serializer.serialize_str(&path)
}
