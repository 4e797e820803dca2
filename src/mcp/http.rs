//! The client's side of streamable HTTP: one message in, and an answer or a stream of events out.

use std::sync::Arc;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::MAX_FROM_CLIENT;
use super::guard::Guard;
use super::lines::Line;
use super::message::{self, HEADER_MISMATCH, Malformed, Message, Order};
use crate::gate::{Permit, Refused, Room};
use crate::json::{self, Json};
use crate::payload::unless_stalled;
use crate::policy::{Reason, Refusal};
use crate::upstream::AnyBody;

pub const SESSION: &str = "mcp-session-id";
pub const EVENT_STREAM: &str = "text/event-stream";
pub const QUEUE: usize = 4;

/// What a message takes in memory, by estimate: it is there several times, and each value has a cost of its own.
const COPIES: usize = 3;
const VALUE: usize = 64;
const MAX_WEIGHT: usize = 32 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub type Response = http::Response<AnyBody>;

/// The connection that a request came in on.
#[async_trait::async_trait]
pub trait Carrier: Send + Sync {
    /// Sends a request to the permit's origin as the proxy sends any: stripped, scanned, and with its credential.
    async fn forward(&self, permit: &Permit, request: Request<Bytes>) -> Result<Response, Refusal>;
    fn has_hung_up(&self) -> bool;
    fn is_draining(&self) -> bool;
}

/// A message, and the room that it takes of its agent's.
pub struct Posted {
    pub message: Message,
    pub room: Room,
}

/// What is no message comes back as the response to it.
pub async fn read(
    guard: &Guard,
    permit: &Permit,
    head: &Parts,
    mut body: Incoming,
) -> Result<Result<Posted, Response>, Refusal> {
    let (mut line, mut room, mut weight) = (Line::default(), permit.room_in_memory(), 0);
    while !line.is_cut {
        let frame = unless_stalled(body.frame()).await?;
        let left = |_| Refusal::new(Reason::ClientClosed, "the client left before its request was whole");
        let Some(frame) = frame.transpose().map_err(left)? else { break };
        let piece = frame.data_ref().map_or(&[][..], |piece| piece);
        line.add(piece, MAX_FROM_CLIENT);
        weight += COPIES * (piece.len() + VALUE * memchr::memchr2_iter(b',', b'[', piece).count());
        room.resize(weight.min(MAX_WEIGHT))?;
    }
    let message = Message::from_client(&line).and_then(|mut message| {
        let (id, order) = match &mut message {
            Message::Request(id, order) => (id.clone(), order),
            Message::Notification(order) => (Json::Null, order),
            Message::Response(..) => (Json::Null, &mut Order { method: String::new(), params: Json::Null }),
        };
        check_mirrors(&head.headers, order).map_err(|fault| Malformed {
            id,
            code: HEADER_MISMATCH,
            fault,
        })?;
        Ok(message)
    });
    Ok(match message {
        Ok(message) => Ok(Posted { message, room }),
        Err(malformed) => {
            // The rest is read, or the client would see a reset in place of the answer.
            let drained = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = timeout(Duration::from_secs(2), drained).await;
            let status = if line.is_cut { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST };
            Err(json(status, &guard.refuse_malformed(malformed).await))
        }
    })
}

/// A load balancer may go by the headers, where the gate has gone by the body.
fn check_mirrors(headers: &HeaderMap, Order { method, params }: &mut Order) -> Result<(), String> {
    let name = ["name", "uri"][usize::from(method.starts_with("resources/"))];
    for (header, value) in headers {
        let text = decoded(value);
        let agrees = match header.as_str() {
            "mcp-method" => text.as_ref() == Some(method),
            "mcp-name" => text.is_some() && text.as_deref() == params.text_at(&[name]),
            header => header.strip_prefix("mcp-param-").is_none_or(|name| {
                text.zip(params.get_mut("arguments")).is_some_and(|(text, all)| is_argument(name, &text, all))
            }),
        };
        if !agrees {
            return Err("an Mcp-Method, Mcp-Name or Mcp-Param header does not say what the body does".into());
        }
    }
    Ok(())
}

/// Only the tool's schema says which argument a header mirrors. If none has its name, any will do.
fn is_argument(name: &str, text: &str, arguments: &mut Json) -> bool {
    if let Some((_, value)) =
        arguments.fields().iter().find(|(key, _)| json::folded(key) == json::folded(name))
    {
        return is_spelled(value, text);
    }
    let mut is_found = false;
    arguments.visit(&mut |value| is_found |= is_spelled(value, text));
    is_found
}

fn decoded(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match text.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(base64) => String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok(),
        None => Some(text.into()),
    }
}

fn is_spelled(value: &Json, text: &str) -> bool {
    match value {
        Json::Text(own) => own == text,
        Json::Number(digits) => digits.parse::<f64>().ok() == text.parse().ok(),
        Json::Bool(truth) => text.parse() == Ok(*truth),
        _ => false,
    }
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, message: &Json) -> Response {
    let body = Full::new(Bytes::from(message.to_string())).map_err(|never| match never {});
    typed(status, "application/json", body.boxed_unsync())
}

/// For a notification or a response, which has no answer to carry an error.
pub fn accepted(taken: Result<(), Refused>) -> Response {
    taken.map_or_else(
        |refused| {
            json(
                StatusCode::BAD_REQUEST,
                &Message::Response(Json::Null, Err(message::error(&refused))).into_json(),
            )
        },
        |()| empty(StatusCode::ACCEPTED),
    )
}

/// It ends when the messages do, or `until` does. `work`, which makes them, ends with it.
pub fn events(
    first: Option<Json>,
    messages: mpsc::Receiver<Json>,
    work: Option<AbortOnDropHandle<()>>,
    until: impl Future<Output = ()> + Send + 'static,
) -> Response {
    let event = |message: Json| Bytes::from(format!("event: message\ndata: {message}\n\n"));
    let comment = || Bytes::from_static(b":\n\n");
    let rest = stream::unfold((messages, work), move |(mut messages, work)| async move {
        let piece =
            timeout(KEEP_ALIVE, messages.recv()).await.map_or(Some(comment()), |next| next.map(event))?;
        Some((piece, (messages, work)))
    });
    let pieces = stream::iter([first.map_or_else(comment, event)]).chain(rest.take_until(until));
    typed(
        StatusCode::OK,
        EVENT_STREAM,
        StreamBody::new(pieces.map(|piece| Ok(Frame::data(piece)))).boxed_unsync(),
    )
}

/// Closing the connection is how a client cancels. A stream that `is_endless` must not hold up a stop either.
pub async fn parting(carrier: Arc<dyn Carrier>, is_endless: bool) {
    loop {
        sleep(LOOK_EVERY).await;
        if carrier.has_hung_up() || (is_endless && carrier.is_draining()) {
            return;
        }
    }
}

/// With the origin's other headers.
pub fn in_place_of(mut origin: HeaderMap, mut response: Response) -> Response {
    for name in [CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_TYPE] {
        origin.remove(name);
    }
    origin.extend(std::mem::take(response.headers_mut()));
    *response.headers_mut() = origin;
    response
}

fn typed(status: StatusCode, kind: &'static str, body: AnyBody) -> Response {
    let mut response = empty(status).map(|_| body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_must_mirror_the_argument_of_its_name() {
        let mut arguments = Json::object([("region", "us".into()), ("other", "eu".into())]);
        let cases = [("region", "us"), ("region", "eu"), ("zone", "eu"), ("zone", "asia")];
        assert_eq!(
            cases.map(|(name, text)| is_argument(name, text, &mut arguments)),
            [true, false, true, false]
        );
    }
}
