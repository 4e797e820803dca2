//! What an agent holds in place of a secret, and the secrets that a run is started with.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::Secret;
use super::prefix::public_prefix;
use crate::os;
use crate::policy::{Destination, HostPattern};
use crate::scan::{Needles, STAND_IN_DIGITS, STAND_IN_MARKER};

const PREFIX: &str = STAND_IN_MARKER;
const LENGTH: usize = PREFIX.len() + STAND_IN_DIGITS;
/// A longer user name in a Basic login may be a key of the agent's own.
const MAX_USER: usize = 20;

/// `--secret`, on its way from a launcher to its gateway. Nothing else may serialise a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub variable: String,
    pub host: Option<String>,
    /// What comes before the key in a URL's path, for an API that takes it there.
    pub path_prefix: Option<String>,
    pub value: String,
}

/// One host towards which a run's stand-in becomes its secret.
pub struct RunSecret {
    pub variable: String,
    pub stand_in: String,
    pub host: HostPattern,
    pub port: Option<u16>,
    pub path_prefix: Option<String>,
    pub placement: Placement,
    pub secret: Secret,
    pub needles: Arc<Needles>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// Wherever the agent has put the stand-in, if that is a place for a key.
    InPlace,
    /// These two are added to every request, for clients such as git that read no variable.
    Bearer,
    GitLogin,
}

/// It is worth nothing, so it need not be secret. Only letters and digits, which every client takes for a key.
pub fn stand_in_for(name: &str) -> String {
    format!("{PREFIX}{}", os::sha256(name.as_bytes()))[..LENGTH].into()
}

pub fn stand_ins_in(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(PREFIX));
    FINDER.find_iter(text).filter_map(|start| text.get(start..start + LENGTH))
}

/// The `user:password` of a Basic login.
pub fn basic_login(value: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.split_at_checked("basic ".len())?;
    BASE64_STANDARD.decode(encoded.trim_ascii()).ok().filter(|_| scheme.eq_ignore_ascii_case(b"basic "))
}

impl Offer {
    /// The stand-in begins as the key does, and differs from that of a credential which happens to have the variable's name.
    pub fn stand_in(&self) -> String {
        public_prefix(&self.value).to_owned() + &stand_in_for(&format!("${}", self.variable))
    }
}

impl RunSecret {
    pub fn is_for(&self, to: &Destination) -> bool {
        self.host.covers(&to.host) && self.port.is_none_or(|port| port == to.port)
    }

    /// The header's value with the secret, if it is the stand-in and can hold no other key beside it.
    pub fn fill(&self, value: &HeaderValue) -> Option<HeaderValue> {
        let (stand_in, secret) = (&*self.stand_in, self.secret.expose());
        if let Some(login) = basic_login(value.as_bytes()) {
            return match str::from_utf8(&login).ok()?.split_once(':')? {
                (user, "" | "x" | "X" | "x-oauth-basic") if user == stand_in => {
                    basic(&String::from_utf8_lossy(&login).replacen(stand_in, secret, 1))
                }
                (user, password)
                    if password == stand_in && (user.len() <= MAX_USER || user.contains('@')) =>
                {
                    basic(&format!("{user}:{secret}"))
                }
                _ => None,
            };
        }
        let scheme = value.to_str().ok()?.strip_suffix(stand_in)?;
        let is_a_word =
            scheme.len() <= MAX_USER && scheme.trim_end_matches([' ', '=']).bytes().all(is_in_scheme);
        is_a_word.then(|| sensitive(format!("{scheme}{secret}")))?
    }

    /// The `Authorization` that is added to every request, if one is.
    pub fn authorization(&self) -> Option<HeaderValue> {
        match self.placement {
            Placement::InPlace => None,
            Placement::Bearer => sensitive(format!("Bearer {}", self.secret.expose())),
            Placement::GitLogin => basic(&format!("x-access-token:{}", self.secret.expose())),
        }
    }
}

/// As in `Bearer `, `DeepL-Auth-Key ` or `Token token=`.
fn is_in_scheme(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || b" -_".contains(&byte)
}

fn basic(login: &str) -> Option<HeaderValue> {
    sensitive(format!("Basic {}", BASE64_STANDARD.encode(login)))
}

/// So that HTTP/2 never compresses it together with the agent's text.
fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
