//! JSON-RPC messages. Only the keys that the protocol names are kept.

use super::MAX_FROM_CLIENT;
use super::lines::Line;
use crate::gate::Refused;
use crate::json::{Json, Unreadable};
use crate::policy::{Reason, Refusal};

pub const CANCELLED: &str = "notifications/cancelled";
pub const LISTEN: &str = "subscriptions/listen";
/// What the protocol's own keys in `_meta` begin with.
pub const RESERVED: &str = "io.modelcontextprotocol/";

pub const METHOD_NOT_FOUND: i64 = -32601;
pub const HEADER_MISMATCH: i64 = -32020;
const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
/// The protocol's code for a tool that is not there.
const INVALID_PARAMS: i64 = -32602;
const INTERNAL_ERROR: i64 = -32603;
const MAX_ID: usize = 256;
/// In a client's message. Parsed, a value takes many times the two bytes that it can be written in.
const MAX_VALUES: usize = 100_000;

/// A result, or an error.
pub type Answer = Result<Json, Json>;

pub enum Message {
    Request(Json, Order),
    Notification(Order),
    Response(Json, Answer),
}

#[derive(Clone)]
pub struct Order {
    pub method: String,
    /// An object, or null.
    pub params: Json,
}

/// What a client sent in place of a message.
pub struct Malformed {
    /// As far as it can be told; a list for a batch.
    pub id: Json,
    pub code: i64,
    pub fault: String,
}

impl Message {
    pub fn from_client(line: &Line) -> Result<Self, Malformed> {
        let malformed = |code, fault: String| Malformed { id: line.likely_id(), code, fault };
        if line.is_cut {
            return Err(malformed(
                INVALID_REQUEST,
                format!("the message is over {} MiB", MAX_FROM_CLIENT >> 20),
            ));
        }
        match Json::read_within(&line.bytes, MAX_VALUES) {
            Ok(Json::List(batch)) => Err(Malformed {
                id: Json::List(
                    batch
                        .iter()
                        .take(1000)
                        .filter_map(|item| item.get("id").filter(|id| is_id(id)).cloned())
                        .collect(),
                ),
                code: INVALID_REQUEST,
                fault: "a batch is not taken; send each message by itself".into(),
            }),
            Ok(value) => Self::of(value)
                .ok_or_else(|| malformed(INVALID_REQUEST, "this is no JSON-RPC 2.0 message".into())),
            Err(fault) => {
                let code = if fault == Unreadable::Syntax { PARSE_ERROR } else { INVALID_REQUEST };
                Err(malformed(code, format!("the message cannot be judged: {fault}")))
            }
        }
    }

    /// Several, if it is a batch. None if it is junk.
    pub fn from_server(text: &[u8]) -> Option<Vec<Self>> {
        match Json::read_mended(text).ok()? {
            Json::List(batch) => batch.into_iter().map(Self::of).collect(),
            one => Some(vec![Self::of(one)?]),
        }
    }

    fn of(mut value: Json) -> Option<Self> {
        value.text_at(&["jsonrpc"]).filter(|version| *version == "2.0")?;
        let [id, method, params, result, error] =
            ["id", "method", "params", "result", "error"].map(|key| value.get_mut(key).map(std::mem::take));
        let [result, error] = [result, error].map(|part| part.filter(|part| *part != Json::Null));
        match (method, params.unwrap_or_default(), result, error) {
            (Some(Json::Text(method)), params @ (Json::Object(_) | Json::Null), None, None) => match id {
                None => Some(Self::Notification(Order { method, params })),
                Some(id) => is_id(&id).then_some(Self::Request(id, Order { method, params })),
            },
            (None, _, Some(result), None) => Some(Self::Response(id.filter(is_id)?, Ok(result))),
            (None, _, None, Some(error)) => {
                Some(Self::Response(id.filter(is_id).unwrap_or_default(), Err(error)))
            }
            _ => None,
        }
    }

    pub fn cancellation(id: Json, why: &str) -> Self {
        let params = Json::object([("requestId", id), ("reason", why.into())]);
        Self::Notification(Order { method: CANCELLED.into(), params })
    }

    pub fn into_json(self) -> Json {
        let (id, order, answer) = match self {
            Self::Request(id, order) => (Some(id), Some(order), None),
            Self::Notification(order) => (None, Some(order), None),
            Self::Response(id, answer) => (Some(id), None, Some(answer)),
        };
        let (method, params) = order.map(|Order { method, params }| (Json::Text(method), params)).unzip();
        let fields = [
            ("jsonrpc", Some("2.0".into())),
            ("id", id),
            ("method", method),
            ("params", params.filter(|params| *params != Json::Null)),
            answer.map_or(("", None), |answer| {
                answer.map_or_else(|error| ("error", Some(error)), |result| ("result", Some(result)))
            }),
        ];
        Json::Object(fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
    }
}

impl Order {
    /// In the revisions that have no `initialize`, every request names its own.
    pub fn revision(&self) -> Option<&str> {
        self.params.text_at(&["_meta", "io.modelcontextprotocol/protocolVersion"])
    }
}

impl Malformed {
    pub fn refusal(&self) -> Refusal {
        Refusal::bad_request(&self.fault)
    }

    pub fn reply(self, refused: &Refused) -> Json {
        let reply = |id| Message::Response(id, Err(error_with(self.code, refused))).into_json();
        match self.id {
            Json::List(ids) if ids.is_empty() => reply(Json::Null),
            Json::List(ids) => Json::List(ids.into_iter().map(reply).collect()),
            id => reply(id),
        }
    }
}

/// Its message begins with the code, since that is all that most clients show a model.
pub fn error(refused: &Refused) -> Json {
    let code = match refused.refusal.reason {
        Reason::BadRequest => INVALID_REQUEST,
        reason if reason.is_failure() => INTERNAL_ERROR,
        _ => INVALID_PARAMS,
    };
    error_with(code, refused)
}

pub fn error_with(code: i64, Refused { id, refusal, .. }: &Refused) -> Json {
    let mut data =
        Json::object([("reason", refusal.reason.code().into()), ("id", Json::Text(id.to_string()))]);
    refusal.retry_after.into_iter().for_each(|seconds| data.set("retry_after", i64::from(seconds).into()));
    let message = Json::Text(format!("{}: {}", refusal.reason.code(), refusal.detail));
    Json::object([("code", code.into()), ("message", message), ("data", data)])
}

/// Where the params of a notification, or a result, name the subscription that they belong to.
pub fn subscription(body: &mut Json) -> Option<&mut Json> {
    body.at_mut(&["_meta", "io.modelcontextprotocol/subscriptionId"])
}

pub fn is_id(id: &Json) -> bool {
    match id {
        Json::Text(text) => text.len() <= MAX_ID,
        Json::Number(digits) => digits.len() <= MAX_ID,
        _ => false,
    }
}
