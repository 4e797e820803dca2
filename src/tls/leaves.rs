//! Mints and caches what the gateway presents for each inspected host.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use rcgen::KeyPair;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::sign::any_ecdsa_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use time::{Duration, OffsetDateTime};

use super::{ALPN_HTTP1, ALPN_HTTP2, Authority, new_key, with_defaults};
use crate::policy::Host;

/// Under a wildcard, the agent chooses the names.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const RENEW_AFTER: Duration = Duration::days(1);

pub struct Leaves {
    authority: Authority,
    /// One key serves every leaf, and is never stored.
    key: KeyPair,
    signer: Arc<dyn SigningKey>,
    template: ServerConfig,
    cache: Mutex<LruCache<Host, (OffsetDateTime, Arc<ServerConfig>)>>,
}

impl Leaves {
    pub fn new(authority: Authority) -> Self {
        Self::with(authority, WebPkiClientVerifier::no_client_auth(), &[ALPN_HTTP2, ALPN_HTTP1, b"http/1.0"])
    }

    pub(super) fn for_proxy(authority: Authority, clients: Arc<dyn ClientCertVerifier>) -> Self {
        Self::with(authority, clients, &[ALPN_HTTP1, b"http/1.0"])
    }

    fn with(authority: Authority, clients: Arc<dyn ClientCertVerifier>, protocols: &[&[u8]]) -> Self {
        let key = new_key().expect("P-256 is always available");
        let signer = any_ecdsa_type(&PrivatePkcs8KeyDer::from(key.serialize_der()).into())
            .expect("rustls takes a P-256 key");
        let nothing = Arc::new(rustls::server::ResolvesServerCertUsingSni::new());
        let mut template = with_defaults(ServerConfig::builder_with_provider)
            .with_client_cert_verifier(clients)
            .with_cert_resolver(nothing);
        template.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Self { authority, key, signer, template, cache: Mutex::new(LruCache::new(CAPACITY)) }
    }

    pub fn for_host(&self, host: &Host) -> Result<Arc<ServerConfig>, rcgen::Error> {
        self.for_host_at(host, OffsetDateTime::now_utc())
    }

    fn for_host_at(&self, host: &Host, now: OffsetDateTime) -> Result<Arc<ServerConfig>, rcgen::Error> {
        if let Some((minted, config)) = self.cache.lock().get(host)
            && (*minted..*minted + RENEW_AFTER).contains(&now)
        {
            return Ok(config.clone());
        }
        let leaf = CertifiedKey::new(self.authority.issue(host, &self.key, now)?, self.signer.clone());
        let mut config = self.template.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(leaf));
        let config = Arc::new(config);
        self.cache.lock().put(host.clone(), (now, config.clone()));
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::Settings;

    fn leaves() -> Leaves {
        let state = tempfile::tempdir().unwrap();
        Leaves::new(Authority::load(&Settings::or_generated(None, state.path()).unwrap()).unwrap())
    }

    #[test]
    fn a_leaf_is_cached_and_minted_again_long_before_it_expires() {
        let (leaves, host, now) = (leaves(), "a.test".parse().unwrap(), OffsetDateTime::now_utc());
        let at = |hours| leaves.for_host_at(&host, now + Duration::hours(hours)).unwrap();
        let first = at(0);
        assert!(Arc::ptr_eq(&first, &at(23)));
        let renewed = at(25);
        assert!(!Arc::ptr_eq(&first, &renewed));
        assert!(!Arc::ptr_eq(&renewed, &at(2)), "a clock that was set back needs a new leaf too");
    }

    #[test]
    fn the_leaf_that_was_used_longest_ago_makes_way() {
        let leaves = leaves();
        let of = |number: usize| leaves.for_host(&format!("h{number}.test").parse().unwrap()).unwrap();
        let first: Vec<_> = (0..4096).map(of).collect();
        assert!(Arc::ptr_eq(&first[0], &of(0)));
        of(4096);
        assert_eq!([0, 2, 1].map(|number| Arc::ptr_eq(&first[number], &of(number))), [true, true, false]);
    }

    #[test]
    fn a_leaf_is_backdated_and_short_lived_and_has_a_p256_key() {
        let (leaves, now) = (leaves(), OffsetDateTime::now_utc());
        let chain = leaves.authority.issue(&"a.test".parse().unwrap(), &leaves.key, now).unwrap();
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).unwrap();
        assert_eq!(leaf.public_key().parsed().unwrap().key_size(), 256);
        assert!(leaf.validity().not_before.to_datetime() < now - Duration::minutes(30));
        assert!(leaf.validity().not_after.to_datetime() <= now + Duration::days(7));
    }
}
