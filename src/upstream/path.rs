//! Keys that an API takes in a URL's path.
//!
//! A server may store or show a path, and the agent could then read the key back in a form that masking misses. So a
//! stand-in there is filled only at the one place that the user has named.

use http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::audit::Unfilled;
use crate::credential::RunSecret;
use crate::gate::Permit;
use crate::policy::Refusal;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');

/// Returns the secret that was put in. A stand-in that stays in the path is recorded.
pub fn fill<'a>(
    permit: &Permit,
    request: &mut Parts,
    of_run: &[&'a RunSecret],
) -> Result<Option<&'a RunSecret>, Refusal> {
    for &secret in of_run {
        if let Some(path) = filled(request.uri.path(), secret) {
            let query = request.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let target = (path + &query).parse();
            request.uri = target.map_err(|_| Refusal::bad_request("with its key, the URL is too long"))?;
            return Ok(Some(secret));
        }
    }
    let path = percent_decode_str(request.uri.path()).decode_utf8_lossy();
    for secret in of_run {
        if let Some((before, _)) = path.split_once(&secret.stand_in) {
            let unfilled = Unfilled {
                variable: secret.variable.clone(),
                path_prefix: permit.lexicon().masked(before).unwrap_or(before.into()),
            };
            permit.record(|outcome| outcome.unfilled = Some(unfilled));
        }
    }
    Ok(None)
}

/// The stand-in must follow the named prefix, and end its segment.
fn filled(path: &str, secret: &RunSecret) -> Option<String> {
    let prefix = secret.path_prefix.as_ref()?;
    let rest = path.strip_prefix(prefix)?;
    let (key, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let is_stand_in = percent_decode_str(key).eq(secret.stand_in.bytes());
    is_stand_in.then(|| format!("{prefix}{}{rest}", utf8_percent_encode(secret.secret.expose(), ESCAPED)))
}
