//! Origins that remember what reached them.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::server::Acceptor;
use tokio::runtime::Runtime;
use tokio_rustls::LazyConfigAcceptor;

use super::routes::{Seen, Site};
use super::{PATIENCE, read_until};

/// Speaks HTTP and HTTPS on one port, at 127.0.0.1 and ::1. Over TLS it offers HTTP/2, except as `h1.test`.
pub struct Origin {
    pub port: u16,
    pub ca: String,
    /// Its certificate and key in PEM, for other servers to use.
    pub identity: String,
    pub runtime: Runtime,
    site: Arc<Site>,
    connections: Arc<AtomicUsize>,
}

/// Runs a script on each TCP connection, and keeps what the script returns.
pub struct RawOrigin {
    pub port: u16,
    results: Arc<Mutex<Vec<String>>>,
}

impl Origin {
    pub const LONG_NAME: &str = "llllllllllllllllllllllllllllllllllllllllllllllllllllllllllll.long-name.test";
    pub const GITHUB_HOSTS: [&str; 5] = [
        "github.com",
        "api.github.com",
        "raw.githubusercontent.com",
        "patch-diff.githubusercontent.com",
        "github-cloud.githubusercontent.com",
    ];

    pub fn start(files: PathBuf) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let bind_both = |_| {
            let v4 = TcpListener::bind("127.0.0.1:0").unwrap();
            let port = v4.local_addr().unwrap().port();
            TcpListener::bind(("::1", port)).ok().map(|v6| (port, [v4, v6]))
        };
        let (port, listeners) = (0..20).find_map(bind_both).expect("the tests need IPv6 on loopback");
        let (ca, identity, tls) = certificates();
        let origin =
            Self { port, ca, identity, runtime, site: Site::new(files), connections: Arc::default() };
        for listener in listeners {
            let (site, tls, connections) = (origin.site.clone(), tls.clone(), origin.connections.clone());
            listener.set_nonblocking(true).unwrap();
            origin.runtime.spawn(async move {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                while let Ok((stream, _)) = listener.accept().await {
                    connections.fetch_add(1, Ordering::SeqCst);
                    tokio::spawn(serve(stream, tls.clone(), site.clone()));
                }
            });
        }
        origin
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.site.seen.lock().clone()
    }

    pub fn last(&self) -> Seen {
        self.seen().pop().expect("the origin saw nothing")
    }

    pub fn targets(&self) -> Vec<String> {
        self.seen().into_iter().map(|seen| seen.target).collect()
    }

    /// Lets the streams of `/events` and `/held` end.
    pub fn finish_events(&self) {
        self.site.finish.cancel();
    }
}

impl RawOrigin {
    pub fn start(script: impl Fn(&mut TcpStream) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = Self { port: listener.local_addr().unwrap().port(), results: Arc::default() };
        let (results, script) = (origin.results.clone(), Arc::new(script));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (results, script) = (results.clone(), script.clone());
                stream.set_read_timeout(Some(PATIENCE)).unwrap();
                std::thread::spawn(move || {
                    let result = script(&mut stream);
                    results.lock().push(result);
                });
            }
        });
        origin
    }

    /// Answers one request with these bytes and hangs up. The result is the request's head.
    pub fn replying(bytes: &'static str) -> Self {
        Self::start(move |stream| {
            let head = read_until(stream, "\r\n\r\n");
            std::io::Write::write_all(stream, bytes.as_bytes()).unwrap();
            head
        })
    }

    /// Waits until this many scripts have ended.
    #[track_caller]
    pub fn results(&self, count: usize) -> Vec<String> {
        super::eventually(|| self.results.lock().len() >= count);
        self.results.lock().clone()
    }
}

async fn serve(stream: tokio::net::TcpStream, mut tls: ServerConfig, site: Arc<Site>) -> Option<()> {
    let service = service_fn(move |request| site.clone().answer(request));
    let mut first = [0];
    stream.set_nodelay(true).ok()?;
    stream.peek(&mut first).await.ok()?;
    if first != [0x16] {
        return http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
    }
    let hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await.ok()?;
    if hello.client_hello().server_name() != Some("h1.test") {
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    }
    let stream = hello.into_stream(Arc::new(tls)).await.ok()?;
    if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await.ok()
    } else {
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
    }
}

fn certificates() -> (String, String, ServerConfig) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "lab CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();

    let names = [
        "a.test",
        "b.test",
        "c.test",
        "h1.test",
        "api.anthropic.com",
        "xn--bcher-kva.test",
        "*.openai.com",
        "chatgpt.com",
        "platform.claude.com",
        Origin::LONG_NAME,
        "127.0.0.1",
        "::1",
    ];
    let key = KeyPair::generate().unwrap();
    let names: Vec<_> = names.into_iter().chain(Origin::GITHUB_HOSTS).map(String::from).collect();
    let leaf = CertificateParams::new(names).unwrap().signed_by(&key, &ca).unwrap();
    let builder =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    (
        ca.pem(),
        leaf.pem() + &key.serialize_pem(),
        builder.with_single_cert(vec![leaf.into()], key.serialize_der().try_into().unwrap()).unwrap(),
    )
}
