//! The fields of OpenAI's Responses and Chat Completions APIs, as its Python SDK 3.76 has them, betas included.

use http::Method;

use super::domain_list::ListFormat;
use super::tool::{BATCH_FILE, UNRESTRICTED_SEARCH, WEB_SEARCH, family};
use super::walk::{Field, Object, Role, Walk, usual_role};
use super::{UnreadableRequest, codex_search};
use crate::json::{Node, Shape};

/// The tools that the agent carries out itself. An object with no type defines none: it lists or replaces others.
const CLIENT_TOOLS: [&str; 9] = [
    "",
    "apply_patch",
    "computer",
    "computer_use",
    "computer_use_preview",
    "custom",
    "function",
    "local_shell",
    "namespace",
];

pub(super) fn role(object: &Object, field: &Field) -> Role {
    match (object.parent, object.kind.as_str(), field.name.as_str()) {
        (_, _, "serverurl") => Role::Url(Method::POST),
        (_, _, "refid") if !codex_search::is_earlier_result(field.value) => Role::Url(Method::GET),
        (_, _, "connectorid") => Role::Enables("mcp_connector"),
        (_, _, "tunnelid") => Role::Enables("mcp_tunnel"),
        (_, _, "domainsecrets") if field.value.source() != "[]" => Role::Enables("domain_secrets"),
        (_, _, "model") if is_search_model(field.value) => Role::Enables(UNRESTRICTED_SEARCH),
        // A stored prompt brings its own tools, and a batch's file its own requests.
        (_, _, "inputfileid") => Role::Enables(BATCH_FILE),
        ("prompt", _, "id") => Role::Enables("stored_prompt"),
        ("prompt", _, "variables") => Role::Map,
        ("multiagent", _, "enabled") => Role::Enables("multi_agent"),
        ("tools", _, "add" | "replace") | ("add" | "replace", _, "definition" | "reference") => Role::Tools,
        // These only name tools that are defined elsewhere.
        ("toolchoice" | "allowedtools", _, "tools") => Role::Content,
        ("tools", _, "remove") => Role::Data,
        // These record what was fetched, listed or made before.
        ("input", "mcp_list_tools", "tools")
        | ("input", "mcp_call", "error")
        | ("results", "image_result", "imageurl" | "thumbnailurl")
        | ("outputs", "image", "url")
        | ("action" | "sources" | "results", _, "url" | "sourcewebsiteurl") => Role::Data,
        // This says which page the agent's own browser shows.
        ("input", "computer_call_output", "currenturl") | ("output", _, "currenturl") => Role::Data,
        (_, _, "attributes" | "clientmetadata" | "env" | "inputschema" | "outputschema") => Role::Data,
        _ => usual_role(field),
    }
}

/// A container has no network unless it is given a policy.
pub(super) fn list_format(field: &Field) -> Option<ListFormat> {
    (field.name == "networkpolicy").then_some(ListFormat::OpenAiNetworkPolicy)
}

pub(super) fn read_tool<'a>(walk: &mut Walk<'a>, tool: &Object<'a, '_>) -> Result<(), UnreadableRequest> {
    match family(&tool.kind) {
        family if CLIENT_TOOLS.contains(&family) => Ok(()),
        // Its URL, connector or tunnel is judged as a field.
        "mcp" => Ok(()),
        "tool_search" | "video_read" if tool.says("execution", "client") => Ok(()),
        "shell" if is_local_shell(walk, tool)? => Ok(()),
        WEB_SEARCH if tool.parent != "reference" => {
            walk.need_tool(&tool.kind)?;
            walk.need_domain_list(tool.node, ListFormat::OpenAiSearch)
        }
        _ => walk.need_tool(&tool.kind),
    }
}

fn is_local_shell<'a>(walk: &Walk<'a>, shell: &Object<'a, '_>) -> Result<bool, UnreadableRequest> {
    match shell.get("environment") {
        None => Ok(true),
        Some(environment) if environment.shape() == Shape::Object => {
            Ok(walk.open(environment, "environment")?.kind == "local")
        }
        Some(_) => Ok(false),
    }
}

/// Whether the model searches the web for every request, as `gpt-4o-search-preview` does.
fn is_search_model(model: Node) -> bool {
    let name = model.text().unwrap_or_default().to_ascii_lowercase();
    // What follows the base of a fine-tuned model is its owner's choice.
    let base = name.trim_start_matches("ft:").split(':').next().unwrap_or_default();
    base.split('-').any(|word| word.trim() == "search")
}
