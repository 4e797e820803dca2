//! The fields of the Gemini API, as google-genai 3.12 has them: `generateContent`, interactions and Live.

use http::Method;

use super::UnreadableRequest;
use super::domain_list::ListFormat;
use super::tool::BATCH_FILE;
use super::walk::{Field, Object, Role, Walk, field_name, is_url_field, usual_role};
use crate::json::{Document, Member, Node, Shape};

const OWN_ORIGIN: &str = "https://generativelanguage.googleapis.com/";
const ENVIRONMENT: &str = "environment";
const MEDIA_TYPES: [&str; 4] = ["audio", "document", "image", "video"];

/// The fields of a `generateContent` tool that have the provider run nothing of its own. A server's URL is judged.
const CLIENT_TOOL_FIELDS: [&str; 4] = ["computeruse", "functiondeclarations", "mcpservers", "tools"];
/// All the fields of the tools of an interaction that the agent carries out itself, and of a remote server.
const TYPED_TOOL_FIELDS: [&str; 16] = [
    "allowedtools",
    "deferloading",
    "description",
    "disabledsafetypolicies",
    "enablepromptinjectiondetection",
    "environment",
    "excludedpredefinedfunctions",
    "execution",
    "function",
    "headers",
    "name",
    "parameters",
    "shortdescription",
    "strict",
    "type",
    "url",
];
const DATA_FIELDS: [&str; 13] = [
    "allowedtools",
    "args",
    "citationmetadata",
    "customconfig",
    "env",
    "functiondeclarations",
    "labels",
    "partialargs",
    "partmetadata",
    "removedtools",
    "responsejsonschema",
    "responseschema",
    "usermetadata",
];

pub(super) fn role(object: &Object, field: &Field) -> Role {
    match (object.parent, object.kind.as_str(), field.name.as_str()) {
        // The provider fetches the `uri` of media in a result. The rest is the tool's own.
        ("result", _, name) if name != "uri" => Role::Data,
        (_, "mcp_server", "url") | ("mcpservers" | "streamablehttptransport", _, "url") => {
            Role::Url(Method::POST)
        }
        ("webhookconfig", _, "uris") | (_, _, "endpoint") => Role::Url(Method::POST),
        (_, _, "gcsuri" | "outputuriprefix") => Role::Url(Method::PUT),
        ("sources", _, "source") => Role::Url(Method::GET),
        (_, _, "addedtools") => Role::Tools,
        // An agent and a cache bring their own tools.
        (_, _, "agent") => Role::Enables("agent"),
        (_, _, "cachedcontent") => Role::Enables("cached_content"),
        ("inputconfig", _, "filename") => Role::Enables(BATCH_FILE),
        // Here it only says what kind of screen the agent has.
        ("computeruse", _, "environment") | ("tools" | "addedtools", "computer_use", "environment") => {
            Role::Data
        }
        (_, _, "environment") => Role::Enables(ENVIRONMENT),
        ("allowlist", _, "credential" | "transform") => Role::Enables("domain_secrets"),
        ("functionresponse" | "functionresponses" | "toolresponse", _, "response") => Role::Data,
        (_, _, name) if DATA_FIELDS.contains(&name) => Role::Data,
        _ => usual_role(field),
    }
}

/// An environment reaches any host unless it is given a list.
pub(super) fn list_format(tool: &str) -> Option<ListFormat> {
    (tool == ENVIRONMENT).then_some(ListFormat::GeminiEnvironment)
}

/// An interaction's tool has a type. In `generateContent`, each field of the object is a tool.
pub(super) fn read_tool<'a>(walk: &mut Walk<'a>, tool: &Object<'a, '_>) -> Result<(), UnreadableRequest> {
    let harmless_fields: &[&str] = match tool.kind.as_str() {
        "" => &CLIENT_TOOL_FIELDS,
        "function" | "computer_use" | "mcp_server" => &TYPED_TOOL_FIELDS,
        "tool_search" if tool.says("execution", "client") => &TYPED_TOOL_FIELDS,
        kind => return walk.need_tool(kind),
    };
    for field in &tool.fields {
        if field.value.shape() != Shape::Null && !harmless_fields.contains(&field.name.as_str()) {
            walk.need_tool(&snake_case(&field.key))?;
        }
    }
    Ok(())
}

/// Whether an object is a tool's own result or a bare schema. Either may be any JSON, and stands where media can too.
pub(super) fn is_data<'a>(
    document: &Document<'a>,
    object: Node<'a>,
    parent: &str,
) -> Result<bool, UnreadableRequest> {
    match parent {
        "result" => Ok(!is_linked_media(&document.members(object)?)),
        "responseformat" => Ok(!is_media_format(&document.members(object)?)),
        _ => Ok(false),
    }
}

fn is_linked_media(members: &[Member]) -> bool {
    has_media_type(members) && members.iter().any(|member| field_name(&member.key) == "uri")
}

/// A format for media can name a place for the output. It has the medium as its type, or as the name of a field.
fn is_media_format(members: &[Member]) -> bool {
    let mut names = members.iter().map(|member| field_name(&member.key));
    has_media_type(members) || names.any(|name| is_url_field(&name) || MEDIA_TYPES.contains(&name.as_str()))
}

fn has_media_type(members: &[Member]) -> bool {
    let kinds = members.iter().filter(|member| field_name(&member.key) == "type");
    let mut kinds = kinds.filter_map(|member| member.value.text());
    kinds.any(|kind| MEDIA_TYPES.contains(&kind.to_ascii_lowercase().as_str()))
}

/// Whether a URI names a file that the provider already has, as a `file_id` does elsewhere.
pub(super) fn is_uploaded_file(uri: &str) -> bool {
    let name = match uri.strip_prefix(OWN_ORIGIN).and_then(|path| path.split_once('/')) {
        Some(("v1" | "v1alpha" | "v1beta", name)) => name,
        _ => uri,
    };
    // The provider gives the media that it made in this form.
    let name = name.strip_suffix(":download?alt=media").unwrap_or(name);
    let is_id_byte = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    name.strip_prefix("files/").is_some_and(|id| id.bytes().all(is_id_byte))
}

fn snake_case(key: &str) -> String {
    let mut name = String::new();
    for c in key.chars() {
        if c.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(c.to_ascii_lowercase());
    }
    name
}
