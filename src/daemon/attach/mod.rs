//! The gateway's side of a run. A launcher reaches a `serve` through a socket in the state folder, or starts a
//! gateway in its own process and says the same things to that.

mod doors;
mod footing;
mod names;
mod protocol;
mod run;
mod secrets;
mod tally;
mod tools;
mod unlisted;

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub(super) use footing::Footing;
pub use protocol::{FileChange, Join, Place, Reply, Request, VERSION, Wrapping};
pub use run::end_alone;
pub use tally::{Tallies, Tally};
pub(super) use tools::Servers;
pub use unlisted::Unlisted;

use super::{Gateway, Loaded, Parts};
use crate::audit::Actor;
use crate::config::UpstreamFlags;
use crate::credential::KeyOffers;
use crate::os::{self, At, Channel, FileError};
use crate::upstream;
use run::Run;

/// For a launcher that has stopped reading.
const PATIENCE: Duration = Duration::from_secs(1);

type Failure = Box<dyn Error>;

/// Ends when the run has, with whether the log could be sealed.
pub type Embedded = JoinHandle<Result<(), FileError>>;

pub fn socket_path(state: &Path) -> PathBuf {
    os::absolute(&state.join("gateway.sock"))
}

/// Call it while holding the state folder, so that a socket which is there already is a dead one's.
pub(super) fn listen(parts: &Arc<Parts>, state: &Path) -> Result<PathBuf, FileError> {
    let socket = socket_path(state);
    listen_at(parts, &socket).at("listen on", &socket).map(|()| socket)
}

fn listen_at(parts: &Arc<Parts>, socket: &Path) -> io::Result<()> {
    // Whoever can connect can bring rules of their own, so it gets its name only once it is private.
    let private = socket.with_extension("new");
    os::remove_tree(&private)?;
    os::create_private_dir(&private).map_err(io::Error::other)?;
    let (draft, parts) = (private.join("socket"), parts.clone());
    let listener = os::listen_unix(&draft)?;
    os::set_mode(&draft, 0o600)?;
    std::fs::rename(&draft, socket).and_then(|()| std::fs::remove_dir(&private))?;

    let socket = socket.to_owned();
    thread::Builder::new().name("runs".into()).spawn(move || {
        for stream in listener.incoming() {
            let (parts, socket) = (parts.clone(), socket.clone());
            let hosted =
                stream.and_then(|stream| Channel::new(stream).with_patience(PATIENCE)).and_then(|launcher| {
                    thread::Builder::new()
                        .spawn(move || tell_of_failure(&launcher, welcome(&parts, &launcher)))
                });
            if let Err(error) = hosted {
                tracing::warn!("cannot take a run on {}: {error}", socket.display());
                thread::sleep(PATIENCE / 10);
            }
        }
    })?;
    Ok(())
}

/// Starts a gateway for one run, while the launcher makes the sandbox.
pub fn embed(loaded: Loaded, actor: Actor, offers: KeyOffers) -> Result<(Channel, Place, Embedded), Failure> {
    let settings = &loaded.config.settings;
    let rules = loaded.config.policy.choose(&settings.profile)?;
    let profile = rules.name().clone();
    let place = Place::new(&profile, settings, loaded.sources());
    let secrets = secrets::bind(&offers.secrets, &place.setups, rules)?;
    // It can only be hidden if it is there.
    os::create_private_dir(&place.state_dir)?;
    let allowed_findings = loaded.flags.allowed_findings.clone();
    let (ours, launcher) = Channel::pair()?;
    let thread = thread::Builder::new().name("gateway".into()).spawn(move || {
        let gateway = match Gateway::start(loaded, Vec::new(), Box::new(|_| ())) {
            Ok(gateway) => gateway,
            Err(error) => {
                tell_of_failure(&launcher, Err(error.into()));
                return Ok(());
            }
        };
        let mut run = Run::new(&gateway.parts, &actor);
        run.allowed_findings = allowed_findings;
        tell_of_failure(&launcher, run.host(profile, secrets, offers, &launcher));
        gateway.stop()
    })?;
    Ok((ours, place, thread))
}

fn tell_of_failure(launcher: &Channel, result: Result<(), Failure>) {
    if let Err(error) = result {
        let _ = launcher.send(&Reply::Refused(error.to_string()));
    }
    launcher.hang_up();
}

fn welcome(parts: &Arc<Parts>, launcher: &Channel) -> Result<(), Failure> {
    if launcher.receive::<u32>()?.0 != VERSION {
        return Err("the running gateway is another version of egressd; restart it".into());
    } else if parts.draining.is_cancelled() {
        return Err("the running gateway is stopping".into());
    }
    let (Join { actor, flags, offers }, _) = launcher.receive()?;
    let same = |path: &Option<PathBuf>| path.as_ref().and_then(|path| path.canonicalize().ok());
    let has_other_config =
        flags.place.config.is_some() && same(&flags.place.config) != same(&parts.settings.file);

    let mut run = Run::new(parts, &actor);
    run.allowed_findings.clone_from(&flags.allowed_findings);
    let place = if flags.has_rules() || has_other_config {
        let adds = flags.adds_to_gateway && !has_other_config;
        let profile = run.bring_rules(if adds {
            flags.added_to(&parts.flags, &parts.settings.profile)
        } else {
            flags
        })?;
        run.footing.place(&profile)
    } else {
        let mut place = run.footing.place(flags.policy.profile.as_ref().unwrap_or(&parts.settings.profile));
        place.has_shared_policy = true;
        let UpstreamFlags { resolver, upstream_ca } = flags.upstream;
        place.policy_files.extend(upstream_ca.iter().cloned());
        run.use_upstream(upstream::Settings { resolvers: resolver, ca_files: upstream_ca, parent: None })?;
        place
    };
    let profile = run.footing.gate.policy().choose(&place.profile)?.clone();
    let secrets = secrets::bind(&offers.secrets, &place.setups, &profile)?;
    // A long run must not keep a policy in memory that a reload has replaced.
    let name = profile.name().clone();
    drop(profile);
    launcher.send(&Reply::Welcome(place))?;
    run.host(name, secrets, offers, launcher)
}
