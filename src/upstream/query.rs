//! The keys in the query of a request to a host that has a credential.

use http::HeaderName;
use http::request::Parts;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::credential::{RunSecret, Supply, stand_ins_in};
use crate::gate::Permit;
use crate::policy::{Reason, Refusal, Terms};

const MIN_KEY: usize = 16;
/// How many characters of a parameter's name a refusal shows.
const MAX_SHOWN_NAME: usize = 64;
/// A name with one of these words in it is no key's, as in `pageToken` and `sort_key`.
const NOT_KEYS: &str = "cache clienttoken continuation cursor delta endkey idempotency marker next object order page \
    pagination partition resume rowkey skip sort start sync";
/// A name that is one of these words and then `key` or `token` is no key's, as in `versionToken`.
const PURPOSES: &str = "change clientrequest concurrency consistency csrf dedup deduplication issue lease lock project \
    revision update version xsrf";
/// A name with one of these endings is a key's whatever other words it has.
const KEY_ENDINGS: &str = "accesskey accesstoken apikey apitoken authkey authtoken";
const KEY_PARAMETERS: &str = "accesskey accesstoken apikey apitoken appkey auth authkey authorization authtoken \
    awsaccesskeyid bearertoken clientsecret jwt key oauthtoken password privatetoken secret secretkey sig \
    subscriptionkey token xamzalgorithm xamzcredential xamzsecuritytoken xamzsignature xapikey xgoogapikey \
    xgoogcredential xgoogsignature";
/// The parameters of a presigned URL that say whose signature it has.
const AWS_SIGNERS: &str = "awsaccesskeyid xamzcredential";
/// The other parameters of a presigned URL that count as keys.
const AWS_SIGNATURE: &str = "xamzalgorithm xamzsecuritytoken xamzsignature";

/// Refuses a query that has a key of the agent's own, unless `terms` forward it.
///
/// The only parameters that are removed are those whose place `supply` takes: its stand-in, and an AWS signature.
pub fn check_keys(
    permit: &Permit,
    terms: &Terms,
    request: &mut Parts,
    of_run: &[&RunSecret],
    supply: Option<&Supply>,
) -> Result<(), Refusal> {
    let mut kept = Vec::new();
    let mut has_removed = false;
    for pair in pairs(request) {
        // Some servers part parameters at a semicolon too.
        let key = pair
            .split(';')
            .find(|part| is_key(part) && has_value(part) && !terms.forwards(&name_to_forward(part)));
        match key {
            None => kept.push(pair),
            Some(_) if secret_for(pair, of_run).is_some() => kept.push(pair),
            Some(key) if key == pair && supply.is_some_and(|supply| is_replaced_by(supply, key)) => {
                has_removed = true;
                if is_among(AWS_SIGNERS, &plain_name(key)) && !has_stand_in(key) {
                    permit.record_stripped(vec![format!("?{}", name_in(key))]);
                }
            }
            Some(key) if permit.is_enforced() => return Err(key_refusal(permit, key)),
            Some(key) => {
                permit.record_would_deny(key_refusal(permit, key));
                kept.push(pair);
            }
        }
    }
    if has_removed { set_query(request, kept.join("&")) } else { Ok(()) }
}

fn is_replaced_by(supply: &Supply, pair: &str) -> bool {
    let name = plain_name(pair);
    has_stand_in(pair) || (supply.signs() && (is_among(AWS_SIGNERS, &name) || is_among(AWS_SIGNATURE, &name)))
}

fn key_refusal(permit: &Permit, pair: &str) -> Refusal {
    let name = name_to_forward(pair);
    let name = permit.lexicon().masked_in_any_case(&name).unwrap_or(name);
    let name: String = name.chars().take(MAX_SHOWN_NAME).collect();
    let host = permit.ask().host();
    let detail = if has_stand_in(pair) {
        format!(
            "the query parameter {name} has a stand-in that cannot become the credential of {host}, \
             which goes only over https and on its own entry"
        )
    } else {
        format!(
            "the query parameter {name} may be a key, and {host} takes only the gateway's credential; \
             to let it through, give its entry forward_headers = [{name:?}]"
        )
    };
    Refusal::new(Reason::KeyNotAllowed, detail).by(&permit.entry().citation)
}

/// Puts a run's secret where its stand-in is the value of a key.
pub fn fill<'a>(request: &mut Parts, of_run: &[&'a RunSecret]) -> Result<Option<&'a RunSecret>, Refusal> {
    let Some(used) = pairs(request).find_map(|pair| secret_for(pair, of_run)) else { return Ok(None) };
    let filled = pairs(request).map(|pair| match secret_for(pair, of_run) {
        Some(run) => {
            format!("{}={}", name_in(pair), utf8_percent_encode(run.secret.expose(), NON_ALPHANUMERIC))
        }
        None => pair.into(),
    });
    set_query(request, filled.collect::<Vec<_>>().join("&")).map(|()| Some(used))
}

fn secret_for<'a>(pair: &str, of_run: &[&'a RunSecret]) -> Option<&'a RunSecret> {
    let (name, value) = pair.split_once('=')?;
    of_run.iter().copied().find(|secret| secret.stand_in == value && !name.contains(';') && is_key(pair))
}

pub(super) fn pairs(request: &Parts) -> impl Iterator<Item = &str> {
    request.uri.query().into_iter().flat_map(|query| query.split('&'))
}

pub(super) fn set_query(request: &mut Parts, query: String) -> Result<(), Refusal> {
    let target = [request.uri.path(), if query.is_empty() { "" } else { "?" }, &query].concat();
    request.uri = target.parse().map_err(|_| Refusal::bad_request("with its key, the URL is too long"))?;
    Ok(())
}

pub(super) fn name_in(pair: &str) -> &str {
    pair.split('=').next().unwrap_or_default()
}

/// A usual name tells by itself. Any other must end like a key's and have a value that is long enough to be one.
pub(super) fn is_key(pair: &str) -> bool {
    let name = plain_name(pair);
    let is_long_enough = pair.len() - name_in(pair).len() > MIN_KEY;
    is_among(KEY_PARAMETERS, &name) || (is_long_enough && ends_like_a_key(&name))
}

fn ends_like_a_key(name: &str) -> bool {
    if KEY_ENDINGS.split(' ').any(|ending| name.ends_with(ending)) {
        return true;
    }
    let has_key_ending = match name.strip_suffix("key").or(name.strip_suffix("token")) {
        Some(purpose) => !is_among(PURPOSES, purpose),
        None => name.ends_with("password") || name.ends_with("secret"),
    };
    has_key_ending && !NOT_KEYS.split(' ').any(|word| name.contains(word))
}

/// Returns the letters and digits of a parameter's decoded name, in lower case.
fn plain_name(pair: &str) -> String {
    let name = percent_decode_str(name_in(pair)).filter(u8::is_ascii_alphanumeric);
    name.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

/// Returns the name by which `forward_headers` lets a parameter through. That list cannot hold one like `filter[key]`.
fn name_to_forward(pair: &str) -> String {
    match name_in(pair).parse::<HeaderName>() {
        Ok(name) if !name.as_str().contains('*') => name.to_string(),
        _ => plain_name(pair),
    }
}

fn has_value(pair: &str) -> bool {
    pair.split_once('=').is_some_and(|(_, value)| !value.is_empty())
}

fn has_stand_in(pair: &str) -> bool {
    stand_ins_in(pair.as_bytes()).next().is_some()
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}
