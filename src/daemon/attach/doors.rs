//! Serves the sockets that one sandbox hands over, and logs its attempts to go past them.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::names::Names;
use crate::audit::{Kind, Subject};
use crate::daemon::{Parts, into_tokio};
use crate::dns;
use crate::gate::{Client, Gate, Identity, Reads};
use crate::mcp::Hub;
use crate::os::Channel;
use crate::policy::{Ask, Failure, Host, Reason, Refusal};
use crate::proxy::{Door, Proxy};
use crate::sandbox::{Bypass, Network, PROXY, Protocol};
use crate::upstream::Upstream;

/// For the gateway to notice that the command's connections have closed, and log how they ended.
const SETTLE: Duration = Duration::from_millis(100);

const NO_LISTENER: &str = "no entry named this port at the lookup, and a second attempt will get through; or a server in \
                           the sandbox holds the port on every address, so bind that to 127.0.0.1, or use the proxy";

pub struct Doors {
    gate: Arc<Gate>,
    /// Everyone who reaches these sockets is this.
    identity: Arc<Identity>,
    proxy: Arc<Proxy>,
    names: Arc<Names>,
    draining: CancellationToken,
    cut: CancellationToken,
    reads: Option<Arc<Reads>>,
}

impl Doors {
    pub fn new(
        parts: &Parts,
        gate: Arc<Gate>,
        (upstream, tools): (Arc<Upstream>, Hub),
        identity: Identity,
        launcher: Channel,
    ) -> Self {
        let (draining, cut) = (parts.draining.child_token(), CancellationToken::new());
        let names = Arc::new(Names::new(launcher));
        let proxy = parts.proxy.for_run(upstream, tools, names.clone(), draining.clone(), cut.clone()).into();
        Self { gate, identity: identity.into(), proxy, names, draining, cut, reads: None }
    }

    pub fn watch(&mut self, reads: Reads) {
        let reads = self.reads.insert(reads.into()).clone();
        self.identity.watch(reads.clone());
        self.spawn(reads.follow());
    }

    /// It ends with the run.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.cut.clone().run_until_cancelled_owned(work));
    }

    pub async fn take(&self, report: Network, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let mut descriptors = descriptors.into_iter();
        match (report, descriptors.next()) {
            (Network::Listener(address), listener) => {
                if address != PROXY {
                    self.names.note_opened();
                }
                if let Some(listener) = listener {
                    self.proxy.listen(
                        into_tokio(listener.into())?,
                        self.door(address)?,
                        self.identifier(),
                    )?;
                }
            }
            (Network::Connection(address), Some(stream)) => {
                let stream = TcpStream::from(stream);
                stream.set_nonblocking(true)?;
                self.proxy.adopt(stream.try_into()?, self.door(address)?, self.client())?;
            }
            (Network::Resolver, Some(udp)) => {
                let (udp, tcp) = (UdpSocket::from(udp), descriptors.next().map(|tcp| into_tokio(tcp.into())));
                udp.set_nonblocking(true)?;
                let serving =
                    dns::serve(udp.try_into()?, tcp.transpose()?, self.names.clone(), self.identifier());
                tokio::spawn(self.draining.clone().run_until_cancelled_owned(serving));
            }
            (Network::Dialled(id), connection) => {
                self.names.note_dialled(id, connection.map(TcpStream::from))
            }
            (Network::Bypass(bypass), _) => self.log_bypass(bypass).await,
            (_, None) => {
                return Err(io::Error::other("a socket was lost; the gateway may be out of descriptors"));
            }
        }
        Ok(())
    }

    /// Blocks until all that the run did is in the log.
    pub fn close(&self) {
        self.proxy.tools.close();
        for token in [&self.draining, &self.cut] {
            token.cancel();
            let began = Instant::now();
            // Every connection and exchange holds the identity until it has been logged.
            while Arc::strong_count(&self.identity) > 1 && began.elapsed() < SETTLE {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        while self.reads.as_ref().is_some_and(|reads| reads.look()) {}
        self.gate.report_floods();
    }

    async fn log_bypass(&self, bypass: Bypass) {
        let (to, protocol) = match bypass {
            Bypass::Seen { to, protocol } => (to, protocol),
            Bypass::Counted(count) => {
                let refusal =
                    Refusal::new(Reason::Bypass, "packets were sent past the gateway, to addresses unknown");
                self.client().refuse_many(Kind::Bypass, Subject::default(), refusal, Some(count)).await;
                return;
            }
        };
        let named = self.names.destination(to);
        if let Some(destination) = named.clone().filter(|_| protocol != Protocol::Udp) {
            // An allowed name on a port with no listener. The gate says why it has none.
            if let Ok(permit) = self.client().admit(Ask::Connect(destination.clone())).await {
                self.names.assign(&destination.host, vec![destination.port]);
                permit.refuse(Refusal::upstream(Failure::Connect, NO_LISTENER));
            }
            return;
        }
        let host = named.map_or(Host::from(to.ip()), |destination| destination.host);
        let fix = match protocol {
            Protocol::Udp => "UDP never leaves a sandbox",
            _ => "connect by an allowed name, or through the proxy",
        };
        let refusal =
            Refusal::new(Reason::Bypass, format!("{host}:{} was dialled past the gateway; {fix}", to.port()));
        let subject = Subject {
            host: Some(&host),
            port: Some(to.port()),
            protocol: protocol.name(),
            ..Subject::default()
        };
        self.client().refuse(Kind::Bypass, subject, refusal).await;
    }

    fn door(&self, address: SocketAddr) -> io::Result<Door> {
        let door = if address == PROXY {
            Some(Door::Proxy)
        } else {
            self.names.destination(address).map(Door::Direct)
        };
        door.ok_or_else(|| io::Error::other(format!("{address} stands for no name")))
    }

    fn client(&self) -> Client {
        Client::new(self.gate.clone(), self.identity.clone())
    }

    fn identifier(&self) -> impl Fn(IpAddr) -> Client + use<> {
        let (gate, identity) = (self.gate.clone(), self.identity.clone());
        move |_| Client::new(gate.clone(), identity.clone())
    }
}
