//! Logs calls with a bad login. Anyone who reaches the port can make them, so past a few a minute they are only counted.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::audit::{Act, Event, Kind, Verdict};
use crate::gate::Gate;

const WINDOW: Duration = Duration::from_mins(1);
/// How many failures of one address get an event each in a window.
const MAX_EVENTS: u64 = 5;
/// How many addresses are told apart in a window.
const MAX_ADDRESSES: usize = 32;

pub struct FailedLogins {
    gate: Arc<Gate>,
    /// The failures of this window by address. Those of the addresses that did not fit are under None.
    counts: Mutex<HashMap<Option<IpAddr>, u64>>,
}

impl FailedLogins {
    pub fn new(gate: Arc<Gate>) -> Arc<Self> {
        Arc::new(Self { gate, counts: Mutex::default() })
    }

    pub fn note(self: &Arc<Self>, client: IpAddr) {
        let mut counts = self.counts.lock();
        if counts.is_empty() {
            let failures = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(WINDOW).await;
                failures.end_window();
            });
        }
        let client =
            Some(client).filter(|client| counts.len() < MAX_ADDRESSES || counts.contains_key(&Some(*client)));
        let count = counts.entry(client).or_default();
        *count += 1;
        if *count <= MAX_EVENTS {
            self.write(client, None);
        }
    }

    fn end_window(&self) {
        let counts = std::mem::take(&mut *self.counts.lock());
        for (client, count) in counts.into_iter().filter(|(_, count)| *count > MAX_EVENTS) {
            self.write(client, Some(count - MAX_EVENTS));
        }
    }

    fn write(&self, client: Option<IpAddr>, count: Option<u64>) {
        self.gate.log().note(&Event {
            verdict: Some(Verdict::Deny),
            act: Some(&Act { client, ..Act::new("login_failed", None) }),
            count,
            detail: Some("the token is not a login, has expired or was revoked"),
            ..Event::new(Kind::Admin)
        });
    }
}
