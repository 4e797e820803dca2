//! One client's connection, from when it is accepted until it ends or is cut.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::handler::Handler;
use super::quiet::Connected;
use super::socket::Socket;
use super::tunnel::Tunnel;
use super::{Broken, Door, HEAD_TIMEOUT, Proxy, http1, socks};
use crate::audit::{Kind, Subject};
use crate::gate::{Client, Refused};
use crate::policy::{Ask, Destination, Reason, Refusal};
use crate::tls;

pub struct Connection {
    pub proxy: Arc<Proxy>,
    pub client: Client,
    pub socket: Socket,
    pub draining: CancellationToken,
}

impl Connection {
    pub async fn attend(proxy: Arc<Proxy>, stream: TcpStream, door: Door, mut client: Client) {
        let draining = proxy.draining.child_token();
        let socket = match (client.arrive(stream.as_fd()), &door) {
            (Ok(()), Door::Tls(listener)) => {
                let handshake = draining.run_until_cancelled(shake_hands(listener, stream, &mut client));
                Box::pin(handshake).await.flatten()
            }
            (Ok(()), _) => Some(Socket::plain(stream)),
            (Err(refusal), _) => {
                drop(stream);
                Box::pin(client.refuse(Kind::Connect, Subject::default(), refusal)).await;
                None
            }
        };
        if let Some(socket) = socket {
            Arc::new(Self { proxy, client, socket, draining }).supervise(door).await;
        }
    }

    async fn supervise(self: Arc<Self>, door: Door) {
        let revoked = self.client.revoked();
        let ending = tokio::select! {
            biased;
            () = revoked => Err(Broken),
            ending = self.serve(door) => ending,
            () = self.socket.died() => Err(Broken),
        };
        if ending.is_ok() {
            self.socket.close().await;
        }
    }

    async fn serve(self: &Arc<Self>, door: Door) -> Result<(), Broken> {
        if let Door::Direct(destination) = door {
            // As if it had begun with a CONNECT, though a refusal can only be told with a reset.
            return Box::pin(async { self.open(destination).await.map_err(|_| Broken)?.carry(self).await })
                .await;
        }
        let first = self.draining.run_until_cancelled(timeout(HEAD_TIMEOUT, self.socket.peek())).await;
        let Some(Ok(first)) = first else { return Ok(()) };
        if first?.first().copied().is_some_and(socks::begins_with) {
            return Box::pin(socks::serve(self)).await;
        }
        // Boxed, so that a tunnel does not keep the memory that its CONNECT needed.
        let handler = Handler::new(self, None);
        match Box::pin(http1::serve(handler, self.socket.clone())).await? {
            Some((tunnel, early)) => {
                self.socket.unread(&early);
                // Even empty, it keeps the whole of hyper's buffer.
                drop(early);
                tunnel.carry(self).await
            }
            None => Ok(()),
        }
    }

    /// Whether nobody is likely to be there for an answer that takes long.
    pub fn is_ending(&self) -> bool {
        self.draining.is_cancelled() || self.socket.has_hung_up()
    }

    pub async fn open(&self, destination: Destination) -> Result<Connected, Refused> {
        let permit = match self.client.admit(Ask::Connect(destination.clone())).await {
            Ok(permit) => permit,
            Err(refused) => return Connected::despite(refused, destination),
        };
        let tunnel = Tunnel::open(&self.proxy.upstream, &permit, &destination).await;
        tunnel.map(Connected::Allowed).map_err(|refusal| permit.refuse(refusal))
    }
}

async fn shake_hands(listener: &tls::Listener, stream: TcpStream, client: &mut Client) -> Option<Socket> {
    match timeout(HEAD_TIMEOUT, listener.accept(stream)).await.ok()? {
        Ok((stream, peer)) => {
            peer.into_iter().for_each(|peer| client.show_certificate(peer));
            Some(Socket::tls(stream))
        }
        // As a health check does.
        Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
        Err(error) => {
            let refusal = Refusal::new(Reason::AuthRequired, format!("TLS with the proxy failed: {error}"));
            client.refuse(Kind::Connect, Subject::default(), refusal).await;
            None
        }
    }
}
