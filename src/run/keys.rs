//! Reads a run's keys from the user's variables and logins.

use std::env;
use std::ffi::OsString;

use clap::ValueEnum;
use serde_json::Value;

use super::Error;
use crate::config::{Recipe, RunFlags, Variable, parse_host};
use crate::credential::{LoginError, Offer, Subscription};
use crate::policy::split_url;
use crate::preset::Preset;

/// A longer name with lower-case letters may be a key that was typed in place of its variable.
const MAX_MIXED_CASE_NAME: usize = 32;

/// Reads one `--env`.
pub fn read_variable(Variable { name, value }: Variable) -> Result<(String, OsString), Error> {
    match value.map(OsString::from).or_else(|| env::var_os(&name)) {
        Some(value) => Ok((name, value)),
        None => Err(Error::NoVariable(name)),
    }
}

/// Reads one `--secret`. Clap does not, since its error would repeat a value that was typed in place of a name.
pub fn read_secret(text: &str) -> Result<Offer, Error> {
    let variable = variable_of(text);
    if variable.is_empty() || !variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(Error::SecretName);
    }
    let mut offer =
        Offer { variable: variable.into(), host: None, path_prefix: None, value: value_of(variable) };
    if let Some((_, place)) = text.split_once('@') {
        read_place(place, &mut offer)?;
    }

    let may_be_a_key = variable.len() >= MAX_MIXED_CASE_NAME && variable.contains(char::is_lowercase);
    let name = if may_be_a_key { "its variable" } else { variable };
    if offer.value.is_empty() {
        Err(Error::Secret(format!("{name} is not set, or is empty")))
    } else if offer.value.contains(char::is_control) {
        Err(Error::Secret(format!("{name} has a line break or a control character")))
    } else {
        Ok(offer)
    }
}

/// Reads `HOST`, or `HOST/bot{}` for a key that belongs in a path.
fn read_place(place: &str, offer: &mut Offer) -> Result<(), Error> {
    let mut host = place;
    if let Some(before_key) = place.strip_suffix("{}") {
        let (_, _, path) = split_url(before_key).map_err(|fault| Error::Secret(fault.into()))?;
        if !path.starts_with('/') {
            return Err(Error::Secret("{} stands for the key in a path, as in NAME@HOST/bot{}".into()));
        }
        host = &before_key[..before_key.len() - path.len()];
        offer.path_prefix = Some(path.into());
    }
    let pattern = parse_host(host).map_err(Error::Secret)?.pattern;
    if pattern.spans_a_registry() || pattern.is_open_to_anyone() {
        return Err(Error::Secret(format!("anyone can get a name under {pattern}, and with it the secret")));
    }
    offer.host = Some(host.into());
    Ok(())
}

/// Where the agent's key comes from, beyond what the flags say.
pub(super) enum FoundKeys {
    /// The flags name the key, or a server of the user's own.
    InFlags,
    Secrets(Vec<Offer>),
    Login(Subscription),
    Nothing,
}

/// A variable comes before a login, as it is the easier of the two to change.
pub(super) fn find_keys(recipe: &Recipe, flags: &RunFlags) -> Result<FoundKeys, Error> {
    let is_passed = |name: &str| flags.env.iter().any(|variable| variable.name == name);
    let is_in_flags =
        |name: &str| is_passed(name) || flags.secret.iter().any(|secret| variable_of(secret) == name);
    if flags.login.is_some() || recipe.provider_variables.iter().any(|variable| is_passed(variable)) {
        return Ok(FoundKeys::InFlags);
    }
    if let Some(variable) =
        recipe.provider_variables.iter().find(|variable| names_other_provider(&value_of(variable)))
    {
        return Err(Error::OtherProvider { variable: variable.clone() });
    }

    let is_wanted = |key: &&String| !is_in_flags(variable_of(key)) && !value_of(variable_of(key)).is_empty();
    let offers =
        recipe.keys.iter().filter(is_wanted).map(|key| read_secret(key)).collect::<Result<Vec<_>, _>>()?;
    if !offers.is_empty() {
        return Ok(FoundKeys::Secrets(offers));
    }
    if recipe.keys.iter().any(|key| is_in_flags(variable_of(key))) {
        return Ok(FoundKeys::InFlags);
    }

    let Some(subscription) = recipe.subscription else { return Ok(FoundKeys::Nothing) };
    let login = subscription.login();
    match login.stand_in() {
        Ok(_) => return Ok(FoundKeys::Login(subscription)),
        Err(LoginError::Missing { .. }) => {}
        Err(unreadable) => return Err(unreadable.into()),
    }
    Ok(match recipe.keys.first().zip(login.saved_api_key()) {
        Some((key, saved)) => {
            let variable = variable_of(key).into();
            FoundKeys::Secrets(vec![Offer {
                variable,
                host: None,
                path_prefix: None,
                value: saved.expose().into(),
            }])
        }
        None => FoundKeys::Nothing,
    })
}

/// The `NAME` of `NAME[@HOST]`.
pub(super) fn variable_of(key: &str) -> &str {
    key.split('@').next().unwrap_or_default()
}

fn value_of(variable: &str) -> String {
    env::var(variable).unwrap_or_default().trim().into()
}

/// An agent's settings can say what one of these variables would, as `env.ANTHROPIC_BASE_URL` or `openai-api-base`.
pub(super) fn check_provider_in(settings: &Value, variables: &[String]) -> Result<(), Error> {
    for (name, value) in settings.as_object().into_iter().flatten() {
        let variable = name.to_uppercase().replace('-', "_");
        if variables.contains(&variable) && value.as_str().is_some_and(names_other_provider) {
            return Err(Error::OtherProvider { variable });
        } else if name == "env" {
            check_provider_in(value, variables)?;
        }
    }
    Ok(())
}

/// Whether a variable's value is anything but "off" or a vendor's own address.
fn names_other_provider(value: &str) -> bool {
    let value = value.to_lowercase();
    let host = split_url(&value).map(|(_, authority, _)| authority).unwrap_or_default();
    let is_vendors =
        Preset::value_variants().iter().flat_map(|preset| preset.secrets()).any(|known| known.host == host);
    !is_vendors && !["", "0", "false"].contains(&&*value)
}
