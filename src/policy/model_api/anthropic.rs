//! The fields of Anthropic's Messages API, as its Python SDK 2.25 has them, betas included.

use http::Method;

use super::UnreadableRequest;
use super::domain_list::ListFormat;
use super::tool::{CODE_EXECUTION, WEB_FETCH, WEB_SEARCH, family};
use super::walk::{Field, Object, Role, Walk, usual_role};

/// The families of tools that the agent carries out itself. A tool with no type is a custom one.
const CLIENT_TOOLS: [&str; 10] = [
    "",
    "bash",
    "browser_toolset",
    "computer",
    "computer_toolset",
    "custom",
    "function",
    "memory",
    "text_editor",
    "wait",
];

pub(super) fn role(object: &Object, field: &Field) -> Role {
    match (object.parent, object.kind.as_str(), field.name.as_str()) {
        ("mcpservers", _, "url") => Role::Url(Method::POST),
        (_, _, "container") => Role::Enables(CODE_EXECUTION),
        (_, _, "definition") => Role::Tools,
        (_, _, "citations" | "configs" | "inputexamples" | "inputschema" | "urlsources") => Role::Data,
        ("content", "tool_use" | "server_tool_use" | "mcp_tool_use", "input") => Role::Data,
        // These record what was fetched or listed before.
        ("content", "web_search_result" | "web_fetch_result", "url")
        | ("content", "browser_state", "tabs" | "statechanges")
        | ("content", "mcp_tool_listing", "tools")
        | ("tools" | "definition", "mcp_toolset", "tools") => Role::Data,
        _ => usual_role(field),
    }
}

pub(super) fn read_tool<'a>(walk: &mut Walk<'a>, tool: &Object<'a, '_>) -> Result<(), UnreadableRequest> {
    match family(&tool.kind) {
        family if CLIENT_TOOLS.contains(&family) => Ok(()),
        // It chooses among the tools of a server in `mcp_servers`, whose URL is judged.
        "mcp_toolset" => Ok(()),
        WEB_SEARCH | WEB_FETCH => {
            walk.need_tool(&tool.kind)?;
            walk.need_domain_list(tool.node, ListFormat::AnthropicTool)
        }
        _ => walk.need_tool(&tool.kind),
    }
}
