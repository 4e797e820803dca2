//! What the launcher and a sandbox's first process say to each other.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::Limits;

/// Not on 127.0.0.1, where the command's own servers keep every port.
pub const PROXY: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(127, 31, 28, 1), 3128));
pub const RESOLVER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(127, 31, 28, 1), 53));
/// The addresses that stand for allowed names, for clients that ignore the proxy.
pub const MADE_UP: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 32, 0, 0), 16);

#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(Box<Job>),
    /// Always answered by `Network::Listener`.
    Listen(SocketAddr),
    Resize(WindowSize),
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
    Failed(String),
    Ended(Ending),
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
