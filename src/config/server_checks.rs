//! Finds the values of an `[mcp.NAME]` with which the launcher would refuse to start that server.

use std::error::Error;

use clap::Args;

use super::RunFlags;
use super::table::Table;
use super::values::parse_host;
use crate::policy::split_url;
use crate::sandbox::Runtime;

#[derive(Debug, thiserror::Error)]
enum Refused {
    #[error("{0}")]
    Flag(String),
    #[error("bwrap runs no image; leave out `runtime` or `image`")]
    ImageUnderBubblewrap,
    #[error("it is not bwrap, docker, podman or gvisor, and an OCI runtime needs an `image`")]
    RuntimeWithoutImage,
    #[error("it takes the name of a variable, as NAME or NAME@HOST, and never a value")]
    SecretName,
    #[error("after the @: {0}")]
    SecretHost(String),
}

/// `flags` are those that the server's launcher is given, each named like its key. Whether a path exists is not
/// asked, since a check in CI has the config but not the gateway's folders.
pub fn check(table: &Table, flags: &[(&'static str, Option<String>)]) {
    for (key, value) in flags {
        let Some(value) = value else { continue };
        let checked = check_as_flag(key, value).and_then(|()| match *key {
            "runtime" => check_runtime(value, table.has("image")),
            "secret" => check_secret(value),
            _ => Ok(()),
        });
        if let Err(fault) = checked {
            table.defect(key, format!("this server cannot start: {fault}"));
        }
    }
}

/// Asks the launcher's own definition of the flag, so that the two cannot disagree.
fn check_as_flag(key: &str, value: &str) -> Result<(), Refused> {
    let command = RunFlags::augment_args(clap::Command::new("mcp").no_binary_name(true));
    let Err(error) = command.try_get_matches_from([format!("--{key}={value}")]) else { return Ok(()) };
    // The whole error would repeat the value, which for `env` may be a secret.
    Err(Refused::Flag(error.source().map_or_else(|| error.kind().to_string(), ToString::to_string)))
}

fn check_runtime(name: &str, has_image: bool) -> Result<(), Refused> {
    let runtime = name.parse::<Runtime>().map_err(|fault| Refused::Flag(fault.into()))?;
    match runtime {
        Runtime::Bubblewrap if has_image => Err(Refused::ImageUnderBubblewrap),
        Runtime::Oci(_) if !has_image && !runtime.is_gvisor() => Err(Refused::RuntimeWithoutImage),
        _ => Ok(()),
    }
}

fn check_secret(text: &str) -> Result<(), Refused> {
    let (variable, place) = text.split_once('@').map_or((text, None), |(name, place)| (name, Some(place)));
    if variable.is_empty() || !variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Refused::SecretName);
    }
    let Some(place) = place else { return Ok(()) };
    let (_, authority, _) = split_url(place).map_err(|fault| Refused::SecretHost(fault.into()))?;
    let host = if place.ends_with("{}") { authority } else { place };
    parse_host(host).map(drop).map_err(Refused::SecretHost)
}
