//! A URL that the provider would contact, as the request that it would make.

use http::Method;

use super::UnreadableRequest;
use crate::policy::{BodySize, Request, split_url};

const MAX_URL: usize = 64 << 10;
const CLOUD_STORAGE: &str = "https://storage.googleapis.com/";

#[derive(Clone, Debug)]
pub struct ProviderUrl {
    pub request: Request,
    /// The whole URL, with its query.
    pub text: String,
    /// The credential headers that the agent has the provider send with it.
    pub logins: Vec<String>,
}

impl ProviderUrl {
    /// Takes only a URL whose host and path every parser reads alike, since the provider's parser is not known.
    pub(super) fn parse(text: &str, method: Method, logins: &[String]) -> Result<Self, UnreadableRequest> {
        let text = match text.strip_prefix("gs://") {
            Some(object) => format!("{CLOUD_STORAGE}{object}"),
            None => text.to_owned(),
        };
        let Ok((Some(_), authority, rest)) = split_url(&text) else { return Err(UnreadableRequest::OddUrl) };
        let before_query = text.split(['?', '#']).next().unwrap_or_default();
        // Some parsers take what follows the `@` in `https://a.example#@b.example` for the host.
        let hides_a_host = rest.split('/').next().is_some_and(|before_path| before_path.contains('@'));
        if hides_a_host
            || text.len() > MAX_URL
            || text.contains(char::is_control)
            || before_query.contains('\\')
            || !authority.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(UnreadableRequest::OddUrl);
        }

        let mut logins = logins.to_vec();
        let mut without_login = text.clone();
        if let Some((_, host_and_port)) = authority.split_once('@') {
            logins.push("authorization".to_owned());
            if host_and_port.contains('@') {
                return Err(UnreadableRequest::OddUrl);
            }
            without_login = text.replacen(authority, host_and_port, 1);
        }
        let body = if method == Method::GET { BodySize::Known(0) } else { BodySize::Streamed };
        let request = Request::from_url(method, &without_login).map_err(|_| UnreadableRequest::OddUrl)?;
        Ok(Self { request: Request { body, ..request }, text, logins })
    }
}
