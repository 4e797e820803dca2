//! The roots that origins are verified against. There is no way to turn verification off.

use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::with_defaults;
use crate::os::{self, FileError};

pub struct Trust {
    roots: Vec<CertificateDer<'static>>,
}

impl Trust {
    /// The system's roots, and those in the `extra` files.
    pub fn load(extra: &[PathBuf]) -> Result<Self, FileError> {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        for path in extra {
            roots.extend(read_certificates(path)?);
        }
        if roots.is_empty() {
            tracing::warn!("no root certificates were found; install ca-certificates, or pass --upstream-ca");
        }
        Ok(Self { roots })
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.roots.iter().cloned());
        with_defaults(ClientConfig::builder_with_provider).with_root_certificates(store).with_no_client_auth()
    }

    /// What a client should trust: our CA for inspected hosts, and these roots for tunnelled ones.
    pub fn bundle_with(&self, ca_pem: &str) -> String {
        ca_pem.to_owned() + &to_pem(&self.roots)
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
