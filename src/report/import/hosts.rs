//! Finds the hosts and URLs among the words of a list.

use std::net::Ipv6Addr;

use super::{Grant, parse_name};
use crate::config::denylist;
use crate::policy::{Host, HostPattern, PathPattern, Scheme, split_url};

/// Endings that are no registry's, and are not a surname's or a file's either.
const PRIVATE_ENDINGS: [&str; 8] =
    ["corp", "example", "home", "internal", "intranet", "lan", "local", "test"];

pub fn words(text: &str) -> Vec<&str> {
    denylist::words(text).into_iter().map(bare).filter(|word| !word.is_empty()).collect()
}

/// What the text says beside its hosts, whose own names must not be read as words.
pub fn without_hosts(text: &str) -> String {
    let pieces = text.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';'));
    let prose: Vec<_> =
        pieces.filter(|piece| !piece.is_empty() && !piece.trim_end_matches('.').contains('.')).collect();
    prose.join(" ")
}

/// The host of a name or a URL, whatever its path is.
pub fn parse_site(word: &str) -> Result<Vec<HostPattern>, String> {
    let (scheme, _, path) = split_url(word)?;
    let (hosts, typed) = parse_name(&word[..word.len() - path.len()])?;
    if scheme.is_none() && !path.is_empty() && typed.pattern.base().address().is_some() {
        return Err(format!("{word:?} is a range, and an entry has one host"));
    }
    Ok(hosts)
}

/// Whether the word is a host or a URL, and not a name such as `john.smith` or `Node.js`.
pub fn is_surely_a_host(word: &str) -> bool {
    let is_known = |ending: String| {
        PRIVATE_ENDINGS.contains(&&*ending)
            || psl::suffix(ending.as_bytes()).is_some_and(|suffix| suffix.is_known())
    };
    parse_site(word).is_ok() && (word.contains(':') || ending(word).is_none_or(is_known))
}

/// The last label of a bare name.
pub fn ending(word: &str) -> Option<String> {
    let host = word.trim_start_matches(['*', '.']).parse::<Host>().ok()?;
    host.name()?.rsplit_once('.').map(|(_, ending)| ending.into())
}

pub fn parse_item(word: &str, usual_ports: &[u16]) -> Result<(Vec<HostPattern>, Vec<Grant>), String> {
    let (_, authority, path) = split_url(word)?;
    let (hosts, typed) = parse_name(&word[..word.len() - path.len()])?;
    let port = typed.port.or(typed.scheme.map(Scheme::default_port));
    let mut grants = Grant::on(port.as_ref().map_or(usual_ports, std::slice::from_ref));
    let path: Option<PathPattern> = match path {
        "" | "/" => None,
        _ if typed.scheme.is_none() && typed.pattern.base().address().is_some() => {
            return Err(format!("{word:?} is a range, and an entry has one host"));
        }
        _ if path.contains('?') => return Err(format!("an entry cannot hold {authority} to one query")),
        _ if path.contains('*') => Some(path.parse()?),
        _ => Some(format!("{}/**", path.trim_end_matches('/')).parse()?),
    };
    if let Some(segment) = path.as_ref().and_then(PathPattern::template_segment) {
        return Err(format!("{segment:?} would match only itself; write * for any one segment"));
    }
    for grant in &mut grants {
        grant.path.clone_from(&path);
    }
    Ok((hosts, grants))
}

/// Without the brackets of an array, quotes or a bullet. An IPv6 address keeps its own brackets.
fn bare(word: &str) -> &str {
    const WRAPPING: [char; 10] = ['[', ']', '{', '}', '\'', '`', '“', '”', '‘', '’'];
    let address = word.split(['[', ']']).find(|part| part.parse::<Ipv6Addr>().is_ok());
    match address.and_then(|address| Some((word.find(&format!("[{address}]"))?, address.len() + 2))) {
        Some((start, length)) => {
            let lead = word[..start].len() - word[..start].trim_start_matches(WRAPPING).len();
            &word[lead..start + length + word[start + length..].trim_end_matches(WRAPPING).len()]
        }
        None if ["-", "•"].contains(&word) => "",
        None => {
            // The brace that ends a placeholder belongs to the URL.
            let trimmed = word.trim_matches(WRAPPING);
            if trimmed.contains('{') { word } else { trimmed }
        }
    }
}
