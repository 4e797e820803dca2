//! Links the launcher with a container's `init`, and keeps what the container prints on standard error.

use std::io;
use std::path::Path;

use bollard::container::{AttachContainerResults, LogOutput};
use futures_util::StreamExt;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::os::{self, Channel};
use crate::sandbox::relay;
use crate::sandbox::runtime::{Link, MAX_LAST_WORDS};

const BUFFER: usize = 256 << 10;

/// Finishes, with the last words, when the container has exited.
pub type Exit = JoinHandle<String>;

pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    let listener = os::listen_unix(socket)?;
    // The run's folder is what keeps others out.
    os::set_mode(socket, 0o666)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

/// The link is dead from the start if the container exits first.
pub async fn direct(attached: AttachContainerResults, listener: UnixListener) -> io::Result<(Link, Exit)> {
    let (alive, exited) = oneshot::channel::<()>();
    let exit = tokio::spawn(async move {
        let AttachContainerResults { output, input } = attached;
        (read(output, None).await, drop((input, alive))).0
    });
    let channel = tokio::select! {
        biased;
        accepted = listener.accept() => {
            let stream = accepted?.0.into_std()?;
            stream.set_nonblocking(false)?;
            Channel::new(stream)
        }
        _ = exited => Channel::pair()?.0,
    };
    Ok((Link::direct(channel)?, exit))
}

pub fn relayed(AttachContainerResults { output, input }: AttachContainerResults) -> (Link, Exit) {
    let (to_relay, from_container) = tokio::io::duplex(BUFFER);
    let ((orders, given), (reporter, reports)) = (mpsc::unbounded_channel(), mpsc::channel(1));
    tokio::spawn(relay::from_outside(tokio::io::join(from_container, input), given, reporter));
    (Link { orders, reports }, tokio::spawn(read(output, Some(to_relay))))
}

async fn read<E>(
    mut output: impl futures_util::Stream<Item = Result<LogOutput, E>> + Unpin,
    mut relay: Option<DuplexStream>,
) -> String {
    let mut words = Vec::new();
    while let Some(chunk) = output.next().await.and_then(Result::ok) {
        match (chunk, &mut relay) {
            (LogOutput::StdOut { message }, Some(relay)) => drop(relay.write_all(&message).await),
            (chunk, _) => words.extend(chunk.into_bytes().into_iter().take(MAX_LAST_WORDS - words.len())),
        }
    }
    String::from_utf8_lossy(&words).trim().into()
}
