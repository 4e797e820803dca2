//! The roots that origins are verified against. There is no way to turn verification off.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::pinned::PinningVerifier;
use super::with_defaults;
use crate::os::{self, FileError};

const PEM_BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const PEM_END: &str = "-----END CERTIFICATE-----";

/// The system's roots, and more. Reading the system's takes longer than many runs, so it waits until they are needed.
#[derive(Clone, Default)]
pub struct Trust {
    extra: Vec<CertificateDer<'static>>,
}

impl Trust {
    pub fn load(extra: &[PathBuf]) -> Result<Self, FileError> {
        let files: Result<Vec<_>, _> = extra.iter().map(|path| read_certificates(path)).collect();
        Ok(Self { extra: files?.concat() })
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(system_roots().into_iter().chain(self.extra.iter().cloned()));
        if store.is_empty() {
            tracing::warn!("no root certificates were found; install ca-certificates, or pass --upstream-ca");
        }
        let store = Arc::new(store);
        let builder = with_defaults(ClientConfig::builder_with_provider);
        let provider = builder.crypto_provider().clone();
        let builder = match WebPkiServerVerifier::builder_with_provider(store.clone(), provider).build() {
            Ok(by_chain) if !self.extra.is_empty() => {
                let verifier = PinningVerifier { pinned: self.extra.clone(), by_chain };
                builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
            _ => builder.with_root_certificates(store),
        };
        builder.with_no_client_auth()
    }

    /// What a client should trust: our CA for inspected hosts, and these roots for tunnelled ones.
    pub fn bundle_with(&self, ca_pem: &str) -> String {
        [ca_pem, &to_pem(&system_roots()), &to_pem(&self.extra)].concat()
    }

    /// The same, but of the system's roots only those that its own clients find in its bundle, if it has one.
    pub fn quick_bundle_with(&self, ca_pem: &str) -> String {
        let Some(system) = system_bundle() else { return self.bundle_with(ca_pem) };
        // Only its certificates, since a PEM file can hold a key too.
        let blocks = pem_blocks(&system).flat_map(|block| [block, "\n"]);
        [ca_pem].into_iter().chain(blocks).chain([&*to_pem(&self.extra)]).collect::<Vec<_>>().concat()
    }
}

/// Never empty.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, FileError> {
    let text = os::read_text(path)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    found
        .ok()
        .filter(|found| {
            !found.is_empty() && found.iter().all(|der| x509_parser::parse_x509_certificate(der).is_ok())
        })
        .ok_or_else(|| FileError::invalid(path, "it has no certificate in PEM, or a damaged one"))
}

pub fn to_pem(certificates: &[CertificateDer]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    certificates
        .iter()
        .map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", &der[..]), config))
        .collect()
}

/// The certificates, without decoding them.
pub(super) fn pem_blocks(text: &str) -> impl Iterator<Item = &str> {
    let blocks = text.split_inclusive(PEM_END).filter(|block| block.ends_with(PEM_END));
    blocks.filter_map(|block| Some(&block[block.find(PEM_BEGIN)?..]))
}

fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

fn system_bundle() -> Option<String> {
    let file = openssl_probe::probe().cert_file?;
    if std::env::var_os("SSL_CERT_DIR").is_some_and(|folders| file.parent() != Some(folders.as_ref())) {
        return None;
    }
    os::read_text(&file).ok()
}
