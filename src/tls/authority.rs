//! The CA: made on first start, or brought by the operator.

use std::net::IpAddr;
use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::{Duration, OffsetDateTime};

use super::Settings;
use super::trust::{read_certificates, to_pem};
use crate::os::{self, FileError};
use crate::policy::Host;

const CA_LIFETIME: Duration = Duration::days(3650);
const LEAF_LIFETIME: Duration = Duration::days(7);
/// For clients whose clock is slow.
const BACKDATING: Duration = Duration::hours(1);

/// Has no `Debug` and no `Serialize`, so its key cannot end up in a log.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// The signing certificate, then any that lead from it to a root.
    chain: Vec<CertificateDer<'static>>,
    is_root: bool,
}

impl Settings {
    /// The operator's CA, or else the one in the state folder, which is made if it is not there.
    pub fn or_generated(own: Option<&Self>, state: &Path) -> Result<Self, FileError> {
        if let Some(own) = own {
            return Ok(own.clone());
        }
        let folder = state.join("keys");
        let files = Self { cert: folder.join("ca.pem"), key: folder.join("ca.key") };
        let _lock = os::lock_dir(&folder)?;
        // The key is written first, so a certificate is never without its key.
        if !files.cert.exists() {
            let (cert, key) = generate().map_err(|error| FileError::invalid(&files.cert, error))?;
            os::replace_file(&files.key, key.serialize_pem().as_bytes(), 0o600)?;
            os::replace_file(&files.cert, cert.pem().as_bytes(), 0o644)?;
        }
        Ok(files)
    }

    /// What a client must trust. The key is not read.
    pub fn certificate_pem(&self) -> Result<String, FileError> {
        Ok(to_pem(&read_certificates(&self.cert)?))
    }
}

impl Authority {
    pub fn load(files: &Settings) -> Result<Self, FileError> {
        let chain = read_certificates(&files.cert)?;
        let key = PrivateKeyDer::from_pem_slice(os::read_text(&files.key)?.as_bytes())
            .ok()
            .and_then(|der| KeyPair::try_from(&der).ok())
            .ok_or_else(|| {
                FileError::invalid(&files.key, "it has no unencrypted RSA, ECDSA or Ed25519 key in PEM")
            })?;

        let invalid = |fault: &str| FileError::invalid(&files.cert, fault);
        let (_, cert) =
            x509_parser::parse_x509_certificate(&chain[0]).map_err(|_| invalid("it is not X.509"))?;
        if !cert.is_ca()
            || cert.key_usage().is_ok_and(|usage| usage.is_some_and(|u| !u.value.key_cert_sign()))
        {
            return Err(invalid("it is not a CA certificate: it needs CA:TRUE and the keyCertSign usage"));
        } else if !cert.validity().is_valid() {
            return Err(invalid("it has expired, or is not valid yet"));
        } else if cert.public_key().subject_public_key.data != key.der_bytes() {
            return Err(invalid(&format!("it does not belong to the key {}", files.key.display())));
        }
        let is_root = cert.subject() == cert.issuer();
        let issuer = Issuer::from_ca_cert_der(&chain[0], key).map_err(|error| invalid(&error.to_string()))?;
        let authority = Self { issuer, chain: chain.clone(), is_root };

        // rcgen keeps one value for each part of a name, and clients would find no issuer by what is left.
        let trial = authority.issue(
            &IpAddr::from([127, 0, 0, 1]).into(),
            authority.issuer.key(),
            OffsetDateTime::now_utc(),
        );
        let trial = trial.map_err(|error| invalid(&error.to_string()))?;
        let leaf = x509_parser::parse_x509_certificate(&trial[0]);
        if !leaf.is_ok_and(|(_, leaf)| leaf.issuer().as_raw() == cert.subject().as_raw()) {
            return Err(invalid(
                "its subject repeats a part, such as DC or OU; have it issue an intermediate CA whose subject does not",
            ));
        }
        Ok(authority)
    }

    /// The chain that a client gets for `host`.
    pub fn issue(
        &self,
        host: &Host,
        key: &KeyPair,
        now: OffsetDateTime,
    ) -> Result<Vec<CertificateDer<'static>>, rcgen::Error> {
        // A common name holds only 64 characters, so the host goes in the SAN alone.
        let mut params = params("egressd inspection", now, LEAF_LIFETIME);
        params.subject_alt_names = vec![match host.address() {
            Some(address) => SanType::IpAddress(address),
            None => SanType::DnsName(host.to_string().try_into()?),
        }];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf = params.signed_by(key, &self.issuer)?.into();
        Ok([leaf].into_iter().chain(self.chain.iter().filter(|_| !self.is_root).cloned()).collect())
    }
}

fn generate() -> Result<(rcgen::Certificate, KeyPair), rcgen::Error> {
    // Trust stores tell CAs apart by name, and one may hold those of several gateways.
    let name = format!("egressd CA {}", hex::encode(os::random::<4>()));
    let mut params = params(&name, OffsetDateTime::now_utc(), CA_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = super::new_key()?;
    Ok((params.self_signed(&key)?, key))
}

fn params(name: &str, now: OffsetDateTime, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(SerialNumber::from_slice(&os::random::<16>()));
    (params.not_before, params.not_after) = (now - BACKDATING, now + lifetime);
    params
}
