//! A run's made-up addresses. Each allowed name gets one, with a listener on each of its ports, so that a
//! client which ignores the proxy arrives at the gate all the same. Names for the sandbox itself lead back into it.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};

use super::Reply;
use crate::dns::Directory;
use crate::gate::Permit;
use crate::os::Channel;
use crate::policy::{Destination, Host, Reason, Refusal};
use crate::proxy::SandboxNetwork;
use crate::sandbox::{self, MADE_UP};
use crate::upstream::Resolved;

/// Each is a descriptor of the gateway's, and a wildcard lets the agent choose names.
const MAX_LISTENERS: usize = 1024;
/// Short, so that a port which a reload allows soon gets its listener.
const TTL: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(4);

pub struct Names {
    launcher: Channel,
    book: Mutex<Book>,
    /// How many listeners the sandbox has answered for. It does so in order.
    opened: watch::Sender<usize>,
    /// The requests that wait for a connection into the sandbox, by their number.
    dialling: Mutex<HashMap<u64, oneshot::Sender<std::net::TcpStream>>>,
    dials: AtomicU64,
}

#[derive(Default)]
struct Book {
    addresses: HashMap<Host, IpAddr>,
    hosts: HashMap<IpAddr, Host>,
    listeners: HashSet<SocketAddr>,
}

impl Names {
    pub fn new(launcher: Channel) -> Self {
        Self {
            launcher,
            book: Mutex::default(),
            opened: watch::Sender::new(0),
            dialling: Mutex::default(),
            dials: AtomicU64::new(0),
        }
    }

    pub fn destination(&self, address: SocketAddr) -> Option<Destination> {
        let host = self.name_of(sandbox::from_loopback(address.ip()))?;
        Some(Destination { host, port: address.port() })
    }

    pub fn note_opened(&self) {
        self.opened.send_modify(|opened| *opened += 1);
    }

    pub fn note_dialled(&self, id: u64, connection: Option<std::net::TcpStream>) {
        if let (Some(waiting), Some(connection)) = (self.dialling.lock().remove(&id), connection) {
            let _ = waiting.send(connection);
        }
    }

    async fn dial(&self, address: SocketAddr) -> Option<TcpStream> {
        let id = self.dials.fetch_add(1, Ordering::Relaxed);
        let (waiting, answer) = oneshot::channel();
        {
            let mut dialling = self.dialling.lock();
            dialling.retain(|_, waiting| !waiting.is_closed());
            dialling.insert(id, waiting);
        }
        self.launcher.send(&Reply::Dial(id, address)).ok()?;
        let connection = tokio::time::timeout(PATIENCE, answer).await.ok()?.ok()?;
        connection.set_nonblocking(true).ok()?;
        connection.set_nodelay(true).ok()?;
        TcpStream::from_std(connection).ok()
    }

    /// Also returns how many listeners must be open for it to work.
    pub fn assign(&self, host: &Host, ports: Vec<u16>) -> Option<(IpAddr, usize)> {
        let Book { addresses, hosts, listeners } = &mut *self.book.lock();
        let address =
            addresses.get(host).copied().or_else(|| MADE_UP.hosts().nth(hosts.len()).map(IpAddr::from))?;
        let mut wanted: HashSet<_> = ports.into_iter().map(|port| SocketAddr::new(address, port)).collect();
        wanted.retain(|listener| !listeners.contains(listener));
        if listeners.len() + wanted.len() > MAX_LISTENERS {
            return None;
        }
        addresses.insert(host.clone(), address);
        hosts.insert(address, host.clone());
        for listener in wanted {
            listeners.insert(listener);
            self.launcher.send(&Reply::Listen(listener)).ok()?;
        }
        Some((address, listeners.len()))
    }
}

#[async_trait::async_trait]
impl Directory for Names {
    async fn addresses(&self, permit: &Permit) -> Result<Resolved, Refusal> {
        let refusal = |detail| Refusal::new(Reason::RateLimited, detail);
        let host = permit.ask().host();
        let (address, needed) = self
            .assign(host, permit.profile()?.ports(host))
            .ok_or(refusal("this run has looked up too many names and ports; use the proxy for the rest"))?;
        let mut opened = self.opened.subscribe();
        let waited = tokio::time::timeout(PATIENCE, opened.wait_for(|opened| *opened >= needed)).await;
        waited.map(drop).map_err(|_| refusal("the sandbox was too busy to open a listener"))?;
        Ok(Resolved { addresses: vec![address], ttl: TTL })
    }

    fn own_addresses(&self, host: &Host) -> Vec<IpAddr> {
        sandbox::own_addresses(host)
    }
}

#[async_trait::async_trait]
impl SandboxNetwork for Names {
    fn name_of(&self, address: IpAddr) -> Option<Host> {
        self.book.lock().hosts.get(&address).cloned()
    }

    async fn connect(&self, destination: &Destination) -> Option<TcpStream> {
        for address in sandbox::own_addresses(&destination.host) {
            if let Some(connection) = self.dial(SocketAddr::new(address, destination.port)).await {
                return Some(connection);
            }
        }
        None
    }
}
