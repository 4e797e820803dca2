//! What a request to a model's API asks the provider to do on the agent's behalf, and whether it may.
//!
//! `walk` reads a request into `Demands`, with a file for each vendor's fields. `rules` judges the URLs, `tool` names
//! the tools, and `domain_list` holds an allowed tool to the allowlist.

mod anthropic;
mod codex_search;
mod domain_list;
mod events;
mod gemini;
mod head;
mod openai;
mod rules;
mod signed;
#[cfg(test)]
mod tests;
mod tool;
mod url;
mod walk;

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

pub use self::url::ProviderUrl;
pub use domain_list::{DomainList, ListError, NO_DOMAIN, Narrowed};
pub use events::EventSplitter;
pub use head::{check_content_type, check_query};
pub use rules::{Access, AgentRules};
pub use signed::{BlockDigest, SignedStream, signed_strings};
pub use tool::{ProviderTool, misspelled_tool, parse_provider_tool};
pub use walk::read_request;

use super::{Host, Reason, Refusal, Terms};
use crate::json::Unreadable;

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

/// All that one request has the provider do beyond running the model.
#[derive(Debug, Default)]
pub struct Demands {
    pub urls: Vec<ProviderUrl>,
    pub tools: Vec<ProviderTool>,
    /// No two overlap.
    pub domain_lists: Vec<DomainList>,
}

/// Why the gateway cannot be sure how the provider would read a request. None of these quotes the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnreadableRequest {
    #[error(transparent)]
    Json(#[from] Unreadable),
    #[error("it is not a JSON object")]
    NotAnObject,
    #[error("its Content-Type is not application/json in UTF-8; an upload needs an entry without `api`")]
    ContentType,
    #[error("its Content-Encoding is not one of gzip, deflate, br and zstd, or it does not decompress")]
    ContentEncoding,
    #[error("it has trailers")]
    Trailers,
    #[error("its query sets a field that belongs in the body")]
    FieldInQuery,
    #[error("it has a `type` that is not a string, or is not spelled so")]
    OddType,
    #[error("it defines a tool in a form that the vendor does not document")]
    OddTool,
    #[error("it has the provider contact something that is not a plain http or https URL")]
    OddUrl,
    #[error("its content is nested more than {} deep", walk::MAX_DEPTH)]
    TooDeep,
    #[error("it has the provider contact more than {} URLs", walk::MAX_URLS)]
    TooManyUrls,
    #[error("it has the provider run more than {} tools", walk::MAX_TOOLS)]
    TooManyTools,
}

impl Terms {
    /// Refuses the first of the tools that `provider_tools` does not name.
    pub fn check_provider_tools(&self, provider: &Host, tools: &[ProviderTool]) -> Result<(), Refusal> {
        let Some(tool) = tools.iter().find(|tool| !tool.is_among(&self.provider_tools)) else {
            return Ok(());
        };
        let detail = format!(
            "the request has {provider} run its tool {}, which the gateway cannot watch; \
             to allow that, pass --provider-tool {}, or add it to `provider_tools`",
            tool.kind(),
            tool.common_name()
        );
        Err(Refusal::new(Reason::ProviderToolNotAllowed, detail))
    }
}

impl ModelApi {
    /// The API that a vendor's own host speaks.
    pub fn of_host(host: &Host) -> Option<Self> {
        match host.name()? {
            "api.anthropic.com" => Some(Self::Anthropic),
            "api.openai.com" => Some(Self::OpenAi),
            "generativelanguage.googleapis.com" => Some(Self::Gemini),
            _ => None,
        }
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
