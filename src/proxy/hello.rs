//! Reads a ClientHello, however it is split, and keeps a copy for a tunnel to pass on.

use rustls::server::{Accepted, Acceptor};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::socket::Socket;
use crate::policy::{Reason, Refusal};

/// The first byte of a TLS connection.
pub const HANDSHAKE_RECORD: u8 = 0x16;
/// A fatal `access_denied` alert.
pub const ACCESS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

const MAX_SIZE: usize = 64 << 10;

pub struct Hello {
    pub parsed: Accepted,
    pub bytes: Vec<u8>,
}

impl Hello {
    /// Chromium and Safari offer a cipher that does not exist (RFC 8701).
    pub fn is_a_browsers(&self) -> bool {
        self.parsed.client_hello().cipher_suites().iter().any(|suite| u16::from(*suite) & 0x0f0f == 0x0a0a)
    }
}

pub async fn read(socket: &mut Socket) -> Result<Hello, Refusal> {
    let (hello, rest) = read_from(socket).await?;
    socket.unread(&rest);
    Ok(hello)
}

/// Also returns what was read past it.
pub async fn read_from(socket: &mut (impl AsyncRead + Unpin)) -> Result<(Hello, Vec<u8>), Refusal> {
    let malformed = || Refusal::bad_request("the tunnel does not begin with a TLS 1.2 or 1.3 ClientHello");
    let (mut acceptor, mut bytes, mut parsed_to) = (Acceptor::default(), Vec::new(), 0);
    while bytes.len() < MAX_SIZE {
        bytes.reserve(4096);
        if parsed_to == bytes.len() && socket.read_buf(&mut bytes).await.unwrap_or(0) == 0 {
            return Err(Refusal::new(
                Reason::ClientClosed,
                "the client left in the middle of its ClientHello",
            ));
        }
        parsed_to += acceptor.read_tls(&mut &bytes[parsed_to..]).map_err(|_| malformed())?;
        if let Some(parsed) = acceptor.accept().map_err(|_| malformed())? {
            let rest = bytes.split_off(parsed_to);
            return Ok((Hello { parsed, bytes }, rest));
        }
    }
    Err(malformed())
}
