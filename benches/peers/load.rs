//! Clients that check every answer.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::origin::{BODY, BULK, SEND_BULK, host};
use crate::proxies::Proxy;
use crate::{Result, sorted};

pub const CONNECTIONS: usize = 32;

const PATIENCE: Duration = Duration::from_secs(20);

/// With the origin's port.
#[derive(Clone, Copy)]
pub enum Work {
    Plain(u16),
    Inspected(u16),
    Download(u16),
    /// New inspected connections, over this many hosts.
    Handshakes(u16, usize),
    Tunnels(u16),
    Bulk(u16),
    /// A small message there and back, in an open tunnel.
    Echo(u16),
    Dns,
}

pub struct Sample {
    pub cpu_micros: f64,
    pub requests: u64,
    pub rate: f64,
    pub p50_millis: f64,
    pub p99_millis: f64,
    pub most_millis: f64,
}

pub enum Client {
    Http(SendRequest<String>),
    Tunnel(TcpStream),
    Dns(UdpSocket),
    Passing,
}

impl Client {
    pub async fn open(route: &Route, work: Work) -> Result<Self> {
        Ok(match work {
            Work::Plain(_) | Work::Inspected(_) | Work::Download(_) => {
                Self::Http(connect_to(route, work, 0).await?)
            }
            Work::Echo(port) => Self::Tunnel(greet(route, port).await?),
            Work::Dns => {
                let socket = UdpSocket::bind("127.0.0.1:0").await?;
                socket.connect(("127.0.0.1", route.port + 1)).await?;
                Self::Dns(socket)
            }
            _ => Self::Passing,
        })
    }

    pub async fn step(&mut self, route: &Route, work: Work) -> Result<()> {
        match (self, work) {
            (Self::Http(client), _) => {
                let number = route.turn.fetch_add(1, Ordering::Relaxed) % route.hosts.load(Ordering::Relaxed);
                fetch(client, route, work, number).await
            }
            (Self::Tunnel(stream), _) => exchange(stream, &BODY[..64], &BODY[..64]).await,
            (Self::Dns(socket), _) => look_up(socket).await,
            (_, Work::Handshakes(_, hosts)) => {
                let number = route.turn.fetch_add(1, Ordering::Relaxed) % hosts;
                fetch(&mut connect_to(route, work, number).await?, route, work, number).await
            }
            (_, Work::Bulk(port)) => exchange(&mut greet(route, port).await?, SEND_BULK, &BULK).await,
            (_, Work::Tunnels(port)) => greet(route, port).await.map(drop),
            _ => Err("this client was opened for other work".into()),
        }
    }
}

/// How a client gets to the origin.
pub struct Route {
    pub port: u16,
    /// If not, it is a fixed relay, or the origin itself.
    pub is_proxy: bool,
    pub tls: tokio_rustls::TlsConnector,
    pub hello: Vec<u8>,
    pub turn: AtomicUsize,
    pub dials: AtomicUsize,
    /// How many client addresses the connections come from.
    pub agents: AtomicUsize,
    /// How many hosts the requests of one connection go to.
    pub hosts: AtomicUsize,
}

impl Route {
    pub fn straight_to(&self, port: u16) -> Self {
        Self {
            port,
            is_proxy: false,
            tls: self.tls.clone(),
            hello: self.hello.clone(),
            turn: 0.into(),
            dials: 0.into(),
            agents: 1.into(),
            hosts: 1.into(),
        }
    }
}

pub async fn measure(proxy: &Proxy, work: Work, duration: Duration) -> Result<Sample> {
    measure_with(proxy, work, CONNECTIONS, duration).await
}

pub async fn measure_with(
    proxy: &Proxy,
    work: Work,
    connections: usize,
    duration: Duration,
) -> Result<Sample> {
    let mut clients = Vec::new();
    for _ in 0..connections {
        let mut client = Client::open(&proxy.route, work).await?;
        if !matches!(client, Client::Passing) {
            client.step(&proxy.route, work).await?;
        }
        clients.push(client);
    }
    let (cpu_before, start) = (proxy.cpu_time()?, Instant::now());
    let run = async |mut client: Client| {
        let mut millis = Vec::new();
        while start.elapsed() < duration {
            let sent = Instant::now();
            client.step(&proxy.route, work).await?;
            millis.push(sent.elapsed().as_secs_f64() * 1e3);
        }
        Result::Ok(millis)
    };
    let results = futures_util::future::try_join_all(clients.into_iter().map(run));
    let results = tokio::time::timeout(duration + PATIENCE, results).await??;
    let elapsed = start.elapsed();
    // Work that a proxy puts off, such as an fsync, counts too.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let cpu = proxy.cpu_time()? - cpu_before;

    let millis = sorted(results.into_iter().flatten());
    let requests = millis.len() as f64;
    Ok(Sample {
        cpu_micros: cpu.as_secs_f64() * 1e6 / requests,
        requests: millis.len() as u64,
        rate: requests / elapsed.as_secs_f64(),
        p50_millis: millis[millis.len() / 2],
        p99_millis: millis[millis.len() * 99 / 100],
        most_millis: millis[millis.len() - 1],
    })
}

pub async fn connect<B>(proxy: &Proxy, work: Work) -> Result<SendRequest<B>>
where
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
{
    connect_to(&proxy.route, work, 0).await
}

pub async fn connect_to<B>(route: &Route, work: Work, number: usize) -> Result<SendRequest<B>>
where
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
{
    let (Work::Inspected(port) | Work::Download(port) | Work::Handshakes(port, _)) = work else {
        return speak_http(dial(route).await?).await;
    };
    // Only the proxy's CA is trusted, so a proxy that did not inspect would fail here.
    speak_http(route.tls.connect(host(number).try_into()?, tunnel(route, number, port).await?).await?).await
}

async fn dial(route: &Route) -> Result<TcpStream> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    if let agents @ 2.. = route.agents.load(Ordering::Relaxed) {
        let agent = u32::try_from(route.dials.fetch_add(1, Ordering::Relaxed) % agents)?;
        socket.bind(((0x7f00_0100 + agent).to_be_bytes(), 0).into())?;
    }
    let stream = socket.connect(([127, 0, 0, 1], route.port).into()).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn tunnel(route: &Route, number: usize, port: u16) -> Result<TcpStream> {
    let (mut stream, mut head) = (dial(route).await?, Vec::with_capacity(512));
    if route.is_proxy {
        let target = format!("{}:{port}", host(number));
        stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes()).await?;
        while !head.ends_with(b"\r\n\r\n") && stream.read_buf(&mut head).await? > 0 {}
        if head.get(9..12) != Some(b"200") {
            return Err(format!("no tunnel: {}", String::from_utf8_lossy(&head)).into());
        }
    }
    Ok(stream)
}

/// A tunnel that has carried a ClientHello there and back.
async fn greet(route: &Route, port: u16) -> Result<TcpStream> {
    let mut stream = tunnel(route, 0, port).await?;
    exchange(&mut stream, &route.hello, &route.hello).await?;
    Ok(stream)
}

async fn exchange(stream: &mut TcpStream, message: &[u8], mut expected: &[u8]) -> Result<()> {
    stream.write_all(message).await?;
    let mut buffer = vec![0; expected.len().min(256 << 10)];
    while !expected.is_empty() {
        let size = stream.read(&mut buffer).await?;
        expected = expected
            .strip_prefix(&buffer[..size])
            .filter(|_| size > 0)
            .ok_or("a tunnel carried the wrong bytes")?;
    }
    Ok(())
}

async fn look_up(socket: &UdpSocket) -> Result<()> {
    socket.send(b"id\x01\0\0\x01\0\0\0\0\0\0\x02h0\x05bench\x04test\0\0\x01\0\x01").await?;
    let mut answer = [0; 512];
    let size = socket.recv(&mut answer).await?;
    let is_right =
        answer.starts_with(b"id") && answer[3] & 15 == 0 && answer[..size].ends_with(&[0, 4, 127, 0, 0, 1]);
    Ok(is_right.then_some(()).ok_or("a wrong answer to a query")?)
}

async fn speak_http<B>(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<SendRequest<B>>
where
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
{
    let (client, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(client)
}

async fn fetch(client: &mut SendRequest<String>, route: &Route, work: Work, number: usize) -> Result<()> {
    let (port, path, mut expected) = match work {
        Work::Plain(port) | Work::Inspected(port) | Work::Handshakes(port, _) => (port, "/item", &BODY[..]),
        Work::Download(port) => (port, "/bulk", &BULK[..]),
        _ => return Err("this work is not HTTP".into()),
    };
    let authority = format!("{}:{port}", host(number));
    let is_absolute = route.is_proxy && matches!(work, Work::Plain(_));
    let request = Request::get(if is_absolute { format!("http://{authority}{path}") } else { path.into() })
        .header("host", authority)
        .header("user-agent", "bench")
        .header("accept", "*/*");
    client.ready().await?;
    let mut response = client.send_request(request.body(String::new())?).await?;
    let status = response.status();
    while let Some(frame) = response.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        expected =
            expected.strip_prefix(&*data).ok_or_else(|| format!("a wrong body, with status {status}"))?;
    }
    if status != 200 || !expected.is_empty() {
        return Err(format!("a wrong answer, with status {status}").into());
    }
    Ok(())
}
