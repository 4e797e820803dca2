//! Assembles a running gateway, reloads it and stops it.

#[cfg(target_os = "linux")]
pub mod attach;
mod reload;
mod replica;
mod serve;
mod signals;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{self, Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use serve::{Addresses, Server};
pub use signals::StopSignals;

use crate::alert::Alerts;
use crate::audit::{Event, Log, Observer};
use crate::config::{Config, Flags, Problems, Settings, Stamps};
use crate::credential::{self, Vault};
use crate::gate::{Client, Gate, Identity, Roster, Rules};
use crate::mcp::Hub;
use crate::os::FileError;
use crate::preset::Setup;
use crate::proxy::{Door, Proxy};
use crate::sink::{Sinks, Target};
use crate::store::{Store, Unkept};
use crate::tls::{self, Authority, Leaves, Trust};
use crate::upstream::Upstream;
use crate::{dns, os, service};
#[cfg(target_os = "linux")]
use attach::{Footing, Servers, Tallies};
use replica::Replica;
pub use replica::replica_mark_in;

const LAST_DELIVERY: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] Problems),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Unkept(#[from] Unkept),
    #[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
    Listen { address: SocketAddr, flag: &'static str, cause: io::Error },
    #[error("another `egressd serve` is using {0}; stop it, or pass another --state-dir")]
    StateInUse(String),
    #[error("the system refused a thread, socket or signal handler: {0}")]
    Resources(#[from] io::Error),
}

/// A configuration that has been read, with what it takes to read it again.
pub struct Loaded {
    pub config: Config,
    pub flags: Flags,
    stamps: Stamps,
}

/// Everything but the listeners, which `serve` binds and a sandbox hands over.
pub struct Gateway {
    pub parts: Arc<Parts>,
    sinks: Sinks,
    replica: Option<Replica>,
    runtime: Runtime,
}

/// What the gateway's own listeners share with the runs that are attached to it.
pub struct Parts {
    pub gate: Arc<Gate>,
    /// The roots that a client should trust, in PEM.
    pub bundle: String,
    settings: Settings,
    /// The flags that the gateway was started with.
    flags: Flags,
    #[cfg(target_os = "linux")]
    footing: Footing,
    upstream: Arc<Upstream>,
    proxy: Arc<Proxy>,
    #[cfg(target_os = "linux")]
    tallies: Arc<Tallies>,
    draining: CancellationToken,
    runtime: Handle,
}

/// What a sandbox must know of where the policy in force came from.
#[derive(Clone)]
pub struct Sources {
    files: Vec<PathBuf>,
    /// By profile.
    setups: BTreeMap<String, Vec<Setup>>,
}

#[cfg(not(target_os = "linux"))]
struct NoServers;

#[cfg(not(target_os = "linux"))]
#[async_trait::async_trait]
impl crate::mcp::Starter for NoServers {
    async fn start(
        &self,
        server: Arc<crate::policy::ToolServer>,
        _: crate::audit::Actor,
    ) -> Option<crate::mcp::ServerPipes> {
        tracing::warn!("cannot start tool server {}: its sandbox needs Linux", server.name);
        None
    }
}

impl Loaded {
    pub fn new(mut flags: Flags) -> Result<Self, Problems> {
        let (config, stamps) = Config::load(&flags);
        let config = config?;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        // If the file goes missing, a reload must fail and not carry on without it.
        flags.place.config.clone_from(&config.settings.file);
        flags.expansions.clone_from(&config.presets.expansions);
        Ok(Self { config, flags, stamps })
    }

    fn sources(&self) -> Sources {
        Sources { files: self.stamps.paths(), setups: self.config.presets.setups.clone() }
    }

    /// Also returns what it is read from, and the future that keeps it up with that.
    fn into_gate(
        self,
        outside: service::Settings,
        open: impl FnOnce(Rules) -> Gate,
    ) -> io::Result<(Arc<Gate>, watch::Receiver<Sources>, impl Future<Output = ()> + 'static)> {
        let (sources, known_sources) = watch::channel(self.sources());
        let Self { config: Config { settings, policy, credentials, catalog, .. }, flags, stamps } = self;
        let vault = Vault::new(credentials, &outside, &Vault::default());
        let rules =
            Rules { policy, vault, catalog: catalog.into(), client: service::Client::new(outside.clone()) };
        let (gate, hangups) = (Arc::new(open(rules)), signal(SignalKind::hangup())?);
        gate.note_loaded();
        let kept = gate.clone();
        let upkeep = async move {
            tokio::join!(
                kept.upkeep(),
                reload::on_change(&kept, flags, settings, stamps, sources, outside, hangups)
            );
        };
        Ok((gate, known_sources, upkeep))
    }
}

impl Gateway {
    pub fn start(
        loaded: Loaded,
        own_listeners: Vec<SocketAddr>,
        observer: Observer,
    ) -> Result<Self, StartError> {
        let settings = loaded.config.settings.clone();
        let flags = loaded.flags.clone();
        let runtime = runtime::Builder::new_multi_thread().thread_name("gateway").enable_all().build()?;
        let _entered = runtime.enter();
        // By default a file size limit kills the process. Handled, it is one more way for a write to fail.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);

        let ca = tls::Settings::or_generated(settings.tls.as_ref(), &settings.state_dir)?;
        let leaves = Leaves::new(Authority::load(&ca)?);
        let trust = Trust::load(&settings.upstream.ca_files)?;
        let ca_pem = ca.certificate_pem()?;
        let upstream = Arc::new(Upstream::new(&settings.upstream, &trust));
        // With no listeners of its own, it serves one run, which may well be over in a moment.
        let is_for_one_run = own_listeners.is_empty();
        let bundle = if is_for_one_run {
            trust.quick_bundle_with(&ca_pem)
        } else {
            upstream.warm_up();
            trust.bundle_with(&ca_pem)
        };
        #[cfg(target_os = "linux")]
        let tallies = Arc::new(Tallies::default());
        #[cfg(target_os = "linux")]
        let observer = also(observer, &tallies, Tallies::observe);
        let alerts = Arc::new(Alerts::new(&settings.state_dir, loaded.config.alerts.clone()));
        let observer = also(observer, &alerts, Alerts::observe);
        let store = settings.store.clone().map(|store| Store::new(store, trust.clone()));
        let roster =
            Arc::new(Roster::open(settings.identity_key.as_deref(), &settings.state_dir, store.clone())?);
        let threads = if is_for_one_run { 1 } else { runtime.metrics().num_workers() };
        let log = Arc::new(Log::for_threads(threads, &settings.state_dir, settings.audit, observer)?);
        alerts.write_to(&log);
        // A run's standard output is its command's.
        let wanted = settings.sinks.iter().filter(|sink| !(is_for_one_run && sink.target == Target::Stdout));
        let sinks = Sinks::start(wanted.cloned().collect(), &settings.state_dir, || {
            Arc::new(Upstream::new(&settings.upstream, &trust))
        })?;
        let (gate, sources, upkeep) = loaded.into_gate(upstream.clone(), |policy| {
            Gate::new(policy, log, roster.clone(), alerts.clone(), own_listeners)
        })?;
        if !is_for_one_run {
            let mark = replica_mark_in(&settings.state_dir);
            // Without it commands only warn less.
            let _ = if store.is_some() { std::fs::write(mark, "") } else { std::fs::remove_file(mark) };
        }
        let replica = store.map(|store| Replica::start(store, &settings.state_dir, &gate)).transpose()?;

        let draining = CancellationToken::new();
        runtime.spawn(upkeep);
        runtime.spawn(alerts.upkeep());
        runtime.spawn(async move { roster.upkeep().await });
        runtime.spawn(upstream.clone().upkeep());
        #[cfg(target_os = "linux")]
        let footing = Footing::new(gate.clone(), upstream.clone(), &settings, sources);
        let parts = Arc::new_cyclic(|parts| {
            #[cfg(target_os = "linux")]
            let tools = Hub::new(Servers { parts: parts.clone(), footing: footing.clone() });
            #[cfg(not(target_os = "linux"))]
            let tools = Hub::new(NoServers);
            let (proxy, runtime) = (
                Proxy::new(upstream.clone(), leaves, tools, draining.clone()).into(),
                runtime.handle().clone(),
            );
            Parts {
                gate,
                bundle,
                settings,
                flags,
                #[cfg(target_os = "linux")]
                footing,
                upstream,
                proxy,
                #[cfg(target_os = "linux")]
                tallies,
                draining,
                runtime,
            }
        });
        Ok(Self { parts, sinks, replica, runtime })
    }

    fn serve_proxy(&self, listener: TcpListener, door: Door) -> io::Result<()> {
        let _entered = self.runtime.enter();
        self.parts.proxy.listen(into_tokio(listener)?, door, self.by_address())
    }

    fn serve_dns(&self, udp: UdpSocket, tcp: TcpListener) -> io::Result<()> {
        let _entered = self.runtime.enter();
        udp.set_nonblocking(true)?;
        let (udp, tcp) = (tokio::net::UdpSocket::from_std(udp)?, into_tokio(tcp)?);
        self.runtime.spawn(dns::serve(udp, Some(tcp), self.parts.upstream.clone(), self.by_address()));
        Ok(())
    }

    /// Takes no new exchanges, and waits for the open ones.
    async fn drain(&self, grace: Duration) {
        self.parts.draining.cancel();
        let _ = tokio::time::timeout(grace, self.parts.proxy.drained()).await;
    }

    /// Cuts whatever is still open, which logs how it ended, seals the log, and lets the sinks have the rest.
    fn stop(self) -> Result<(), FileError> {
        self.parts.proxy.tools.close();
        #[cfg(target_os = "linux")]
        self.parts.footing.wait_for_servers();
        self.runtime.block_on(credential::wait_for_refresh());
        self.runtime.shutdown_timeout(Duration::from_secs(5));
        let sealed = self.parts.gate.close();
        self.replica.into_iter().for_each(Replica::leave);
        self.sinks.stop(LAST_DELIVERY);
        sealed
    }

    fn by_address(&self) -> impl Fn(IpAddr) -> Client + use<> {
        let gate = self.parts.gate.clone();
        move |peer| Client::new(gate.clone(), Identity::of_address(peer).into())
    }
}

/// For a command that sends to an endpoint of the operator's.
pub fn way_out(settings: &Settings) -> Result<service::Settings, FileError> {
    Ok(Arc::new(Upstream::new(&settings.upstream, &Trust::load(&settings.upstream.ca_files)?)))
}

/// For a command that acts on what replicas share.
pub fn store_of(settings: &Settings) -> Result<Option<Arc<Store>>, FileError> {
    let open = |store| Ok(Store::new(store, Trust::load(&settings.upstream.ca_files)?));
    settings.store.clone().map(open).transpose()
}

/// Writes the roots for clients on this machine, and says where.
pub fn store_bundle(settings: &Settings, bundle: &str) -> Result<PathBuf, FileError> {
    let path = bundle_path(settings);
    // A start on a full disk has no room for a second copy.
    if std::fs::read(&path).is_ok_and(|stored| stored == bundle.as_bytes()) {
        return Ok(path);
    }
    os::create_private_dir(&settings.state_dir)?;
    os::replace_file(&path, bundle.as_bytes(), 0o644).map(|()| path)
}

pub fn bundle_path(settings: &Settings) -> PathBuf {
    os::absolute(&settings.state_dir.join("bundle.pem"))
}

fn also<T: Send + Sync + 'static>(first: Observer, second: &Arc<T>, observe: fn(&T, &Event)) -> Observer {
    let second = second.clone();
    Box::new(move |event| {
        first(event);
        observe(&second, event);
    })
}

fn into_tokio(listener: TcpListener) -> io::Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}
