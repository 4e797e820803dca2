//! What is left of a refused upload, for a protocol whose refusal must quote the request and wait for its end.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

/// How much of the beginning of the body is kept.
const MAX_START: usize = 64 << 10;
/// How long the client may take to send a body that goes nowhere.
const MAX_DRAIN_TIME: Duration = Duration::from_mins(5);

pub struct Remains {
    start: Vec<u8>,
    pub(super) unread: Option<Incoming>,
}

impl Remains {
    pub fn new(unread: Option<Incoming>) -> Self {
        Self { start: Vec::new(), unread }
    }

    /// Reads the body to its end, and returns its beginning.
    pub async fn drain(mut self) -> Vec<u8> {
        if let Some(mut body) = self.unread.take() {
            let reading = async {
                while let Some(Ok(frame)) = body.frame().await {
                    self.note(frame.data_ref().map_or(&[], |piece| &piece[..]));
                }
            };
            let _ = timeout(MAX_DRAIN_TIME, reading).await;
        }
        self.start
    }

    /// Takes note of the next piece of the body.
    pub(super) fn note(&mut self, piece: &[u8]) {
        self.start.extend_from_slice(&piece[..piece.len().min(MAX_START - self.start.len())]);
    }
}
