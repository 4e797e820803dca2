//! Holds a request until a person, or the profile's service, has said yes to it.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::findings::{MAX_FINDINGS, PREVIEW, payload};
use super::{Permit, Seat, reviewer};
use crate::audit::{Event, Hearing, Kind, Payload, Verdict};
use crate::policy::{AfterSensitive, BodySize, OnSecret, Reason, Refusal, Review};
use crate::review::{Answer, Case, MAX_WAITING, Standing};
use crate::store::{self, Unkept};

const USUAL_WAIT: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_millis(100);
/// An answer to another case may cover this one, and does not change its file.
const POLLS_PER_LOOK: usize = 10;

/// A request that is whole, and will not change.
pub struct Held {
    /// Of its target, headers, body and trailers.
    pub digest: Vec<u8>,
    pub size: u64,
}

impl Permit {
    /// The keys of the entry by which the request must wait, as far as it has been seen.
    pub fn review_causes(&self) -> Vec<String> {
        let (terms, asked) = (&self.entry().terms, self.ask().request());
        let by_method = match self.ask().call() {
            Some(call) => terms.review != Review::None && !call.is_prelude,
            None => {
                asked.is_some_and(|asked| terms.review.holds(&asked.method, asked.body != BodySize::Known(0)))
            }
        };
        let causes = [
            ("review", by_method && self.is_enforced()),
            ("on_secret", self.0.progress.lock().has_secret_to_review),
            ("after_sensitive", terms.after_sensitive == AfterSensitive::Review && self.0.follows_a_read()),
        ];
        causes.into_iter().filter(|(_, holds)| *holds).map(|(key, _)| key.into()).collect()
    }

    pub fn may_be_reviewed(&self) -> bool {
        let terms = &self.entry().terms;
        terms.review != Review::None
            || terms.on_secret == OnSecret::Review
            || terms.after_sensitive == AfterSensitive::Review
    }

    /// One of the agent's places for a request that waits.
    pub fn take_waiting_place(&self) -> Result<Seat, Refusal> {
        self.0.account().wait(MAX_WAITING as u32).ok_or_else(crowded)
    }

    /// It stops waiting once the client `has_left`, so that the approval is there for its next try.
    pub async fn review(
        &self,
        held: Held,
        causes: Vec<String>,
        has_left: &(dyn Fn() -> bool + Sync),
    ) -> Result<(), Refusal> {
        let (lexicon, oversight) = (self.lexicon(), self.profile()?.oversight.clone());
        let preview =
            self.0.progress.lock().excerpt.as_ref().map(|excerpt| payload(excerpt, &lexicon, PREVIEW));
        let preview = preview.unwrap_or(Payload { bytes: Vec::new(), is_cut: true });
        let case = self.case(&held, causes, preview.is_cut);
        // It is the verdict if the client's going takes this future with it.
        self.0.progress.lock().unless_released = Some(pending(&case.id));
        let (answered, answer) = match &oversight.reviewer {
            Some(url) => {
                self.note_hold(&case, &preview).await?;
                let rules = self.0.gate.policy();
                let answer =
                    reviewer::ask(&rules, url, oversight.reviewer_credential.as_deref(), &case, &preview)
                        .await?;
                let verdict = if answer.approved { Verdict::Allow } else { Verdict::Deny };
                self.note(verdict, &case.hearing_of(&answer)).await?;
                (case.clone(), answer)
            }
            None => self.wait(&case, &preview, oversight.wait.unwrap_or(USUAL_WAIT), has_left).await?,
        };

        self.record(|outcome| {
            (outcome.review, outcome.reviewer) = (Some(answered.id.clone()), Some(answer.actor.clone()))
        });
        if !answer.approved {
            return Err(Refusal::new(
                Reason::ReviewDenied,
                format!("a reviewer said no to this request to {}", self.ask().target()),
            ));
        }
        self.0.progress.lock().unless_released = None;
        self.0.progress.lock().is_cleared_after_read =
            self.ask().is_reviewable() && case.causes.iter().any(|cause| cause == "after_sensitive");
        // A standing approval lets through what no reviewer saw, so that is kept as a held request's preview is.
        let is_unseen = answer.until.is_some() && answered.id != case.id;
        let kept = if is_unseen { self.0.gate.log.keep(&preview) } else { None };
        let release = Hearing {
            review: &answered.id,
            reviewer: Some(&answer.actor),
            payload_sha256: kept.as_deref(),
            ..case.hearing("release")
        };
        self.note(Verdict::Allow, &release).await
    }

    async fn wait(
        &self,
        case: &Case,
        preview: &Payload,
        patience: Duration,
        has_left: &(dyn Fn() -> bool + Sync),
    ) -> Result<(Case, Answer), Refusal> {
        let (desk, payer, began) = (&self.0.gate.roster.desk, self.0.identity.payer(), Instant::now());
        let text = String::from_utf8_lossy(&preview.bytes);
        loop {
            let standing = tokio::task::block_in_place(|| desk.submit(payer, case, &text)).map_err(|error| {
                let Unkept::File(error) = error else {
                    return store::refusal("keep this request for a reviewer");
                };
                tracing::error!("{error}");
                Refusal::new(Reason::AuditUnavailable, "the gateway cannot keep this request for a reviewer")
            });
            let id = match standing? {
                Standing::Answered(answered, answer) => return Ok((*answered, answer)),
                Standing::Full => return Err(crowded()),
                Standing::Waiting(id) => id,
                Standing::Filed => {
                    self.note_hold(case, preview).await?;
                    tracing::info!(
                        "a request to {} waits for a reviewer; see `egressd review show {}`",
                        self.ask().target(),
                        case.id
                    );
                    case.id.clone()
                }
            };
            self.record(|outcome| outcome.review = Some(id.clone()));
            let stamp = desk.stamp(payer, &id);
            for _ in 0..POLLS_PER_LOOK {
                tokio::time::sleep(POLL).await;
                if has_left() || began.elapsed() >= patience {
                    return Err(pending(&id));
                } else if desk.stamp(payer, &id) != stamp {
                    break;
                }
            }
        }
    }

    fn case(&self, held: &Held, causes: Vec<String>, truncated: bool) -> Case {
        let (event, findings) =
            (self.0.event(Kind::Review, self.mode()), self.0.progress.lock().outcome.findings.clone());
        let (actor, subject, hash) =
            (self.actor(), event.subject, |bytes: &[u8]| self.0.gate.log.fingerprints.of(bytes));
        let place = self
            .ask()
            .request()
            .map(|asked| (asked.scheme.default_port(), asked.destination.to_string(), &asked.path));
        let kind = (&actor.agent, actor.run, event.profile, subject.method, place, &causes, &findings);
        let mut kind = serde_json::to_vec(&kind).expect("it has no map");
        let call = self.ask().call();
        kind.extend(call.into_iter().flat_map(|call| format!("{}/{}", call.server, call.name).into_bytes()));
        let request_hash = hash(&[&kind[..], &held.digest].concat());
        Case {
            v: Case::VERSION,
            id: self.id().to_string(),
            time: Timestamp::now(),
            actor: actor.clone(),
            parent: event.parent.map(String::from),
            profile: event.profile.unwrap_or_default().into(),
            host: self.ask().host().to_string(),
            port: subject.port.unwrap_or_default(),
            method: subject.method.unwrap_or_default().into(),
            path: subject.path.unwrap_or_default().into(),
            server: call.map(|call| call.server.to_string()),
            tool: call.and_then(|call| call.shown.name.clone()).map(|(_, name)| name),
            owner: self.entry().citation.owner.clone(),
            // With secrets that the reviewer was not told of, no other request is like this one.
            kind_hash: match findings.len() >= MAX_FINDINGS
                || findings.iter().any(|finding| finding.fingerprint.is_none())
            {
                true => request_hash.clone(),
                false => hash(&kind),
            },
            request_hash,
            causes,
            findings,
            size: held.size,
            truncated,
            answer: None,
        }
    }

    async fn note_hold(&self, case: &Case, preview: &Payload) -> Result<(), Refusal> {
        let kept = self.0.gate.log.keep(preview);
        self.note(Verdict::Hold, &Hearing { payload_sha256: kept.as_deref(), ..case.hearing("hold") }).await
    }

    async fn note(&self, verdict: Verdict, hearing: &Hearing<'_>) -> Result<(), Refusal> {
        let event = Event {
            verdict: Some(verdict),
            hearing: Some(hearing),
            ..self.0.event(Kind::Review, self.mode())
        };
        self.0
            .gate
            .log
            .commit(&event)
            .await
            .map_err(|error| Refusal::new(Reason::AuditUnavailable, error.to_string()))
    }
}

fn pending(id: &str) -> Refusal {
    let detail = format!(
        "this request waits for a reviewer, as {id}; once it is approved, send the same request again"
    );
    Refusal::new(Reason::ReviewPending, detail)
}

fn crowded() -> Refusal {
    Refusal::rate_limited(
        format!("this agent has {MAX_WAITING} requests waiting for a reviewer already"),
        Duration::from_secs(60),
    )
}
