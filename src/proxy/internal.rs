//! `http://egressd.internal/`, where an agent learns what it may reach. It is told of no file, owner or address.

use std::sync::Arc;

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Request, Uri};
use hyper::body::Incoming;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Connection, Response, narrow, problem};
use crate::gate::Permit;
use crate::policy::{
    Call, Entry, Host, HostPattern, MCP_PATH, Methods, OWN_NAME, Profile, Reason, Refusal, Review, Scope,
    TOKENS_PATH,
};

const MAX_ENTRIES: usize = 1000;

pub async fn answer(
    connection: &Arc<Connection>,
    permit: &Permit,
    request: Request<Incoming>,
) -> Result<Response, Refusal> {
    let page = match request.uri().path() {
        "/" => overview(permit, request.uri())?,
        TOKENS_PATH => narrow::answer(permit, request).await?,
        path if path.starts_with(MCP_PATH) => {
            return connection.proxy.tools.answer(connection.clone(), permit, request).await;
        }
        _ => {
            let detail = format!("{OWN_NAME} has only /, /?host=NAME, {TOKENS_PATH} and {MCP_PATH}NAME");
            return Err(Refusal::new(Reason::PathNotAllowed, detail));
        }
    };
    let mut response = Response::default();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    problem::set_body(&mut response, format!("{page:#}\n").into());
    Ok(response)
}

fn overview(permit: &Permit, target: &Uri) -> Result<Value, Refusal> {
    let mut query = url::form_urlencoded::parse(target.query().unwrap_or_default().as_bytes());
    let host = query.find(|(name, _)| name == "host").map(|(_, host)| host.parse::<Host>());
    let (profile, whole) = (permit.profile()?, Scope::default());
    let scope = permit.grant().map_or(&whole, |grant| &grant.scope);
    let (entries, is_cut) = listed(&profile, scope, host.transpose().map_err(Refusal::bad_request)?.as_ref());
    let mut page = json!({
        "agent": permit.actor().agent,
        "profile": profile.name(),
        "enforce": profile.is_enforced(),
        "allow": entries,
        "truncated": is_cut,
        "tools": tools(permit, &profile, scope),
    });
    if let Some(grant) = permit.grant() {
        page["token"] = json!({
            "id": grant.id,
            "parent": grant.parent(),
            "expires": grant.expires,
            "hosts": scope.hosts,
            "tools": scope.tools,
        });
    }
    Ok(page)
}

/// Those of a server that the gateway starts have its `url`.
fn tools(permit: &Permit, profile: &Profile, scope: &Scope) -> Vec<Value> {
    let (rules, now) = (permit.caller().gate().policy(), Timestamp::now());
    let usable = profile.tools.all().filter(|grant| {
        !grant.entry.is_expired(now)
            && scope.check_call(&Call::new(&grant.server, "", grant.feature, &grant.name.0)).is_ok()
    });
    let described = usable.take(MAX_ENTRIES).map(|grant| {
        let mut row = json!({
            "server": grant.server,
            grant.feature.key(): grant.name.0,
            "reason": grant.entry.citation.purpose,
            "review": grant.entry.terms.review != Review::None,
        });
        grant.arguments.iter().for_each(|limit| row["arguments"][&limit.argument] = limit.to_string().into());
        if rules.servers.contains_key(&grant.server) {
            row["url"] = format!("http://{OWN_NAME}{MCP_PATH}{}", grant.server).into();
        }
        row
    });
    described.collect()
}

/// Also returns whether there are more.
fn listed(profile: &Profile, scope: &Scope, host: Option<&Host>) -> (Vec<Value>, bool) {
    let candidates: Box<dyn Iterator<Item = _>> = match host {
        Some(host) if profile.check_not_denied(host).is_err() => Box::new(std::iter::empty()),
        Some(host) => Box::new(profile.entries_for(host).iter()),
        None => Box::new(profile.entries()),
    };
    let now = Timestamp::now();
    let mut usable = candidates
        .filter(|entry| !entry.is_expired(now))
        .flat_map(|entry| scope.parts_of(entry, profile).into_iter().map(move |part| (entry, part)))
        .filter(|(_, (part, _))| host.is_none_or(|host| part.covers(host)))
        .filter(|(_, (part, _))| profile.check_not_denied(&part.example()).is_ok());
    let mut entries: Vec<_> = usable.by_ref().take(MAX_ENTRIES).collect();
    entries.sort_by_key(|(entry, _)| &entry.citation.rule);
    entries.dedup_by(|(a, part), (b, other)| Arc::ptr_eq(a, b) && part == other);
    let described = entries.into_iter().map(|(entry, (host, ports))| describe(entry, host, &ports));
    (described.collect(), usable.next().is_some())
}

/// In the keys of an allowlist.
fn describe(Entry { paths, terms, citation, .. }: &Entry, host: &HostPattern, ports: &[u16]) -> Value {
    let mut entry = json!({
        "host": host.to_string(),
        "ports": ports,
        "mode": terms.mode,
        "reason": citation.purpose,
        "max_upload": terms.max_upload,
        "max_response": terms.max_response,
    });
    if let Methods::Only(methods) = &terms.methods {
        entry["methods"] = methods.iter().map(ToString::to_string).collect();
    }
    if !paths.iter().any(|path| path.is_everything()) {
        entry["paths"] = paths.iter().map(ToString::to_string).collect();
    }
    if !terms.forward_headers.is_empty() {
        entry["forward_headers"] = terms.forward_headers.iter().map(ToString::to_string).collect();
    }
    if let Some(api) = terms.api {
        entry["api"] = json!(api);
        entry["provider_tools"] = json!(terms.provider_tools);
    }
    if let Some(refs) = &terms.git_push {
        entry["git_push"] = refs.iter().map(ToString::to_string).collect();
    }
    match &terms.review {
        Review::None => {}
        Review::Writes => entry["review"] = true.into(),
        Review::Only(methods) => entry["review"] = methods.iter().map(ToString::to_string).collect(),
    }
    if let Some(name) = &terms.credential {
        entry["credential"] = name.to_string().into();
    }
    if let Some(server) = &terms.mcp {
        entry["mcp"] = server.to_string().into();
    }
    if let Some(expiry) = terms.expires {
        entry["expires"] = expiry.to_string().into();
    }
    entry
}
