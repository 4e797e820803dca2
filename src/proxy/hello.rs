//! Reads a ClientHello, however it is split, and keeps a copy for a tunnel to pass on.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustls::CipherSuite;
use rustls::server::{Accepted, Acceptor};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::socket::Socket;
use crate::policy::{Reason, Refusal};

/// The first byte of a TLS connection.
pub const HANDSHAKE_RECORD: u8 = 0x16;
/// A fatal `access_denied` alert.
pub const ACCESS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

const MAX_SIZE: usize = 64 << 10;
/// rustls and Java begin their offer of ciphers in this order. OpenSSL, BoringSSL and GnuTLS have other orders.
const SUITES_OF_RUSTLS_AND_JAVA: [CipherSuite; 3] = [
    CipherSuite::TLS13_AES_256_GCM_SHA384,
    CipherSuite::TLS13_AES_128_GCM_SHA256,
    CipherSuite::TLS13_CHACHA20_POLY1305_SHA256,
];

pub struct Hello {
    pub parsed: Accepted,
    pub bytes: Vec<u8>,
}

impl Hello {
    /// Whether this client sends a TLS alert when it rejects a certificate, so that a silent hang-up is no rejection.
    pub fn announces_rejection(&self) -> bool {
        let hello = self.parsed.client_hello();
        // Chromium and Safari offer a cipher that does not exist (RFC 8701).
        let is_browser = hello.cipher_suites().iter().any(|suite| u16::from(*suite) & 0x0f0f == 0x0a0a);
        is_browser || hello.cipher_suites().starts_with(&SUITES_OF_RUSTLS_AND_JAVA)
    }

    /// Returns a hash that is the same for each connection of one client, and differs between TLS libraries.
    pub fn library(&self) -> u64 {
        let hello = self.parsed.client_hello();
        let suites = hello.cipher_suites().iter().map(|suite| u16::from(*suite));
        let schemes = hello.signature_schemes().iter().map(|scheme| u16::from(*scheme));
        let mut hasher = DefaultHasher::new();
        suites.chain(schemes).collect::<Vec<_>>().hash(&mut hasher);
        hasher.finish()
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
