//! `[secrets.NAME]`, `allow_findings`, and a profile's keys for reviews and capture.

use super::credentials::Credentials;
use super::table::Table;
use super::values;
use crate::audit::FINGERPRINT_DIGITS;
use crate::policy::Oversight;
use crate::scan::{Catalog, Label, MIN_VALUE};
use crate::service::Endpoint;

const MAX_CANARY: usize = 1024;
const MAX_CAPTURE: u64 = 16 << 20;

pub fn read_catalog(file: &Table) -> Catalog {
    let (mut canaries, mut patterns) = (Vec::new(), Vec::new());
    for (name, table) in file.table("secrets").iter().flat_map(Table::named_tables) {
        let label = |kind| Label { kind, name: Some(name.into()) };
        if !table.has("pattern") && !table.has("canary") {
            table.error("pattern", "a secret needs a `pattern` or a `canary`");
        }
        patterns
            .extend(table.list("pattern", str::parse).into_iter().flatten().map(|it| (label("pattern"), it)));
        canaries
            .extend(table.list("canary", parse_canary).into_iter().flatten().map(|it| (label("canary"), it)));
    }
    let mut catalog =
        Catalog::new(canaries.iter().map(|(label, value)| (label.clone(), value.as_str())), patterns);
    catalog.allowed_findings = file.list("allow_findings", parse_fingerprint).unwrap_or_default();
    catalog
}

pub fn parse_fingerprint(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    if text.len() != FINGERPRINT_DIGITS || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(
            "must be a finding's fingerprint: the 16 hex digits that the log and a run's summary show",
        );
    }
    Ok(text.to_ascii_lowercase())
}

pub fn read_oversight(table: &Table, credentials: &Credentials) -> Oversight {
    let known = |name: &str| match credentials.contains_key(name) {
        true => Ok(name.to_owned()),
        false => Err(format!("the config has no [credentials.{name}]")),
    };
    if table.has("reviewer_credential") && !table.has("reviewer") {
        table.error("reviewer_credential", "is for a `reviewer`, and there is none");
    }
    Oversight {
        wait: table.get("review_wait", values::parse_duration),
        reviewer: table.get("reviewer", |url| url.parse::<Endpoint>().map(|_| url.to_owned())),
        reviewer_credential: table.get("reviewer_credential", known),
        capture: table.get("capture", |text| match values::parse_size(text)? {
            size @ ..=MAX_CAPTURE => Ok(size as usize),
            _ => Err("can be at most 16MiB".to_owned()),
        }),
    }
}

fn parse_canary(text: &str) -> Result<String, &'static str> {
    let is_fit = (MIN_VALUE..=MAX_CANARY).contains(&text.len()) && !text.contains(char::is_control);
    is_fit.then(|| text.into()).ok_or("must be one line of 8 to 1,024 characters")
}
