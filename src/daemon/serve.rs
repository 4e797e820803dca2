//! A gateway with listeners of its own: `egressd serve`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Gateway, Loaded, StartError, StopSignals, into_tokio, store_bundle};
use crate::admin::{Admin, Api, Metrics};
use crate::os::{self, At, FileError};
use crate::proxy::Door;
use crate::tls::{self, Authority};

const GRACE: Duration = Duration::from_secs(30);

pub struct Server {
    pub gateway: Gateway,
    pub addresses: Addresses,
    pub bundle: PathBuf,
    /// Where runs attach.
    pub socket: Option<PathBuf>,
    pub state: PathBuf,
    signals: StopSignals,
    _claim: File,
}

/// Where a `serve` listens, and where its config is. It keeps these in `serve.json`, locked for as long as it runs.
#[derive(Default, Serialize, Deserialize)]
pub struct Addresses {
    pub proxy: Vec<SocketAddr>,
    #[serde(default)]
    pub tls: Vec<SocketAddr>,
    pub dns: Vec<SocketAddr>,
    pub admin: Vec<SocketAddr>,
    pub config: Option<PathBuf>,
}

impl Server {
    pub fn start(loaded: Loaded) -> Result<Self, StartError> {
        let settings = loaded.config.settings.clone();
        if let Err(error) = os::raise_open_file_limit() {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let mut claim = claim(&settings.state_dir)?;
        let (proxy, proxy_at) = bind_all(&settings.listen, "--listen", listen)?;
        let (secure, tls_at) = bind_all(&settings.tls_listen, "--tls-listen", listen)?;
        let (dns, dns_at) = bind_all(&settings.dns_listen, "--dns-listen", listen_for_dns)?;
        let (admin, admin_at) = bind_all(&settings.admin_listen, "--admin-listen", listen)?;
        let own_listeners = [&proxy_at[..], &tls_at, &dns_at, &admin_at].concat();
        let config = settings.file.as_deref().map(os::absolute).filter(|path| path.to_str().is_some());
        let addresses = Addresses { proxy: proxy_at, tls: tls_at, dns: dns_at, admin: admin_at, config };

        let metrics = Arc::new(Metrics::new().expect("the metrics' names are valid and distinct"));
        let observed = metrics.clone();
        let gateway = Gateway::start(loaded, own_listeners, Box::new(move |event| observed.observe(event)))?;
        let signals = gateway.runtime.block_on(async { StopSignals::new() })?;
        gateway.parts.gate.void_approvals()?;
        let bundle = store_bundle(&settings, &gateway.parts.bundle)?;
        let published = serde_json::to_vec(&addresses).map_err(io::Error::from);
        published.and_then(|json| claim.write_all(&json)).at("write", &claim_path(&settings.state_dir))?;

        proxy.into_iter().try_for_each(|listener| gateway.serve_proxy(listener, Door::Proxy))?;
        for listener in secure {
            let ca = tls::Settings::or_generated(settings.tls.as_ref(), &settings.state_dir)?;
            let door = Door::Tls(tls::Listener::new(Authority::load(&ca)?, &settings.client_cas)?.into());
            gateway.serve_proxy(listener, door)?;
        }
        dns.into_iter().try_for_each(|(udp, tcp)| gateway.serve_dns(udp, tcp))?;
        let routes = Arc::new(Admin {
            gate: gateway.parts.gate.clone(),
            api: Api::new(gateway.parts.gate.clone(), settings.state_dir.clone()),
            metrics,
            sinks: gateway.sinks.statuses.clone(),
            hosts: settings.admin_hosts.clone(),
            draining: gateway.parts.draining.clone(),
        });
        for listener in admin {
            let _entered = gateway.runtime.enter();
            tokio::spawn(routes.clone().serve(into_tokio(listener)?));
        }
        #[cfg(target_os = "linux")]
        let socket = super::attach::listen(&gateway.parts, &settings.state_dir)
            .inspect_err(|error| tracing::warn!("{error}; runs cannot attach"))
            .ok();
        #[cfg(not(target_os = "linux"))]
        let socket = None;
        Ok(Self { gateway, addresses, bundle, socket, state: settings.state_dir, signals, _claim: claim })
    }

    pub fn run_until_stopped(mut self) -> Result<(), FileError> {
        self.gateway.runtime.block_on(async {
            self.signals.next().await;
            // Runs that begin from now on start a gateway of their own.
            let _ = self.socket.as_ref().map(fs::remove_file);
            tracing::info!("stopping: open exchanges get 30 seconds, or none after a second signal");
            tokio::select! {
                () = self.gateway.drain(GRACE) => {}
                _ = self.signals.next() => {}
            }
        });
        self.gateway.stop()
    }
}

impl Addresses {
    /// Those of the `serve` that owns the state folder, if one is running.
    pub fn of_running(state: &Path) -> Option<Self> {
        let path = claim_path(state);
        File::open(&path).ok()?.try_lock_shared().err()?;
        serde_json::from_slice(&fs::read(&path).ok()?).ok()
    }
}

fn claim_path(state: &Path) -> PathBuf {
    state.join("serve.json")
}

fn claim(state: &Path) -> Result<File, StartError> {
    os::create_private_dir(state)?;
    let path = claim_path(state);
    let file = File::options().append(true).create(true).open(&path).at("write", &path)?;
    // A command that is looking for the gateway holds the lock for an instant.
    for _ in 0..10 {
        if file.try_lock().is_ok() {
            file.set_len(0).at("write", &path)?;
            return Ok(file);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Err(StartError::StateInUse(state.display().to_string()))
}

/// Also returns the addresses that were bound, which differ where port 0 was asked for.
fn bind_all<T>(
    addresses: &[SocketAddr],
    flag: &'static str,
    bind: fn(SocketAddr) -> io::Result<(T, SocketAddr)>,
) -> Result<(Vec<T>, Vec<SocketAddr>), StartError> {
    addresses
        .iter()
        .map(|&address| bind(address).map_err(|cause| StartError::Listen { address, flag, cause }))
        .collect()
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let listener = os::listen(address)?;
    listener.local_addr().map(|bound| (listener, bound))
}

fn listen_for_dns(address: SocketAddr) -> io::Result<((UdpSocket, TcpListener), SocketAddr)> {
    let bind = || listen(address).and_then(|(tcp, bound)| Ok(((UdpSocket::bind(bound)?, tcp), bound)));
    // The port that the kernel picks for TCP may be taken for UDP.
    let retries = if address.port() == 0 { 20 } else { 0 };
    (0..retries).find_map(|_| bind().ok()).map_or_else(bind, Ok)
}
