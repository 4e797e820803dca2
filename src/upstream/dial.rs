//! Dials checked addresses, a new one every quarter second until one answers (RFC 8305).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::select_all;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::gate::Permit;
use crate::os;
use crate::policy::{Destination, Failure, Refusal};

const HEAD_START: Duration = Duration::from_millis(250);
/// At once.
const MAX_ATTEMPTS: usize = 4;
const DEADLINE: Duration = Duration::from_secs(10);

pub async fn first_to_answer(
    permit: &Permit,
    destination: &Destination,
    addresses: Vec<IpAddr>,
) -> Result<(TcpStream, IpAddr), Refusal> {
    match timeout(DEADLINE, race(alternate_families(addresses), destination.port, Some(permit))).await {
        Ok(Ok(connected)) => Ok(connected),
        Ok(Err(error)) => {
            Err(Refusal::upstream(Failure::Connect, format!("cannot connect to {destination}: {error}")))
        }
        Err(_) => Err(Refusal::upstream(
            Failure::ConnectTimeout,
            format!("{destination} did not answer in 10 seconds"),
        )),
    }
}

/// With enough under way, or descriptors short, a new attempt takes the place of the second oldest.
/// The oldest may only have lost a packet.
pub async fn race(
    addresses: Vec<IpAddr>,
    port: u16,
    permit: Option<&Permit>,
) -> io::Result<(TcpStream, IpAddr)> {
    let (mut waiting, mut attempts, mut shares) = (addresses.into_iter(), Vec::new(), Vec::new());
    let (mut last_error, mut most) = (io::ErrorKind::AddrNotAvailable.into(), MAX_ATTEMPTS);
    loop {
        if let Some(address) = waiting.next() {
            match permit
                .filter(|_| (1..most).contains(&attempts.len()))
                .map(|it| it.share_of_descriptors(None))
            {
                Some(Ok(share)) => shares.extend(share),
                Some(Err(_)) => most = attempts.len(),
                None => {}
            }
            if attempts.len() >= most {
                drop(attempts.remove(usize::from(most > 1)));
            }
            attempts.push(Box::pin(attempt(address, port)));
        } else if attempts.is_empty() {
            return Err(last_error);
        }
        let first = timeout(HEAD_START, select_all(&mut attempts)).await.map(|(end, index, _)| (end, index));
        match first {
            Ok((Ok(connected), _)) => return Ok(connected),
            Ok((Err(error), index)) => {
                drop(attempts.remove(index));
                last_error = error;
            }
            Err(_) => {}
        }
    }
}

#[expect(clippy::disallowed_methods, reason = "the one place that dials, for a permit or for the operator")]
async fn attempt(address: IpAddr, port: u16) -> io::Result<(TcpStream, IpAddr)> {
    let stream = TcpStream::connect(SocketAddr::new(address, port)).await?;
    os::tune_tcp(&stream)?;
    Ok((stream, address))
}

/// IPv4 goes first: it is the less often broken.
pub fn alternate_families(addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.into_iter().partition(IpAddr::is_ipv4);
    (0..v4.len().max(v6.len())).flat_map(|index| [v4.get(index), v6.get(index)]).flatten().copied().collect()
}
