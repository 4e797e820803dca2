//! The client credentials grant of RFC 6749, section 4.4.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use jiff::Timestamp;
use serde_json::Value;
use url::form_urlencoded;

use super::cache::{Fault, Minted};
use super::{Secret, Stored, issuer};
use crate::service::{Client, Endpoint};

/// `expires_in` is only recommended.
const UNSTATED_LIFETIME: Duration = Duration::from_mins(5);
const MAX_LIFETIME: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuth2 {
    pub token_url: Endpoint,
    pub client_id: String,
    pub client_secret: Stored,
    pub client_auth: ClientAuth,
    pub scopes: Vec<String>,
    pub audience: Option<String>,
    /// RFC 8707.
    pub resource: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    Basic,
    Post,
}

impl OAuth2 {
    pub async fn mint(&self, client: &Client, now: Timestamp) -> Result<Minted<Secret>, Fault> {
        let secret = self.client_secret.read()?;
        // Section 2.3.1: both are form-encoded, even on their way into Basic.
        let (id, password) = (encode(&self.client_id), encode(secret.expose()));
        let login = BASE64_STANDARD.encode(format!("{id}:{password}"));

        let request = Request::post("/").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let request = match self.client_auth {
            ClientAuth::Basic => request.header(AUTHORIZATION, format!("Basic {login}")).body(self.form()),
            ClientAuth::Post => {
                request.body(format!("{}&client_id={id}&client_secret={password}", self.form()))
            }
        };
        let answer =
            issuer::ask(client, &self.token_url, request, &[secret.expose(), &password, &login]).await?;

        let fault = |fault| format!("the answer of {} {fault}", self.token_url);
        let token = answer["access_token"].as_str().and_then(Secret::unless_blank);
        let value = token.ok_or_else(|| fault("has no access_token"))?;
        let lifetime = lifetime(&answer["expires_in"]).ok_or_else(|| fault("has a bad expires_in"))?;
        Ok(Minted { value, expires: now + lifetime })
    }

    fn form(&self) -> String {
        let scope = Some(self.scopes.join(" ")).filter(|scope| !scope.is_empty());
        let wishes = [("scope", &scope), ("audience", &self.audience), ("resource", &self.resource)];
        let wishes = wishes
            .into_iter()
            .filter_map(|(name, value)| Some(format!("&{name}={}", encode(value.as_ref()?))));
        format!("grant_type=client_credentials{}", wishes.collect::<String>())
    }
}

fn lifetime(expires_in: &Value) -> Option<Duration> {
    let seconds = match expires_in {
        Value::Null => return Some(UNSTATED_LIFETIME),
        // As Microsoft's older endpoint has it.
        Value::String(text) => text.parse().ok(),
        number => number.as_f64(),
    };
    Some(Duration::try_from_secs_f64(seconds?).ok()?.min(MAX_LIFETIME))
}

fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_believed_for_a_day_at_most() {
        let believed = [86_399, 86_400, 86_401].map(|seconds| lifetime(&seconds.into()).unwrap().as_secs());
        assert_eq!(believed, [86_399, 86_400, 86_400]);
    }
}
