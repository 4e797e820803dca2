//! What the launcher and a sandbox's first process say to each other.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Limits;

#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(Box<Job>),
    /// Always answered by `Network::Listener`.
    Listen(SocketAddr),
    /// Asks for a connection to a server in the sandbox. Always answered by `Network::Dialled`, with this number.
    Dial(u64, SocketAddr),
    Resize(WindowSize),
    /// Answered by `Report::Suspended`, unless that has been sent already.
    Suspend,
    Resume,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<OsString>,
    /// Later ones win.
    pub variables: Vec<(String, OsString)>,
    pub home_files: Vec<(PathBuf, String)>,
    pub has_git_identity: bool,
    pub start_in: PathBuf,
    pub terminal: Option<WindowSize>,
    pub merge_streams: bool,
    pub limits: Limits,
    /// The limits that no cgroup holds.
    pub watch_memory: bool,
    pub watch_cpus: bool,
    /// Whether the kernel counts this user's processes apart from those outside.
    pub has_own_user: bool,
    /// Whether the kernel lacks any other way to show where the command dials.
    pub must_trace: bool,
    /// Whether the made-up addresses are local ones. If not, connections to them are turned to loopback.
    pub has_made_up_route: bool,
    /// Where the host's files may be changed.
    pub writable: Vec<PathBuf>,
    /// Mounts that are lost if the host replaces the file beneath them.
    pub guards: Vec<PathBuf>,
    /// On the container's own network, in place of listeners within.
    pub remote_gateway: Option<SocketAddr>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With its descriptor.
    Stream(Stream),
    Network(Network),
    Started,
    /// The command has stopped, and waits for `Order::Resume`.
    Suspended,
    Notice(Notice),
    Failed(String),
    Ended(Ending),
}

/// Something that the run survived, and that the user should hear of at the end.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Notice {
    NamespaceRefused,
    KilledForMemory,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stream {
    Input,
    Output,
    Errors,
    Terminal,
}

/// For the gateway.
#[derive(Clone, Serialize, Deserialize)]
pub enum Network {
    /// With its UDP socket, and perhaps a TCP listener.
    Resolver,
    /// With the listener, unless its connections come one by one or the port was taken.
    Listener(SocketAddr),
    /// With a connection that was made to this address.
    Connection(SocketAddr),
    /// Comes with the connection that `Order::Dial` asked for, unless nothing listens there.
    Dialled(u64),
    Bypass(Bypass),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Bypass {
    Seen {
        to: SocketAddr,
        protocol: Protocol,
    },
    /// Known only from the kernel's counters.
    Counted(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Tcp,
    Udp,
    Other,
}

#[derive(Serialize, Deserialize)]
pub struct Ending {
    /// The command's, or 128 and the signal that ended it.
    pub code: u8,
    pub breach: Option<Breach>,
}

/// Why a sandbox was ended from within.
#[derive(Clone, Serialize, Deserialize)]
pub enum Breach {
    Memory,
    Pids,
    Scratch,
    Timeout,
    /// A protection could not be kept up.
    Fault(String),
}

impl Protocol {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Tcp => Some("tcp"),
            Self::Udp => Some("udp"),
            Self::Other => None,
        }
    }
}
