//! SOCKS5 (RFC 1928 and 1929) on the proxy's port. Its CONNECT is judged and carried like HTTP's.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::{Broken, Connection, HEAD_TIMEOUT, sandbox};
use crate::audit::{Kind, Subject};
use crate::policy::{Destination, Failure, Host, InvalidHost, Reason, Refusal};
use crate::token;

const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

#[derive(Clone, Copy)]
enum Reply {
    Succeeded = 0,
    Failed = 1,
    NotAllowed = 2,
    HostUnreachable = 4,
    ConnectionRefused = 5,
    UnknownCommand = 7,
    UnknownAddressType = 8,
}

/// What is wrong with a request, and the bytes that say so.
pub struct Malformed(String, Vec<u8>);

/// SOCKS4 too, so that it is refused in its own terms.
pub fn begins_with(byte: u8) -> bool {
    byte == VERSION || byte == 4
}

pub async fn serve(connection: &Arc<Connection>) -> Result<(), Broken> {
    let mut socket = connection.socket.clone();
    let (mut destination, password) = match timeout(HEAD_TIMEOUT, negotiate(&mut socket))
        .await
        .map_err(|_| Broken)?
    {
        Ok(asked) => asked,
        Err(Malformed(fault, answer)) => {
            connection.client.refuse(Kind::Connect, Subject::default(), Refusal::bad_request(fault)).await;
            return Ok(socket.write_all(&answer).await?);
        }
    };
    connection.client.log_in(password);
    sandbox::restore_name(connection, &mut destination);
    if let Some(mut server) = sandbox::connect(connection, &destination).await {
        socket.write_all(&Reply::Succeeded.bytes()).await?;
        return Ok(tokio::io::copy_bidirectional(&mut socket, &mut server).await.map(drop)?);
    }
    match connection.open(destination).await {
        Ok(tunnel) => {
            socket.write_all(&Reply::Succeeded.bytes()).await?;
            tunnel.carry(connection).await
        }
        Err(refused) => Ok(socket.write_all(&Reply::to(refused.refusal.reason).bytes()).await?),
    }
}

/// Also returns the password, if one came with the destination.
pub async fn negotiate(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> Result<(Destination, Option<Vec<u8>>), Malformed> {
    if client.read_u8().await? != VERSION {
        return Err(Malformed("SOCKS4 is not served; use socks5h://".into(), vec![0, 91, 0, 0, 0, 0, 0, 0]));
    }
    let offered = read_counted(client).await?;
    // A password first, so that a wrong one is refused and does not fall back to the client's address.
    let Some(method) = [PASSWORD, NO_LOGIN].into_iter().find(|method| offered.contains(method)) else {
        return Err(Malformed("a SOCKS login must be a password, or none".into(), vec![VERSION, NO_METHOD]));
    };
    client.write_all(&[VERSION, method]).await?;
    let mut password = None;
    if method == PASSWORD {
        let (version, user) = (client.read_u8().await?, read_counted(client).await?);
        // Java offers an empty one when it has none. In socks5h://TOKEN@proxy, it is the user.
        let given = Some(read_counted(client).await?).filter(|password| !password.is_empty());
        password = given.or(token::looks_like_one(&user).then_some(user));
        client.write_all(&[version, 0]).await?;
    }

    let [version, command, _, address_type] = read_array(client).await?;
    let host = match address_type {
        1 => Ok(IpAddr::from(read_array::<4>(client).await?).into()),
        3 => parse_name(&read_counted(client).await?),
        4 => Ok(IpAddr::from(read_array::<16>(client).await?).into()),
        _ => return Err(Reply::UnknownAddressType.because("the SOCKS address is of no known type")),
    };
    match (version, command, host, client.read_u16().await?) {
        (VERSION, CONNECT, Ok(host), port @ 1..) => Ok((Destination { host, port }, password)),
        (VERSION, CONNECT, host, _) => Err(Reply::Failed.because(host.err().unwrap_or(InvalidHost::Port))),
        _ => Err(Reply::UnknownCommand.because("of SOCKS5, only CONNECT is served: no BIND, and no UDP")),
    }
}

fn parse_name(bytes: &[u8]) -> Result<Host, InvalidHost> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.is_ascii()).ok_or(InvalidHost::Malformed)?;
    text.parse::<IpAddr>().map(Host::from).or_else(|_| text.parse())
}

async fn read_array<const N: usize>(client: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn read_counted(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

impl Reply {
    fn to(reason: Reason) -> Self {
        match reason {
            Reason::UpstreamFailed(Failure::Connect) => Self::ConnectionRefused,
            Reason::UpstreamFailed(_) => Self::HostUnreachable,
            _ if reason.is_failure() => Self::Failed,
            _ => Self::NotAllowed,
        }
    }

    /// The gateway's own address is none of the agent's business, so it is all zeros.
    fn bytes(self) -> [u8; 10] {
        [VERSION, self as u8, 0, 1, 0, 0, 0, 0, 0, 0]
    }

    fn because(self, fault: impl ToString) -> Malformed {
        Malformed(fault.to_string(), self.bytes().into())
    }
}

impl From<io::Error> for Malformed {
    fn from(_: io::Error) -> Self {
        Reply::Failed.because("the SOCKS request ends early")
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn negotiated(bytes: &[u8]) -> Option<(Destination, Option<Vec<u8>>)> {
        let mut client = tokio::io::join(bytes, tokio::io::sink());
        futures_util::FutureExt::now_or_never(negotiate(&mut client)).unwrap().ok()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn a_name_is_read_as_in_a_url_and_never_from_a_part_of_the_request(
            name in prop_oneof!["[a-zA-Z0-9._%@/ -]{0,20}".prop_map(String::into_bytes), vec(any::<u8>(), 0..20)],
            port in 1..=u16::MAX,
        ) {
            let request = [&[5, 1, 0, 5, 1, 0, 3, name.len() as u8][..], &name, &port.to_be_bytes()].concat();
            let host = String::from_utf8(name).ok().filter(|name| name.is_ascii()).and_then(|name| name.parse().ok());
            prop_assert_eq!(negotiated(&request), host.map(|host| (Destination { host, port }, None)));
            prop_assert!((0..request.len()).all(|size| negotiated(&request[..size]).is_none()));
        }
    }
}
