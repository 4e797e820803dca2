//! Messages between the launcher and a sandbox: a length, JSON, and any sockets that go with it.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_MESSAGE: u32 = 16 << 20;
/// For as many descriptors as the kernel passes at once.
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(253));

pub fn send(mut channel: &UnixStream, message: &impl Serialize, sockets: &[BorrowedFd]) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !sockets.is_empty() && !control.push(SendAncillaryMessage::ScmRights(sockets)) {
        return Err(io::Error::other("too many sockets for one message"));
    }
    let length = (json.len() as u32).to_be_bytes();
    sendmsg(channel, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL)?;
    channel.write_all(&json)
}

pub fn receive<T: DeserializeOwned>(mut channel: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); CONTROL_SPACE]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(channel, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    channel.read_exact(&mut length[received.bytes..])?;
    let sockets = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(sockets) => Some(sockets),
        _ => None,
    });
    let sockets = sockets.flatten().collect();

    let mut json = Vec::new();
    channel.take(u32::from_be_bytes(length).min(MAX_MESSAGE).into()).read_to_end(&mut json)?;
    Ok((serde_json::from_slice(&json)?, sockets))
}
