//! Reads the ports, methods and expiry of a spreadsheet's row, as people write them.

use jiff::Timestamp;

use crate::config::{InvalidDate, parse_date, parse_port};
use crate::policy::Methods;

/// An entry lists its ports one by one, so a longer range is left to a person.
const MAX_RANGE: u16 = 100;
const NAMED_PORTS: [(&str, u16); 7] =
    [("http", 80), ("https", 443), ("ssh", 22), ("ssl", 443), ("tls", 443), ("ws", 80), ("wss", 443)];
const METHODS: [&str; 7] = ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"];
const NO_EXPIRY: [&str; 8] = ["", "-", "indefinite", "n/a", "never", "no", "none", "permanent"];

#[derive(Debug, thiserror::Error)]
pub enum InvalidCell {
    #[error("{0:?} is not a list of TCP ports, such as \"80, 443\" or \"8000-8010\"")]
    Ports(String),
    #[error("{0:?} could be one port or two; write it without the comma, or with a space after it")]
    AmbiguousPorts(String),
    #[error("{0:?} is a range of more than {MAX_RANGE} ports; list those that are needed")]
    LongRange(String),
    #[error("the gateway carries only TCP, and not {0:?}")]
    Protocol(String),
    #[error("{0:?} is not a list of methods, such as \"GET, POST\"")]
    Methods(String),
    #[error(transparent)]
    Date(#[from] InvalidDate),
}

/// Empty for an empty cell.
pub fn parse_ports(cell: &str) -> Result<Vec<u16>, InvalidCell> {
    // A spreadsheet may show 8443 as 8,443.
    if matches!(cell.as_bytes(), [b'1'..=b'9', b',', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9']) {
        return Err(InvalidCell::AmbiguousPorts(cell.into()));
    }
    let text = cell.to_lowercase().replace(['–', '—'], "-").replace(" to ", "-").replace(" - ", "-");
    let text = text.replace(" and ", ",").replace(" or ", ",");
    let mut ports = Vec::new();
    for item in text.split([',', ';', '&', '+', '|']) {
        let mut numbered = Vec::new();
        let mut named = Vec::new();
        let words = item.split(|c: char| c.is_whitespace() || matches!(c, '/' | ':' | '(' | ')' | '[' | ']'));
        for word in words.map(|word| word.trim_start_matches("tcp").trim_start_matches('-')) {
            match NAMED_PORTS.iter().find(|(name, _)| *name == word) {
                Some((_, port)) => named.push(*port),
                None if word.is_empty() => {}
                None => numbered.extend(parse_range(word, cell)?),
            }
        }
        // In "HTTPS (8443)", the name only says what is spoken on the port.
        ports.extend(if numbered.is_empty() { named } else { numbered });
    }
    ports.sort_unstable();
    ports.dedup();
    Ok(ports)
}

fn parse_range(word: &str, cell: &str) -> Result<std::ops::RangeInclusive<u16>, InvalidCell> {
    let invalid = || InvalidCell::Ports(cell.into());
    let port = |text: &str| parse_port(text.strip_suffix(".0").unwrap_or(text)).map_err(|_| invalid());
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    let range = port(first)?..=port(last)?;
    match range.len() {
        0 => Err(invalid()),
        length if length > MAX_RANGE.into() => Err(InvalidCell::LongRange(word.into())),
        _ => Ok(range),
    }
}

/// The ports that a cell under "Protocol" implies, which are none for TCP.
pub fn parse_protocol(cell: &str) -> Result<Vec<u16>, InvalidCell> {
    let text = cell.to_lowercase();
    if ["udp", "icmp", "quic"].iter().any(|name| text.contains(name)) && !text.contains("tcp") {
        return Err(InvalidCell::Protocol(cell.into()));
    }
    Ok(parse_ports(cell).unwrap_or_default())
}

pub fn parse_methods(cell: &str) -> Result<Methods, InvalidCell> {
    let text = cell.to_uppercase();
    if ["", "*", "ALL", "ANY"].contains(&&*text) {
        return Ok(Methods::Usual);
    }
    let is_name = |word: &&str| !["", "AND", "ONLY"].contains(word);
    let mut names: Vec<_> = text.split([' ', ',', ';', '/', '|', '&', '+']).filter(is_name).collect();
    names.sort_unstable();
    names.dedup();
    let methods = names.iter().map(|name| name.parse().ok().filter(|_| METHODS.contains(name)));
    let methods = methods.collect::<Option<Vec<_>>>().filter(|methods| !methods.is_empty());
    methods.map(Methods::Only).ok_or_else(|| InvalidCell::Methods(cell.into()))
}

pub fn parse_expiry(cell: &str) -> Result<Option<Timestamp>, InvalidCell> {
    if NO_EXPIRY.contains(&&*cell.to_lowercase()) { Ok(None) } else { Ok(Some(parse_date(cell)?)) }
}
