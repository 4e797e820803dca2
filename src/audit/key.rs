//! The Ed25519 pair that signs checkpoints.

use std::fs;
use std::path::Path;

use aws_lc_rs::signature::{ED25519, ParsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{KeyPair, PKCS_ED25519, PublicKeyData, SigningKey as _};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;

use crate::os::{self, At, FileError};

const PRIVATE: &str = "keys/audit.key";
const PUBLIC: &str = "keys/audit.pub";

/// Has no `Debug` and no `Serialize`, so it cannot end up in a log.
pub struct SigningKey(KeyPair);

pub struct VerifyingKey(ParsedPublicKey);

impl SigningKey {
    pub fn load_or_create(state: &Path) -> Result<Self, FileError> {
        let (private, public) = (state.join(PRIVATE), state.join(PUBLIC));
        let _lock = os::lock_dir(&state.join("keys"))?;
        // With another key, the new log would never verify.
        let is_foreign = || {
            let fix = "restore both, or move them and the `audit` folder away to begin a new log";
            FileError::invalid(&private, format!("it is missing, or not the key of audit.pub; {fix}"))
        };
        if !private.exists() {
            if public.exists() {
                return Err(is_foreign());
            }
            let pair = KeyPair::generate_for(&PKCS_ED25519).map_err(|e| FileError::invalid(&private, e))?;
            os::replace_file(&private, pair.serialize_pem().as_bytes(), 0o600)?;
        }
        let pair = KeyPair::from_pem(&fs::read_to_string(&private).at("read", &private)?)
            .ok()
            .filter(|pair| pair.is_compatible(&PKCS_ED25519))
            .ok_or_else(|| FileError::invalid(&private, "it is not an Ed25519 private key in PEM"))?;
        if !public.exists() {
            os::replace_file(&public, pair.public_key_pem().as_bytes(), 0o644)?;
        }
        let key = Self(pair);
        VerifyingKey::load(&public)?.verifies(b"", &key.sign(b"")).then_some(key).ok_or_else(is_foreign)
    }

    pub fn sign(&self, message: &[u8]) -> String {
        BASE64_STANDARD.encode(self.0.sign(message).expect("Ed25519 signs any message"))
    }

    pub fn verifying_key(&self) -> VerifyingKey {
        VerifyingKey(ParsedPublicKey::new(&ED25519, self.0.der_bytes()).expect("the pair is Ed25519"))
    }
}

impl VerifyingKey {
    pub fn of_state(state: &Path) -> Result<Self, FileError> {
        Self::load(&state.join(PUBLIC))
    }

    pub fn load(path: &Path) -> Result<Self, FileError> {
        SubjectPublicKeyInfoDer::from_pem_slice(os::read_text(path)?.as_bytes())
            .ok()
            .and_then(|der| ParsedPublicKey::new(&ED25519, der).ok())
            .map(Self)
            .ok_or_else(|| {
                FileError::invalid(path, "it is not an Ed25519 public key in PEM, as audit.pub is")
            })
    }

    pub fn verifies(&self, message: &[u8], signature: &str) -> bool {
        BASE64_STANDARD
            .decode(signature)
            .is_ok_and(|signature| self.0.verify_sig(message, &signature).is_ok())
    }
}
