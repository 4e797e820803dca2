//! A server over streamable HTTP, behind an entry with `mcp`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryFutureExt;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING,
};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Hub;
use super::catalog::Askable;
use super::guard::{Asker, Guard, Pass};
use super::http::{self as transport, Carrier, Posted, QUEUE, Response, SESSION};
use super::message::{self, Answer, CANCELLED, LISTEN, Message, Order};
use super::process::Outlet;
use super::replies::{Replies, mentions_events};
use crate::audit::Id;
use crate::gate::{Permit, Room};
use crate::json::Json;
use crate::policy::{Ask, BodySize, Reason, Refusal};

/// For a message of the gateway's own, to which no answer is due.
const ERRAND: Duration = Duration::from_secs(5);

/// The gateway's id for each request in flight, by agent, session and the client's id, so that a cancellation finds it.
pub type Calls = Arc<Mutex<HashMap<String, Json>>>;

/// The way to the server, as one request of the client's has shown it.
struct Remote {
    guard: Guard,
    carrier: Arc<dyn Carrier>,
    permit: Permit,
    head: Parts,
}

/// One request, for as long as it is in flight.
struct Flight {
    pass: Pass,
    client_id: Json,
    id: Json,
    key: String,
    calls: Calls,
    _room: Room,
}

pub async fn answer(
    hub: &Hub,
    carrier: Arc<dyn Carrier>,
    permit: &Permit,
    server: Arc<str>,
    request: Request<Incoming>,
) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    head.headers.remove("last-event-id");
    head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let catalog = hub.catalog(format!("{server} {:?} {}", permit.ask().destination(), head.uri));
    let guard = Guard { client: permit.caller(), server, catalog };
    let remote = Arc::new(Remote { guard, carrier, permit: permit.clone(), head });
    let Remote { guard, head, .. } = &*remote;
    let is_bare = body.is_end_stream();
    match head.method {
        Method::POST => {}
        Method::GET if is_bare && mentions_events(head.headers.get(ACCEPT)) => return remote.listen().await,
        Method::DELETE if is_bare && head.headers.contains_key(SESSION) => {
            return remote.tell(Bytes::new()).await;
        }
        _ => {
            let detail = format!(
                "{} is a tool server: it takes a POST of a message, a GET of events, and the DELETE of a session",
                permit.ask().host()
            );
            return Err(Refusal::new(Reason::MethodNotAllowed, detail).by(&permit.entry().citation));
        }
    }
    let Posted { mut message, room } = match transport::read(guard, permit, head, body).await? {
        Ok(posted) => posted,
        Err(response) => return Ok(response),
    };
    let screened = match &mut message {
        Message::Request(id, order) => {
            return remote.clone().call(hub, std::mem::take(id), order, room).await;
        }
        Message::Notification(order) => {
            if let Some(id) = order.params.get_mut("requestId").filter(|_| order.method == CANCELLED) {
                let Some(own) = hub.remote_calls.lock().get(&remote.key(id)).cloned() else {
                    return Ok(transport::accepted(Ok(())));
                };
                *id = own;
            }
            guard.admit_notification(order).await
        }
        Message::Response(_, Ok(body) | Err(body)) => {
            guard.admit_answer(body).and_then(|()| guard.screen(None, body)).await
        }
    };
    match (screened, message) {
        (Ok(()), message) => remote.tell(message.into_json().to_string().into()).await,
        (Err(refused), message) => {
            if let Message::Response(id, _) = message {
                remote.run_errand(Message::Response(id, Err(message::error(&refused)))).await;
            }
            Ok(transport::accepted(Err(refused)))
        }
    }
}

impl Remote {
    async fn call(
        self: Arc<Self>,
        hub: &Hub,
        client_id: Json,
        order: &mut Order,
        room: Room,
    ) -> Result<Response, Refusal> {
        let has_left = || self.carrier.has_hung_up() || self.carrier.is_draining();
        let pass = match self.guard.admit(order, &*self, &mut Asker { turn: None, has_left: &has_left }).await
        {
            Ok(pass) => pass,
            Err(error) => {
                return Ok(transport::json(
                    StatusCode::OK,
                    &Message::Response(client_id, Err(error)).into_json(),
                ));
            }
        };
        let flight = Flight {
            pass,
            id: fresh_id(),
            key: self.key(&client_id),
            client_id,
            calls: hub.remote_calls.clone(),
            _room: room,
        };
        flight.calls.lock().insert(flight.key.clone(), flight.id.clone());
        let (is_endless, body) =
            (order.method == LISTEN, Message::Request(flight.id.clone(), order.clone()).into_json());

        let ((outlet, mut messages), (opened, opening)) =
            (mpsc::channel(QUEUE), tokio::sync::oneshot::channel());
        let remote = self.clone();
        let work = AbortOnDropHandle::new(tokio::spawn(async move {
            let flight = &flight;
            let exchange = async {
                let mut replies =
                    remote.send(&remote.permit, remote.head.clone(), body.to_string().into()).await?;
                drop(body);
                let _ = opened.send((replies.status, replies.headers.clone(), replies.is_stream()));
                remote.relay(&mut replies, &flight.id, Some((&flight.client_id, &outlet))).await
            };
            let (outcome, was_cut) = tokio::select! {
                outcome = exchange => (outcome, false),
                refusal = flight.pass.interruption() => (Err(refusal), true),
            };
            // Before 2026-07-28, closing the stream did not cancel.
            if was_cut && remote.head.headers.contains_key(SESSION) {
                let (remote, id) = (remote.clone(), flight.id.clone());
                tokio::spawn(async move {
                    remote.run_errand(Message::cancellation(id, "nobody waits for it")).await
                });
            }
            let mut answer = remote.guard.conclude(&flight.pass, outcome).await;
            answer
                .iter_mut()
                .filter_map(message::subscription)
                .for_each(|named| *named = flight.client_id.clone());
            let _ = outlet.send(Message::Response(flight.client_id.clone(), answer).into_json()).await;
        }));
        let responding = async {
            let (status, headers, is_stream) = opening.await.unwrap_or_default();
            let response = match is_stream {
                true => transport::events(
                    None,
                    messages,
                    Some(work),
                    transport::parting(self.carrier.clone(), is_endless),
                ),
                false => {
                    let mut last = Json::Null;
                    while let Some(message) = messages.recv().await {
                        last = message;
                    }
                    transport::json(if status.is_success() { StatusCode::OK } else { status }, &last)
                }
            };
            transport::in_place_of(headers, response)
        };
        tokio::select! {
            response = responding => Ok(response),
            () = transport::parting(self.carrier.clone(), is_endless) => Err(Refusal::new(Reason::ClientClosed, "the client left before its answer")),
        }
    }

    /// The stream for what belongs to no request.
    async fn listen(self: Arc<Self>) -> Result<Response, Refusal> {
        let mut replies = self.send(&self.permit, self.head.clone(), Bytes::new()).await?;
        let headers = replies.headers.clone();
        if !replies.is_stream() {
            let status =
                if replies.status.is_success() { StatusCode::METHOD_NOT_ALLOWED } else { replies.status };
            return Ok(transport::in_place_of(headers, transport::empty(status)));
        }
        let ((outlet, messages), parting) =
            (mpsc::channel(QUEUE), transport::parting(self.carrier.clone(), true));
        let work = AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = self.relay(&mut replies, &fresh_id(), Some((&Json::Null, &outlet))).await;
        }));
        Ok(transport::in_place_of(headers, transport::events(None, messages, Some(work), parting)))
    }

    /// For what has no answer, so that the body of the response is dropped.
    async fn tell(&self, body: Bytes) -> Result<Response, Refusal> {
        let Replies { status, headers, .. } = self.send(&self.permit, self.head.clone(), body).await?;
        Ok(transport::in_place_of(headers, transport::empty(status)))
    }

    /// Passes on what comes before the answer to `id`, if there is a client for it, and returns that answer.
    async fn relay(
        &self,
        replies: &mut Replies,
        id: &Json,
        client: Option<(&Json, &Outlet)>,
    ) -> Result<Answer, Refusal> {
        while let Some(message) = replies.next(&self.guard).await? {
            let passing = match message {
                Message::Response(named, answer) if named == *id => return Ok(answer),
                // An error of the transport has no id, or one that the server made up.
                Message::Response(_, Err(error)) if !replies.is_stream() => return Ok(Err(error)),
                Message::Response(..) => None,
                Message::Notification(mut order) => {
                    let is_wanted = self.guard.relay_notification(&mut order).await;
                    let named = message::subscription(&mut order.params).zip(client);
                    named.into_iter().for_each(|(named, (client_id, _))| *named = client_id.clone());
                    is_wanted.then_some(Message::Notification(order))
                }
                Message::Request(named, mut order) => match self.guard.relay_request(&mut order).await {
                    Ok(()) => Some(Message::Request(named, order)),
                    Err(error) => {
                        self.run_errand(Message::Response(named, Err(error))).await;
                        None
                    }
                },
            };
            if let Some((message, (_, outlet))) = passing.zip(client) {
                let _ = outlet.send(message.into_json()).await;
            }
        }
        Err(replies.failure(&self.guard, "ended its response with no answer"))
    }

    async fn run_errand(&self, message: Message) {
        let _ = timeout(ERRAND, self.send_own(message)).await;
    }

    /// It is judged and logged as the agent's.
    async fn send_own(&self, message: Message) -> Result<Replies, Refusal> {
        let (mut head, body) = (self.head.clone(), message.into_json());
        let mirrors =
            head.headers.keys().filter(|name| *name == "mcp-name" || name.as_str().starts_with("mcp-param-"));
        mirrors.cloned().collect::<Vec<_>>().iter().for_each(|name| drop(head.headers.remove(name)));
        let method = head
            .headers
            .remove("mcp-method")
            .and(body.text_at(&["method"]))
            .and_then(|method| method.parse().ok());
        head.headers.extend(method.map(|method| (http::HeaderName::from_static("mcp-method"), method)));
        head.headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        head.method = Method::POST;

        let (mut ask, body) = (self.permit.ask().clone(), Bytes::from(body.to_string()));
        if let Ask::Request(request) = &mut ask {
            (request.method, request.body) = (Method::POST, BodySize::Known(body.len() as u64));
        }
        let permit = self.guard.client.twin().admit(ask).await.map_err(|refused| refused.refusal)?;
        let replies = self.send(&permit, head, body).await;
        replies.inspect(|replies| permit.record_status(replies.status))
    }

    async fn send(&self, permit: &Permit, mut head: Parts, body: Bytes) -> Result<Replies, Refusal> {
        if head.method == Method::POST {
            [CONTENT_ENCODING, TRANSFER_ENCODING].iter().for_each(|name| drop(head.headers.remove(name)));
            // With no charset, by which the server might read it otherwise.
            head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let sent = self.carrier.forward(permit, Request::from_parts(head, body)).await;
        Replies::of(permit, sent.map_err(|refusal| permit.refuse(refusal).refusal)?)
    }

    fn key(&self, client_id: &Json) -> String {
        let (holder, session) = (self.guard.client.identity().holder(), self.head.headers.get(SESSION));
        format!("{holder:?} {} {session:?} {client_id}", self.guard.server)
    }
}

impl Askable for Remote {
    async fn ask(&self, order: Order) -> Result<Answer, Refusal> {
        let id = fresh_id();
        self.relay(&mut self.send_own(Message::Request(id.clone(), order)).await?, &id, None).await
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.calls.lock().remove(&self.key);
    }
}

/// One that no other request of the session has, so that a server cannot be made to give one's answer to another.
fn fresh_id() -> Json {
    Json::Text(format!("egressd_{}", Id::fresh()))
}
