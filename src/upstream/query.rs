//! The keys in the query of a request to a host that has a credential.

use http::request::Parts;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::credential::{RunSecret, stand_ins_in};
use crate::gate::Permit;
use crate::policy::{Refusal, Terms};

const MIN_KEY: usize = 16;
/// As in `pageToken` and `sort_key`.
const NOT_KEYS: &str = "cache clienttoken continuation cursor delta endkey idempotency marker next object order page \
    pagination partition resume rowkey skip sort start sync";
const KEY_PARAMETERS: &str = "accesskey accesstoken apikey apitoken appkey auth authkey authorization authtoken \
    awsaccesskeyid bearertoken clientsecret jwt key oauthtoken password privatetoken secret secretkey sig \
    subscriptionkey token xamzalgorithm xamzcredential xamzsecuritytoken xamzsignature xapikey xgoogapikey \
    xgoogcredential xgoogsignature";

/// Removes each key from the query, but for a run's stand-in. The rest stays as it was sent.
pub fn strip(
    permit: &Permit,
    terms: &Terms,
    request: &mut Parts,
    of_run: &[&RunSecret],
) -> Result<(), Refusal> {
    let is_key = |pair: &&str| is_key(pair) && !terms.forwards(&name_in(pair).to_lowercase());
    // Some servers part parameters at a semicolon too.
    let is_kept =
        |pair: &&str| !pair.split(';').any(|part| is_key(&part)) || secret_for(pair, of_run).is_some();
    let (kept, removed): (Vec<_>, Vec<_>) = pairs(request).partition(is_kept);
    if removed.is_empty() {
        return Ok(());
    }
    let lost = removed.iter().filter(|pair| stand_ins_in(pair.as_bytes()).next().is_none());
    permit.record_stripped(
        lost.filter_map(|pair| pair.split(';').find(is_key))
            .map(|pair| format!("?{}", name_in(pair)))
            .collect(),
    );
    set_query(request, kept.join("&"))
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
    let name = percent_decode_str(name_in(pair)).filter(u8::is_ascii_alphanumeric);
    let name: String = name.map(|byte| char::from(byte.to_ascii_lowercase())).collect();
    let may_be_one = pair.len() - name_in(pair).len() > MIN_KEY
        && ["key", "password", "secret", "token"].iter().any(|ending| name.ends_with(ending))
        && !NOT_KEYS.split(' ').any(|word| name.contains(word));
    may_be_one || KEY_PARAMETERS.split(' ').any(|known| known == name)
}
