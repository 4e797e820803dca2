//! A tool call's way through the gate. It is scanned and reviewed first, so that its one `tool` event has the verdict.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::{Client, Held, Permit, Refused};
use crate::audit::{Kind, Subject};
use crate::json::{self, Json};
use crate::policy::{AfterSensitive, Ask, Call, Profile, Reason, Refusal, ShownCall, ToolGrant};
use crate::scan::Lexicon;

const MAX_LOGGED_NAME: usize = 256;
const MAX_LOGGED_ARGUMENTS: usize = 8 << 10;
/// Each argument's strings are cut to each of these lengths in turn, and its lists to an eighth, until all fit.
const CUTS: [usize; 5] = [MAX_LOGGED_ARGUMENTS - 512, 2048, 512, 128, 16];
const MAX_LOGGED_RESULT: usize = 4 << 10;

/// A call that policy allows, which may yet be refused for what it carries.
pub struct Candidate(Permit);

impl Client {
    /// `whole` is the text of all that would be sent.
    pub async fn consider(&self, mut call: Call, whole: &str) -> Result<Candidate, Refused> {
        let lexicon = self.lexicon();
        let scan = lexicon.scan(whole.as_bytes());
        show(&mut call, Some(&lexicon).filter(|_| scan.fault.is_some() || !scan.found.is_empty()));
        let is_shown = call.shown.arguments.is_some();
        let permit = Permit(self.decide_or_refuse(Ask::Call(call.into())).await?);
        let head = || format!("{}\n\n", permit.ask().target()).into();
        permit.begin_excerpt(head, &[]);
        permit.record(|outcome| outcome.bytes_out = whole.len() as u64);
        permit.judge(&scan, "arguments").map_err(|refusal| permit.refuse(refusal))?;
        if !is_shown {
            return Err(
                permit.refuse(Refusal::bad_request("the call has more arguments than the log can show"))
            );
        }
        Ok(Candidate(permit))
    }

    /// Whether the agent is to be told of this. A tool that has changed under its pin is put on record.
    pub async fn may_list(&self, mut call: Call) -> bool {
        let Ok(profile) = self.profile() else { return false };
        if self.identity().grant().is_some_and(|grant| grant.scope.check_call(&call).is_err()) {
            return false;
        } else if !profile.is_enforced() {
            return true;
        }
        let Ok(grant) = profile.grant_for(&call, Timestamp::now()) else { return false };
        let Err(refusal) = grant.check_pin(&call) else { return true };
        call.shown =
            ShownCall { server: call.server.clone(), name: Some((call.feature, call.name)), ..call.shown };
        let subject = Subject { method: Some(call.method), call: Some(&call.shown), ..Subject::default() };
        self.refuse(Kind::Tool, subject, refusal).await;
        false
    }

    /// For a message that is no call, which needs no grant and may carry no secret.
    pub fn check_message(&self, server: &str, whole: &str) -> Result<(), Refusal> {
        self.check_standing()?;
        let profile = self.profile()?;
        let is_open = profile
            .tools
            .of(server)
            .iter()
            .any(|grant| grant.entry.terms.after_sensitive != AfterSensitive::Deny);
        if !is_open && self.identity().reads().is_some_and(|reads| reads.has_happened()) {
            return Err(Refusal::after_sensitive_read(&format_args!("tool server {server}")));
        }
        let scan = self.lexicon().scan(whole.as_bytes());
        match (scan.found.first(), scan.fault) {
            _ if !profile.is_enforced() => Ok(()),
            (Some(found), _) => Err(Refusal::new(
                Reason::SecretFound,
                format!("the message has a secret: {}", found.label.kind),
            )),
            (_, Some(fault)) => {
                Err(Refusal::new(Reason::Unscannable, format!("the message cannot be scanned: {fault}")))
            }
            _ => Ok(()),
        }
    }

    /// Starting a server counts as a call.
    pub fn charge_for_call(&self) -> Result<(), Refusal> {
        self.identity().account(&self.gate().roster).charge_for_call(self.profile()?.ration)
    }
}

impl Candidate {
    pub fn needs_review(&self) -> bool {
        !self.0.review_causes().is_empty()
    }

    /// `params` is what will be sent, but for what changes from one try to the next.
    pub async fn permit(
        self,
        params: &Json,
        has_left: &(dyn Fn() -> bool + Sync),
    ) -> Result<Permit, Refused> {
        let Self(permit) = self;
        let cleared = async {
            let causes = permit.review_causes();
            if permit.0.progress.lock().excerpt.is_some() {
                permit.add_to_excerpt(params.to_string().as_bytes());
            }
            if !causes.is_empty() {
                let (_place, text) = (permit.take_waiting_place()?, params.clone().sorted().to_string());
                let held =
                    Held { size: text.len() as u64, digest: crate::os::sha256(text.as_bytes()).into() };
                Box::pin(permit.review(held, causes, has_left)).await?;
                permit.0.judge_again(None)?;
            }
            permit.0.check_reads(&permit.0.progress.lock())
        };
        cleared.await.map_err(|refusal| permit.refuse(refusal))?;
        permit.0.into_permit().await
    }
}

impl Permit {
    /// For the calls that this request carries.
    pub fn caller(&self) -> Client {
        Client::new(self.0.gate.clone(), self.0.identity.clone())
    }

    pub fn timeout(&self) -> Duration {
        let of_grant = |(profile, call): (Arc<Profile>, &Call)| {
            profile.tools.find(&call.server, call.feature, &call.name).map(|grant| grant.timeout)
        };
        self.profile().ok().zip(self.ask().call()).and_then(of_grant).unwrap_or(ToolGrant::USUAL_TIMEOUT)
    }

    pub fn has_result(&self) -> bool {
        self.0.progress.lock().outcome.result.is_some()
    }

    pub fn record_result(&self, answer: &Json) {
        let text = answer.to_string();
        // Enough that a secret which the cut would part is still found.
        let start = &text[..text.floor_char_boundary(4 * MAX_LOGGED_RESULT)];
        let shown = cut(self.lexicon().masked(start).as_deref().unwrap_or(start), MAX_LOGGED_RESULT);
        self.record(|outcome| (outcome.result, outcome.bytes_in) = (Some(shown), text.len() as u64));
    }
}

/// With a lexicon if there is anything to mask.
fn show(call: &mut Call, lexicon: Option<&Lexicon>) {
    let masked = |text: String| lexicon.and_then(|lexicon| lexicon.masked(&text)).unwrap_or(text);
    let name = cut(&masked(call.name.clone()), MAX_LOGGED_NAME).replace(json::is_hidden, "\u{fffd}");
    let mut text = masked(call.arguments.to_string());
    let mut truncated = text.len() > MAX_LOGGED_ARGUMENTS;
    if truncated && let Ok(Json::Object(mut arguments)) = Json::read(text.as_bytes()) {
        let mut shortened = CUTS.iter().map(|most| {
            arguments.iter_mut().for_each(|(_, value)| shorten(value, *most));
            Json::Object(arguments.clone()).to_string()
        });
        text = shortened.find(|text| text.len() <= MAX_LOGGED_ARGUMENTS).unwrap_or(text);
    }
    let arguments = RawValue::from_string(text).ok().filter(|raw| raw.get().len() <= MAX_LOGGED_ARGUMENTS);
    truncated |= arguments.is_none();
    let (server, sha256) = (call.server.clone(), call.shown.sha256.take());
    call.shown = ShownCall { server, name: Some((call.feature, name)), arguments, truncated, sha256 };
}

fn shorten(argument: &mut Json, most: usize) {
    argument.visit(&mut |value| match value {
        Json::Text(text) => *text = cut(text, most),
        Json::List(items) => items.truncate(most / 8),
        Json::Object(fields) => fields.truncate(most / 8),
        _ => {}
    });
}

fn cut(text: &str, most: usize) -> String {
    if text.len() > most { format!("{}...", &text[..text.floor_char_boundary(most)]) } else { text.into() }
}
