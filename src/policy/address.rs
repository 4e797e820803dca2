//! The address guard: which addresses are not on the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// Says what kind of address this is, unless it is an ordinary public one.
pub fn non_public(address: IpAddr) -> Option<&'static str> {
    match address.to_canonical() {
        IpAddr::V4(address) => non_public_v4(address),
        IpAddr::V6(address) => non_public_v6(address),
    }
}

/// Reads a CIDR range, or one address as the range of itself.
pub fn parse_range(text: &str) -> Result<IpNet, String> {
    let range = text
        .parse::<IpNet>()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| format!("{text:?} is not an IP address or a range such as 10.20.0.0/16"))?
        .trunc();
    // Addresses are compared in canonical form, which a range of mapped ones would never hold.
    Ok(match range.addr().to_canonical() {
        IpAddr::V4(first) if range.addr().is_ipv6() => {
            Ipv4Net::new_assert(first, range.prefix_len() - 96).into()
        }
        _ => range,
    })
}

/// IANA's IPv4 special-purpose registry, multicast, and the one cloud metadata address outside both.
const SPECIAL_V4: &[(Ipv4Net, &str)] = &[
    (v4([0, 0, 0, 0], 8), "a \"this network\" address"),
    (v4([10, 0, 0, 0], 8), "a private address"),
    (v4([100, 64, 0, 0], 10), "a carrier-grade NAT address"),
    (v4([127, 0, 0, 0], 8), "a loopback address"),
    (v4([168, 63, 129, 16], 32), "Azure's platform address"),
    (v4([169, 254, 0, 0], 16), "a link-local address"),
    (v4([172, 16, 0, 0], 12), "a private address"),
    (v4([192, 0, 0, 0], 24), "an IETF protocol address"),
    (v4([192, 0, 2, 0], 24), "a documentation address"),
    (v4([192, 31, 196, 0], 24), "an AS112 address"),
    (v4([192, 52, 193, 0], 24), "a multicast relay address"),
    (v4([192, 88, 99, 0], 24), "a 6to4 relay address"),
    (v4([192, 168, 0, 0], 16), "a private address"),
    (v4([192, 175, 48, 0], 24), "an AS112 address"),
    (v4([198, 18, 0, 0], 15), "a benchmarking address"),
    (v4([198, 51, 100, 0], 24), "a documentation address"),
    (v4([203, 0, 113, 0], 24), "a documentation address"),
    (v4([224, 0, 0, 0], 4), "a multicast address"),
    (v4([240, 0, 0, 0], 4), "a reserved address"),
];

/// Whatever lies outside `GLOBAL_UNICAST` is refused too; rows out there only give it a name.
const SPECIAL_V6: &[(Ipv6Net, &str)] = &[
    (Ipv6Net::new_assert(Ipv6Addr::LOCALHOST, 128), "a loopback address"),
    (v6([0x2001, 0, 0], 23), "a Teredo or other IETF protocol address"),
    (v6([0x2001, 0xdb8, 0], 32), "a documentation address"),
    (v6([0x2002, 0, 0], 16), "a 6to4 address"),
    (v6([0x2620, 0x4f, 0x8000], 48), "an AS112 address"),
    (v6([0x3fff, 0, 0], 20), "a documentation address"),
    (v6([0xfc00, 0, 0], 7), "a private address"),
    (v6([0xfe80, 0, 0], 10), "a link-local address"),
    (v6([0xff00, 0, 0], 8), "a multicast address"),
];
const GLOBAL_UNICAST: Ipv6Net = v6([0x2000, 0, 0], 3);
const NAT64: Ipv6Net = v6([0x64, 0xff9b, 0], 96);

fn non_public_v4(address: Ipv4Addr) -> Option<&'static str> {
    SPECIAL_V4.iter().find(|(range, _)| range.contains(&address)).map(|(_, kind)| *kind)
}

fn non_public_v6(address: Ipv6Addr) -> Option<&'static str> {
    let [.., a, b, c, d] = address.octets();
    let embedded =
        || non_public_v4(Ipv4Addr::new(a, b, c, d)).map(|_| "an IPv6 form of a non-public IPv4 address");
    let is_isatap = matches!(address.segments(), [_, _, _, _, 0 | 0x200, 0x5efe, _, _]);

    if let Some((_, kind)) = SPECIAL_V6.iter().find(|(range, _)| range.contains(&address)) {
        Some(kind)
    } else if NAT64.contains(&address) {
        // An IPv6-only network reaches the whole IPv4 internet this way.
        embedded()
    } else if !GLOBAL_UNICAST.contains(&address) {
        Some("a reserved address")
    } else if is_isatap {
        embedded()
    } else {
        None
    }
}

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6([a, b, c]: [u16; 3], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0), prefix)
}
