//! Holds a request to an entry with `read_only` or `pull_requests` until its body has been judged.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::{Connection, Response, problem};
use crate::gate::Permit;
use crate::mcp::Carrier;
use crate::policy::read_only::{Ambiguity, Intent, MAX_BODY, Objection, Protocol, Repository, Write};
use crate::policy::{Ask, BodySize, Failure, Reason, Refusal, Request};
use crate::upstream::Metered;

const ID_QUERY: &str =
    "query RepositoryInfo($owner: String!, $name: String!) { repository(owner: $owner, name: $name) { id } }";
/// GitHub has two forms of id, and this header chooses between them.
const ID_FORM: HeaderName = HeaderName::from_static("x-github-next-global-id");
const MAX_ANSWER: usize = 64 << 10;

pub struct BodyCheck<'a> {
    connection: &'a Connection,
    permit: &'a Permit,
    protocol: Protocol,
    /// The agent's headers that the gateway's own query needs, as they came.
    lookup_headers: HeaderMap,
}

impl<'a> BodyCheck<'a> {
    /// Returns None if the entry needs no check. Call it before any header is removed.
    pub fn new(connection: &'a Connection, permit: &'a Permit, head: &Parts) -> Option<Box<Self>> {
        let protocol = permit.entry().terms.body_protocol()?;
        let copy = |name: HeaderName| head.headers.get(&name).cloned().map(|value| (name, value));
        let lookup_headers = [AUTHORIZATION, ID_FORM].into_iter().filter_map(copy).collect();
        Some(Box::new(Self { connection, permit, protocol, lookup_headers }))
    }

    /// Returns the answer to a request that must not go on.
    pub async fn refusal(&self, head: &Parts, body: &mut Metered) -> Result<Option<Response>, Refusal> {
        let body = body.hold(|held| held.len() > MAX_BODY).await?;
        let Some(objection) = self.objection(head, body).await? else { return Ok(None) };
        let host = self.permit.ask().host();
        let refusal = match objection {
            Objection::Write(write) => {
                Refusal::new(Reason::WriteNotAllowed, format!("{host} is read-only: {write}"))
            }
            Objection::Ambiguous(fault) => {
                let detail = format!("the request to {host} cannot be told from a write: {fault}");
                Refusal::new(Reason::AmbiguousRequest, detail)
            }
        };
        let refusal = refusal.by(&self.permit.entry().citation);
        // A rollout lets a write through, but never one that would carry the gateway's credential.
        if !self.permit.is_enforced() && self.permit.brokerage()?.is_none() {
            self.permit.record_would_deny(refusal);
            return Ok(None);
        }
        Ok(Some(problem::refusal_with_message(&self.permit.refuse(refusal))))
    }

    async fn objection(&self, head: &Parts, body: &[u8]) -> Result<Option<Objection>, Refusal> {
        if head.method != Method::POST || head.uri.query().is_some() {
            return Ok(Some(Ambiguity::NotAPlainPost.into()));
        }
        let terms = &self.permit.entry().terms;
        let new = match terms.judge_body(self.protocol, &head.headers, body) {
            Ok(Intent::OpenPullRequest(new)) => new,
            judged => return Ok(judged.err()),
        };
        for repository in terms.pull_requests.iter().filter(|repository| new.may_start_in(repository)) {
            if self.look_up_id(repository, head).await?.as_ref() == Some(&new.repository_id) {
                return Ok(None);
            }
        }
        Ok(Some(Write::OtherRepository.into()))
    }

    /// Asks the API itself, since any answer to a query of the agent's could be about another repository. The query
    /// is permitted, logged and given its credential like any other. Returns None if there is no such repository.
    async fn look_up_id(&self, repository: &Repository, head: &Parts) -> Result<Option<String>, Refusal> {
        let variables = json!({"owner": repository.owner, "name": repository.name});
        let body = Bytes::from(json!({"query": ID_QUERY, "variables": variables}).to_string());
        let asked = self.permit.ask().request().ok_or_else(|| Refusal::bad_request("this is no request"))?;
        let ask = Ask::Request(Request { body: BodySize::Known(body.len() as u64), ..asked.clone() });
        let client = self.permit.caller();
        let permit = client.admit(ask).await.map_err(|refused| refused.refusal)?;

        let mut headers = self.lookup_headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(CONTENT_LENGTH, body.len().into());
        headers.insert(USER_AGENT, HeaderValue::from_static("egressd"));
        let mut request = http::Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = head.uri.clone();
        *request.headers_mut() = headers;
        let response = self
            .connection
            .forward(&permit, request)
            .await
            .map_err(|refusal| permit.refuse(refusal).refusal)?;

        let status = response.status();
        permit.record_status(status);
        let answer = read_json(response).await.filter(|_| status.is_success()).ok_or_else(|| {
            let detail = format!(
                "{} did not give the id of {repository}; its answer was {status}",
                asked.destination.host
            );
            Refusal::upstream(Failure::Http, detail)
        })?;
        Ok(answer["data"]["repository"]["id"].as_str().map(String::from))
    }
}

async fn read_json(response: Response) -> Option<Value> {
    let body = http_body_util::Limited::new(response.into_body(), MAX_ANSWER).collect().await.ok()?;
    serde_json::from_slice(&body.to_bytes()).ok()
}
