//! Makes sure that the provider takes a request's fields from the JSON that was judged, and from nowhere else.

use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::UnreadableRequest;
use super::walk::{field_name, is_url_field};

/// The folded names of the fields, beside those of URLs, that are judged or hold what is judged.
const JUDGED_FIELDS: [&str; 16] = [
    "agent",
    "cachedcontent",
    "container",
    "contents",
    "environment",
    "generatecontentrequest",
    "input",
    "mcpservers",
    "messages",
    "multiagent",
    "prompt",
    "requests",
    "systeminstruction",
    "tools",
    "webhookconfig",
    "websearchoptions",
];
/// The system parameters of Google's APIs that change only the response. Others replace the method, the type or the body.
const HARMLESS_SYSTEM_PARAMETERS: [&str; 4] = ["$alt", "$fields", "$prettyPrint", "$.xgafv"];

/// Refuses a query that sets a judged field. Google's APIs take any field there, as in `?tools.urlContext=`.
pub fn check_query(query: &str) -> Result<(), UnreadableRequest> {
    if sets_judged_field(query.as_bytes()) { Err(UnreadableRequest::FieldInQuery) } else { Ok(()) }
}

/// Refuses a body that its type would have the provider read as anything but JSON in UTF-8.
pub fn check_content_type(headers: &HeaderMap, body: &[u8]) -> Result<(), UnreadableRequest> {
    let mut is_form = false;
    for value in headers.get_all(CONTENT_TYPE) {
        let value = value.to_str().map_err(|_| UnreadableRequest::ContentType)?.to_ascii_lowercase();
        let mut parts = value.split(';').map(str::trim);
        match parts.next().unwrap_or_default() {
            "application/json" | "text/plain" => {}
            // curl calls every body a form unless it is told otherwise.
            "application/x-www-form-urlencoded" => is_form = true,
            _ => return Err(UnreadableRequest::ContentType),
        }
        let is_harmless = |parameter: &str| {
            matches!(parameter.replace('"', "").as_str(), "" | "charset=utf-8" | "charset=utf8")
        };
        if !parts.all(is_harmless) {
            return Err(UnreadableRequest::ContentType);
        }
    }
    if is_form && sets_judged_field(body) { Err(UnreadableRequest::ContentType) } else { Ok(()) }
}

fn sets_judged_field(form: &[u8]) -> bool {
    let pairs = form.split(|byte| b"&;".contains(byte)).flat_map(url::form_urlencoded::parse);
    for (name, _) in pairs {
        if name.starts_with('$') && !HARMLESS_SYSTEM_PARAMETERS.contains(&&*name) {
            return true;
        }
        // The first pair of a JSON text begins with a bracket, and is no field's name.
        if name.trim_start().starts_with(['{', '[']) && name.contains('"') {
            continue;
        }
        let mut steps = name.split(['.', '[', ']']).map(field_name);
        if steps.any(|step| is_url_field(&step) || JUDGED_FIELDS.contains(&step.as_str())) {
            return true;
        }
    }
    false
}
