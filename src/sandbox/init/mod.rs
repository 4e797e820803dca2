//! A sandbox's first process, under every runtime. It opens the gateway's sockets, starts the command and
//! watches it. When it exits the kernel kills all the rest, and it exits when the launcher is gone.
//!
//! The command has the same user, but cannot trace this process or read its memory.

pub(super) mod bypass;
mod command;
mod guard;
mod home;
mod keys;
mod memory;
mod seccomp;
mod suspend;
mod usage;
mod watchdog;

use std::fs::File;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};

use super::addresses::{PROXY, RESOLVER};
use super::protocol::{Ending, Job, Network, Notice, Order, Report};
use super::relay;
use crate::os::{self, Channel};
use bypass::Lookout;
use watchdog::Watchdog;

/// The argument that makes it reach the launcher over standard input and output.
pub(super) const BY_RELAY: &str = "-";
/// On loopback, only a server whose queue is full makes a connection wait.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// `link` leads to the launcher: a descriptor's number, a socket's path, or `BY_RELAY`.
pub fn init(link: &str) -> io::Result<()> {
    // Anywhere else, its sweeping kills would reach the user's own processes.
    if !process::getpid().is_init() {
        return Err(io::Error::other("this must be a sandbox's first process"));
    }
    // The next line takes away the right to open it.
    let oom_score = File::options().read(true).write(true).open("/proc/self/oom_score_adj").ok();
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let channel = match link.parse() {
        Ok(descriptor) => Channel::new(os::adopt_inherited(descriptor)?.into()),
        Err(_) if link == BY_RELAY => relay::from_inside()?,
        Err(_) => Channel::new(os::connect_unix(link.as_ref())?),
    };
    os::close_inherited_on_exec()?;
    let Ok((Order::Start(job), _)) = channel.receive() else { return Ok(()) };

    let report =
        run(&job, &channel, oom_score).map_or_else(|fault| Report::Failed(fault.to_string()), Report::Ended);
    channel.send(&report)?;
    // A relay may still have output to deliver. The launcher hangs up when it has it all.
    if link != BY_RELAY {
        os::exit_at_once(0);
    }
    loop {
        thread::park();
    }
}

fn run(job: &Job, channel: &Channel, oom_score: Option<File>) -> io::Result<Ending> {
    let lookout = Arc::new(Lookout::new(channel.clone(), job));
    if job.remote_gateway.is_none() {
        open_doors(channel)
            .map_err(|error| io::Error::other(format!("cannot listen in the sandbox: {error}")))?;
    }
    home::furnish(job).map_err(io::Error::other)?;
    let (command, terminal) = command::prepare(job, channel)?;
    let watchdog = Arc::new(Watchdog::new(job)?);

    // Every thread is made before the command can use up the allowance of them.
    let (orders, doors) = (channel.clone(), lookout.clone());
    thread::Builder::new().spawn(move || obey(&orders, &doors, terminal))?;
    let (watching, counting) = (watchdog.clone(), lookout.clone());
    let (is_starting, started) = std::sync::mpsc::channel::<()>();
    thread::Builder::new().spawn(move || {
        // Until its exec the command is a copy of this process, whose memory is not the command's.
        let _ = started.recv();
        loop {
            watching.watch();
            counting.read_counters();
        }
    })?;
    let score =
        if job.limits.keep_session { memory::COMMAND_OOM_SCORE } else { memory::FIRST_VICTIM_OOM_SCORE };
    let running = with_oom_score(oom_score, score, || command::start(command, job, &lookout, channel))?;
    watchdog.spare(running.first);
    drop(is_starting);
    channel.send(&Report::Started)?;

    let code = running.wait(channel)?;
    let breach = watchdog.last_look(code);
    if breach.is_none() && watchdog.has_killed_for_memory() {
        channel.send(&Report::Notice(Notice::KilledForMemory))?;
    }
    signal_all(Signal::KILL);
    while !matches!(process::wait(WaitOptions::empty()), Err(rustix::io::Errno::CHILD)) {}
    lookout.read_counters();
    Ok(Ending { code, breach })
}

/// What is started meanwhile inherits the score, so the kernel kills it for memory before this process or the user's.
fn with_oom_score<T>(oom_score: Option<File>, wanted: &str, start: impl FnOnce() -> T) -> T {
    let Some(mut score) = oom_score else { return start() };
    let own = io::read_to_string(&score).unwrap_or_default();
    let _ = score.write_all(wanted.as_bytes());
    let started = start();
    let _ = score.write_all(own.as_bytes());
    started
}

fn open_doors(channel: &Channel) -> io::Result<()> {
    channel.send_with(&Report::Network(Network::Listener(PROXY)), vec![os::listen(PROXY)?.into()])?;
    let resolver = vec![UdpSocket::bind(RESOLVER)?.into(), os::listen(RESOLVER)?.into()];
    channel.send_with(&Report::Network(Network::Resolver), resolver)
}

fn obey(channel: &Channel, lookout: &Lookout, terminal: Option<File>) -> ! {
    while let Ok((order, _)) = channel.receive() {
        match order {
            Order::Listen(address) => {
                let _ =
                    channel.send_with(&Report::Network(Network::Listener(address)), listen(address, lookout));
            }
            Order::Dial(id, address) => {
                drop(channel.send_with(&Report::Network(Network::Dialled(id)), dial(address)))
            }
            Order::Suspend => suspend::stop_all(channel),
            Order::Resume => suspend::resume(),
            Order::Resize(size) => drop(terminal.as_ref().map(|terminal| command::resize(terminal, size))),
            Order::Start(_) => {}
        }
    }
    os::exit_at_once(0)
}

/// It fails if a server of the command's own has that port on every address.
fn listen(address: SocketAddr, lookout: &Lookout) -> Vec<OwnedFd> {
    let listener =
        os::listen(lookout.listening_address(address)).inspect(|_| lookout.expect_connections_to(address));
    listener.map(OwnedFd::from).into_iter().collect()
}

#[expect(clippy::disallowed_methods, reason = "it connects to a server within the sandbox")]
fn dial(address: SocketAddr) -> Vec<OwnedFd> {
    TcpStream::connect_timeout(&address, DIAL_TIMEOUT).map(OwnedFd::from).into_iter().collect()
}

/// Every process in the sandbox but this one.
fn signal_all(signal: Signal) {
    // The group of process 1 is how `kill(-1)` is spelled.
    let _ = process::kill_process_group(Pid::INIT, signal);
}
