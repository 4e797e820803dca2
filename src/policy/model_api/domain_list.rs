//! Holds a provider's tool to the allowlist, through the vendor's own list of allowed domains.

use std::ops::Range;

use super::walk::field_name;
use super::{Access, UnreadableRequest};
use crate::json::Json;
use crate::policy::{Host, HostPattern};

/// OpenAI takes no more than this in one list.
const MAX_DOMAINS: usize = 100;
/// The largest definition that is rewritten, in bytes and in values. An environment may have files in it.
const MAX_DEFINITION: usize = 4 << 20;
const MAX_VALUES: usize = 10_000;
/// Stands in a list that would be empty, which a vendor could take for "any domain". RFC 2606 reserves the name.
pub const NO_DOMAIN: &str = "no-host-is-allowed.invalid";

/// A value in a request that carries a list of domains, or could.
#[derive(Clone, Debug)]
pub struct DomainList {
    pub span: Range<usize>,
    pub(super) format: ListFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ListFormat {
    /// `{"allowed_domains": [..]}` or `{"blocked_domains": [..]}`, but not both.
    AnthropicTool,
    /// `{"filters": {"allowed_domains": [..]}}`.
    OpenAiSearch,
    /// A whole request: `{"settings": {"filters": ..}, "commands": {"search_query": [{"domains": [..]}]}}`.
    CodexSearch,
    /// `{"type": "allowlist", "allowed_domains": [..]}` or `{"type": "disabled"}`.
    OpenAiNetworkPolicy,
    /// `{"network": {"allowlist": [{"domain": ..}]}}`, or only the word `remote` or the id of an environment.
    GeminiEnvironment,
}

/// What a request must have in the place of a `DomainList`.
pub struct Narrowed {
    pub span: Range<usize>,
    pub text: String,
    domains: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(transparent)]
    Unreadable(#[from] UnreadableRequest),
    /// The agent listed domains, of which none is allowed. This has the first that is a valid name.
    #[error("none of the domains that it lists for the provider's tool is allowed as a whole")]
    NothingAllowed(Option<Host>),
}

impl Narrowed {
    /// Whether the new list has some of the hosts of an open pattern.
    pub fn keeps_part_of(&self, open: &HostPattern) -> bool {
        let mut kept = self.domains.iter().filter_map(|item| pattern_of(item));
        kept.any(|kept| open.base() == kept.base() || open.includes(&kept))
    }
}

impl DomainList {
    pub fn access(&self) -> Access {
        match self.format {
            ListFormat::AnthropicTool | ListFormat::OpenAiSearch | ListFormat::CodexSearch => Access::Read,
            ListFormat::OpenAiNetworkPolicy | ListFormat::GeminiEnvironment => Access::Any,
        }
    }

    /// Returns `None` if the request already keeps the tool within the `open` domains.
    pub fn narrow(&self, body: &[u8], open: &[HostPattern]) -> Result<Option<Narrowed>, ListError> {
        if self.span.len() > MAX_DEFINITION {
            return Err(UnreadableRequest::OddTool.into());
        }
        let before =
            Json::read_within(&body[self.span.clone()], MAX_VALUES).map_err(UnreadableRequest::from)?;
        let mut after = before.clone();
        let domains = match self.format {
            ListFormat::AnthropicTool => narrow_anthropic_tool(&mut after, open)?,
            ListFormat::OpenAiSearch => narrow_openai_search(&mut after, open)?,
            ListFormat::CodexSearch => narrow_codex_search(&mut after, open)?,
            ListFormat::OpenAiNetworkPolicy => narrow_openai_network_policy(&mut after, open)?,
            ListFormat::GeminiEnvironment => narrow_gemini_environment(&mut after, open)?,
        };
        Ok((after != before).then(|| Narrowed { span: self.span.clone(), text: after.to_string(), domains }))
    }
}

fn narrow_anthropic_tool(tool: &mut Json, open: &[HostPattern]) -> Result<Vec<String>, ListError> {
    let blocked = texts(get(tool, "blocked_domains"))?;
    let blocked: Vec<_> = blocked.iter().filter_map(|item| pattern_of(item)).collect();
    let mut domains = intersect(&texts(get(tool, "allowed_domains"))?, open, base_name)?;
    // The two lists cannot be sent together, so whatever has a blocked name in it is left out whole.
    domains.retain(|domain| {
        let Some(domain) = pattern_of(domain) else { return false };
        !blocked
            .iter()
            .any(|name| is_within(name.base(), domain.base()) || is_within(domain.base(), name.base()))
    });
    if get(tool, "blocked_domains").is_some() {
        tool.keep_fields(|key| field_name(key) != "blockeddomains");
    }
    Ok(set_list(tool, "allowed_domains", domains))
}

fn narrow_openai_search(tool: &mut Json, open: &[HostPattern]) -> Result<Vec<String>, ListError> {
    let mut filters = object_or_empty(get(tool, "filters"))?;
    let domains = intersect(&texts(get(&filters, "allowed_domains"))?, open, base_name)?;
    let domains = set_list(&mut filters, "allowed_domains", domains);
    set(tool, "filters", filters);
    Ok(domains)
}

fn narrow_codex_search(request: &mut Json, open: &[HostPattern]) -> Result<Vec<String>, ListError> {
    let mut settings = object_or_empty(get(request, "settings"))?;
    let domains = narrow_openai_search(&mut settings, open)?;
    set(request, "settings", settings);
    if let Some(mut commands) = get(request, "commands").cloned() {
        narrow_queries(&mut commands, open)?;
        set(request, "commands", commands);
    }
    Ok(domains)
}

/// Cuts down each query's own `domains`, which the provider might prefer to the list in the settings.
fn narrow_queries(commands: &mut Json, open: &[HostPattern]) -> Result<(), ListError> {
    let listed = texts(get(commands, "domains"))?;
    if !listed.is_empty() {
        set_list(commands, "domains", intersect(&listed, open, base_name)?);
    }
    match commands {
        Json::List(items) => items.iter_mut().try_for_each(|item| narrow_queries(item, open)),
        Json::Object(fields) => fields.iter_mut().try_for_each(|(_, value)| narrow_queries(value, open)),
        _ => Ok(()),
    }
}

fn narrow_openai_network_policy(policy: &mut Json, open: &[HostPattern]) -> Result<Vec<String>, ListError> {
    match policy.text_at(&["type"]) {
        Some("disabled") => Ok(Vec::new()),
        Some("allowlist") => {
            let listed = texts(get(policy, "allowed_domains"))?;
            let domains = if listed.is_empty() { listed } else { intersect(&listed, open, base_name)? };
            Ok(set_list(policy, "allowed_domains", domains))
        }
        _ => Err(UnreadableRequest::OddTool.into()),
    }
}

fn narrow_gemini_environment(environment: &mut Json, open: &[HostPattern]) -> Result<Vec<String>, ListError> {
    if let Json::Text(id) = environment.clone() {
        *environment = Json::object([("type", "remote".into())]);
        if id != "remote" {
            environment.set("environment_id", Json::Text(id));
        }
    }
    if !matches!(environment, Json::Object(_)) {
        return Err(UnreadableRequest::OddTool.into());
    }
    let disabled_at = [&["network"][..], &["network", "allowlist"]];
    if disabled_at.iter().any(|path| environment.text_at(path) == Some("disabled")) {
        return Ok(Vec::new());
    }

    let mut network = object_or_empty(get(environment, "network"))?;
    let rules = get(&network, "allowlist").cloned();
    let rules = rules.as_ref().map(Json::items);
    let listed = rules.unwrap_or_default().iter().map(|rule| rule.text_at(&["domain"]).map(String::from));
    let listed: Vec<_> = listed.collect::<Option<_>>().ok_or(UnreadableRequest::OddTool)?;
    let domains = match rules {
        Some([]) => Vec::new(),
        _ => intersect(&listed, open, HostPattern::to_string)?,
    };
    if domains.is_empty() {
        set(environment, "network", "disabled".into());
        return Ok(vec![NO_DOMAIN.to_owned()]);
    }
    let rule_for = |domain: &String| {
        let own = rules.unwrap_or_default().iter().find(|rule| rule.text_at(&["domain"]) == Some(domain));
        own.cloned().unwrap_or_else(|| Json::object([("domain", domain.as_str().into())]))
    };
    set(&mut network, "allowlist", Json::List(domains.iter().map(rule_for).collect()));
    set(environment, "network", network);
    Ok(domains)
}

/// The part of the agent's list that is open. With no list, the agent has asked for every domain.
fn intersect(
    listed: &[String],
    open: &[HostPattern],
    spell: fn(&HostPattern) -> String,
) -> Result<Vec<String>, ListError> {
    let mut domains = Vec::new();
    let mut add = |domain: String| {
        if domains.len() < MAX_DOMAINS && !domains.contains(&domain) {
            domains.push(domain);
        }
    };
    if listed.is_empty() || listed.iter().any(|item| item == "*") {
        for pattern in open {
            add(spell(pattern));
        }
        return Ok(domains);
    }

    let listed = &listed[..listed.len().min(MAX_DOMAINS)];
    for item in listed {
        let Some(wanted) = pattern_of(item) else { continue };
        if open.iter().any(|pattern| spell(pattern) == *item || pattern.includes(&wanted)) {
            add(item.clone());
        } else if !item.contains('/') {
            // The item covers the names beneath it, and some of those may be open.
            let beneath = HostPattern::Beneath(wanted.base().clone());
            for pattern in open.iter().filter(|pattern| beneath.covers(pattern.base())) {
                add(spell(pattern));
            }
        }
    }
    if domains.is_empty() {
        let first = listed.iter().find_map(|item| pattern_of(item));
        return Err(ListError::NothingAllowed(first.map(|pattern| pattern.base().clone())));
    }
    Ok(domains)
}

/// The host of an item such as `example.com`, `example.com/blog` or `*.example.com`.
fn pattern_of(item: &str) -> Option<HostPattern> {
    // A vendor might join the items, or put them into the words of a search.
    if !item.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~/*%".contains(&byte)) {
        return None;
    }
    let name = item.split('/').next()?;
    match name.strip_prefix("*.") {
        Some(base) => base.parse().ok().map(HostPattern::Beneath),
        None => name.parse().ok().map(HostPattern::Exact),
    }
}

fn base_name(pattern: &HostPattern) -> String {
    pattern.base().to_string()
}

pub(super) fn is_within(host: &Host, domain: &Host) -> bool {
    host == domain || HostPattern::Beneath(domain.clone()).covers(host)
}

/// Sets a list of domains, never to an empty one, and returns what it set.
fn set_list(holder: &mut Json, key: &str, mut domains: Vec<String>) -> Vec<String> {
    if domains.is_empty() {
        domains.push(NO_DOMAIN.to_owned());
    }
    set(holder, key, Json::List(domains.iter().cloned().map(Json::Text).collect()));
    domains
}

/// A field in any spelling, unless it is null.
fn get<'a>(object: &'a Json, key: &str) -> Option<&'a Json> {
    let (_, value) = object.fields().iter().find(|(other, _)| field_name(other) == field_name(key))?;
    Some(value).filter(|value| **value != Json::Null)
}

/// Sets a field, and removes its other spellings, which the provider might prefer or ignore.
fn set(object: &mut Json, key: &str, value: Json) {
    object.keep_fields(|other| other == key || field_name(other) != field_name(key));
    object.set(key, value);
}

fn object_or_empty(value: Option<&Json>) -> Result<Json, UnreadableRequest> {
    match value {
        None => Ok(Json::Object(Vec::new())),
        Some(object @ Json::Object(_)) => Ok(object.clone()),
        Some(_) => Err(UnreadableRequest::OddTool),
    }
}

fn texts(list: Option<&Json>) -> Result<Vec<String>, UnreadableRequest> {
    let texts = match list {
        None => Some(Vec::new()),
        Some(Json::List(items)) => items.iter().map(|item| item.text_at(&[]).map(String::from)).collect(),
        Some(_) => None,
    };
    texts.ok_or(UnreadableRequest::OddTool)
}
