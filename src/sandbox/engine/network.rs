//! `--network`: checks that an engine's network is closed, and finds the gateway on it.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::{ExecConfig, NetworkInspect};
use futures_util::TryStreamExt;

use super::connection::{failed, is_not_found};
use crate::sandbox::Error;

const BRIDGE_OPTION: &str = "com.docker.network.bridge.";

/// The proxy's address, and its CA in PEM.
pub async fn find_gateway(api: &Docker, name: &str) -> Result<(SocketAddr, String), Error> {
    let refuse = |why: String| Error::Plan(format!("the network {name} {why}"));
    let network = api.inspect_network(name, None).await.map_err(failed("find the network"))?;
    if let Some(leak) = leak(&network) {
        let fix =
            format!("make it with `docker network create --internal --opt {BRIDGE_OPTION}inhibit_ipv4=true`");
        return Err(refuse(format!("is not closed: {leak}; {fix}")));
    }

    let mut gateway = None;
    for (id, member) in network.containers.into_iter().flatten() {
        let container = match api.inspect_container(&id, None).await {
            Err(error) if is_not_found(&error) => continue,
            container => container.map_err(failed("inspect a container on the network"))?,
        };
        let words: Vec<_> = container.path.into_iter().chain(container.args.into_iter().flatten()).collect();
        let networks = container.network_settings.and_then(|settings| settings.networks).unwrap_or_default();
        let address = member.ipv4_address.and_then(|range| range.split('/').next()?.parse::<IpAddr>().ok());
        if let Some((serve, address)) = Serve::parse(&words).zip(address) {
            gateway = Some((id, serve, address));
        } else if networks.len() > 1 {
            let member = member.name.unwrap_or(id);
            return Err(refuse(format!(
                "is not closed: {member} is on another network too, and is no gateway"
            )));
        }
    }
    let (id, serve, address) = gateway
        .ok_or_else(|| refuse("has no gateway: no container on it has the command `egressd serve`".into()))?;

    let (variables, ca) =
        tokio::try_join!(serve.ask(api, &id, ["env", "--json"]), serve.ask(api, &id, ["ca", "print"]))?;
    let variables: HashMap<String, String> = serde_json::from_str(&variables).unwrap_or_default();
    let port = variables.get("HTTP_PROXY").and_then(|url| url.rsplit(':').next()?.parse().ok());
    let port = port.filter(|_| ca.contains("CERTIFICATE"));
    let port = port.ok_or_else(|| {
        refuse("has a gateway that answers neither `egressd env` nor `egressd ca print`".into())
    })?;
    Ok((SocketAddr::new(address, port), ca))
}

fn leak(network: &NetworkInspect) -> Option<&'static str> {
    let is_set = |name: &str, value: &str| {
        network
            .options
            .as_ref()
            .and_then(|options| options.get(&format!("{BRIDGE_OPTION}{name}")))
            .is_some_and(|set| set == value)
    };
    if network.driver.as_deref() != Some("bridge") {
        Some("it is not a bridge, and only a bridge can be checked")
    } else if network.internal != Some(true) {
        Some("it is not internal")
    } else if !is_set("inhibit_ipv4", "true") && !is_set("gateway_mode_ipv4", "isolated") {
        Some("the engine's host has an address on it")
    } else if network.enable_ipv6 == Some(true) && !is_set("gateway_mode_ipv6", "isolated") {
        Some("the engine's host has an IPv6 address on it")
    } else {
        None
    }
}

/// A gateway's command line.
struct Serve {
    program: Vec<String>,
    /// Those that say where its state is.
    flags: Vec<String>,
}

impl Serve {
    fn parse(words: &[String]) -> Option<Self> {
        let at = words.windows(2).position(|pair| pair[0].ends_with("egressd") && pair[1] == "serve")?;
        let is_place = |word: &str| matches!(word.split('=').next(), Some("--config" | "--state-dir"));
        let is_kept = |pair: &&[String]| is_place(&pair[1]) || (is_place(&pair[0]) && !pair[0].contains('='));
        let flags = words[at + 1..].windows(2).filter(is_kept).map(|pair| pair[1].clone()).collect();
        Some(Self { program: words[..=at].into(), flags })
    }

    async fn ask(&self, api: &Docker, container: &str, question: [&str; 2]) -> Result<String, Error> {
        let cmd = [&self.program[..], &question.map(String::from), &self.flags].concat();
        let ask = async {
            let config = ExecConfig { cmd: Some(cmd), attach_stdout: Some(true), ..ExecConfig::default() };
            let exec = api.create_exec(container, config).await?;
            let mut answer = Vec::new();
            if let StartExecResults::Attached { mut output, .. } = api.start_exec(&exec.id, None).await? {
                while let Some(LogOutput::StdOut { message }) = output.try_next().await? {
                    answer.extend(message);
                }
            }
            Ok(String::from_utf8_lossy(&answer).into())
        };
        ask.await.map_err(failed("ask the gateway's container"))
    }
}
