//! Reads the lists of hosts that a `[[deny]]` names: one host or URL a line, or the lines of a hosts file.

use std::net::IpAddr;
use std::path::Path;

use super::Loader;
use super::problem::Place;
use super::values::parse_host;
use crate::policy::{HostPattern, split_url};

/// What hosts files begin with, and which blocks nothing.
const BOILERPLATE: [&str; 5] = ["0.0.0.0", "broadcasthost", "local", "localhost", "localhost.localdomain"];
/// How Adblock, V2Ray and Squid lists begin a name.
const PREFIXES: [&str; 4] = ["||", "full:", "domain:", "."];

pub(super) fn read(loader: &Loader, path: &Path, named_at: &Place) -> Vec<HostPattern> {
    let text = match loader.read(path) {
        Ok(text) => text,
        Err(error) => {
            loader.report(named_at.clone().error(error));
            return Vec::new();
        }
    };
    let (mut hosts, mut has_faults) = (Vec::new(), false);
    let place = |number| Place { file: path.display().to_string(), line: Some(number), key: None };
    let mut first_url_with_path = None;
    for (line, number) in text.lines().zip(1..) {
        let site = site_of_url(line);
        if site.is_some() {
            first_url_with_path.get_or_insert(number);
        }
        match parse_line(site.unwrap_or(line)) {
            Ok(found) => hosts.extend(found),
            Err(fault) => {
                has_faults = true;
                loader.report(place(number).error(fault));
            }
        }
    }
    if let Some(number) = first_url_with_path {
        loader
            .report(place(number).warning("each URL in this list denies its whole host, not just its path"));
    }
    // A failed download leaves an empty file, which must not lift the denials.
    if hosts.is_empty() && !has_faults {
        loader.report(
            named_at.clone().error(format!("{} has no hosts; fill it, or remove this entry", path.display())),
        );
    }
    hosts
}

/// What a line of any list says, without its comment.
pub fn words(line: &str) -> Vec<&str> {
    let line = line.split('#').next().unwrap_or_default().trim();
    if line.starts_with([';', '!']) || line.starts_with("//") {
        return Vec::new();
    }
    // A spreadsheet adds quotes and empty cells.
    let words = line.split(|c: char| c.is_whitespace() || matches!(c, '"' | ',' | ';'));
    words.filter(|word| !word.is_empty()).collect()
}

/// The scheme and host of a line that is one URL with a path or a query.
fn site_of_url(line: &str) -> Option<&str> {
    let is_separator = |c: char| matches!(c, '"' | ',' | ';');
    let url = line.split('#').next()?.trim().trim_start_matches('"').trim_end_matches(is_separator);
    let (scheme, _, rest) = split_url(url).ok()?;
    // A query may have commas of its own. Anywhere else, one may begin another host, which must not be lost.
    let before_query = url.split('?').next()?;
    let is_one_url =
        scheme.is_some() && !url.contains(char::is_whitespace) && !before_query.contains(is_separator);
    (is_one_url && !matches!(rest, "" | "/")).then(|| &url[..url.len() - rest.len()])
}

fn parse_line(line: &str) -> Result<Vec<HostPattern>, String> {
    let is_address = |word: &str| word.split('%').next().is_some_and(|bare| bare.parse::<IpAddr>().is_ok());
    let is_boilerplate = |word: &str| {
        BOILERPLATE.iter().any(|known| known.eq_ignore_ascii_case(word)) || word.starts_with("ip6-")
    };

    match words(line)[..] {
        [] => Ok(Vec::new()),
        [word] => Ok(vec![parse_word(word)?]),
        [first, ref names @ ..] if is_address(first) => {
            names.iter().filter(|name| !is_boilerplate(name)).map(|name| parse_word(name)).collect()
        }
        _ => Err("expected one host, or an address and its names as in a hosts file; start a comment with #"
            .into()),
    }
}

fn parse_word(word: &str) -> Result<HostPattern, String> {
    let bare = PREFIXES.iter().find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(word);
    parse_host(bare.trim_end_matches('^')).map(|host| host.pattern)
}
