//! Makes a range of addresses local to a network namespace, as `ip route add local RANGE dev lo` does.

use std::io;

use ipnet::Ipv4Net;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const LOOPBACK_INDEX: u32 = 1;
const HEADER_SIZE: usize = 16;

/// A route, and no address on the interface, which would make `getaddrinfo` think that there is only IPv4.
pub fn add_local_route(range: Ipv4Net) -> io::Result<()> {
    let attribute =
        |kind: u16, value: [u8; 4]| [&8_u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &value].concat();
    // A `struct rtmsg`, whose last four bytes are its flags.
    let mut body = vec![libc::AF_INET as u8, range.prefix_len(), 0, 0];
    body.extend([libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL, 0, 0, 0, 0]);
    body.extend(attribute(libc::RTA_DST, range.network().octets()));
    body.extend(attribute(libc::RTA_OIF, LOOPBACK_INDEX.to_ne_bytes()));

    // A `struct nlmsghdr`, whose sequence number and port may be zero.
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_CREATE | libc::NLM_F_ACK) as u16;
    let mut message = ((HEADER_SIZE + body.len()) as u32).to_ne_bytes().to_vec();
    message.extend(libc::RTM_NEWROUTE.to_ne_bytes());
    message.extend(flags.to_ne_bytes());
    message.resize(HEADER_SIZE, 0);
    message.extend(body);

    let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    net::send(&socket, &message, SendFlags::empty())?;
    let mut answer = [0; HEADER_SIZE + 4];
    net::recv(&socket, &mut answer, RecvFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
