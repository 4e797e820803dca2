//! What a request to a model's API asks the provider to do on the agent's behalf.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

const MAX_TOOL_NAME: usize = 64;

/// The vendor whose request format an entry's host speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ModelApi {
    Anthropic,
    OpenAi,
    Gemini,
}

/// A value of `api` or `provider_tools` that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum InvalidName {
    #[error("{0:?} is not a model API; use \"anthropic\", \"openai\" or \"gemini\"")]
    Api(String),
    #[error("{0:?} is not the name of a provider's tool, such as web_search, web_fetch or code_execution")]
    Tool(String),
}

/// Reads a name given to `provider_tools` or `--provider-tool`.
pub fn parse_provider_tool(text: &str) -> Result<String, InvalidName> {
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=MAX_TOOL_NAME).contains(&text.len()) && text.bytes().all(is_name_byte) {
        Ok(text.to_ascii_lowercase())
    } else {
        Err(InvalidName::Tool(text.to_owned()))
    }
}

impl FromStr for ModelApi {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        [Self::Anthropic, Self::OpenAi, Self::Gemini]
            .into_iter()
            .find(|api| text.eq_ignore_ascii_case(&api.to_string()))
            .ok_or_else(|| InvalidName::Api(text.to_owned()))
    }
}

impl fmt::Display for ModelApi {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
            Self::Gemini => "gemini",
        })
    }
}
