//! Reads the messages in a remote server's response, whether that is one body or a stream of events.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;

use futures_util::TryStreamExt;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use tokio::io::{AsyncBufRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::MAX_FROM_SERVER;
use super::events::Events;
use super::guard::Guard;
use super::http::{EVENT_STREAM, Response};
use super::lines::Line;
use super::message::Message;
use crate::gate::{Permit, Refused};
use crate::policy::{Reason, Refusal};
use crate::upstream;

pub struct Replies {
    pub status: StatusCode,
    pub headers: HeaderMap,
    source: Source,
    ready: VecDeque<Message>,
}

enum Source {
    Events(Events<Reader>),
    Whole(Option<Reader>),
}

type Reader = Pin<Box<dyn AsyncBufRead + Send>>;

impl Replies {
    pub fn of(permit: &Permit, response: Response) -> Result<Self, Refusal> {
        let (mut head, body) = response.into_parts();
        let unreadable = |_: &Permit| {
            Refusal::new(Reason::Unscannable, "the answer of the tool server cannot be decompressed")
        };
        let body = upstream::decoded(permit, &mut head.headers, body, unreadable)?;
        let reader: Reader = Box::pin(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
        let source = match head.status.is_success() && mentions_events(head.headers.get(CONTENT_TYPE)) {
            true => Source::Events(Events::new(reader)),
            false => Source::Whole(Some(reader)),
        };
        Ok(Self { status: head.status, headers: head.headers, source, ready: VecDeque::new() })
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.source, Source::Events(_))
    }

    pub async fn next(&mut self, guard: &Guard) -> Result<Option<Message>, Refusal> {
        while self.ready.is_empty() {
            let line = self.source.next().await.map_err(|error| match error.downcast::<Refused>() {
                Ok(refused) => refused.refusal,
                Err(_) => guard.misbehaved("broke off its response"),
            });
            let Some(line) = line? else { return Ok(None) };
            if line.is_cut {
                return Err(guard.oversized());
            }
            let messages = Message::from_server(&line.bytes);
            self.ready.extend(
                messages.ok_or_else(|| self.failure(guard, "answered with what is no JSON-RPC message"))?,
            );
        }
        Ok(self.ready.pop_front())
    }

    pub fn failure(&self, guard: &Guard, otherwise: &str) -> Refusal {
        let hint = self.headers.get("egressd-hint").and_then(|hint| hint.to_str().ok());
        let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
        guard.misbehaved(&if self.status.is_success() {
            otherwise.into()
        } else {
            format!("answered {}{hint}", self.status)
        })
    }
}

impl Source {
    async fn next(&mut self) -> io::Result<Option<Line>> {
        let reader = match self {
            Self::Events(events) => return events.next().await,
            Self::Whole(reader) => reader.take(),
        };
        let (Some(reader), mut bytes) = (reader, Vec::new()) else { return Ok(None) };
        reader.take(MAX_FROM_SERVER as u64 + 1).read_to_end(&mut bytes).await?;
        Ok(Some(Line { is_cut: bytes.len() > MAX_FROM_SERVER, bytes }))
    }
}

pub fn mentions_events(kinds: Option<&HeaderValue>) -> bool {
    kinds
        .and_then(|kinds| kinds.to_str().ok())
        .is_some_and(|kinds| kinds.to_ascii_lowercase().contains(EVENT_STREAM))
}
