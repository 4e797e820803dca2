//! The search that Codex 0.173 asks for at a route of its own, `alpha/search`, in the place of a hosted tool.
//!
//! The request has `commands`, which search or open pages, and `settings`, which take a list of domains.

use percent_encoding::percent_decode_str;

use super::UnreadableRequest;
use super::domain_list::ListFormat;
use super::tool::WEB_SEARCH;
use super::walk::Walk;
use crate::json::Node;

/// Notes that a request to OpenAI is a search, if it is one. The path counts too, since `commands` may be left out.
pub(super) fn read(walk: &mut Walk, path: &str) -> Result<(), UnreadableRequest> {
    let request = walk.document.root();
    if is_search_route(path) || walk.open(request, "")?.get("commands").is_some() {
        walk.need_tool(WEB_SEARCH)?;
        walk.need_domain_list(request, ListFormat::CodexSearch)?;
    }
    Ok(())
}

/// Whether a `ref_id` names an earlier result, as `turn0search1` does. The provider may take any other for a URL.
pub(super) fn is_earlier_result(ref_id: Node) -> bool {
    let text = ref_id.text().unwrap_or_default();
    text.starts_with("turn") && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// Looks only for the route's two words, so that it is known under any prefix and in any spelling.
fn is_search_route(path: &str) -> bool {
    let path = percent_decode_str(path).decode_utf8_lossy().to_ascii_lowercase();
    let words: Vec<_> = path.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    words.contains(&"alpha") && words.contains(&"search")
}
