//! Runs a command where the gateway's listening sockets are the only thing to talk to.
//!
//! The sockets are made inside a network namespace that has no route out, and served from outside it. There
//! is no firewall rule to get wrong, and if the gateway dies the command has no network at all.

mod bwrap;
mod channel;
mod enter;
mod environment;
mod seccomp;

use std::ffi::OsString;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};

pub use enter::enter;
pub use environment::client_variables;

/// The hidden command that runs `enter`.
pub const ENTER_COMMAND: &str = "sandbox-enter";

/// Not on 127.0.0.1, where the command's own servers keep every port.
const PROXY: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(127, 31, 28, 1), 3128));
const RESOLVER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(127, 31, 28, 1), 53));

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub command: Vec<OsString>,
    /// Beside those that point clients at the gateway.
    pub variables: Vec<(String, OsString)>,
    /// The roots to trust, in PEM.
    pub bundle: String,
    /// Kept from view even if they lie within a system folder.
    pub hidden: Vec<PathBuf>,
}

pub struct Listeners {
    pub proxy: TcpListener,
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
}

pub struct Sandbox {
    child: Child,
    channel: UnixStream,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "bubblewrap is not installed, so the command was not run; install it with `sudo apt install bubblewrap`, \
         `sudo dnf install bubblewrap` or `sudo pacman -S bubblewrap`"
    )]
    NoBubblewrap,
    #[error("the command was not run: {0}")]
    Setup(String),
    #[error("the command was not run; bubblewrap's message above says why")]
    NotStarted,
    #[error("lost touch with the sandbox: {0}")]
    Channel(#[from] io::Error),
}

impl Sandbox {
    /// Call it on the main thread: the sandbox dies with the thread that started it.
    pub fn start(plan: &Plan) -> Result<(Self, Listeners), Error> {
        let bwrap = bwrap::find().ok_or(Error::NoBubblewrap)?;
        let (channel, theirs) = UnixStream::pair()?;
        fcntl_setfd(&theirs, FdFlags::empty()).map_err(io::Error::from)?;
        let child = Command::new("/proc/self/exe")
            .args([ENTER_COMMAND.as_ref(), theirs.as_raw_fd().to_string().as_ref(), bwrap.as_os_str()])
            .env_clear()
            .kill_on_drop(true)
            .spawn()?;
        drop(theirs);

        channel::send(&channel, plan, &[])?;
        let (ready, sockets) = channel::receive::<Result<(), String>>(&channel)?;
        ready.map_err(Error::Setup)?;
        let [proxy, dns_udp, dns_tcp] =
            sockets.try_into().map_err(|_| io::Error::other("sockets are missing"))?;
        Ok((
            Self { child, channel },
            Listeners { proxy: proxy.into(), dns_udp: dns_udp.into(), dns_tcp: dns_tcp.into() },
        ))
    }

    /// The command's exit code, or 128 and the signal that ended it.
    pub async fn wait(&mut self) -> Result<u8, Error> {
        let status = self.child.wait().await?;
        if let Some(signal) = status.signal() {
            return Ok(128 + signal as u8);
        }
        // bubblewrap exits 1 for its own failures too, but reports an exit code only for a command that ran.
        let mut report = Vec::new();
        self.channel.set_nonblocking(true)?;
        let _ = self.channel.read_to_end(&mut report);
        let has_run = String::from_utf8_lossy(&report).contains("exit-code");
        status.code().filter(|_| has_run).map(|code| code as u8).ok_or(Error::NotStarted)
    }

    pub async fn kill(&mut self) -> Result<(), Error> {
        Ok(self.child.kill().await?)
    }
}
