//! The front door for tool calls, in the Model Context Protocol from 2024-11-05 to 2026-07-28.
//!
//! `wrap`, `hosted` and `remote` are the three ways in. Each gives what the client sends to a `Guard`, and what the
//! server sends too. No message is passed on as it came: it is parsed, judged and written anew, under an id of ours.

mod answers;
mod catalog;
mod events;
mod guard;
mod hosted;
mod http;
mod lines;
mod message;
mod pipes;
mod process;
mod redact;
mod remote;
mod replies;
mod survey;
mod wrap;

pub use hosted::{Hub, Starter};
pub use http::Carrier;
pub use pipes::{Pipes, ServerPipes};
pub use remote::answer as answer_for_remote;
pub use survey::survey;
pub use wrap::wrap;

#[cfg(any(test, fuzzing))]
pub mod parsers {
    pub use super::events::Events;
    pub use super::lines::Line;
    pub use super::message::Message;
    pub use super::redact::remove_hidden;
}

/// Of one message, in bytes.
const MAX_FROM_CLIENT: usize = 4 << 20;
const MAX_FROM_SERVER: usize = 16 << 20;
