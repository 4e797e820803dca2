//! `[credentials.NAME]`

mod providers;
mod source;

use std::collections::BTreeMap;

use http::header::AUTHORIZATION;

use super::table::Table;
use super::values::parse_header;
use crate::credential::{Credential, Form, Source};

/// By name. One that has a mistake is None, so that what names it is not blamed too.
pub type Credentials = BTreeMap<String, Option<Credential>>;

pub fn read(file: &Table) -> Credentials {
    let Some(all) = file.table("credentials") else { return Credentials::new() };
    all.named_tables().map(|(name, table)| (name.into(), read_one(name, &table))).collect()
}

fn read_one(name: &str, table: &Table) -> Option<Credential> {
    let header = table.get("header", parse_header).unwrap_or(AUTHORIZATION);
    let placeholder = table.text("placeholder");
    let format = table.get("format", |text| match text.matches("{}").count() {
        1 => Ok(Form::Format(text.into())),
        _ => Err("must have {} once, where the secret goes, as in \"Bearer {}\""),
    });
    let user = table.get("basic_user", |text| match text.contains(':') {
        false => Ok(Form::Basic(text.into())),
        true => Err("must be the user alone; the password comes from `source`"),
    });
    if table.has("format") && table.has("basic_user") {
        table.error("basic_user", "a credential has either `basic_user` or `format`");
    }
    let usual = Form::Format(if header == AUTHORIZATION { "Bearer {}" } else { "{}" }.into());
    let source = source::read_source(table)?;
    for key in ["header", "format", "basic_user", "placeholder"] {
        if table.has(key) && matches!(source, Source::Aws(_)) {
            table.error(key, "does not apply to `aws`, which signs each request");
        }
    }
    Some(Credential {
        name: name.into(),
        source,
        header,
        form: format.or(user).unwrap_or(usual),
        placeholder,
    })
}

/// For a `server` that is needed before any secret can be minted. None if the credential has errors of its own.
pub fn login(credentials: &Credentials, name: &str, server: &str) -> Result<Option<Credential>, String> {
    match credentials.get(name) {
        None => Err(format!("there is no [credentials.{name}]")),
        Some(Some(credential)) if !matches!(credential.source, Source::Stored(_)) => {
            Err(format!("a {server}'s login comes from `env` or `file`, and {name} has another source"))
        }
        Some(credential) => Ok(credential.clone()),
    }
}
