//! One held request, and the answer to it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::audit::{Actor, Finding, Hearing};
use crate::policy::{Feature, ShownCall};

const UNANSWERED_LIFE: Duration = Duration::from_hours(24);
const UNUSED_LIFE: Duration = Duration::from_hours(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Case {
    pub v: u32,
    /// That of the exchange which was first held.
    pub id: String,
    pub time: Timestamp,
    #[serde(flatten)]
    pub actor: Actor,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    pub profile: String,
    pub host: String,
    pub port: u16,
    pub method: String,
    pub path: String,
    /// For a tool call, whose host is the gateway's own name. `tool` may be a resource or a prompt too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    pub owner: Option<String>,
    /// The keys of its entry that held it: `review`, `on_secret`, `after_sensitive`.
    pub causes: Vec<String>,
    pub findings: Vec<Finding>,
    /// Of the body.
    pub size: u64,
    /// Whether there is more than the preview has.
    pub truncated: bool,
    /// A keyed hash of who sent it, and of every byte that would leave.
    pub request_hash: String,
    /// The same, without query, headers and body: what an answer for a time covers.
    pub kind_hash: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub approved: bool,
    pub actor: String,
    pub time: Timestamp,
    /// Without it, it is for one request.
    pub until: Option<Timestamp>,
    /// Whether the request that was held has had it.
    pub used: bool,
}

impl Case {
    pub const VERSION: u32 = 1;

    pub fn is_over(&self, now: Timestamp) -> bool {
        now >= match &self.answer {
            Some(answer) => answer.until.unwrap_or(answer.time + UNUSED_LIFE),
            None => self.time + UNANSWERED_LIFE,
        }
    }

    pub fn shown_call(&self) -> Option<ShownCall> {
        let features =
            [("tools/", Feature::Tool), ("resources/", Feature::Resource), ("prompts/", Feature::Prompt)];
        let feature = features
            .iter()
            .find(|(start, _)| self.method.starts_with(start))
            .map_or(Feature::Request, |found| found.1);
        Some(ShownCall {
            server: self.server.as_deref()?.into(),
            name: Some((feature, self.tool.clone()?)),
            ..ShownCall::default()
        })
    }

    /// As in `example.com:443/v1`, or `tickets/close_ticket`.
    pub fn target(&self) -> String {
        match self.server.as_ref().zip(self.tool.as_ref()) {
            Some((server, tool)) => format!("{server}/{tool}"),
            None => format!("{}:{}{}", self.host, self.port, self.path),
        }
    }

    /// As `review list --json` prints it, and as a service gets it.
    pub fn shown(&self, preview: &str) -> serde_json::Value {
        let mut shown = serde_json::json!(self);
        shown["preview"] = preview.into();
        shown
    }

    pub fn hearing(&self, action: &'static str) -> Hearing<'_> {
        Hearing {
            review: &self.id,
            action,
            causes: &self.causes,
            findings: &self.findings,
            ..Hearing::default()
        }
    }

    /// For the event that has this answer.
    pub fn hearing_of<'a>(&'a self, answer: &'a Answer) -> Hearing<'a> {
        Hearing {
            reviewer: Some(&answer.actor),
            ms: Some(answer.time.duration_since(self.time).as_millis().max(0) as u64),
            expires: answer.until,
            ..self.hearing(if answer.approved { "approve" } else { "deny" })
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_is_forgotten_after_a_day_and_an_unused_answer_after_an_hour() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let case = json!({
            "v": 1, "id": "1", "time": at(0), "agent": "kim", "profile": "default", "host": "a.test", "port": 443,
            "method": "POST", "path": "/", "causes": [], "findings": [], "size": 0, "truncated": false,
            "request_hash": "", "kind_hash": "",
        });
        let mut case: Case = serde_json::from_value(case).unwrap();
        assert_eq!([86_399, 86_400].map(|second| case.is_over(at(second))), [false, true]);
        case.answer =
            Some(Answer { approved: true, actor: "lee".into(), time: at(100), until: None, used: false });
        assert_eq!([3699, 3700].map(|second| case.is_over(at(second))), [false, true]);
    }
}
