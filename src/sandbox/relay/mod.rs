//! Stands in for passing descriptors where that cannot be done: under gVisor or a virtual machine, whose
//! sockets are not the host's, and on a remote engine.
//!
//! It runs HTTP/2 over the container's standard streams, for its flow control and its resets. The first stream
//! carries orders and reports, and each descriptor gets another. Neither end can tell it from a `Channel`.

mod inside;
mod outside;
mod pump;

use std::io;

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use inside::from_inside;
pub use outside::from_outside;

/// Holds the report that a stream's descriptor comes with.
const PURPOSE: &str = "purpose";
const STREAM_WINDOW: u32 = 256 << 10;
const MAX_STREAMS: u32 = 512;
const MAX_FRAME: u32 = 64 << 10;
const MAX_MESSAGE: usize = 16 << 20;

/// One line of JSON each.
struct Messages {
    from: RecvStream,
    unread: Vec<u8>,
}

impl Messages {
    fn new(from: RecvStream) -> Self {
        Self { from, unread: Vec::new() }
    }

    async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Ok(serde_json::from_slice(self.unread.drain(..=end).as_slice())?);
            }
            let data = pump::receive(&mut self.from).await?.filter(|_| self.unread.len() < MAX_MESSAGE);
            self.unread.extend(data.ok_or(io::ErrorKind::UnexpectedEof)?);
        }
    }
}

async fn send_message(to: &mut SendStream<Bytes>, message: &impl Serialize) -> io::Result<()> {
    pump::send(to, (serde_json::to_string(message)? + "\n").into()).await
}
