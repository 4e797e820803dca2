//! `[store]`

use std::time::Duration;

use url::Url;

use super::credentials::{self, Credentials};
use super::table::Table;
use super::values::parse_duration;
use crate::store::Settings;

const USUAL_GRACE: Duration = Duration::from_mins(5);
const LEAST_GRACE: Duration = Duration::from_secs(1);

pub fn read(file: &Table, credentials: &Credentials) -> Option<Settings> {
    let section = file.table("store")?;
    let credential =
        section.get("credential", |name| credentials::login(credentials, name, "store")).flatten();
    let grace = section.get("grace", parse_duration).unwrap_or(USUAL_GRACE);
    if grace < LEAST_GRACE {
        section.error("grace", "must be at least 1s");
    }
    if !section.has("url") {
        section.error("url", "is required, as in url = \"redis://store:6379\"");
    }
    Some(Settings { url: section.get("url", parse_url)?, credential, grace })
}

/// No error repeats the text, which may hold a password.
fn parse_url(text: &str) -> Result<String, &'static str> {
    if text.contains('@') {
        return Err(
            "a login does not belong in the URL; name a `credential`, with `basic_user` if it has a user",
        );
    }
    let canonical = |url: Url| {
        let scheme = match url.scheme() {
            "redis" | "valkey" => "redis",
            "rediss" | "valkeys" => "rediss",
            _ => return None,
        };
        let database = match url.path().trim_matches('/') {
            "" => String::new(),
            number => format!("/{}", number.parse::<u16>().ok()?),
        };
        let (host, port) = (url.host_str()?, url.port().unwrap_or(6379));
        url.query().or(url.fragment()).is_none().then(|| format!("{scheme}://{host}:{port}{database}"))
    };
    Url::parse(text)
        .ok()
        .and_then(canonical)
        .ok_or("must be redis://HOST[:PORT][/DATABASE], or rediss:// for TLS")
}
