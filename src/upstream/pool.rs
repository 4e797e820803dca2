//! Origin connections kept for reuse.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::{Request, Response};
use hyper::body::Incoming;

use super::Metered;
use super::origin::{Origin, Sender, Unsent};
use super::route::Relay;
use crate::audit::Id;
use crate::gate::Permit;
use crate::os::Sharded;
use crate::policy::{self, Destination, Scheme};

const MAX_IDLE_TIME: Duration = Duration::from_secs(60);
const MAX_PER_KEY: usize = 256;
const MAX_TOTAL: usize = 4096;
/// The least that RFC 9113 advises a server to allow. Past its limit, requests would queue unseen.
const MAX_STREAMS: usize = 100;

#[derive(Default)]
pub struct Pool {
    shelves: Sharded<Shelves>,
    total: AtomicUsize,
}

/// A connection in use. An HTTP/1 one goes back when this is dropped; an HTTP/2 one never left.
pub struct Lease {
    pool: Arc<Pool>,
    taken: Option<(Key, Origin)>,
}

impl Pool {
    /// A pooled connection's address must pass this permit's guard like a new one's.
    pub fn take(self: &Arc<Self>, permit: &Permit, asked: &policy::Request) -> Option<Lease> {
        let key = Key::new(permit, asked);
        let origin = self.unshelve(&key, asked.websocket)?;
        let is_permitted = permit.go(&origin.way).is_ok();
        let lease = Lease { pool: self.clone(), taken: Some((key, origin)) };
        is_permitted.then_some(lease)
    }

    pub fn adopt(self: &Arc<Self>, permit: &Permit, asked: &policy::Request, origin: Origin) -> Lease {
        let key = Key::new(permit, asked);
        if let Some(shared) = share(&origin) {
            self.shelve(key.clone(), shared);
        }
        Lease { pool: self.clone(), taken: Some((key, origin)) }
    }

    pub async fn close_idle(&self) {
        loop {
            tokio::time::sleep(MAX_IDLE_TIME / 6).await;
            for mut shelves in self.shelves.each() {
                shelves.retain(|_, shelf| {
                    let stale = shelf.extract_if(.., |(origin, used)| {
                        origin.sender.is_closed() || used.elapsed() >= MAX_IDLE_TIME
                    });
                    self.total.fetch_sub(stale.count(), Relaxed);
                    !shelf.is_empty()
                });
            }
        }
    }
}

impl Lease {
    pub async fn send(
        &mut self,
        asked: &policy::Request,
        request: Request<Metered>,
    ) -> Result<Response<Incoming>, Unsent> {
        let (_, origin) = self.taken.as_mut().expect("it is only given up in `drop`");
        origin.send(asked, request).await
    }

    pub fn is_http2(&self) -> bool {
        self.taken.as_ref().is_some_and(|(_, origin)| matches!(origin.sender, Sender::Http2(..)))
    }

    pub fn relay(&self) -> Option<&Relay> {
        self.taken.as_ref()?.1.relay.as_ref()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((key, origin)) = self.taken.take()
            && matches!(&origin.sender, Sender::Http1(sender) if !sender.is_closed())
        {
            self.pool.shelve(key, origin);
        }
    }
}

/// Agents share no connection: one could stall another's streams, or ride on its connection-bound login.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    agent: Arc<str>,
    /// Two runs can have the same name.
    run: Option<Id>,
    scheme: Scheme,
    destination: Destination,
}

/// With the time of last use, the latest last.
type Shelves = HashMap<Key, Vec<(Origin, Instant)>>;

impl Key {
    fn new(permit: &Permit, asked: &policy::Request) -> Self {
        Self {
            agent: permit.actor().agent.clone(),
            run: permit.actor().run,
            scheme: asked.scheme,
            destination: asked.destination.clone(),
        }
    }
}

impl Pool {
    fn unshelve(&self, key: &Key, needs_http1: bool) -> Option<Origin> {
        let mut shelves = self.shelves.lock(key);
        let shelf = shelves.get_mut(key)?;
        let index = shelf.iter().rposition(|(origin, _)| match &origin.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender, users) => {
                !needs_http1 && sender.is_ready() && Arc::strong_count(users) <= MAX_STREAMS
            }
        })?;
        share(&shelf[index].0).inspect(|_| shelf[index].1 = Instant::now()).or_else(|| {
            self.total.fetch_sub(1, Relaxed);
            Some(shelf.remove(index).0)
        })
    }

    fn shelve(&self, key: Key, origin: Origin) {
        if self.total.load(Relaxed) < MAX_TOTAL {
            let mut shelves = self.shelves.lock(&key);
            let shelf = shelves.entry(key).or_default();
            if shelf.len() == MAX_PER_KEY {
                shelf.remove(0);
            } else {
                self.total.fetch_add(1, Relaxed);
            }
            shelf.push((origin, Instant::now()));
        }
    }
}

fn share(origin: &Origin) -> Option<Origin> {
    let Sender::Http2(sender, users) = &origin.sender else { return None };
    Some(Origin {
        way: origin.way.clone(),
        relay: None,
        sender: Sender::Http2(sender.clone(), users.clone()),
    })
}
