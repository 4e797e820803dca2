//! The way to the endpoints that the operator named. They need no permit, since no agent can steer them.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::ClientConfig;
use tokio::net::TcpStream;

use super::{Upstream, dial};
use crate::policy::Destination;
use crate::service::Outside;

#[async_trait::async_trait]
impl Outside for Upstream {
    async fn dial(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let to = Destination { host: host.parse().map_err(io::Error::other)?, port };
        let is_here =
            to.host.name() == Some("localhost") || to.host.address().is_some_and(|ip| ip.is_loopback());
        let known: Vec<_> = to.host.address().into_iter().collect();
        let parent = self.parent.as_ref().filter(|parent| !is_here && !parent.is_skipped_for(&to, &known));

        let first = parent.map_or(&to, |parent| &parent.address);
        let addresses = self.resolver.find_named(&first.host).await?;
        let (mut stream, _) = dial::race(addresses, first.port, None).await?;
        if let Some(parent) = parent {
            parent.tunnel(&mut stream, &to).await.map_err(io::Error::other)?;
        }
        Ok(stream)
    }

    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        Ok(self.resolver.find_named(&host.parse().map_err(io::Error::other)?).await?.into_iter().collect())
    }

    fn tls(&self) -> Arc<ClientConfig> {
        self.connector.http1_config()
    }
}
