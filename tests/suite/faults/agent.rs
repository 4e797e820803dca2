//! A client with an address of its own, whose failures are values and not panics.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_resolver::proto::op::{Message, Query, ResponseCode};
use hickory_resolver::proto::rr::RecordType;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::frames;
use crate::lab::{Gateway, Lab, PATIENCE, Reply};

pub type Tls = StreamOwned<ClientConnection, TcpStream>;

pub trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

#[derive(Clone)]
pub struct Agent {
    pub address: Ipv4Addr,
    pub proxy: SocketAddr,
    pub dns: SocketAddr,
    /// The origin's.
    pub port: u16,
    tls: Arc<ClientConfig>,
}

/// The kinds of traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Plain,
    Inspected,
    Http2,
    Tunnel,
    Tcp,
    Dns,
    Refused,
}

impl Way {
    pub const ALL: [Self; 7] =
        [Self::Plain, Self::Inspected, Self::Http2, Self::Tunnel, Self::Tcp, Self::Dns, Self::Refused];
}

impl Agent {
    pub fn well_behaved(lab: &Lab, gateway: &Gateway) -> Self {
        let (proxy, dns, tls) = (gateway.proxy, gateway.dns, gateway.tls_config().into());
        Self { address: [127, 0, 0, 2].into(), proxy, dns, port: lab.origin.port, tls }
    }

    pub fn neighbour(&self) -> Self {
        Self { address: [127, 0, 0, 3].into(), ..self.clone() }
    }

    /// In each way; only a datagram is sent again. Returns how long the slowest took.
    #[track_caller]
    pub fn assert_served(&self) -> Duration {
        let mut slowest = Duration::ZERO;
        for way in Way::ALL {
            let (began, outcome) = (Instant::now(), self.visit(way, "served", 1, || ()));
            assert!(outcome.is_ok(), "{way:?}: {outcome:?}");
            slowest = slowest.max(began.elapsed());
        }
        slowest
    }

    /// Makes this many requests on one connection, and calls `after` for each. `mark` is in every path, or where
    /// the gateway sees none, in the host's name.
    pub fn visit(&self, way: Way, mark: &str, requests: u32, mut after: impl FnMut()) -> io::Result<()> {
        let marked = format!("{mark}.raw.test");
        let (mut stream, host): (Box<dyn Duplex>, _) = match way {
            Way::Plain => (Box::new(self.connect(self.proxy)?), "a.test"),
            Way::Refused => (Box::new(self.connect(self.proxy)?), "b.test"),
            Way::Inspected => (Box::new(self.tls("h1.test", "http/1.1")?), "h1.test"),
            Way::Http2 => (Box::new(self.http2("a.test")?), "a.test"),
            Way::Tunnel => (Box::new(self.tls("c.test", "http/1.1")?), "c.test"),
            Way::Tcp => (Box::new(self.tunnel(&marked)?), &marked),
            Way::Dns => {
                let mut look_up = |_| expect(self.look_up(&marked)?, ResponseCode::NoError).map(|()| after());
                return (0..requests).try_for_each(&mut look_up);
            }
        };
        let host = format!("{host}:{}", self.port);
        for number in 0..requests {
            let path = format!("/{mark}/{number}");
            match way {
                Way::Http2 => expect(&*frames::get(&mut stream, 2 * number + 1, &host, &path)?, "ok")?,
                Way::Plain => expect(&*get(&mut stream, &host, &format!("http://{host}{path}"))?.body, "ok")?,
                Way::Refused => {
                    expect(get(&mut stream, &host, &format!("http://{host}{path}"))?.status, 403)?
                }
                _ => expect(&*get(&mut stream, &host, &path)?.body, "ok")?,
            }
            after();
        }
        Ok(())
    }

    pub fn connect(&self, to: SocketAddr) -> io::Result<TcpStream> {
        let socket =
            rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let stream = TcpStream::from(socket);
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        rustix::net::bind(&stream, &SocketAddr::from((self.address, 0)))?;
        rustix::net::connect(&stream, &to)?;
        Ok(stream)
    }

    /// Fills in the port for `PORT`.
    pub fn send(&self, text: &str) -> io::Result<TcpStream> {
        let mut stream = self.connect(self.proxy)?;
        stream.write_all(text.replace("PORT", &self.port.to_string()).as_bytes()).map(|()| stream)
    }

    pub fn tunnel(&self, host: &str) -> io::Result<TcpStream> {
        let mut stream = self.send(&format!("CONNECT {host}:PORT HTTP/1.1\r\n\r\n"))?;
        expect(reply(&mut stream)?.status, 200).map(|()| stream)
    }

    pub fn tls(&self, host: &str, protocol: &str) -> io::Result<Tls> {
        let mut config = ClientConfig::clone(&self.tls);
        config.alpn_protocols = vec![protocol.into()];
        let client = ClientConnection::new(config.into(), host.to_owned().try_into().unwrap()).unwrap();
        Ok(StreamOwned::new(client, self.tunnel(host)?))
    }

    pub fn http2(&self, host: &str) -> io::Result<Tls> {
        let mut stream = self.tls(host, "h2")?;
        frames::greet(&mut stream).map(|()| stream)
    }

    pub fn datagrams(&self) -> io::Result<UdpSocket> {
        let socket = UdpSocket::bind((self.address, 0))?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        socket.connect(self.dns).map(|()| socket)
    }

    /// Like any client, it asks again each second while no answer comes.
    pub fn look_up(&self, name: &str) -> io::Result<ResponseCode> {
        let (socket, mut answer) = (self.datagrams()?, [0; 1500]);
        for _ in 0..PATIENCE.as_secs() {
            socket.send(&query(name))?;
            match socket.recv(&mut answer) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                size => return Ok(Message::from_vec(&answer[..size?]).unwrap().metadata.response_code),
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

pub fn query(name: &str) -> Vec<u8> {
    let mut message = Message::query();
    message.queries.push(Query::query(format!("{name}.").parse().unwrap(), RecordType::A));
    message.to_vec().unwrap()
}

pub fn get(stream: &mut (impl Read + Write), host: &str, target: &str) -> io::Result<Reply> {
    stream.write_all(format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
    reply(stream)
}

/// One that has a length, or no body. Nothing may follow it yet.
pub fn reply(stream: &mut impl Read) -> io::Result<Reply> {
    let (mut text, mut piece) = (String::new(), [0; 4096]);
    loop {
        match stream.read(&mut piece)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            size => text += &String::from_utf8_lossy(&piece[..size]),
        }
        let reply = Reply::parse(&text);
        let length = reply.header("content-length").map_or(0, |length| length.parse().unwrap());
        if text.contains("\r\n\r\n") && reply.body.len() >= length {
            return Ok(reply);
        }
    }
}

fn expect<T: PartialEq + std::fmt::Debug>(got: T, wanted: T) -> io::Result<()> {
    if got == wanted { Ok(()) } else { Err(io::Error::other(format!("{got:?} in place of {wanted:?}"))) }
}
