//! The one spelling of a host, for rules and requests alike.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A lower-case ASCII name without a trailing dot, or an address that is never IPv4-mapped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host(Kind);

/// None of these repeats the input, which may be an agent's and may hold a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidHost {
    #[error("the host is empty")]
    Empty,
    #[error("the host is not a valid name or IP address")]
    Malformed,
    #[error("the host is over 253 characters, or has a label over 63")]
    TooLong,
    #[error("an IPv4 address must be four decimal numbers, as in 192.0.2.1")]
    NumericSpelling,
    #[error("the port must be a number from 1 to 65535")]
    Port,
    #[error("the URL has what looks like a second host before an @")]
    TwoHosts,
}

impl Host {
    pub fn name(&self) -> Option<&str> {
        match &self.0 {
            Kind::Name(name) => Some(name),
            Kind::Address(_) => None,
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self.0 {
            Kind::Name(_) => None,
            Kind::Address(address) => Some(address),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self(Kind::Address(address.to_canonical()))
    }
}

impl FromStr for Host {
    type Err = InvalidHost;

    /// Takes a host as a URL has it, so an IPv6 address is in brackets.
    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        if text.is_empty() {
            return Err(InvalidHost::Empty);
        }
        // Room for four UTF-8 bytes a character; punycode is quadratic, so stop before it.
        if text.len() > 4 * MAX_NAME {
            return Err(InvalidHost::TooLong);
        }
        // Nearly every host is so plain that `url` would leave it as it is.
        let name = text.strip_suffix('.').unwrap_or(text);
        if name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
            && name.rsplit('.').next().is_some_and(|last| last.starts_with(|c: char| c.is_ascii_lowercase()))
            && !name.split('.').any(|label| label.starts_with("xn--"))
        {
            return checked_name(name);
        }
        // `url` would decode or drop these, and so accept a host that other parsers read differently.
        if text.contains(|c: char| c == '%' || c.is_control() || c.is_whitespace()) {
            return Err(InvalidHost::Malformed);
        }
        match url::Host::parse(text).map_err(|_| InvalidHost::Malformed)? {
            url::Host::Domain(name) => checked_name(name.strip_suffix('.').unwrap_or(&name)),
            url::Host::Ipv4(address) if address.to_string() == text => Ok(IpAddr::from(address).into()),
            url::Host::Ipv4(_) => Err(InvalidHost::NumericSpelling),
            url::Host::Ipv6(address) => Ok(IpAddr::from(address).into()),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Kind::Name(name) => f.write_str(name),
            Kind::Address(IpAddr::V4(address)) => address.fmt(f),
            Kind::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl<'de> Deserialize<'de> for Host {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse::<IpAddr>().map(Self::from).or_else(|_| text.parse()).map_err(de::Error::custom)
    }
}

impl Serialize for Host {
    /// IPv6 goes without brackets, as a SIEM's address fields take it.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Kind::Name(name) => serializer.serialize_str(name),
            Kind::Address(address) => serializer.collect_str(address),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Name(Arc<str>),
    Address(IpAddr),
}

fn checked_name(name: &str) -> Result<Host, InvalidHost> {
    let is_label_byte = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
        Err(InvalidHost::TooLong)
    } else if name.split('.').any(|label| label.is_empty() || !label.bytes().all(is_label_byte)) {
        Err(InvalidHost::Malformed)
    } else {
        Ok(Host(Kind::Name(name.into())))
    }
}
