//! The company's own proxy, where there is no other way out.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use ipnet::IpNet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::credential::Credential;
use crate::policy::{Authority, Destination, Failure, Refusal};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD: usize = 16 << 10;

/// `[upstream]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parent {
    pub address: Destination,
    pub credential: Option<Credential>,
    pub exceptions: Vec<Exception>,
    /// Whether it is asked for a name, and not for the address that was checked.
    pub resolves: bool,
}

/// What is dialled directly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exception {
    /// With the names beneath it.
    Host(Authority),
    Range(IpNet),
}

impl Parent {
    /// `addresses` are the destination's, as far as they are known.
    pub fn is_skipped_for(&self, to: &Destination, addresses: &[IpAddr]) -> bool {
        self.exceptions.iter().any(|exception| match exception {
            Exception::Range(range) => !addresses.is_empty() && addresses.iter().all(|ip| range.contains(ip)),
            Exception::Host(Authority { host, port }) => {
                let front = to.host.name().zip(host.name()).and_then(|(name, end)| name.strip_suffix(end));
                (to.host == *host || front.is_some_and(|front| front.ends_with('.')))
                    && port.is_none_or(|port| port == to.port)
            }
        })
    }

    pub fn login(&self) -> Result<Option<HeaderValue>, Refusal> {
        let login = self.credential.as_ref().map(Credential::read).transpose();
        login.map_err(|fault| self.failure(Failure::Parent, format_args!("cannot be logged in to: {fault}")))
    }

    /// Afterwards the stream leads to `to`.
    pub async fn tunnel(&self, stream: &mut TcpStream, to: &Destination) -> Result<(), Refusal> {
        let mut request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n").into_bytes();
        if let Some(login) = self.login()? {
            request.extend([b"Proxy-Authorization: ", login.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        let exchange = async {
            stream.write_all(&request).await?;
            read_status(stream).await
        };
        match timeout(ANSWER_TIMEOUT, exchange).await {
            Ok(Ok(status)) if status.is_success() => Ok(()),
            Ok(Ok(status)) => Err(self.declined(status, to)),
            Ok(Err(error)) => Err(self.failure(Failure::Parent, format_args!("failed: {error}"))),
            Err(_) => {
                Err(self.failure(Failure::ConnectTimeout, format_args!("did not answer in 30 seconds")))
            }
        }
    }

    pub fn declined(&self, status: StatusCode, to: &Destination) -> Refusal {
        let fix = match (status.as_u16(), &self.credential) {
            (407, None) => "; give [upstream] a `credential`",
            (407, Some(_)) => "; check the credential, and that it takes neither only NTLM nor only Kerberos",
            (400..500, _) if !self.resolves => {
                "; if it takes only names, or tunnels only to port 443, set resolve = \"proxy\""
            }
            _ => "",
        };
        let failure = if status.is_server_error() { Failure::Connect } else { Failure::Parent };
        self.failure(failure, format_args!("answered {status} for {to}{fix}"))
    }

    pub fn failure(&self, failure: Failure, what: std::fmt::Arguments) -> Refusal {
        Refusal::upstream(failure, format!("the upstream proxy {} {what}", self.address))
    }
}

/// Takes the head and no more: the origin's first bytes may have come with it.
async fn read_status(stream: &mut TcpStream) -> io::Result<StatusCode> {
    let (mut head, mut waiting) = (Vec::new(), [0; 512]);
    let is_whole = |head: &[u8]| head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n");
    while !is_whole(&head) {
        let (before, size) = (head.len(), stream.peek(&mut waiting).await?);
        for byte in &waiting[..size] {
            head.extend((!is_whole(&head)).then_some(*byte));
        }
        if size == 0 || head.len() > MAX_HEAD {
            return Err(io::Error::other("its answer ended early, or is over 16 KiB"));
        }
        stream.read_exact(&mut waiting[..head.len() - before]).await?;
    }
    let status = head.strip_prefix(b"HTTP/1.").and_then(|rest| StatusCode::from_bytes(rest.get(2..5)?).ok());
    status.ok_or(io::Error::other("its answer is not HTTP"))
}
