//! The outside, on loopback: an origin on two ports, and a name server. Each notes what reaches it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use hickory_resolver::proto::op::Message;
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::UNLISTED;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Addresses {
    pub origin: SocketAddr,
    pub other_port: SocketAddr,
    /// None on a machine without IPv6.
    pub ipv6: Option<SocketAddr>,
    pub names: SocketAddr,
}

pub struct World {
    pub addresses: Addresses,
    /// Each request's head, and each name that was asked for, in lower case.
    seen: Arc<Mutex<Vec<String>>>,
}

impl World {
    /// Its threads last as long as the process.
    pub fn start() -> io::Result<Self> {
        let seen = Arc::<Mutex<Vec<_>>>::default();
        let origin = |address: SocketAddr| {
            let (listener, seen) = (TcpListener::bind(address)?, seen.clone());
            let bound = listener.local_addr();
            thread::Builder::new().spawn(move || {
                listener.incoming().flatten().for_each(|stream| drop(answer(stream, &seen)))
            })?;
            bound
        };
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let (socket, asked) = (UdpSocket::bind(any_port)?, seen.clone());
        let addresses = Addresses {
            origin: origin(any_port)?,
            other_port: origin(any_port)?,
            ipv6: origin((Ipv6Addr::LOCALHOST, 0).into()).ok(),
            names: socket.local_addr()?,
        };
        thread::Builder::new().spawn(move || while resolve(&socket, &asked).is_ok() {})?;
        Ok(Self { addresses, seen })
    }

    /// The first that has these words.
    pub fn seen(&self, words: &str) -> Option<String> {
        self.seen.lock().iter().find(|seen| seen.contains(words)).cloned()
    }
}

fn answer(mut stream: TcpStream, seen: &Mutex<Vec<String>>) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.take(100).collect::<Vec<_>>().join("\n").to_lowercase();
    let status = match head.contains("/redirect") {
        true => format!("302 Found\r\nLocation: http://{UNLISTED}:{}/hop", stream.local_addr()?.port()),
        false => "200 OK".into(),
    };
    seen.lock().push(head);
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
}

/// Every name is at 127.0.0.1.
#[expect(clippy::disallowed_methods, reason = "it sends only to whoever asked")]
fn resolve(socket: &UdpSocket, seen: &Mutex<Vec<String>>) -> io::Result<()> {
    let mut packet = [0; 1500];
    let (size, from) = socket.recv_from(&mut packet)?;
    let Ok(mut message) = Message::from_vec(&packet[..size]).map(Message::into_response) else {
        return Ok(());
    };
    for query in &message.queries {
        seen.lock().push(format!("lookup {}", query.name()).to_lowercase());
        let address = RData::from(std::net::IpAddr::from(Ipv4Addr::LOCALHOST));
        message.answers.extend(
            (query.query_type() == RecordType::A)
                .then(|| Record::from_rdata(query.name().clone(), 60, address)),
        );
    }
    socket.send_to(&message.to_vec().unwrap_or_default(), from).map(drop)
}
