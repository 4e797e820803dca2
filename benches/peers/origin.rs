//! What the proxies reach: HTTP/1.1 origins, plain and over TLS, an echo for tunnels, and a name server.

use std::convert::Infallible;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::server::ResolvesServerCertUsingSni;
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio_rustls::TlsAcceptor;

use crate::Result;
use crate::latency::{PAUSE, SAMPLES};

/// Printable and with no pattern, so that a search of it gets no help from the branch predictor.
pub static BODY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..1024_u32).map(|n| b' ' + ((n * n).wrapping_mul(0x9e37_79b1) >> 16) as u8 % 95).collect()
});
/// Its blocks are numbered, so that their order is checked too.
pub static BULK: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..32 << 10).flat_map(|number| [format!("{number:08}").as_bytes(), &BODY[8..]].concat()).collect()
});
/// Asks the echo for `BULK`.
pub const SEND_BULK: &[u8] = b"B";
pub static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
pub const HOSTS: usize = 1000;
/// As long as a model provider's.
pub const SECRET: &str = "bench-Zq8Lw2Nv7Rt4Yx1Bc6Hj3Km9Pd5Fs03Ns4Cz_k7Qw9Zx41Vb8nM2pLs-Tq5Yh8Uj2Ik6Ol1Pa4Sd7Fg0Hj3Kl9Zx2Cv5Bn8MaQwEr";
/// How many requests had it.
pub static AUTHORIZED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Ports {
    pub plain: u16,
    pub tls: u16,
    pub echo: u16,
}

pub fn host(number: usize) -> String {
    format!("h{number}.bench.test")
}

/// Writes its CA to `origin-ca.pem` in the folder.
pub async fn start(folder: &Path) -> Result<Ports> {
    let (ca, key) = (authority("origin")?, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?);
    std::fs::write(folder.join("origin-ca.pem"), ca.pem())?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    // One for each host, or Squid could use one copy of it for all.
    let mut leaves = ResolvesServerCertUsingSni::new();
    for name in (0..HOSTS).map(host) {
        let leaf = CertificateParams::new([name.clone()])?.signed_by(&key, &ca)?;
        leaves.add(
            &name,
            CertifiedKey::from_der(vec![leaf.into()], key.serialize_der().try_into()?, &provider)?,
        )?;
    }
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(leaves));
    let tls = TlsAcceptor::from(Arc::new(config));
    let secure = move |stream| {
        let handshake = tls.accept(stream);
        async { serve(handshake.await?).await }
    };
    tokio::spawn(resolve(UdpSocket::bind("127.0.0.1:53").await?));
    Ok(Ports { plain: listen(serve).await?, tls: listen(secure).await?, echo: listen(echo).await? })
}

pub fn authority(name: &str) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)?)
}

async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<u16>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            tokio::spawn(serve(stream));
        }
    });
    Ok(port)
}

async fn echo(mut stream: TcpStream) -> Result<()> {
    let mut buffer = [0; 4096];
    while let size @ 1.. = stream.read(&mut buffer).await? {
        stream.write_all(if buffer[..size] == *SEND_BULK { &BULK } else { &buffer[..size] }).await?;
    }
    Ok(())
}

/// Every name has the address 127.0.0.1, and no other record.
async fn resolve(socket: UdpSocket) -> Result<()> {
    let mut query = [0; 512];
    loop {
        let (_, client) = socket.recv_from(&mut query).await?;
        let end = 12 + query[12..].iter().position(|byte| *byte == 0).ok_or("a name has no end")? + 5;
        let is_a = query[end - 4..end - 2] == [0, 1];
        let record: &[u8] =
            if is_a { &[0xc0, 12, 0, 1, 0, 1, 0, 0, 14, 16, 0, 4, 127, 0, 0, 1] } else { &[] };
        let head = [query[0], query[1], 0x85, 0x80, 0, 1, 0, is_a.into(), 0, 0, 0, 0];
        socket.send_to(&[&head, &query[12..end], record].concat(), client).await?;
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<()> {
    let answer = async |mut request: http::Request<Incoming>| {
        let has_secret = request
            .headers()
            .get("authorization")
            .is_some_and(|key| key.as_bytes().ends_with(SECRET.as_bytes()));
        AUTHORIZED.fetch_add(has_secret.into(), Ordering::Relaxed);
        if request.uri().path() == "/mcp" {
            let call = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
            let mut response = http::Response::new(Full::from(crate::tools::answer(&call)).boxed_unsync());
            response.headers_mut().insert("content-type", http::HeaderValue::from_static("application/json"));
            return Ok(response);
        } else if request.uri().path() == "/events" {
            let events = stream::iter(0..SAMPLES).then(|_| async {
                tokio::time::sleep(PAUSE).await;
                Ok(Frame::data(format!("data: {}\n\n", EPOCH.elapsed().as_secs_f64()).into()))
            });
            let mut response = http::Response::new(StreamBody::new(events).boxed_unsync());
            response
                .headers_mut()
                .insert("content-type", http::HeaderValue::from_static("text/event-stream"));
            return Ok(response);
        }
        let mut size = 0;
        while let Some(Ok(frame)) = request.body_mut().frame().await {
            size += frame.data_ref().map_or(0, Bytes::len);
        }
        let item = if request.uri().path() == "/bulk" { &BULK } else { &BODY };
        let body = if size == 0 { Bytes::from_static(item) } else { size.to_string().into() };
        Ok::<_, Infallible>(http::Response::new(Full::new(body).boxed_unsync()))
    };
    Ok(Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)).await?)
}
