//! Where a request is going: a host and a port.

use std::fmt;
use std::str::FromStr;

use super::{Host, InvalidHost};

/// The canonical destination: what is judged, logged, resolved and dialled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

/// `host[:port]`, as a URL, a `Host` header or a rule has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authority {
    pub host: Host,
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Http,
    Https,
}

/// Splits typed text into its scheme, if it has one, its authority and the rest. Unlike a URL parser it
/// normalises nothing, so the path stays what a client would send.
pub fn split_url(text: &str) -> Result<(Option<Scheme>, &str, &str), &'static str> {
    let (scheme, rest) = match text.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
        Some((scheme, rest)) => (Some(scheme.parse()?), rest),
        None => (None, text),
    };
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    Ok((scheme, authority, rest))
}

impl Authority {
    /// Reads a URL's `[user:password@]host[:port]`.
    pub fn with_user_info(text: &str) -> Result<(Option<&str>, Self), InvalidHost> {
        let Some((user_info, rest)) = text.rsplit_once('@') else { return Ok((None, text.parse()?)) };
        // `good.example@evil.example` is no login: it is there to be taken for the host.
        if user_info.contains(['@', '\\']) || (user_info.contains('.') && user_info.parse::<Self>().is_ok()) {
            return Err(InvalidHost::TwoHosts);
        }
        Ok((Some(user_info), rest.parse()?))
    }

    pub fn or_port(self, default: u16) -> Destination {
        Destination { host: self.host, port: self.port.unwrap_or(default) }
    }

    pub fn agrees_with(&self, destination: &Destination) -> bool {
        self.host == destination.host && self.port.is_none_or(|port| port == destination.port)
    }
}

impl FromStr for Authority {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            return Ok(Self { host: text.parse()?, port: None });
        };
        let host = host.parse()?;
        // `u16` alone would take "+443".
        match port.parse() {
            Ok(number @ 1..) if !port.starts_with('+') => Ok(Self { host, port: Some(number) }),
            _ => Err(InvalidHost::Port),
        }
    }
}

impl Scheme {
    pub fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

impl FromStr for Scheme {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Http, Self::Https]
            .into_iter()
            .find(|scheme| text.eq_ignore_ascii_case(scheme.as_str()))
            .ok_or("the scheme must be http or https")
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for Authority {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.host.fmt(f)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
