//! `[upstream]`

use super::credentials::{self, Credentials};
use super::table::Table;
use super::values::parse_host;
use crate::policy::{Authority, Destination, HostPattern, Scheme, parse_range, split_url};
use crate::upstream::{Exception, Parent};

pub fn read_parent(file: &Table, credentials: &Credentials) -> Option<Parent> {
    let section = file.table("upstream")?;
    let credential =
        section.get("credential", |name| credentials::login(credentials, name, "proxy")).flatten();
    let exceptions = section.list("no_proxy", parse_exceptions).unwrap_or_default().concat();
    let resolves = section.get("resolve", |text| match &*text.to_lowercase() {
        "local" => Ok(false),
        "proxy" => Ok(true),
        _ => Err(format!("{text:?} is neither \"local\" nor \"proxy\"")),
    });
    if !section.has("proxy") {
        section.error("proxy", "is required, as in proxy = \"http://corp.example.com:8080\"");
    }
    let address = section.get("proxy", parse_proxy)?;
    Some(Parent { address, credential, exceptions, resolves: resolves.unwrap_or(false) })
}

/// No error repeats the text, which may hold a password.
fn parse_proxy(text: &str) -> Result<Destination, String> {
    if text.contains('@') {
        return Err("a login does not belong in the URL; name a `credential` that has `basic_user`".into());
    }
    match split_url(text) {
        Ok((None | Some(Scheme::Http), authority, "" | "/")) => {
            authority.parse::<Authority>().map(|authority| authority.or_port(80)).map_err(|e| e.to_string())
        }
        _ => Err("must be an http:// URL with no path, such as \"http://corp.example.com:8080\"".into()),
    }
}

/// One item may be a whole `NO_PROXY`, as it was pasted.
fn parse_exceptions(text: &str) -> Result<Vec<Exception>, String> {
    let parse = |word: &str| {
        parse_range(word).map(Exception::Range).or_else(|_| {
            let typed = parse_host(word.trim_start_matches('.'))?;
            let (HostPattern::Exact(host) | HostPattern::Beneath(host)) = typed.pattern;
            Ok(Exception::Host(Authority { host, port: typed.port }))
        })
    };
    text.split([',', ' ']).filter(|word| !word.is_empty()).map(parse).collect()
}
