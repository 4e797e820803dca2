//! Judges what a server sends to its client.

use jiff::Timestamp;

use super::guard::{Guard, Pass, TASKS};
use super::message::{self, Answer, CANCELLED, METHOD_NOT_FOUND, Order};
use super::redact::{self, Redacting};
use crate::gate::{Permit, Refused};
use crate::json::{self, Json};
use crate::policy::{Call, Failure, Feature, Reason, Refusal};
use crate::scan::Redaction;

/// Each with the key of its list, and that of an item's name.
const LISTS: [(&str, &str, Feature, &str); 4] = [
    ("tools/list", "tools", Feature::Tool, "name"),
    ("prompts/list", "prompts", Feature::Prompt, "name"),
    ("resources/list", "resources", Feature::Resource, "uri"),
    ("resources/templates/list", "resourceTemplates", Feature::Resource, "uriTemplate"),
];
const OF_A_PAGE: [&str; 5] = ["nextCursor", "resultType", "ttlMs", "cacheScope", "_meta"];
const NOTIFICATIONS: [&str; 7] = [
    CANCELLED,
    "notifications/progress",
    "notifications/message",
    "notifications/prompts/list_changed",
    "notifications/resources/list_changed",
    "notifications/subscriptions/acknowledged",
    "notifications/elicitation/complete",
];

impl Guard {
    /// What the client is told.
    pub async fn conclude(&self, pass: &Pass, outcome: Result<Answer, Refusal>) -> Answer {
        let cleaned = match outcome {
            Ok(answer) => self.clean(pass, answer).await,
            Err(refusal) => Err(refusal),
        };
        match (cleaned, &pass.permit) {
            (Ok(answer), permit) => {
                let (Ok(body) | Err(body)) = &answer;
                permit.iter().for_each(|permit| permit.record_result(body));
                answer
            }
            (Err(refusal), Some(permit)) => Err(message::error(&permit.refuse(refusal))),
            (Err(refusal), None) => Err(message::error(&self.refuse(Some(pass.method), refusal).await)),
        }
    }

    /// Whether the client is to get it.
    pub async fn relay_notification(&self, order: &mut Order) -> bool {
        let is_wanted = match &*order.method {
            "notifications/tools/list_changed" => {
                self.catalog.forget();
                true
            }
            "notifications/resources/updated" => {
                self.may_list(Feature::Resource, order.params.text_at(&["uri"]).unwrap_or_default()).await
            }
            method => NOTIFICATIONS.contains(&method),
        };
        is_wanted && self.client.check_standing().is_ok() && self.redact_unclaimed(&mut order.params).is_ok()
    }

    /// Leaves the order as the client may get it, or else returns the error for the server.
    pub async fn relay_request(&self, order: &mut Order) -> Result<(), Json> {
        if order.method == "ping" {
            order.params = Json::Null;
            return Ok(());
        }
        self.admit_request(&order.method, &mut order.params).await.map_err(|refused| {
            let is_known = Feature::REQUESTS.contains(&&*order.method);
            if is_known { message::error(&refused) } else { message::error_with(METHOD_NOT_FOUND, &refused) }
        })
    }

    async fn admit_request(&self, method: &str, params: &mut Json) -> Result<(), Refused> {
        let Some(method) = Feature::REQUESTS.into_iter().find(|known| *known == method) else {
            let detail =
                format!("tool server {} asked the client for what the tool gate does not know", self.server);
            return Err(self.refuse(None, Refusal::new(Reason::ToolNotAllowed, detail)).await);
        };
        // First, or it could join the parts of what redaction had missed.
        redact::remove_hidden(params);
        if let Err(refusal) = self.redact_unclaimed(params) {
            return Err(self.refuse(Some(method), refusal).await);
        }
        let mut call = Call::new(&self.server, method, Feature::Request, method);
        call.arguments = Json::Object(params.fields().into());
        let candidate = self.client.twin().consider(call, &params.to_string()).await?;
        candidate.permit(params, &|| false).await.map(drop)
    }

    async fn clean(&self, pass: &Pass, mut answer: Answer) -> Result<Answer, Refusal> {
        if let Ok(result) = &mut answer {
            if let Some(list) = LISTS.iter().find(|(method, ..)| *method == pass.method) {
                self.filter(list, result).await?;
            } else if matches!(pass.method, "initialize" | "server/discover") {
                redact::remove_hidden(result);
                result
                    .get_mut("capabilities")
                    .into_iter()
                    .for_each(|all| all.keep_fields(|name| name != "tasks"));
                result
                    .at_mut(&["capabilities", "extensions"])
                    .into_iter()
                    .for_each(|all| all.keep_fields(|name| name != TASKS));
            }
            result.keep_fields(|key| key != "nextCursor" || pass.permit.is_none());
            // What is left depends on who asks.
            result.get_mut("cacheScope").into_iter().for_each(|scope| *scope = "private".into());
            self.admit_input_requests(result).await?;
        }
        let (Ok(body) | Err(body)) = &mut answer;
        self.redact(pass.permit.as_ref(), body)?;
        Ok(answer)
    }

    async fn filter(
        &self,
        &(method, key, feature, name_key): &(&'static str, &str, Feature, &str),
        page: &mut Json,
    ) -> Result<(), Refusal> {
        let Some(Json::List(items)) = page.get_mut(key).map(std::mem::take) else {
            return Err(self.misbehaved(&format!("answered {method} with no list")));
        };
        let mut shown = Vec::new();
        for mut item in items {
            let Some(name) = item.text_at(&[name_key]) else { continue };
            let mut call = Call::new(&self.server, method, feature, name);
            call.shown.sha256 = (feature == Feature::Tool).then(|| self.catalog.note(&item));
            if name_key == "uriTemplate" {
                call.name = self.grant_within(name).unwrap_or(call.name);
            }
            if self.client.may_list(call).await {
                redact::remove_hidden(&mut item);
                shown.push(item);
            }
        }
        page.keep_fields(|field| field == key || OF_A_PAGE.contains(&field));
        page.set(key, Json::List(shown));
        Ok(())
    }

    /// The name of a grant that covers some of what the template stands for.
    fn grant_within(&self, template: &str) -> Option<String> {
        let profile = self.client.profile().ok()?;
        let mut grants =
            profile.tools.of(&self.server).iter().filter(|grant| !grant.entry.is_expired(Timestamp::now()));
        grants
            .find(|grant| grant.feature == Feature::Resource && grant.name.overlaps(template))
            .map(|grant| grant.name.0.clone())
    }

    /// Since 2026-07-28, a server's requests come within a result.
    async fn admit_input_requests(&self, result: &mut Json) -> Result<(), Refusal> {
        result.keep_fields(|key| key == "inputRequests" || json::folded(key) != "inputrequests");
        let requests = match result.get_mut("inputRequests") {
            None | Some(Json::Null) => return Ok(()),
            Some(Json::Object(requests)) => requests,
            Some(_) => return Err(self.misbehaved("sent inputRequests that are no object")),
        };
        for (_, request) in requests {
            request.keep_fields(|key| key == "method" || key == "params");
            let (method, mut none) =
                (request.text_at(&["method"]).unwrap_or_default().to_owned(), Json::Null);
            let params = request.get_mut("params").unwrap_or(&mut none);
            self.admit_request(&method, params).await.map_err(|refused| refused.refusal)?;
        }
        Ok(())
    }

    fn redact(&self, permit: Option<&Permit>, body: &mut Json) -> Result<(), Refusal> {
        let kinds = permit.map_or(&[Redaction::Secret][..], |permit| &permit.entry().terms.redact);
        let mut masked = self.redact_kinds(kinds, body)?;
        permit.iter().for_each(|permit| permit.record(|outcome| outcome.redacted.append(&mut masked)));
        Ok(())
    }

    /// There is no telling which call it is about, so all that any grant of the server masks is masked.
    fn redact_unclaimed(&self, body: &mut Json) -> Result<(), Refusal> {
        let (profile, mut kinds) = (self.client.profile()?, vec![Redaction::Secret]);
        for kind in profile.tools.of(&self.server).iter().flat_map(|grant| &grant.entry.terms.redact) {
            kinds.extend((!kinds.contains(kind)).then(|| kind.clone()));
        }
        self.redact_kinds(&kinds, body).map(drop)
    }

    fn redact_kinds(&self, kinds: &[Redaction], body: &mut Json) -> Result<redact::Masked, Refusal> {
        let kinds = if self.client.profile()?.is_enforced() { kinds } else { &[] };
        Redacting::new(kinds, self.client.lexicon()).apply(body).map_err(|fault| {
            Refusal::new(
                Reason::Unscannable,
                format!("the answer of tool server {} cannot be redacted: {fault}", self.server),
            )
        })
    }

    pub fn misbehaved(&self, what: &str) -> Refusal {
        Refusal::upstream(Failure::Http, format!("tool server {} {what}", self.server))
    }

    pub fn oversized(&self) -> Refusal {
        let detail = format!(
            "the answer of tool server {} is over {} MiB; ask for less",
            self.server,
            super::MAX_FROM_SERVER >> 20
        );
        Refusal::new(Reason::ResponseTooLarge, detail)
    }
}
