//! Chooses the way to a permit's destination, and opens it.

use std::net::IpAddr;
use std::os::fd::AsFd;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};
use tokio::net::TcpStream;

use super::{Parent, Upstream, dial};
use crate::gate::{Permit, Way};
use crate::os::Share;
use crate::policy::{Destination, Failure, Reason, Refusal, Scheme};

/// The proxy may take long to give up on each.
const MAX_TRIES: usize = 3;

pub struct Route {
    pub stream: TcpStream,
    pub way: Way,
    /// Set if the stream leads only to the proxy, which is to be asked for whole URLs.
    pub relay: Option<Relay>,
    /// To be kept with the stream.
    pub share: Option<Share>,
}

#[derive(Clone)]
pub struct Relay {
    pub login: Option<HeaderValue>,
}

impl Upstream {
    /// Looks the host up once, and goes to what was checked.
    pub(super) async fn route(&self, permit: &Permit) -> Result<Route, Refusal> {
        let to = permit.ask().destination().ok_or_else(|| Refusal::bad_request("a lookup has no port"))?;
        // Both before and after: a lookup and a dial take descriptors too, and others may be taken meanwhile.
        let share = permit.share_of_descriptors(None)?;
        let parent = self.parent.as_ref().filter(|parent| !parent.is_skipped_for(to, &[]));
        let addresses = match parent {
            Some(parent) if parent.resolves => self.resolver.vet(permit).await?,
            _ => self.resolver.resolve(permit).await?.addresses,
        };
        let route = match parent.filter(|parent| !parent.is_skipped_for(to, &addresses)) {
            Some(parent) if parent.resolves => Box::pin(self.by_name(permit, parent, to, addresses)).await?,
            Some(parent) => Box::pin(self.by_address(permit, parent, to, addresses)).await?,
            None => {
                let (stream, address) = dial::first_to_answer(permit, to, addresses).await?;
                Route { stream, way: Way { address: Some(address), via: None }, relay: None, share: None }
            }
        };
        let share = match share {
            None => permit.share_of_descriptors(Some(route.stream.as_fd()))?,
            taken => taken,
        };
        permit.go(&route.way).map(|()| Route { share, ..route })
    }

    async fn by_address(
        &self,
        permit: &Permit,
        parent: &Parent,
        to: &Destination,
        addresses: Vec<IpAddr>,
    ) -> Result<Route, Refusal> {
        let mut addresses = dial::alternate_families(addresses).into_iter().take(MAX_TRIES).peekable();
        loop {
            let address = addresses.next().expect("there is one, and the last is not tried again");
            let mut route = self.to_parent(permit, parent, Some(address)).await?;
            match parent.tunnel(&mut route.stream, &Destination { host: address.into(), port: to.port }).await
            {
                Err(no)
                    if no.reason == Reason::UpstreamFailed(Failure::Connect)
                        && addresses.peek().is_some() => {}
                result => return result.map(|()| route),
            }
        }
    }

    async fn by_name(
        &self,
        permit: &Permit,
        parent: &Parent,
        to: &Destination,
        addresses: Vec<IpAddr>,
    ) -> Result<Route, Refusal> {
        let mut route = self.to_parent(permit, parent, addresses.first().copied()).await?;
        // Most proxies tunnel only to port 443.
        if permit.ask().request().is_some_and(|asked| asked.scheme == Scheme::Http && !asked.websocket) {
            route.relay = Some(Relay { login: parent.login()? });
        } else {
            parent.tunnel(&mut route.stream, to).await?;
        }
        Ok(route)
    }

    async fn to_parent(
        &self,
        permit: &Permit,
        parent: &Parent,
        address: Option<IpAddr>,
    ) -> Result<Route, Refusal> {
        let fail = |why: &dyn std::fmt::Display| {
            parent.failure(Failure::Parent, format_args!("is of no use: {why}"))
        };
        let own_addresses = self.resolver.find_named(&parent.address.host).await.map_err(|why| fail(&why))?;
        let dialled = dial::first_to_answer(permit, &parent.address, own_addresses).await;
        let (stream, own_address) = dialled.map_err(|why| fail(&why))?;
        if permit.is_gateway((own_address, parent.address.port).into()) {
            return Err(fail(&"it is this gateway"));
        }
        let way = Way { address, via: Some(parent.address.to_string().into()) };
        Ok(Route { stream, way, relay: None, share: None })
    }
}

impl Relay {
    /// Returns whether the body may be shown: a proxy's error page can quote the request, login and all.
    pub fn screen<B>(
        &self,
        parent: &Parent,
        to: &Destination,
        response: &mut Response<B>,
    ) -> Result<bool, Refusal> {
        let status = response.status();
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(parent.declined(status, to));
        }
        let kind = response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        let is_page = kind.is_none_or(|kind| kind.starts_with(b"text/"));
        let is_withheld = self.login.is_some() && is_page && status.as_u16() >= 400;
        for name in [CONTENT_LENGTH, CONTENT_ENCODING].iter().filter(|_| is_withheld) {
            response.headers_mut().remove(name);
        }
        Ok(!is_withheld)
    }
}
