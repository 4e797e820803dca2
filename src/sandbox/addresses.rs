//! The names and addresses that mean something only within a sandbox.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};

use ipnet::Ipv4Net;

use crate::policy::Host;

pub const HOSTNAME: &str = "sandbox";
/// The hosts that clients dial themselves. No more than these: `[::1]` crashes httpx, and a range would hide
/// the loopback addresses that an entry allows. The proxy hands the other names for this machine back.
pub const NO_PROXY: &str = "localhost,127.0.0.1,::1,0.0.0.0,sandbox";
/// Not on 127.0.0.1, where the command's own servers keep every port.
pub const PROXY: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(127, 31, 28, 1), 3128));
pub const RESOLVER: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(127, 31, 28, 1), 53));
/// The addresses that stand for allowed names, for clients that ignore the proxy. They look public, since
/// tools that fetch pages refuse any other kind. No packet for them leaves the sandbox.
pub const MADE_UP: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(11, 254, 0, 0), 16);
/// Where a container listens in place of `MADE_UP`, since nothing in it may add a route.
const MADE_UP_ON_LOOPBACK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 32, 0, 0), 16);

/// Returns the sandbox's own addresses that a host stands for, or none if it is some other machine.
pub fn own_addresses(host: &Host) -> Vec<IpAddr> {
    let is_own_name = |name: &str| {
        [HOSTNAME, "localhost.localdomain", "ip6-localhost", "ip6-loopback"].contains(&name)
            || name.rsplit('.').next() == Some("localhost")
    };
    match host.address() {
        Some(address) if address == PROXY.ip() || from_loopback(address) != address => Vec::new(),
        Some(address) if address.is_loopback() => vec![address],
        None if !host.name().is_some_and(is_own_name) => Vec::new(),
        Some(address) if !address.is_unspecified() => Vec::new(),
        _ => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
    }
}

pub fn is_made_up(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if MADE_UP.contains(&address))
}

/// Maps a made-up address to the one that a container listens on. Any other stays as it is.
pub fn to_loopback(address: IpAddr) -> IpAddr {
    translate(address, MADE_UP, MADE_UP_ON_LOOPBACK)
}

/// Undoes `to_loopback`.
pub fn from_loopback(address: IpAddr) -> IpAddr {
    translate(address, MADE_UP_ON_LOOPBACK, MADE_UP)
}

fn translate(address: IpAddr, from: Ipv4Net, to: Ipv4Net) -> IpAddr {
    match address {
        IpAddr::V4(address) if from.contains(&address) => (to.network() | (address & from.hostmask())).into(),
        _ => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::non_public;

    #[test]
    fn every_made_up_address_looks_public_and_has_its_own_on_loopback() {
        for address in MADE_UP.hosts().map(IpAddr::from) {
            assert_eq!(non_public(address), None);
            assert!(to_loopback(address).is_loopback() && from_loopback(to_loopback(address)) == address);
        }
    }

    #[test]
    fn only_names_for_this_machine_have_addresses_of_the_sandboxs_own() {
        let is_own = |host: &str| !own_addresses(&host.parse().unwrap()).is_empty();
        for host in [
            "localhost",
            "localhost.localdomain",
            "ip6-localhost",
            "a.b.LOCALHOST.",
            "sandbox",
            "127.9.9.9",
            "0.0.0.0",
            "[::1]",
            "[::]",
        ] {
            assert!(is_own(host), "{host}");
        }
        for host in ["localhost.test", "notlocalhost", "a.sandbox", "10.0.0.1", "127.31.28.1", "127.32.0.1"] {
            assert!(!is_own(host), "{host}");
        }
    }
}
