//! The names of the tools that run at a model's provider.

use super::InvalidName;

pub(super) const WEB_SEARCH: &str = "web_search";
pub(super) const WEB_FETCH: &str = "web_fetch";
pub(super) const CODE_EXECUTION: &str = "code_execution";
/// Stands for each of OpenAI's searches that takes no list of domains. If `web_search` allowed them, an agent could
/// choose one to get round the list.
pub(super) const UNRESTRICTED_SEARCH: &str = "web_search_preview";
/// Stands for a batch whose requests are in an uploaded file, where the gateway cannot read them.
pub(super) const BATCH_FILE: &str = "batch_file";

/// The families of tools that reach hosts of the model's choice, and take no list of domains.
const UNRESTRICTED_TOOLS: [&str; 7] = [
    "agent",
    "enterprise_web_search",
    "google_search",
    "google_search_retrieval",
    "mcp_connector",
    "url_context",
    UNRESTRICTED_SEARCH,
];

const MAX_NAME: usize = 64;
/// Stands for a type that is no name. Since it has a space, `provider_tools` cannot allow it.
const UNNAMEABLE: &str = "(no valid name)";

/// A tool that a request has the provider run, known by its type in the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderTool(String);

/// Reads a name given to `provider_tools` or `--provider-tool`.
pub fn parse_provider_tool(text: &str) -> Result<String, InvalidName> {
    let name = text.to_ascii_lowercase();
    if is_name(&name) { Ok(name) } else { Err(InvalidName::Tool(text.to_owned())) }
}

/// The common name that was probably meant by one such as `web-search` or `websearch`.
pub fn misspelled_tool(name: &str) -> Option<&'static str> {
    let common_names = [WEB_SEARCH, WEB_FETCH, CODE_EXECUTION];
    common_names.into_iter().find(|common| (1..=2).contains(&strsim::levenshtein(common, name)))
}

impl ProviderTool {
    pub fn new(kind: &str) -> Self {
        Self(if is_name(kind) { kind } else { UNNAMEABLE }.to_owned())
    }

    pub fn kind(&self) -> &str {
        &self.0
    }

    /// The name that allows every version of it, and its equivalents at other vendors.
    pub fn common_name(&self) -> &str {
        match family(&self.0) {
            "google_search" | "google_search_retrieval" | "enterprise_web_search" => WEB_SEARCH,
            "url_context" => WEB_FETCH,
            "code_interpreter" | "shell" => CODE_EXECUTION,
            "tool_search_tool_bm25" | "tool_search_tool_regex" => "tool_search",
            family => family,
        }
    }

    /// Whether it reaches other hosts, and nothing in a request can say which.
    pub fn is_unrestricted(&self) -> bool {
        UNRESTRICTED_TOOLS.contains(&family(&self.0))
    }

    /// Whether one of the names is its type, its type without the date, or its common name.
    pub fn is_among(&self, names: &[String]) -> bool {
        let own_names = [self.kind(), family(&self.0), self.common_name()];
        names.iter().any(|name| own_names.contains(&name.as_str()))
    }
}

/// A tool's type without the date of its version, which is written `_20250305` or `_2025_08_26`.
pub(super) fn family(kind: &str) -> &str {
    for pattern in ["_dddddddd", "_dddd_dd_dd"] {
        let Some((family, date)) = kind.split_at_checked(kind.len().saturating_sub(pattern.len())) else {
            continue;
        };
        let shape = date.bytes().map(|byte| match byte {
            b'0'..=b'9' => b'd',
            b'_' => b'_',
            _ => b'?',
        });
        if !family.is_empty() && shape.eq(pattern.bytes()) {
            return family;
        }
    }
    kind
}

fn is_name(text: &str) -> bool {
    let is_name_byte = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'.');
    (1..=MAX_NAME).contains(&text.len()) && text.bytes().all(is_name_byte)
}
