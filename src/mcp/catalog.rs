//! What a server's tools were when it last listed them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::message::{Answer, Order};
use crate::json::Json;
use crate::os;
use crate::policy::{Failure, Refusal};

/// A server need not say when a tool changes, so a pinned one is looked at again after this long.
const FRESH: Duration = Duration::from_secs(10);
const MAX_TOOLS: usize = 4096;
const MAX_NAME: usize = 256;
const MAX_PAGES: usize = 100;

/// A server, to which the gateway can put a question of its own.
pub trait Askable: Sync {
    fn ask(&self, order: Order) -> impl Future<Output = Result<Answer, Refusal>> + Send;
}

/// By name: the hash, and when it was seen.
#[derive(Default)]
pub struct Catalog(Mutex<HashMap<String, (String, Instant)>>);

impl Catalog {
    /// Returns its hash.
    pub fn note(&self, tool: &Json) -> String {
        let (hash, mut known) = (hash(tool), self.0.lock());
        if known.len() >= MAX_TOOLS {
            known.clear();
        }
        let name = tool.text_at(&["name"]).filter(|name| name.len() <= MAX_NAME);
        known.extend(name.map(|name| (name.into(), (hash.clone(), Instant::now()))));
        hash
    }

    pub fn hash_of(&self, name: &str) -> Option<String> {
        self.0.lock().get(name).map(|(hash, _)| hash.clone())
    }

    pub fn confirms(&self, name: &str, pin: &str) -> bool {
        self.0.lock().get(name).is_some_and(|(hash, seen)| hash == pin && seen.elapsed() < FRESH)
    }

    pub fn forget(&self) {
        self.0.lock().clear();
    }
}

/// Of all that a model may be shown. JSON with its keys sorted and no spaces.
pub fn hash(tool: &Json) -> String {
    let mut tool = tool.clone();
    tool.keep_fields(|key| key != "_meta");
    os::sha256(tool.sorted().to_string().as_bytes())
}

/// Shows `visit` each tool of every page.
pub async fn each_tool(
    server: &impl Askable,
    mut params: Json,
    mut visit: impl FnMut(&Json),
) -> Result<(), Refusal> {
    let mut first_page = None;
    let mut previous_page = None;
    for _ in 0..MAX_PAGES {
        let page = server.ask(Order { method: "tools/list".into(), params: params.clone() }).await?;
        // An empty cursor is a cursor like any other, but some servers end a listing with one. Asked for that page,
        // they refuse, or begin again, or repeat their last page.
        let may_be_past_the_end = params.text_at(&["cursor"]) == Some("");
        let page = match page {
            Ok(page) => page,
            Err(_) if may_be_past_the_end => return Ok(()),
            Err(_) => {
                return Err(Refusal::upstream(Failure::Http, "the tool server would not list its tools"));
            }
        };
        let tools = page.get("tools").cloned().unwrap_or_default();
        let is_repeated = [&first_page, &previous_page].iter().any(|seen| seen.as_ref() == Some(&tools));
        if may_be_past_the_end && is_repeated {
            return Ok(());
        }
        for tool in tools.items() {
            visit(tool);
        }
        let Some(cursor) = page.text_at(&["nextCursor"]) else { return Ok(()) };
        params.set("cursor", cursor.into());
        first_page.get_or_insert_with(|| tools.clone());
        previous_page = Some(tools);
    }
    Err(Refusal::upstream(Failure::Http, format!("the tool server lists over {MAX_PAGES} pages of tools")))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn json(text: &str) -> Json {
        Json::read(text.as_bytes()).unwrap()
    }

    /// It has this many pages.
    struct Paged(usize);

    impl Askable for Paged {
        async fn ask(&self, order: Order) -> Result<Answer, Refusal> {
            let page = order.params.text_at(&["cursor"]).map_or(1, |cursor| cursor.parse().unwrap());
            let next = if page < self.0 { format!(r#""{}""#, page + 1) } else { "null".into() };
            Ok(Ok(json(&format!(r#"{{"tools":[{{}}],"nextCursor":{next}}}"#))))
        }
    }

    const FIRST_PAGE: &str = r#"{"tools":[{"name":"first"}],"nextCursor":""}"#;

    /// A server that answers the empty cursor of its first page with this page, or else with an error.
    struct AfterEmptyCursor(Option<&'static str>);

    impl Askable for AfterEmptyCursor {
        async fn ask(&self, order: Order) -> Result<Answer, Refusal> {
            let page = if order.params.get("cursor").is_some() { self.0 } else { Some(FIRST_PAGE) };
            Ok(page.map(json).ok_or(Json::Null))
        }
    }

    #[test]
    fn an_empty_cursor_is_followed_and_may_turn_out_to_be_the_end() {
        for (next_page, wanted) in [
            (Some(r#"{"tools":[{"name":"second"}]}"#), 2),
            (Some(r#"{"tools":[{"name":"second"}],"nextCursor":""}"#), 2),
            (Some(FIRST_PAGE), 1),
            (Some(r#"{"tools":[],"nextCursor":""}"#), 1),
            (None, 1),
        ] {
            let mut tools = 0;
            let server = AfterEmptyCursor(next_page);
            each_tool(&server, json("{}"), |_| tools += 1).now_or_never().unwrap().unwrap();
            assert_eq!(tools, wanted, "{next_page:?}");
        }
    }

    #[test]
    fn a_hundred_pages_are_read() {
        let listed = [100, 101].map(|pages| {
            let mut tools = 0;
            let outcome = each_tool(&Paged(pages), json("{}"), |_| tools += 1).now_or_never().unwrap();
            (tools, outcome.is_ok())
        });
        assert_eq!(listed, [(100, true), (100, false)]);
    }

    #[test]
    fn with_one_tool_too_many_the_others_are_forgotten() {
        let catalog = Catalog::default();
        let note = |number| drop(catalog.note(&json(&format!(r#"{{"name":"{number}"}}"#))));
        (0..4096).for_each(note);
        assert!(catalog.hash_of("0").is_some());
        note(4096);
        assert!(catalog.hash_of("0").is_none() && catalog.hash_of("4096").is_some());
    }
}
