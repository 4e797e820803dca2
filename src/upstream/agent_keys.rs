//! Keys that an agent itself sends to a model's API.
//!
//! With an attacker's key, all that the agent sends would land in the attacker's account. So such a key is refused,
//! unless the user passed it with `--env` or the entry forwards it.

use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use http::request::Parts;
use http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use super::query;
use crate::credential::stand_ins_in;
use crate::gate::{Brokerage, Permit};
use crate::policy::{KEY_HEADERS, Reason, Refusal, Scheme, Terms, is_credential};

/// The keys of a request that the user passed with `--env`. They are kept aside while the rest is stripped and scanned.
#[derive(Default)]
pub struct PassedKeys {
    headers: Vec<(HeaderName, HeaderValue)>,
    /// Query parameters, each with its position.
    parameters: Vec<(usize, String)>,
}

#[derive(PartialEq, Eq)]
enum Key {
    /// It is blank or a stand-in, or the entry forwards it. The usual rules apply.
    Usual,
    Passed,
}

/// Refuses a key that the gateway does not know, and takes the passed ones out of the request.
pub fn take_agent_keys(
    permit: &Permit,
    brokerage: Option<&Brokerage>,
    request: &mut Parts,
) -> Result<PassedKeys, Refusal> {
    let mut passed = PassedKeys::default();
    if !permit.is_enforced() || !permit.is_for_model_host()? {
        return Ok(passed);
    }
    let judge = Judge { permit, brokerage };

    for name in KEY_HEADERS.map(HeaderName::from_static).into_iter().chain([SEC_WEBSOCKET_PROTOCOL]) {
        let mut is_passed = false;
        for value in request.headers.get_all(&name) {
            let mut keys = Vec::new();
            for key in keys_in(&name, value.as_bytes()) {
                keys.push(judge.key(name.as_str(), key)?);
            }
            if !keys.is_empty() && keys.iter().all(|key| *key == Key::Passed) {
                passed.headers.push((name.clone(), value.clone()));
                is_passed = true;
            }
        }
        if is_passed {
            request.headers.remove(&name);
        }
    }

    let mut kept = Vec::new();
    for (position, pair) in query::pairs(request).enumerate() {
        let mut is_passed = false;
        // Some servers part parameters at a semicolon too.
        for part in pair.split(';').filter(|part| query::is_key(part)) {
            let (name, value) = part.split_once('=').unwrap_or((part, ""));
            let key: Vec<_> = percent_decode_str(value).collect();
            is_passed |= judge.key(&name.to_lowercase(), &key)? == Key::Passed && part == pair;
        }
        if is_passed {
            passed.parameters.push((position, pair.to_owned()));
        } else {
            kept.push(pair);
        }
    }
    if !passed.parameters.is_empty() {
        query::set_query(request, kept.join("&"))?;
    }
    Ok(passed)
}

impl PassedKeys {
    /// A key is never sent in the clear, and never replaces a credential that the gateway has added.
    pub fn restore(self, permit: &Permit, request: &mut Parts) -> Result<(), Refusal> {
        let headers = self.headers.iter().map(|(name, _)| name.to_string());
        let parameters = self.parameters.iter().map(|(_, pair)| format!("?{}", query::name_in(pair)));
        let names: Vec<_> = headers.chain(parameters).collect();
        if names.is_empty() {
            return Ok(());
        }
        let is_https = permit.ask().request().is_some_and(|asked| asked.scheme == Scheme::Https);
        if !is_https || permit.entry().terms.credential.is_some() {
            if let Some((_, pair)) = self.parameters.first() {
                let detail = format!(
                    "the key in the query parameter {:.64} cannot go to {}: it needs https, and an entry with no `credential`",
                    query::name_in(pair),
                    permit.ask().host()
                );
                return Err(Refusal::new(Reason::KeyNotAllowed, detail).by(&permit.entry().citation));
            }
            permit.record_stripped(names);
            return Ok(());
        }
        permit.record_forwarded(names);

        for (name, mut value) in self.headers {
            value.set_sensitive(true);
            request.headers.entry(name).or_insert(value);
        }
        if self.parameters.is_empty() {
            return Ok(());
        }
        let mut pairs: Vec<_> = query::pairs(request).map(String::from).collect();
        for (position, pair) in self.parameters {
            pairs.insert(position.min(pairs.len()), pair);
        }
        query::set_query(request, pairs.join("&"))
    }
}

struct Judge<'a> {
    permit: &'a Permit,
    brokerage: Option<&'a Brokerage<'a>>,
}

impl Judge<'_> {
    /// `name` is the header or query parameter that holds the key.
    fn key(&self, name: &str, key: &[u8]) -> Result<Key, Refusal> {
        // An entry forwards the agent's key to a model only for want of a `--secret`.
        let has_secret = holds_model_key(name) && self.brokerage.is_some_and(|host| !host.of_run.is_empty());
        let terms: &Terms = &self.permit.entry().terms;
        let is_forwarded = terms.forwards(name)
            || (name == SEC_WEBSOCKET_PROTOCOL && terms.forwards(AUTHORIZATION.as_str()));
        if key.is_empty() || stand_ins_in(key).next().is_some() || (is_forwarded && !has_secret) {
            Ok(Key::Usual)
        } else if self.permit.is_passed_value(key) {
            Ok(Key::Passed)
        } else {
            Err(self.refusal())
        }
    }

    fn refusal(&self) -> Refusal {
        let host = self.permit.ask().host();
        let fix = match self.brokerage {
            Some(Brokerage { of_run: secrets, .. }) if !secrets.is_empty() => {
                format!("send the stand-in that is in ${}", secrets[0].variable)
            }
            Some(Brokerage { supply: Some(supply), .. }) => {
                format!("the gateway adds the key, so send none, or the stand-in {}", supply.stand_in)
            }
            _ if self.permit.actor().run.is_some() => {
                "give the run your key with --secret VARIABLE, or with --env VARIABLE if the agent must hold it".into()
            }
            _ => "give the entry a `credential`, or set forward_agent_keys = true if agents hold their own keys".into(),
        };
        let detail = format!("the request to {host} has a key that the gateway does not know; {fix}");
        Refusal::new(Reason::KeyNotAllowed, detail).by(&self.permit.entry().citation)
    }
}

/// Whether the model APIs take a key in the header or query parameter of this name.
pub(super) fn holds_model_key(name: &str) -> bool {
    KEY_HEADERS.contains(&name) || name == "key" || name == SEC_WEBSOCKET_PROTOCOL
}

/// The keys in a header's value, without a scheme or a subprotocol's name.
fn keys_in<'a>(name: &HeaderName, value: &'a [u8]) -> Vec<&'a [u8]> {
    if name == SEC_WEBSOCKET_PROTOCOL {
        // A browser can set no header, so it offers a subprotocol such as `openai-insecure-api-key.KEY`.
        let offers = value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
        let logins = offers.filter(|offer| is_credential(&String::from_utf8_lossy(offer).to_lowercase()));
        return logins.filter_map(|offer| offer.splitn(2, |byte| *byte == b'.').last()).collect();
    }
    let bearer =
        value.split_at_checked("bearer".len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer"));
    vec![bearer.filter(|_| name == AUTHORIZATION).map_or(value, |(_, key)| key).trim_ascii()]
}
