//! Listeners and their options, which an accepted socket inherits.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::net::sockopt;

/// With a longer queue than the standard library's, which a burst of connections overflows.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    rustix::net::listen(&listener, 4096)?;
    Ok(listener)
}

pub fn listen_unix(path: &Path) -> io::Result<UnixListener> {
    by_short_name(path, |name| UnixListener::bind(name))
}

pub fn connect_unix(path: &Path) -> io::Result<UnixStream> {
    by_short_name(path, |name| UnixStream::connect(name))
}

/// Sends at once, and probes a silent peer: a stream has no time limit, so nothing else would notice its death.
pub fn tune_tcp(socket: &impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, Duration::from_secs(60))?;
    Ok(sockopt::set_tcp_keepintvl(socket, Duration::from_secs(15))?)
}

/// While this is on, the peer sees any close, also by a crash, as an error and not as the end of the data.
pub fn reset_on_close(socket: &impl AsFd, on: bool) -> io::Result<()> {
    Ok(sockopt::set_socket_linger(socket, on.then_some(Duration::ZERO))?)
}

/// Whether the address is one of this machine's. Binding sends nothing.
pub fn is_local(address: IpAddr) -> bool {
    !UdpSocket::bind((address, 0)).is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

/// A socket's address holds 107 bytes, and a folder's path can be longer.
fn by_short_name<T>(path: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > 107 => {
            let folder = std::fs::File::open(folder)?;
            open(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => open(path),
    }
}

/// Whether the peer has closed its side, even if some of its bytes are still to be read.
#[cfg(target_os = "linux")]
pub fn has_hung_up(socket: &impl AsFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(socket, PollFlags::RDHUP)], Some(&Timespec::default()))
        .is_ok_and(|ready| ready > 0)
}

/// Only once all of its bytes have been read.
#[cfg(not(target_os = "linux"))]
pub fn has_hung_up(socket: &impl AsFd) -> bool {
    use rustix::net::{RecvFlags, recv};
    let peeked = recv(socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
    matches!(peeked, Ok((0, _)) | Err(rustix::io::Errno::CONNRESET))
}
