//! Assembles a running gateway, reloads it and stops it.

mod reload;
mod serve;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{self, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use serve::{Addresses, Server};

use crate::audit::{Log, Observer};
use crate::config::{Config, Flags, Problems, Settings, Stamps};
use crate::gate::{Client, Gate, Identity};
use crate::os::FileError;
use crate::proxy::Proxy;
use crate::tls::{self, Authority, Leaves, Trust};
use crate::upstream::Upstream;
use crate::{dns, os};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] Problems),
    #[error(transparent)]
    File(#[from] FileError),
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
    flags: Flags,
    stamps: Stamps,
}

/// Everything but the listeners, which `serve` binds and a sandbox hands over.
pub struct Gateway {
    pub gate: Arc<Gate>,
    /// The roots that a client should trust, in PEM.
    pub bundle: String,
    upstream: Arc<Upstream>,
    proxy: Arc<Proxy>,
    draining: CancellationToken,
    runtime: Runtime,
}

/// SIGTERM and SIGINT.
pub struct StopSignals([Signal; 2]);

impl Loaded {
    pub fn new(mut flags: Flags) -> Result<Self, Problems> {
        let (config, stamps) = Config::load(&flags);
        let config = config?;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        // If the file goes missing, a reload must fail and not carry on without it.
        flags.place.config.clone_from(&config.settings.file);
        Ok(Self { config, flags, stamps })
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.stamps.paths()
    }
}

impl Gateway {
    pub fn start(
        loaded: Loaded,
        own_listeners: Vec<SocketAddr>,
        observer: Observer,
    ) -> Result<Self, StartError> {
        let Loaded { config: Config { settings, policy, .. }, flags, stamps } = loaded;
        let runtime = runtime::Builder::new_multi_thread().thread_name("gateway").enable_all().build()?;
        let _entered = runtime.enter();
        // By default a file size limit kills the process. Handled, it is one more way for a write to fail.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let hangups = signal(SignalKind::hangup())?;

        let ca = tls::Settings::or_generated(settings.tls.as_ref(), &settings.state_dir)?;
        let leaves = Leaves::new(Authority::load(&ca)?);
        let trust = Trust::load(&settings.upstream.ca_files)?;
        let bundle = trust.bundle_with(&ca.certificate_pem()?);
        let upstream = Arc::new(Upstream::new(&settings.upstream, &trust));
        let log = Log::open(&settings.state_dir, settings.audit, observer)?;
        let gate = Arc::new(Gate::new(policy, log, own_listeners));

        let draining = CancellationToken::new();
        let proxy = Arc::new(Proxy::new(upstream.clone(), leaves, draining.clone()));
        runtime.spawn(upkeep(gate.clone(), upstream.clone()));
        runtime.spawn(reload::on_change(gate.clone(), flags, settings, stamps, hangups));
        Ok(Self { gate, bundle, upstream, proxy, draining, runtime })
    }

    /// Everyone who reaches the listener is `sandbox`, or without one is known by address.
    pub fn serve_proxy(&self, listener: TcpListener, sandbox: Option<Arc<Identity>>) -> io::Result<()> {
        let _entered = self.runtime.enter();
        self.proxy.listen(into_tokio(listener)?, self.identifier(sandbox))
    }

    pub fn serve_dns(
        &self,
        udp: UdpSocket,
        tcp: TcpListener,
        sandbox: Option<Arc<Identity>>,
    ) -> io::Result<()> {
        let _entered = self.runtime.enter();
        udp.set_nonblocking(true)?;
        let udp = tokio::net::UdpSocket::from_std(udp)?;
        self.runtime.spawn(dns::serve(
            udp,
            into_tokio(tcp)?,
            self.upstream.clone(),
            self.identifier(sandbox),
        ));
        Ok(())
    }

    pub fn stop_signals(&self) -> io::Result<StopSignals> {
        let _entered = self.runtime.enter();
        Ok(StopSignals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Takes no new exchanges, and waits for the open ones.
    pub async fn drain(&self, grace: Duration) {
        self.draining.cancel();
        let _ = tokio::time::timeout(grace, self.proxy.drained()).await;
    }

    /// Cuts whatever is still open, which logs how it ended. The caller then closes the gate.
    pub fn stop(self) -> Arc<Gate> {
        self.runtime.shutdown_timeout(Duration::from_secs(5));
        self.gate
    }

    fn identifier(&self, sandbox: Option<Arc<Identity>>) -> impl Fn(IpAddr) -> Client + Unpin + use<> {
        let gate = self.gate.clone();
        move |peer| {
            Client::new(gate.clone(), sandbox.clone().unwrap_or_else(|| Identity::of_address(peer).into()))
        }
    }
}

impl StopSignals {
    /// The number of the next one.
    pub async fn next(&mut self) -> u8 {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => libc::SIGTERM as u8,
            _ = interrupt.recv() => libc::SIGINT as u8,
        }
    }
}

/// Writes the roots for clients on this machine, and says where.
pub fn store_bundle(settings: &Settings, bundle: &str) -> Result<PathBuf, FileError> {
    let path = bundle_path(settings);
    os::create_private_dir(&settings.state_dir)?;
    os::replace_file(&path, bundle.as_bytes(), 0o644).map(|()| path)
}

pub fn bundle_path(settings: &Settings) -> PathBuf {
    let path = settings.state_dir.join("bundle.pem");
    std::path::absolute(&path).unwrap_or(path)
}

async fn upkeep(gate: Arc<Gate>, upstream: Arc<Upstream>) {
    tokio::join!(gate.upkeep(), upstream.upkeep());
}

fn into_tokio(listener: TcpListener) -> io::Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}
