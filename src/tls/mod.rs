//! The certificate authority that inspection needs, its leaves, and whom the gateway trusts.

mod authority;
mod leaves;
mod listener;
mod pinned;
mod stores;
mod trust;
mod variables;

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::{ConfigBuilder, ConfigSide, WantsVerifier, WantsVersions};

pub use authority::Authority;
pub use leaves::Leaves;
pub use listener::{Listener, Peer};
pub use stores::{java_store, nss_database};
pub use trust::{Trust, read_certificates, to_pem};
pub use variables::client_variables;

pub const ALPN_HTTP1: &[u8] = b"http/1.1";
pub const ALPN_HTTP2: &[u8] = b"h2";

/// `[tls]` in egressd.toml: a CA of the operator's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub cert: PathBuf,
    pub key: PathBuf,
}

fn with_defaults<S: ConfigSide>(
    builder: fn(Arc<CryptoProvider>) -> ConfigBuilder<S, WantsVersions>,
) -> ConfigBuilder<S, WantsVerifier> {
    let builder = builder(Arc::new(aws_lc_rs::default_provider()));
    builder.with_safe_default_protocol_versions().expect("the default provider has the default versions")
}

/// rcgen's own choice is P-384, with which a signature takes several times as long.
fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
