//! Messages between egressd's own processes: a length, JSON, and any descriptors that go with it.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

const MAX_MESSAGE: u32 = 16 << 20;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(4));
const INBOX_SIZE: usize = 64;

/// A message, and the descriptors that came with it.
pub type Parcel<T> = (T, Vec<OwnedFd>);

/// Any thread may send; one at a time may receive.
#[derive(Clone)]
pub struct Channel(Arc<(UnixStream, Mutex<()>)>);

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self(Arc::new((stream, Mutex::new(()))))
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self::new(one), Self::new(other)))
    }

    /// A send fails, and the channel with it, if the other end reads nothing for this long.
    pub fn with_patience(self, patience: Duration) -> io::Result<Self> {
        self.0.0.set_write_timeout(Some(patience)).map(|()| self)
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, Vec::new())
    }

    /// The descriptors are closed here, so that they live only as long as the receiver keeps them.
    pub fn send_with(&self, message: &impl Serialize, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        let borrowed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !borrowed.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&borrowed)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let framed = [&(json.len() as u32).to_be_bytes()[..], &json].concat();
        let (mut stream, _turn) = (&self.0.0, self.0.1.lock());
        let begin = || sendmsg(stream, &[IoSlice::new(&framed)], &mut control, SendFlags::NOSIGNAL);
        let sent = rustix::io::retry_on_intr(begin).map_err(io::Error::from);
        sent.and_then(|size| stream.write_all(&framed[size..])).inspect_err(|error| {
            if error.kind() == io::ErrorKind::WouldBlock {
                self.hang_up();
            }
        })
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Parcel<T>> {
        let mut stream = &self.0.0;
        let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); CONTROL_SPACE]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            recvmsg(stream, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        stream.read_exact(&mut length[received.bytes..])?;
        let descriptors = control.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        });
        let descriptors = descriptors.flatten().collect();

        let mut json = Vec::new();
        stream.take(u32::from_be_bytes(length).min(MAX_MESSAGE).into()).read_to_end(&mut json)?;
        Ok((serde_json::from_slice(&json)?, descriptors))
    }

    /// Receives on a thread of its own, until either end hangs up.
    pub fn inbox<T: DeserializeOwned + Send + 'static>(&self) -> io::Result<mpsc::Receiver<Parcel<T>>> {
        let (channel, (sender, inbox)) = (self.clone(), mpsc::channel(INBOX_SIZE));
        std::thread::Builder::new().spawn(move || {
            while channel.receive().is_ok_and(|parcel| sender.blocking_send(parcel).is_ok()) {}
        })?;
        Ok(inbox)
    }

    pub fn hang_up(&self) {
        let _ = self.0.0.shutdown(Shutdown::Both);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_has_16_mib_at_most() {
        let is_received = [16 << 20, (16 << 20) + 1].map(|size| {
            let (near, far) = Channel::pair().unwrap();
            // Its quotes count too.
            std::thread::spawn(move || far.send(&"x".repeat(size - 2)));
            near.receive::<String>().is_ok()
        });
        assert_eq!(is_received, [true, false]);
    }
}
