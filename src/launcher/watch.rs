//! Stands between a running sandbox and its gateway, until one thing or another ends the run.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout};

use super::Run;
use super::streams::Streams;
use super::terminal::{self, Raw};
use crate::daemon::StopSignals;
use crate::daemon::attach::{Reply, Request};
use crate::os::{self, Stop};
use crate::run::workspace;
use crate::sandbox::{Breach, Ending, Notice, Order, Report, Sandbox};

/// The sandbox keeps the time itself, which lets its last output through. This is for one that does not.
const TIMEOUT_GRACE: Duration = Duration::from_secs(1);
const START_PATIENCE: Duration = Duration::from_secs(60);
/// How long to wait for a signal that came together with SIGCONT.
const SIGNAL_GRACE: Duration = Duration::from_millis(200);

pub enum End {
    Reported(Ending),
    NotStarted(String),
    Signal(u8),
    Overdue,
    /// A writable folder called for it.
    Workspace(workspace::Stop),
    /// A tool server that stayed when its input was closed.
    Dismissed,
    /// It went without a word, before or after the command had begun.
    Died {
        has_started: bool,
    },
}

impl End {
    fn fault(what: String) -> Self {
        Self::Reported(Ending { code: 0, breach: Some(Breach::Fault(what)) })
    }
}

pub struct Signals {
    stop: StopSignals,
    hangup: Signal,
    had_terminal: bool,
}

impl Signals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            stop: StopSignals::new()?,
            hangup: signal(SignalKind::hangup())?,
            had_terminal: terminal::is_present(),
        })
    }

    /// The next that ends a run. SIGHUP means "reload", unless the terminal really has hung up.
    pub async fn next(&mut self) -> u8 {
        loop {
            tokio::select! {
                number = self.stop.next() => return number,
                _ = self.hangup.recv() => if self.had_terminal && !terminal::is_present() {
                    return libc::SIGHUP as u8;
                }
            }
        }
    }
}

impl Run<'_> {
    /// `raw` is the user's terminal, if the command is drawn on it.
    pub async fn until_end(
        &mut self,
        sandbox: &mut Sandbox,
        streams: &mut Streams,
        mut raw: Option<&mut Raw>,
    ) -> std::io::Result<End> {
        let Self { request, gateway, signals, warnings, workspaces, .. } = self;
        let mut resized = signal(SignalKind::window_change())?;
        let mut told_to_stop = signal(SignalKind::from_raw(libc::SIGTSTP))?;
        let mut deadline = Instant::now() + START_PATIENCE;
        let mut has_started = false;
        let mut has_gateway = true;
        let mut is_stopping = false;
        loop {
            tokio::select! {
                report = sandbox.report() => match report {
                    Some((Report::Network(report), sockets)) => gateway.pass_on(&Request::Network(report), sockets),
                    // From here on the command might be forging them, to stretch its time or reach the terminal.
                    Some((Report::Stream(_) | Report::Started, _)) if has_started => {}
                    Some((Report::Stream(stream), ends)) => ends.into_iter().try_for_each(|end| streams.connect(stream, end, gateway))?,
                    Some((Report::Started, _)) => {
                        deadline = Instant::now() + request.limits.timeout + TIMEOUT_GRACE;
                        has_started = true;
                    }
                    Some((Report::Suspended, _)) => {
                        let was_told = std::mem::take(&mut is_stopping);
                        if let Some(raw) = raw.as_deref_mut() {
                            if let Some(number) = suspend(raw, streams, signals, was_told).await {
                                return Ok(End::Signal(number));
                            }
                            sandbox.order(Order::Resize(terminal::size()));
                        } else if was_told {
                            os::stop_until_continued(Stop::ThisProcess);
                        }
                        sandbox.order(Order::Resume);
                    }
                    // An agent may try for one at its start, though its recipe has turned its own sandbox off.
                    Some((Report::Notice(Notice::NamespaceRefused), _)) if request.launch.is_some() => {}
                    Some((Report::Notice(notice), _)) => {
                        let warning = explain(notice);
                        if !warnings.iter().any(|known| known == warning) {
                            warnings.push(warning.into());
                        }
                    }
                    Some((Report::Failed(why), _)) if has_started => return Ok(End::fault(why)),
                    Some((Report::Failed(why), _)) => return Ok(End::NotStarted(why)),
                    Some((Report::Ended(ending), _)) => return Ok(End::Reported(ending)),
                    None => return Ok(End::Died { has_started }),
                },
                reply = gateway.reply(), if has_gateway => match reply {
                    Some(Reply::Listen(address)) => sandbox.order(Order::Listen(address)),
                    Some(Reply::Dial(id, address)) => sandbox.order(Order::Dial(id, address)),
                    Some(Reply::Dismissed(Some(why))) => return Ok(End::NotStarted(why)),
                    Some(Reply::Dismissed(None)) => return Ok(End::Dismissed),
                    Some(_) => {}
                    None if streams.are_gated() => return Ok(End::fault("its gateway has gone".into())),
                    None => {
                        tracing::warn!("the gateway has gone, so this run has no network");
                        has_gateway = false;
                    }
                },
                stop = workspaces.stop() => return Ok(End::Workspace(stop)),
                _ = resized.recv() => sandbox.order(Order::Resize(terminal::size())),
                _ = told_to_stop.recv(), if has_started => {
                    is_stopping = true;
                    sandbox.order(Order::Suspend);
                }
                number = signals.next() => return Ok(End::Signal(number)),
                () = sleep_until(deadline) => return Ok(match has_started {
                    true => End::Overdue,
                    false => End::NotStarted("the sandbox did not start in 60 seconds".into()),
                }),
            }
        }
    }
}

/// Stops the launcher until it is in the foreground again, or returns the signal that ends the run meanwhile.
/// `was_told` is whether the launcher was sent SIGTSTP. If so, the rest of its job has had that too.
async fn suspend(raw: &mut Raw, streams: &Streams, signals: &mut Signals, was_told: bool) -> Option<u8> {
    let _held = streams.hold_output().await;
    raw.give_back();
    os::stop_until_continued(if was_told { Stop::ThisProcess } else { Stop::WholeJob });
    // `bg` continues it without the terminal, and so does whoever sends it a signal.
    while terminal::is_in_background() {
        if let Ok(number) = timeout(SIGNAL_GRACE, signals.next()).await {
            return Some(number);
        }
        if terminal::is_in_background() {
            os::stop_until_continued(Stop::WholeJob);
        }
    }
    raw.take_back();
    None
}

fn explain(notice: Notice) -> &'static str {
    match notice {
        Notice::NamespaceRefused => {
            "a program was refused a user namespace, which a sandbox of its own needs; turn that sandbox off \
             (Chromium has --no-sandbox), or start a coding agent with `egressd launch`, which does so"
        }
        Notice::KilledForMemory => "a process ran out of memory and was killed; --memory gives the run more",
    }
}
