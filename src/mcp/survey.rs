//! `egressd mcp --list`: what a server offers, for the person who writes its grants.

use std::sync::Arc;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::catalog::{self, Askable};
use super::guard::Guard;
use super::message::{Message, Order};
use super::pipes::ServerPipes;
use super::process::Process;
use crate::gate::Client;
use crate::json::Json;
use crate::policy::{Feature, Refusal, ToolGrant};

/// Each tool's whole definition, with its hidden characters spelled out, its hash, and whether it is granted.
pub async fn survey(
    client: Client,
    name: Arc<str>,
    server: ServerPipes,
    as_json: bool,
) -> Result<String, Refusal> {
    let process = Process::start(
        Guard { client, server: name, catalog: Arc::default() },
        server,
        CancellationToken::new(),
    );
    let (_ends, profile, mut text) =
        (process.ended.clone().drop_guard(), process.guard.client.profile()?, String::new());
    let listing = async {
        catalog::each_tool(&*process, greet(&process).await?, |tool| {
            let (name, hash) = (tool.text_at(&["name"]).unwrap_or_default(), catalog::hash(tool));
            let grant = profile.tools.find(&process.guard.server, Feature::Tool, name);
            let grant = grant.filter(|grant| !grant.entry.is_expired(jiff::Timestamp::now()));
            let is_granted = grant.is_some_and(|grant| grant.sha256.as_ref().is_none_or(|pin| *pin == hash));
            let (name, hash) = (Json::from(name), Json::Text(hash));
            if as_json {
                let row = [
                    ("name", name),
                    ("granted", Json::Bool(is_granted)),
                    ("sha256", hash),
                    ("definition", tool.clone()),
                ];
                return text += &format!("{}\n", Json::object(row));
            }
            text += &format!(
                "{name} is {}\n  sha256 = {hash}\n",
                if is_granted { "granted" } else { "not granted" }
            );
            let fields = tool.fields().iter().filter(|(key, _)| key != "name");
            text.extend(fields.map(|(key, value)| format!("  {}: {value}\n", key.escape_debug())));
        })
        .await
    };
    timeout(ToolGrant::USUAL_TIMEOUT, listing)
        .await
        .map_err(|_| process.guard.misbehaved("did not list its tools in time"))??;
    Ok(text)
}

/// Returns the params that each request then needs.
async fn greet(process: &Process) -> Result<Json, Refusal> {
    let us = Json::object([("name", "egressd".into()), ("version", env!("CARGO_PKG_VERSION").into())]);
    let params = Json::object([
        ("protocolVersion", "2025-11-25".into()),
        ("capabilities", Json::object([])),
        ("clientInfo", us),
    ]);
    if process.ask(Order { method: "initialize".into(), params }).await?.is_ok() {
        process
            .send(Message::Notification(Order {
                method: "notifications/initialized".into(),
                params: Json::Null,
            }))
            .await;
        return Ok(Json::object([]));
    }
    let meta = Json::object([
        ("io.modelcontextprotocol/protocolVersion", "2026-07-28".into()),
        ("io.modelcontextprotocol/clientCapabilities", Json::object([])),
    ]);
    Ok(Json::object([("_meta", meta)]))
}
