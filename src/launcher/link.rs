//! The launcher's line to its gateway: a running `serve`, or one in this process.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Failure, Tools};
use crate::audit::{Actor, RunEnd};
use crate::config::Settings;
use crate::daemon::attach::{self, Embedded, FileChange, Join, Place, Reply, Request, Tally};
use crate::daemon::{Addresses, Loaded};
use crate::os::{self, Channel, Parcel};

const PATIENCE: Duration = Duration::from_secs(30);
const CHANGES_PER_MESSAGE: usize = 1000;

pub struct Link {
    pub place: Place,
    /// Why the tool gate gave up, if it said so only after the server had ended.
    pub tool_failure: Option<String>,
    actor: Actor,
    channel: Channel,
    replies: mpsc::Receiver<Parcel<Reply>>,
    embedded: Option<Embedded>,
}

impl Link {
    pub async fn open(request: &super::Request) -> Result<Self, Failure> {
        let mut flags = request.flags.clone();
        let actor = request.actor.clone();
        let offers = request.key_offers();
        if let Some(Tools::Hosted) = request.tools {
            return Self::join(
                std::io::stdin().as_fd().try_clone_to_owned()?.into(),
                Join { actor, flags, offers },
            )
            .await;
        }
        let socket = request.gateway.as_deref();
        let settings = Settings::load(&flags)?;
        let stream = match socket {
            Some(socket) => Some(os::connect_unix(socket).map_err(|error| {
                format!(
                    "no gateway answers at {}: {error}; `egressd serve` prints its socket",
                    socket.display()
                )
            })?),
            None => os::connect_unix(&attach::socket_path(&settings.state_dir)).ok(),
        };
        let Some(stream) = stream else {
            let (channel, place, thread) = attach::embed(Loaded::new(flags)?, actor.clone(), offers)?;
            return Ok(Self {
                place,
                actor,
                replies: channel.inbox()?,
                channel,
                embedded: Some(thread),
                tool_failure: None,
            });
        };

        let theirs = || Addresses::of_running(&settings.state_dir)?.config;
        if !settings.sinks.is_empty() && theirs() != settings.file.as_deref().map(os::absolute) {
            tracing::warn!("this run joins a `serve`, whose sinks and alerts take the place of its config's");
        }
        if flags.has_rules() {
            flags.place.config = settings.file.or_else(|| theirs().filter(|_| flags.adds_to_gateway));
            // So that what is wrong with them is said here, and that it is this user's package managers that are asked.
            flags = Loaded::new(flags)?.flags;
        }
        let mut link = Self::join(stream, Join { actor, flags: flags.with_absolute_paths(), offers }).await?;
        link.place.secrets.extend(socket.into_iter().chain([&*settings.state_dir]).map(os::absolute));
        Ok(link)
    }

    async fn join(stream: UnixStream, join: Join) -> Result<Self, Failure> {
        let channel = Channel::new(stream).with_patience(PATIENCE)?;
        // A gateway that refuses hangs up early, and its answer says why.
        let _ = channel.send(&attach::VERSION).and_then(|()| channel.send(&join));
        let mut replies = channel.inbox()?;
        let (Reply::Welcome(place), _) = answer(&mut replies).await? else {
            return Err("the gateway's answer made no sense".into());
        };
        Ok(Self { place, actor: join.actor, channel, replies, embedded: None, tool_failure: None })
    }

    /// The roots that the command is to trust, and for how many days records are kept.
    pub async fn ready(&mut self) -> Result<(File, u64), Failure> {
        match answer(&mut self.replies).await? {
            (Reply::Ready { keep_days }, mut files) if files.len() == 1 => {
                Ok((files.remove(0).into(), keep_days))
            }
            _ => Err("the gateway's answer made no sense".into()),
        }
    }

    /// If the gateway has died, the sockets close here and the sandbox has no network.
    pub fn pass_on(&self, request: &Request, descriptors: Vec<OwnedFd>) {
        let _ = self.channel.send_with(request, descriptors);
    }

    /// For what the run must not begin without.
    pub fn insist(&self, request: &Request, descriptors: Vec<OwnedFd>) -> Result<(), Failure> {
        Ok(self.channel.send_with(request, descriptors)?)
    }

    /// None once the gateway has died.
    pub async fn reply(&mut self) -> Option<Reply> {
        self.replies.recv().await.map(|(reply, _)| reply)
    }

    pub async fn settle(&mut self) -> Option<Tally> {
        self.channel.send(&Request::Settle).ok()?;
        loop {
            match answer(&mut self.replies).await.ok()?.0 {
                Reply::Settled(tally) => return Some(tally),
                Reply::Dismissed(Some(why)) => self.tool_failure = Some(why),
                _ => {}
            }
        }
    }

    pub async fn end(
        mut self,
        files: &[FileChange],
        end: RunEnd,
        detail: Option<String>,
    ) -> Result<(), Failure> {
        let request = Request::End(end.clone(), detail.clone());
        let sent = files
            .chunks(CHANGES_PER_MESSAGE)
            .try_for_each(|files| self.channel.send(&Request::Files(files.into())));
        let sent = sent.and_then(|()| self.channel.send(&request));
        let logged =
            if sent.is_ok() { answer(&mut self.replies).await.map(drop) } else { Err("it has gone".into()) };
        self.channel.hang_up();
        match self.embedded {
            Some(thread) => Ok(thread.join().map_err(|_| "the gateway panicked")??),
            None if logged.is_ok() => Ok(()),
            None => Ok(attach::end_alone(&self.place, &self.actor, files, &end, detail.as_deref())?),
        }
    }
}

async fn answer(replies: &mut mpsc::Receiver<Parcel<Reply>>) -> Result<Parcel<Reply>, Failure> {
    match timeout(PATIENCE, replies.recv()).await {
        Ok(Some((Reply::Refused(why), _))) => Err(why.into()),
        Ok(Some(parcel)) => Ok(parcel),
        Ok(None) => Err("the gateway hung up".into()),
        Err(_) => Err("the gateway did not answer in 30 seconds".into()),
    }
}
