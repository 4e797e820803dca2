//! Judges what a client sends to one server.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::catalog::{self, Askable, Catalog};
use super::message::{self, CANCELLED, LISTEN, METHOD_NOT_FOUND, Malformed, Order, RESERVED};
use crate::audit::{Kind, Subject};
use crate::gate::{Client, Permit, Refused};
use crate::json::{self, Json};
use crate::policy::{Call, Failure, Feature, Reason, Refusal, ShownCall, ToolGrant};

/// Its results would come by other methods, which no grant covers.
pub const TASKS: &str = "io.modelcontextprotocol/tasks";

const USES: [&str; 5] = ["name", "arguments", "_meta", "inputResponses", "requestState"];
/// Every request that passes, with those of its params that do. Those that name no feature need no grant.
const METHODS: [(&str, Option<Feature>, &[&str]); 15] = [
    ("tools/call", Some(Feature::Tool), &USES),
    ("prompts/get", Some(Feature::Prompt), &USES),
    ("resources/read", Some(Feature::Resource), &["uri", "_meta", "inputResponses", "requestState"]),
    ("resources/subscribe", Some(Feature::Resource), &["uri", "_meta"]),
    ("completion/complete", Some(Feature::Prompt), &["ref", "argument", "context", "_meta"]),
    ("resources/unsubscribe", None, &["uri", "_meta"]),
    ("tools/list", None, &["cursor", "_meta"]),
    ("prompts/list", None, &["cursor", "_meta"]),
    ("resources/list", None, &["cursor", "_meta"]),
    ("resources/templates/list", None, &["cursor", "_meta"]),
    ("initialize", None, &["protocolVersion", "capabilities", "clientInfo", "_meta"]),
    ("server/discover", None, &["_meta"]),
    (LISTEN, None, &["notifications", "_meta"]),
    ("logging/setLevel", None, &["level", "_meta"]),
    ("ping", None, &["_meta"]),
];
const NOTIFICATIONS: [(&str, &[&str]); 4] = [
    ("notifications/initialized", &["_meta"]),
    (CANCELLED, &["requestId", "reason", "_meta"]),
    ("notifications/progress", &["progressToken", "progress", "total", "message", "_meta"]),
    ("notifications/roots/list_changed", &["_meta"]),
];
/// The key by which a client's answer shows what it answers.
const ANSWERS: [(&str, &str); 3] =
    [("roots", "roots/list"), ("role", "sampling/createMessage"), ("action", "elicitation/create")];
const SUBSCRIPTIONS: [&str; 4] =
    ["toolsListChanged", "promptsListChanged", "resourcesListChanged", "resourceSubscriptions"];

pub struct Guard {
    pub client: Client,
    pub server: Arc<str>,
    pub catalog: Arc<Catalog>,
}

/// Leave for one request to go to the server.
pub struct Pass {
    pub method: &'static str,
    pub permit: Option<Permit>,
    client: Client,
    server: Arc<str>,
}

/// The client of one request.
pub struct Asker<'a> {
    /// Dropped when its next message may go ahead of this one.
    pub turn: Option<oneshot::Sender<()>>,
    pub has_left: &'a (dyn Fn() -> bool + Sync),
}

impl Guard {
    /// Leaves the order as it may be sent, or else returns the error to answer it with.
    pub async fn admit(
        &self,
        order: &mut Order,
        server: &impl Askable,
        asker: &mut Asker<'_>,
    ) -> Result<Pass, Json> {
        let Some(&(method, feature, keys)) = METHODS.iter().find(|(method, ..)| *method == order.method)
        else {
            let refusal = Refusal::new(Reason::ToolNotAllowed, "the tool gate does not know this method");
            return Err(message::error_with(METHOD_NOT_FOUND, &self.refuse(None, refusal).await));
        };
        order.params.keep_fields(|key| keys.contains(&key));
        let offered =
            order.params.at_mut(&["_meta", "io.modelcontextprotocol/clientCapabilities", "extensions"]);
        offered.into_iter().for_each(|extensions| extensions.keep_fields(|name| name != TASKS));

        let client = self.client.twin();
        let permit = match feature {
            Some(feature) => {
                self.admit_call(&client, method, feature, &mut order.params, server, asker).await.map(Some)
            }
            None => self.screen(Some(method), &order.params).await.map(|()| None),
        };
        let permit = permit.map_err(|refused| message::error(&refused))?;
        if let Some(wanted) = order.params.get_mut("notifications") {
            self.narrow_subscriptions(wanted).await;
        }
        Ok(Pass { method, permit, client, server: self.server.clone() })
    }

    pub async fn admit_notification(&self, order: &mut Order) -> Result<(), Refused> {
        match NOTIFICATIONS.into_iter().find(|(method, _)| *method == order.method) {
            Some((method, keys)) => {
                order.params.keep_fields(|key| keys.contains(&key));
                self.screen(Some(method), &order.params).await
            }
            None => Err(self
                .refuse(
                    None,
                    Refusal::bad_request(
                        "this is no notification that the tool gate knows, and a call needs an id",
                    ),
                )
                .await),
        }
    }

    /// A server may take an answer to what it has not asked, so the answer needs the grant that the question would.
    pub async fn admit_answer(&self, answer: &Json) -> Result<(), Refused> {
        for (key, method) in ANSWERS {
            let has_key = answer.fields().iter().any(|(name, _)| json::folded(name) == key);
            if has_key && !self.may_list(Feature::Request, method).await {
                let detail =
                    format!("tool server {} has no grant for {method}, which this answers", self.server);
                return Err(self.refuse(Some(method), Refusal::new(Reason::ToolNotAllowed, detail)).await);
            }
        }
        Ok(())
    }

    /// For what needs no grant.
    pub async fn screen(&self, method: Option<&str>, body: &Json) -> Result<(), Refused> {
        match self.client.check_message(&self.server, &body.to_string()) {
            Ok(()) => Ok(()),
            Err(refusal) => Err(self.refuse(method, refusal).await),
        }
    }

    pub async fn refuse_malformed(&self, malformed: Malformed) -> Json {
        let refused = self.refuse(None, malformed.refusal()).await;
        malformed.reply(&refused)
    }

    /// `method` is never the agent's own text.
    pub async fn refuse(&self, method: Option<&str>, refusal: Refusal) -> Refused {
        let call = ShownCall { server: self.server.clone(), ..ShownCall::default() };
        self.client
            .refuse(Kind::Tool, Subject { method, call: Some(&call), ..Subject::default() }, refusal)
            .await
    }

    pub async fn may_list(&self, feature: Feature, name: &str) -> bool {
        self.client.may_list(Call::new(&self.server, "", feature, name)).await
    }

    async fn admit_call(
        &self,
        client: &Client,
        method: &'static str,
        feature: Feature,
        params: &mut Json,
        server: &impl Askable,
        asker: &mut Asker<'_>,
    ) -> Result<Permit, Refused> {
        for (_, answer) in params.get("inputResponses").map_or(&[][..], Json::fields) {
            self.admit_answer(answer).await?;
        }
        let call = match self.read_call(method, feature, params) {
            Some(call) => self.with_definition(call, params, server, asker).await,
            None => Err(Refusal::bad_request(format!(
                "{method} needs a name or a uri as text, and any arguments as an object"
            ))),
        };
        let candidate = match call {
            Ok(call) => client.consider(call, &params.to_string()).await?,
            Err(refusal) => return Err(self.refuse(Some(method), refusal).await),
        };
        if !candidate.needs_review() {
            return candidate.permit(params, asker.has_left).await;
        }
        asker.turn = None;
        // The rest would change with the next try, and a reviewer's yes is for every byte.
        // No reviewer sees the progress token, so it must be too small to carry much.
        let has_plain_token = params.at(&["_meta", "progressToken"]).is_some_and(message::is_id);
        let is_kept = |key: &str| key.starts_with(RESERVED) || (has_plain_token && key == "progressToken");
        params.get_mut("_meta").into_iter().for_each(|meta| meta.keep_fields(is_kept));
        let mut lasting = params.clone();
        lasting.get_mut("_meta").into_iter().for_each(|meta| meta.keep_fields(|key| key != "progressToken"));
        let is_bare = lasting.get("_meta").is_some_and(|meta| *meta == Json::object([]));
        lasting.keep_fields(|key| key != "_meta" || !is_bare);
        let permit = candidate.permit(&lasting, asker.has_left).await?;
        // The tool may have changed while the call waited.
        let checking = async {
            let Some(call) = self.read_call(method, feature, params) else { return Ok(()) };
            let (call, profile) =
                (self.with_definition(call, params, server, asker).await?, client.profile()?);
            let grant = profile.tools.find(&call.server, call.feature, &call.name);
            grant.filter(|_| profile.is_enforced()).map_or(Ok(()), |grant| grant.check_pin(&call))
        };
        checking.await.map_err(|refusal| permit.refuse(refusal))?;
        Ok(permit)
    }

    fn read_call(&self, method: &'static str, feature: Feature, params: &mut Json) -> Option<Call> {
        let key_of = |feature| if feature == Feature::Resource { "uri" } else { "name" };
        if method == "completion/complete" {
            let of = params.get_mut("ref")?;
            let feature = if of.text_at(&["type"])? == "ref/resource" { Feature::Resource } else { feature };
            of.keep_fields(|key| key == "type" || key == key_of(feature));
            let call = Call::new(&self.server, method, feature, of.text_at(&[key_of(feature)])?);
            return Some(Call {
                is_prelude: true,
                arguments: params.get("argument").filter(|it| matches!(it, Json::Object(_)))?.clone(),
                ..call
            });
        }
        let call = Call::new(&self.server, method, feature, params.text_at(&[key_of(feature)])?);
        match params.get("arguments") {
            None | Some(Json::Null) => Some(Call { is_prelude: method == "resources/subscribe", ..call }),
            Some(arguments @ Json::Object(_)) => Some(Call { arguments: arguments.clone(), ..call }),
            Some(_) => None,
        }
    }

    /// A client need not list a pinned tool before it calls it, so the gateway may have to.
    async fn with_definition(
        &self,
        mut call: Call,
        params: &Json,
        server: &impl Askable,
        asker: &mut Asker<'_>,
    ) -> Result<Call, Refusal> {
        if call.feature != Feature::Tool {
            return Ok(call);
        }
        let pin = self
            .client
            .profile()?
            .tools
            .find(&call.server, call.feature, &call.name)
            .and_then(|grant| grant.sha256.clone());
        if pin.is_none_or(|pin| self.catalog.confirms(&call.name, &pin)) {
            call.shown.sha256 = self.catalog.hash_of(&call.name);
            return Ok(call);
        }
        asker.turn = None;
        let mut meta = params.get("_meta").cloned().unwrap_or_default();
        meta.keep_fields(|key| key.starts_with(RESERVED));
        self.client.check_message(&self.server, &meta.to_string())?;
        let params =
            if meta.fields().is_empty() { Json::object([]) } else { Json::object([("_meta", meta)]) };
        let listing = catalog::each_tool(server, params, |tool| {
            if tool.text_at(&["name"]) == Some(&call.name) {
                call.shown.sha256 = Some(self.catalog.note(tool));
            }
        });
        timeout(ToolGrant::USUAL_TIMEOUT, listing)
            .await
            .map_err(|_| overdue(&self.server, ToolGrant::USUAL_TIMEOUT, ""))??;
        Ok(call)
    }

    async fn narrow_subscriptions(&self, wanted: &mut Json) {
        wanted.keep_fields(|key| SUBSCRIPTIONS.contains(&key));
        let Some(uris) = wanted.get_mut("resourceSubscriptions") else { return };
        let mut granted = Vec::new();
        for uri in uris.items() {
            if let Some(text) = uri.text_at(&[])
                && self.may_list(Feature::Resource, text).await
            {
                granted.push(uri.clone());
            }
        }
        *uris = Json::List(granted);
    }
}

impl Pass {
    /// Completes when the answer is overdue, or the agent may no longer have it.
    pub async fn interruption(&self) -> Refusal {
        let (patience, fix) = match &self.permit {
            _ if self.method == LISTEN => return pending().await,
            Some(permit) => {
                (permit.timeout(), "; it may yet have acted, and the grant's `timeout` gives it longer")
            }
            None => (ToolGrant::USUAL_TIMEOUT, ""),
        };
        tokio::select! {
            () = sleep(patience) => overdue(&self.server, patience, fix),
            // The permit knows why.
            () = self.client.revoked() => Refusal::new(Reason::ToolNotAllowed, "the call is no longer allowed"),
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if let Some(permit) = self.permit.as_ref().filter(|permit| !permit.has_result()) {
            permit.refuse(Refusal::new(Reason::ClientClosed, "the client cancelled the call, or left"));
        }
    }
}

fn overdue(server: &str, patience: Duration, fix: &str) -> Refusal {
    Refusal::upstream(
        Failure::ResponseTimeout,
        format!("timeout: tool server {server} did not answer in {patience:?}{fix}"),
    )
}
