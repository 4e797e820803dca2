//! The password in a database's URL.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::{self, Finder};

use super::passwords::Login;
use super::stand_ins::is_stand_in;
use super::{Found, runs};

const MAX_URL: usize = 512;
const SCHEMES: [&str; 19] = [
    "amqp",
    "amqps",
    "cassandra",
    "clickhouse",
    "cockroachdb",
    "mariadb",
    "mongodb",
    "mssql",
    "mysql",
    "mysql2",
    "neo4j",
    "oracle",
    "postgis",
    "postgres",
    "postgresql",
    "redis",
    "rediss",
    "snowflake",
    "sqlserver",
];

/// Those whose `://` is within `starts`.
pub fn find(text: &[u8], starts: Range<usize>, found: &mut Vec<Found>) {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new("://"));
    for mark in FINDER.find_iter(&text[starts.clone()]).map(|offset| starts.start + offset) {
        // As in `mongodb+srv` and `postgresql+asyncpg`.
        let scheme = &text
            [runs::trailing(&text[..mark], 32, |byte| byte.is_ascii_alphanumeric() || byte == b'+')..mark];
        let is_known = |name: &[u8]| {
            SCHEMES.iter().any(|known| {
                name[name.len().saturating_sub(known.len())..].eq_ignore_ascii_case(known.as_bytes())
            })
        };
        if !scheme.rsplit(|byte| *byte == b'+').take(2).any(is_known) {
            continue;
        }
        let from = mark + "://".len();
        let is_in_url = |byte: &&u8| runs::is_in_word(**byte) && !b"'`\\".contains(byte);
        let url = &text[from..][..text[from..].iter().take(MAX_URL).take_while(is_in_url).count()];
        let url = &url[..FINDER.find(url).unwrap_or(url.len())];
        let Some(password) = in_login(url).or_else(|| in_query(url)) else { continue };
        let range = from + password.start..from + password.end;
        if login(url, password).has_real_password() && !is_stand_in(text, &range) {
            found.push(Found::at("database_url", text, range));
        }
    }
}

/// `url` begins after its scheme, and has its password in the login or in the query.
fn login(url: &[u8], password: Range<usize>) -> Login<'_> {
    match url[password.end..].strip_prefix(b"@") {
        Some(address) => Login { user: &url[..password.start - 1], password: &url[password], address },
        None => Login { user: &[], password: &url[password], address: url },
    }
}

fn in_login(url: &[u8]) -> Option<Range<usize>> {
    let colon = url.iter().position(|byte| b":/?".contains(byte)).filter(|at| url[*at] == b':')?;
    let rest = &url[colon + 1..];
    // People leave slashes and at signs in a password as they are. But `host:5432/name?user=a@b` has none.
    let is_port = rest.iter().find(|byte| !byte.is_ascii_digit()).is_some_and(|byte| b"/?,;".contains(byte));
    let first = memchr::memchr(b'@', rest).filter(|_| !is_port)?;
    let host_end = first + rest[first..].iter().take_while(|byte| !b"?,;".contains(byte)).count();
    Some(colon + 1..colon + 1 + memchr::memrchr(b'@', &rest[..host_end])?)
}

fn in_query(url: &[u8]) -> Option<Range<usize>> {
    let start = memmem::find(&url.to_ascii_lowercase(), b"password=")? + "password=".len();
    Some(start..start + url[start..].iter().take_while(|byte| !b"&;,)]".contains(byte)).count())
}
