//! Joins stdio tool servers to the tool gate: the one that `egressd mcp` wraps, and those that the gateway starts.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::run::Run;
use super::{Failure, Footing, Join, PATIENCE, Reply, Wrapping, secrets, tell_of_failure};
use crate::audit::{Actor, Id};
use crate::daemon::Parts;
use crate::gate::{Client, Gate, Identity};
use crate::mcp::{self, Pipes, ServerPipes, Starter};
use crate::os::Channel;
use crate::policy::ToolServer;

/// For a server to exit by itself once its input is closed.
const LAST_WORK: Duration = Duration::from_secs(2);

/// Starts each with a launcher of its own, which is this same program, linked to this gateway by its standard input.
pub struct Servers {
    pub parts: Weak<Parts>,
    pub footing: Footing,
}

#[async_trait::async_trait]
impl Starter for Servers {
    async fn start(&self, server: Arc<ToolServer>, actor: Actor) -> Option<ServerPipes> {
        let (parts, footing, (handover, pipes)) =
            (self.parts.upgrade()?, self.footing.clone(), oneshot::channel());
        let hosting = thread::Builder::new().name("tool server".into()).spawn(move || {
            if let Err(error) = launch(&parts, &footing, &server, &actor, handover) {
                tracing::warn!("cannot start tool server {}: {error}", server.name);
            }
        });
        hosting.inspect_err(|error| tracing::warn!("cannot start a tool server: {error}")).ok()?;
        pipes.await.ok()
    }
}

/// Returns when the server has ended.
fn launch(
    parts: &Arc<Parts>,
    footing: &Footing,
    server: &ToolServer,
    actor: &Actor,
    handover: oneshot::Sender<ServerPipes>,
) -> io::Result<()> {
    let flag = |name: &str, value: Option<&str>| {
        value.map_or(format!("--{name}"), |value| format!("--{name}={value}"))
    };
    let own = [
        ("server", Some(&*server.name)),
        ("agent", Some(&*actor.agent)),
        ("session", actor.session.as_deref()),
    ];
    let (ours, theirs) = UnixStream::pair()?;
    let mut child = Command::new("/proc/self/exe")
        .arg0("egressd")
        .args(["mcp", "--hosted"])
        .args(own.into_iter().filter(|(_, value)| value.is_some()).map(|(name, value)| flag(name, value)))
        .args(server.flags.iter().map(|(name, value)| flag(name, value.as_deref())))
        .arg("--")
        .args(&server.command)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        // A Ctrl-C is for the gateway, which lets calls finish.
        .process_group(0)
        .spawn()?;
    let launcher = Channel::new(ours).with_patience(PATIENCE)?;
    tell_of_failure(&launcher, host(parts, footing, server, &launcher, handover));
    child.wait().map(drop)
}

fn host(
    parts: &Arc<Parts>,
    footing: &Footing,
    server: &ToolServer,
    launcher: &Channel,
    handover: oneshot::Sender<ServerPipes>,
) -> Result<(), Failure> {
    launcher.receive::<u32>()?;
    let (Join { actor, offers, .. }, _) = launcher.receive()?;
    let (place, profile) =
        (footing.place(&server.profile), footing.gate.policy().choose(&server.profile)?.clone());
    let secrets = secrets::bind(&offers.secrets, &place.setups, &profile)?;
    let name = profile.name().clone();
    drop(profile);
    launcher.send(&Reply::Welcome(place))?;
    Run::of_server(parts, &actor, footing, handover).host(name, secrets, offers, launcher)
}

/// `ends` are the server's output and input.
pub fn server_pipes(ends: &mut Vec<OwnedFd>, run: Id, launcher: &Channel) -> io::Result<ServerPipes> {
    let (dismissed, launcher) = (CancellationToken::new(), launcher.clone());
    let dismissal = dismissed.clone().drop_guard();
    tokio::spawn(async move {
        dismissed.cancelled().await;
        tokio::time::sleep(LAST_WORK).await;
        let _ = launcher.send(&Reply::Dismissed(None));
    });
    Ok(ServerPipes { pipes: pipes(ends)?, run, dismissal })
}

/// `own` is who calls, unless there is a token.
pub async fn wrap(
    gate: Arc<Gate>,
    own: Identity,
    Wrapping { server: name, token, listing }: Wrapping,
    (server, mut client): (ServerPipes, Pipes),
    launcher: Channel,
) {
    let identity = match token {
        Some(token) => Arc::new(Identity::of_address(Ipv4Addr::LOCALHOST.into()))
            .with_password(token.trim().as_bytes(), &gate.roster),
        None => Ok(own.into()),
    };
    let caller = identity.map(|identity| Client::new(gate, identity));
    let failure = match (
        caller.and_then(|caller| caller.check_standing().and(caller.profile()).map(|_| caller)),
        listing,
    ) {
        (Ok(caller), None) => return mcp::wrap(caller, name, client, server).await,
        (Ok(caller), Some(as_json)) => match mcp::survey(caller, name, server, as_json).await {
            Ok(text) => return drop(client.to.write_all(text.as_bytes()).await),
            Err(refusal) => refusal,
        },
        (Err(refusal), _) => refusal,
    };
    let _ = launcher.send(&Reply::Dismissed(Some(format!("{}: {failure}", failure.reason.code()))));
}

/// Takes the first two.
pub fn pipes(ends: &mut Vec<OwnedFd>) -> io::Result<Pipes> {
    if ends.len() < 2 {
        return Err(io::Error::other("a pipe was lost; the gateway may be out of descriptors"));
    }
    Pipes::new(ends.remove(0), ends.remove(0))
}
