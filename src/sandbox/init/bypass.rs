//! Notices attempts to dial past the gateway. They would fail anyway, for want of a route.
//! In a container it also turns connections to made-up addresses to where those are listened on.
//!
//! A process can hide its memory, or change an address after it was read. The kernel still counts the attempt.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::{FileExt, MetadataExt};

use parking_lot::Mutex;

use crate::os::{Call, Channel};
use crate::sandbox::addresses::{from_loopback, is_made_up, to_loopback};
use crate::sandbox::protocol::{Bypass, Job, Network, Protocol, Report};

/// Of `sockaddr_in6`, as far as the end of the address.
const LONGEST_ADDRESS: usize = 24;
/// Chromium connects a UDP socket to this, and sends nothing, to learn whether there is a route for IPv6.
const CHROMIUM_IPV6_PROBE: SocketAddr =
    SocketAddr::new(IpAddr::V6(Ipv6Addr::new(0x2001, 0x4860, 0x4860, 0, 0, 0, 0, 0x8888)), 443);

pub struct Lookout {
    channel: Channel,
    remote_gateway: Option<SocketAddr>,
    has_made_up_route: bool,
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
    pub fn new(channel: Channel, job: &Job) -> Self {
        Self {
            channel,
            remote_gateway: job.remote_gateway,
            has_made_up_route: job.has_made_up_route,
            state: Mutex::new(State { unrouted: unrouted(), ..State::default() }),
        }
    }

    /// Returns where connections to a made-up address arrive.
    pub fn listening_address(&self, address: SocketAddr) -> SocketAddr {
        if self.has_made_up_route {
            address
        } else {
            SocketAddr::new(to_loopback(address.ip()), address.port())
        }
    }

    pub fn expect_connections_to(&self, address: SocketAddr) {
        self.state.lock().doors.insert(address);
    }

    /// The error number to fail the call with, if it is an attempt.
    pub fn judge(&self, call: &Call) -> Option<i32> {
        let (dialled, pointer) = destination(call)?;
        // A program may dial again with an address that was turned to loopback in its memory.
        let address = if self.has_made_up_route { dialled.ip() } else { from_loopback(dialled.ip()) };
        let to = SocketAddr::new(address, dialled.port());
        let is_gateway = self.remote_gateway.is_some_and(|gateway| gateway.ip() == address);
        if address.is_loopback() || address.is_unspecified() || is_gateway {
            return None;
        }
        let protocol = protocol(call);
        let is_made_up = is_made_up(address) && self.remote_gateway.is_none();
        let sends_nothing = protocol == Protocol::Udp && call.number == libc::SYS_connect;
        if is_route_probe(call.number, protocol, to) {
            return Some(libc::ENETUNREACH);
        } else if sends_nothing && is_made_up {
            // `getaddrinfo` does this to sort its answers.
            self.read_counters();
            self.state.lock().suspect = Some((to, refused_datagrams()));
            return self.let_through(call, pointer, to);
        } else if protocol != Protocol::Udp && self.state.lock().doors.contains(&to) {
            return self.let_through(call, pointer, to);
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

    /// Lets a call to a made-up address go on, to where that is listened on.
    fn let_through(&self, call: &Call, pointer: u64, to: SocketAddr) -> Option<i32> {
        match self.listening_address(to).ip() {
            IpAddr::V4(address) if address != to.ip() => {
                overwrite_address(call, pointer, address).err().map(|_| libc::ENETUNREACH)
            }
            _ => None,
        }
    }

    fn report(&self, bypass: Bypass) {
        let _ = self.channel.send(&Report::Network(Network::Bypass(bypass)));
    }
}

fn is_route_probe(call: i64, protocol: Protocol, to: SocketAddr) -> bool {
    call == libc::SYS_connect && protocol == Protocol::Udp && to == CHROMIUM_IPV6_PROBE
}

/// Also returns where the address is in the caller's memory.
fn destination(Call { thread, number, arguments, .. }: &Call) -> Option<(SocketAddr, u64)> {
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
    Some((parse_address(&address[..size])?, pointer))
}

/// Overwrites the IPv4 address in a `sockaddr_in`, or the one that a `sockaddr_in6` maps.
fn overwrite_address(call: &Call, pointer: u64, address: Ipv4Addr) -> io::Result<()> {
    let memory = File::open(format!("/proc/{}/mem", call.thread))?;
    let mut family = [0; 2];
    memory.read_exact_at(&mut family, pointer)?;
    // In either, the address is the second half of the eight bytes at this place.
    let place = pointer + if i32::from(u16::from_ne_bytes(family)) == libc::AF_INET { 0 } else { 16 };
    let mut word = [0; 8];
    memory.read_exact_at(&mut word, place)?;
    word[4..].copy_from_slice(&address.octets());
    call.overwrite(place, word)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anything_that_would_send_to_the_address_of_chromiums_probe_is_an_attempt() {
        let other_port = SocketAddr::new(CHROMIUM_IPV6_PROBE.ip(), 53);
        assert!(is_route_probe(libc::SYS_connect, Protocol::Udp, CHROMIUM_IPV6_PROBE));
        assert!(!is_route_probe(libc::SYS_connect, Protocol::Tcp, CHROMIUM_IPV6_PROBE));
        assert!(!is_route_probe(libc::SYS_sendto, Protocol::Udp, CHROMIUM_IPV6_PROBE));
        assert!(!is_route_probe(libc::SYS_connect, Protocol::Udp, other_port));
    }
}
