//! The time that the tool gate adds to a call, on each of its three ways in.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use http::{HeaderValue, Request};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::load::{self, Work};
use crate::origin::{Ports, host};
use crate::proxies::{Proxy, egressd_program, on_first_core};
use crate::report::Report;
use crate::{Result, sorted};

const CALLS: usize = 300;
const RESULT: &str =
    r#"{"protocolVersion":"2025-06-18","capabilities":{},"content":[{"type":"text","text":"pong"}]}"#;

pub fn answer(call: &[u8]) -> String {
    let call: Value = serde_json::from_slice(call).unwrap_or_default();
    format!(r#"{{"jsonrpc":"2.0","id":{},"result":{RESULT}}}"#, call["id"])
}

pub async fn run(folder: &Path, ports: Ports, any: &Proxy, report: &mut Report) -> Result<()> {
    let script = format!(r#"s/.*"id":\([^,}}]*\).*/{{"jsonrpc":"2.0","id":\1,"result":{RESULT}}}/p"#);
    let server = ["/bin/sed", "-un", &script];
    std::fs::write(
        folder.join("tools.toml"),
        "[[tool]]\nserver = 'demo'\nname = 'ping'\nowner = 'bench'\nreason = 'bench'",
    )?;
    let (entry, budget) = (
        format!(
            "[[allow]]\nhost = '{}:{}'\naddresses = ['127.0.0.1']\nmcp = 'demo'\nowner = 'bench'\nreason = 'bench'",
            host(1),
            ports.plain
        ),
        "tool_budget = 1000000",
    );
    std::fs::write(folder.join("remote.toml"), entry)?;
    std::fs::write(
        folder.join("wrap.toml"),
        format!("allowlist = 'tools.toml'\nstate_dir = 'wrap'\n{budget}"),
    )?;
    let tables = format!(
        "[profiles.tools]\nclients = ['127.0.0.1/32']\nallowlists = ['../tools.toml', '../remote.toml']\n{budget}\n[mcp.demo]\ncommand = {}",
        json!(server)
    );
    let gateway = Proxy::egressd_with(folder, ports, 4010, "", &tables).await?;
    let (program, remote) = (egressd_program(), format!("http://{}:{}/mcp", host(1), ports.plain));
    let wrapped =
        [&[&program, "mcp", "--config", "wrap.toml", "--server", "demo", "--"], &server[..]].concat();
    let direct = any.route.straight_to(ports.plain);
    let mut rounds = Vec::new();
    for _ in 0..report.rounds {
        let (piped, posted) = (over_pipes(folder, &server).await?, over_http(&direct, &remote).await?);
        rounds.push([
            (over_pipes(folder, &wrapped).await?, piped),
            (over_http(&gateway.route, &remote).await?, posted),
            (over_http(&gateway.route, "http://egressd.internal/mcp/demo").await?, piped),
        ]);
    }
    for (way, name) in ["`egressd mcp`", "an entry with `mcp`", "egressd.internal"].into_iter().enumerate() {
        for (index, rank) in ["p50", "p99"].into_iter().enumerate() {
            let added = rounds.iter().map(|round| round[way].0[index] - round[way].1[index]);
            report.judge(&format!("A tool call through {name}, ms added at {rank}"), added, 1.0);
        }
    }
    Ok(())
}

async fn over_pipes(folder: &Path, words: &[&str]) -> Result<[f64; 2]> {
    let mut command = tokio::process::Command::from(on_first_core(words[0], folder));
    let mut server =
        command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let (mut to, from) = server.stdin.take().zip(server.stdout.take()).ok_or("there are no pipes")?;
    let mut lines = BufReader::new(from).lines();
    let millis = time(async |call| {
        to.write_all((call + "\n").as_bytes()).await?;
        Ok(lines.next_line().await?.unwrap_or_default())
    })
    .await?;
    drop(to);
    server.wait().await?;
    Ok(millis)
}

async fn over_http(route: &load::Route, url: &str) -> Result<[f64; 2]> {
    let (mut client, mut session) =
        (load::connect_to::<String>(route, Work::Plain(0), 0).await?, None::<HeaderValue>);
    let authority = url.split('/').nth(2).unwrap_or_default();
    time(async |call| {
        let mut request = Request::post(url)
            .header("host", authority)
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .body(call)?;
        if let Some(id) = &session {
            request.headers_mut().insert("mcp-session-id", id.clone());
        }
        client.ready().await?;
        let response = client.send_request(request).await?;
        session = session.take().or(response.headers().get("mcp-session-id").cloned());
        Ok(String::from_utf8(response.collect().await?.to_bytes().into())?)
    })
    .await
}

/// p50 and p99, in milliseconds.
async fn time(mut ask: impl AsyncFnMut(String) -> Result<String>) -> Result<[f64; 2]> {
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}});
    ask(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}).to_string()).await?;
    let mut millis = Vec::new();
    for id in 1..=CALLS {
        let call = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "ping", "arguments": {"q": "cats"}}});
        let sent = Instant::now();
        let answer = ask(call.to_string()).await?;
        millis.push(sent.elapsed().as_secs_f64() * 1e3);
        if !answer.contains("pong") {
            return Err(format!("a wrong answer: {answer}").into());
        }
    }
    let millis = sorted(millis.into_iter());
    Ok([millis[CALLS / 2], millis[CALLS * 99 / 100]])
}
