//! Notices attempts to dial past the gateway. They would fail anyway, for want of a route.
//!
//! A process can hide its memory, or change an address after it was read. The kernel still counts the attempt.

use std::collections::HashSet;
use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{FileExt, MetadataExt};

use parking_lot::Mutex;

use crate::os::{Call, Channel};
use crate::sandbox::protocol::{Bypass, MADE_UP, Network, Protocol, Report};

/// Of `sockaddr_in6`, as far as the end of the address.
const LONGEST_ADDRESS: usize = 24;

pub struct Lookout {
    channel: Channel,
    remote_gateway: Option<SocketAddr>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    doors: HashSet<SocketAddr>,
    unrouted: u64,
    /// The last made-up address that a UDP socket was connected to, and the count of refused datagrams then.
    suspect: Option<(SocketAddr, u64)>,
}

impl Lookout {
    pub fn new(channel: Channel, remote_gateway: Option<SocketAddr>) -> Self {
        Self {
            channel,
            remote_gateway,
            state: Mutex::new(State { unrouted: unrouted(), ..State::default() }),
        }
    }

    pub fn expect_connections_to(&self, address: SocketAddr) {
        self.state.lock().doors.insert(address);
    }

    /// The error number to fail the call with, if it is an attempt.
    pub fn judge(&self, call: &Call) -> Option<i32> {
        let to = destination(call)?;
        let is_made_up = matches!(to.ip(), IpAddr::V4(address) if MADE_UP.contains(&address));
        let is_gateway = self.remote_gateway.is_some_and(|gateway| gateway.ip() == to.ip());
        if (to.ip().is_loopback() && !is_made_up) || to.ip().is_unspecified() || is_gateway {
            return None;
        }
        let protocol = protocol(call);
        if is_made_up && protocol == Protocol::Udp && call.number == libc::SYS_connect {
            // `getaddrinfo` does this to sort its answers, and sends nothing.
            self.read_counters();
            self.state.lock().suspect = Some((to, refused_datagrams()));
            return None;
        } else if protocol != Protocol::Udp && self.state.lock().doors.contains(&to) {
            return None;
        }
        self.report(Bypass::Seen { to, protocol });
        Some(if is_made_up { libc::ECONNREFUSED } else { libc::ENETUNREACH })
    }

    pub fn read_counters(&self) {
        let mut state = self.state.lock();
        if let Some((to, _)) = state.suspect.take_if(|(_, before)| refused_datagrams() > *before) {
            self.report(Bypass::Seen { to, protocol: Protocol::Udp });
        }
        let now = unrouted();
        if now > state.unrouted {
            self.report(Bypass::Counted(now - std::mem::replace(&mut state.unrouted, now)));
        }
    }

    fn report(&self, bypass: Bypass) {
        let _ = self.channel.send(&Report::Network(Network::Bypass(bypass)));
    }
}

fn destination(Call { thread, number, arguments }: &Call) -> Option<SocketAddr> {
    let memory = File::open(format!("/proc/{thread}/mem")).ok()?;
    let pointer = match *number {
        libc::SYS_connect => arguments[1],
        libc::SYS_sendto => arguments[4],
        // A message's header begins with the pointer to its address.
        _ => {
            let mut pointer = [0; 8];
            memory.read_exact_at(&mut pointer, arguments[1]).ok()?;
            u64::from_ne_bytes(pointer)
        }
    };
    let mut address = [0; LONGEST_ADDRESS];
    let size = memory.read_at(&mut address, pointer).ok()?;
    parse_address(&address[..size])
}

pub fn parse_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let address = match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(address.to_canonical(), u16::from_be_bytes(*port)))
}

fn protocol(call: &Call) -> Protocol {
    let (socket, mut name) = (format!("/proc/{}/fd/{}", call.thread, call.arguments[0] as i32), [0; 32]);
    match rustix::fs::getxattr(&socket, "system.sockprotoname", &mut name).map(|_| &name[..3]) {
        Ok(b"TCP" | b"MPT") => Protocol::Tcp,
        Ok(b"UDP") => Protocol::Udp,
        Ok(_) => Protocol::Other,
        // gVisor has no such attribute, and without a capability only these two protocols.
        Err(_) if is_listed_as_tcp(&socket) => Protocol::Tcp,
        Err(_) => Protocol::Udp,
    }
}

fn is_listed_as_tcp(socket: &str) -> bool {
    let inode = fs::metadata(socket).map(|socket| socket.ino().to_string()).unwrap_or_default();
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| fs::read_to_string(table).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).any(|line| line.split_whitespace().nth(9) == Some(&inode))
}

fn unrouted() -> u64 {
    let table = fs::read_to_string("/proc/net/snmp6").unwrap_or_default();
    let over_ipv6 = table.lines().find_map(|line| line.strip_prefix("Ip6OutNoRoutes")?.trim().parse().ok());
    counter("Ip:", "OutNoRoutes").unwrap_or(0) + over_ipv6.unwrap_or(0)
}

fn refused_datagrams() -> u64 {
    counter("Udp:", "NoPorts").unwrap_or(0)
}

/// Each group has a line of names and a line of values.
fn counter(group: &str, name: &str) -> Option<u64> {
    let table = fs::read_to_string("/proc/net/snmp").ok()?;
    let mut lines = table.lines().filter(|line| line.starts_with(group)).map(str::split_whitespace);
    lines.next()?.zip(lines.next()?).find(|(found, _)| *found == name)?.1.parse().ok()
}
