//! Moves a tunnel's bulk through a pipe, so that it is counted but never copied.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::relay::{Ends, Stop};
use crate::gate::{Direction, Permit};

const PIPE_SIZE: usize = 512 << 10;
/// Together they are half of what Linux lets a user have in pipes. Other tunnels copy meanwhile.
static PIPES: Semaphore = Semaphore::const_new(64);
const IDLE: Duration = Duration::from_secs(1);

/// Returns when the sender pauses or ends, or at once if it is no use. Plain reads take over from there.
pub async fn while_busy(
    permit: &Permit,
    direction: Direction,
    Ends { client, origin }: Ends<'_>,
) -> Result<(), Stop> {
    let (from, to) = if direction == Direction::Out { (client, origin) } else { (origin, client) };
    // A sender can lend the kernel its own pages, and write to them after they have been let through.
    let must_copy =
        !from.is_bare() || !to.is_bare() || (direction == Direction::Out && permit.has_sensitive_inputs());
    let Some(_place) = PIPES.try_acquire().ok().filter(|_| !must_copy) else { return Ok(()) };
    let Ok((reader, writer)) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK) else { return Ok(()) };
    let _ = fcntl_setpipe_size(&writer, PIPE_SIZE);
    loop {
        let filling =
            poll_fn(|cx| from.with_tcp(|tcp| poll_io(tcp, cx, Interest::READABLE, || fill(tcp, &writer))));
        let mut size = match timeout(IDLE, filling).await {
            Ok(Ok(0)) | Err(_) => return Ok(()),
            Ok(filled) => filled.map_err(|_| Stop::Broken)?,
        };
        permit.spend_unseen(direction, size as u64).map_err(|refusal| Stop::refused(permit, refusal))?;
        while size > 0 {
            let draining = poll_fn(|cx| {
                to.with_tcp(|tcp| poll_io(tcp, cx, Interest::WRITABLE, || Ok(shift(&reader, tcp)?)))
            });
            size -= draining.await.map_err(Stop::Unwritable)?;
        }
    }
}

/// Zero if a plain read has to go on: at the end, and at urgent data, which `splice` cannot get past.
fn fill(from: &TcpStream, pipe: &OwnedFd) -> io::Result<usize> {
    match shift(from, pipe) {
        Err(Errno::AGAIN) => Ok(recv(from, &mut [0], RecvFlags::PEEK).map(|_| 0)?),
        // A kernel may have no `splice` for sockets, as in some sandboxes.
        Err(Errno::INVAL | Errno::NOSYS) => Ok(0),
        moved => Ok(moved?),
    }
}

fn shift(from: &impl AsFd, to: &impl AsFd) -> rustix::io::Result<usize> {
    splice(from, None, to, None, PIPE_SIZE, SpliceFlags::NONBLOCK)
}

fn poll_io(
    tcp: &TcpStream,
    cx: &mut Context,
    interest: Interest,
    act: impl Fn() -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    // So that one busy tunnel lets the others have their turn.
    let turn = ready!(tokio::task::coop::poll_proceed(cx));
    loop {
        ready!(if interest.is_readable() { tcp.poll_read_ready(cx) } else { tcp.poll_write_ready(cx) })?;
        match tcp.try_io(interest, &act) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            done => {
                turn.made_progress();
                return Poll::Ready(done);
            }
        }
    }
}
