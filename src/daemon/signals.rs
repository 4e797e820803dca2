//! The signals that ask a gateway or a run to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM and SIGINT.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// The number of the next one.
    pub async fn next(&mut self) -> u8 {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => libc::SIGTERM as u8,
            _ = interrupt.recv() => libc::SIGINT as u8,
        }
    }
}
