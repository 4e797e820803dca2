//! What a launcher and its gateway say to each other, whether or not they are one process.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Tally;
use crate::audit::{Actor, RunEnd};
use crate::config::{Flags, Settings};
use crate::credential::KeyOffers;
use crate::daemon::Sources;
use crate::os;
use crate::preset::Setup;
use crate::sandbox::Network;
use crate::sink::Target;

/// Raised when the messages change, so that an old `serve` refuses a new `run` in plain words.
pub const VERSION: u32 = 5;

/// The first message, after the version.
#[derive(Serialize, Deserialize)]
pub struct Join {
    pub actor: Actor,
    /// With absolute paths.
    pub flags: Flags,
    pub offers: KeyOffers,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With the queue in which the opening of a sensitive input shows. It comes before any socket.
    Watch(os::Watches),
    Network(Network),
    /// With a tool server's output and input, and then those of its client, unless the gateway has started it.
    Tools(Option<Wrapping>),
    Files(Vec<FileChange>),
    /// The sandbox has gone. Answered by `Settled`.
    Settle,
    /// Answered by `Ended`.
    End(RunEnd, Option<String>),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Refused(String),
    Welcome(Place),
    /// `run_start` is in the log, so the command may begin. With a file of the roots that it is to trust.
    Ready {
        keep_days: u64,
    },
    Listen(SocketAddr),
    /// Asks for a connection to a server in the sandbox, under a number that the answer repeats.
    Dial(u64, SocketAddr),
    /// The tool server is no longer wanted; with why, if something has failed.
    Dismissed(Option<String>),
    Settled(Tally),
    Ended,
}

/// What `egressd mcp` asks of the tool gate.
#[derive(Clone, Serialize, Deserialize)]
pub struct Wrapping {
    pub server: Arc<str>,
    /// The calling agent's.
    pub token: Option<String>,
    /// For `--list`: whether as JSON.
    pub listing: Option<bool>,
}

/// What a launcher must know before it makes a sandbox.
#[derive(Serialize, Deserialize)]
pub struct Place {
    pub profile: String,
    /// Whether the policy is that of a `serve`.
    pub has_shared_policy: bool,
    pub state_dir: PathBuf,
    pub secrets: Vec<PathBuf>,
    pub policy_files: Vec<PathBuf>,
    /// Those of the profile's presets.
    pub setups: Vec<Setup>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileChange {
    pub change: String,
    /// None for the changes that are only counted.
    pub path: Option<String>,
    pub count: Option<u64>,
}

impl Place {
    pub fn new(profile: &str, settings: &Settings, sources: Sources) -> Self {
        let Sources { files: mut policy_files, mut setups } = sources;
        let state_dir = os::absolute(&settings.state_dir);
        policy_files.extend(settings.certificates().map(|path| os::absolute(path)));
        let of_parent = settings.upstream.parent.iter().flat_map(|parent| &parent.credential);
        let of_store = settings.store.iter().flat_map(|store| &store.credential);
        let login = of_parent.chain(of_store).flat_map(|login| login.files());
        let credentials = setups.values().flatten().flat_map(|setup| setup.hidden.clone());
        let copies = settings
            .sinks
            .iter()
            .filter_map(|sink| if let Target::File(path) = &sink.target { Some(path.clone()) } else { None });
        let keys = settings.keys().cloned().chain(login).chain(credentials).chain(copies);
        let secrets = keys.chain([state_dir.clone()]).map(|path| os::absolute(&path)).collect();
        let setups = setups.remove(profile).unwrap_or_default();
        Self { profile: profile.into(), has_shared_policy: false, state_dir, secrets, policy_files, setups }
    }
}
