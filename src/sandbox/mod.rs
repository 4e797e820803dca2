//! Runs a command where the gateway's listening sockets are the only thing to talk to.
//!
//! The sockets are made inside a network namespace that has no route out, and served from outside it. There
//! is no firewall rule to get wrong, and if the gateway dies the command has no network at all.

mod addresses;
mod bubblewrap;
mod cgroup;
mod engine;
mod environment;
mod etc;
mod folder;
mod git;
mod init;
mod janitor;
mod plan;
mod protocol;
mod relay;
mod runtime;
mod shares;
mod sweep;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::num::NonZero;
use std::path::PathBuf;

pub use addresses::{MADE_UP, NO_PROXY, PROXY, from_loopback, own_addresses};
pub use engine::BlankImage;
pub use folder::Folder;
pub use git::{GitSetting, config_text as git_config_text, remove_credentials as remove_git_credentials};
pub use plan::{
    BORROWED_GIT, Held, INPUTS, Limits, Plan, PrivateCopy, Runtime, SCRATCH, Share, Symlink, WORKSPACE,
    is_reserved, is_system_path,
};
pub use protocol::{Breach, Bypass, Ending, Network, Notice, Order, Protocol, Report, Stream, WindowSize};
pub use runtime::Remains;

use crate::os::{FileError, Parcel};
use protocol::Job;
use runtime::{Launched, Link};

#[cfg(any(test, fuzzing))]
pub mod parsers {
    pub use super::init::bypass::parse_address;
    pub use super::relay::from_outside;
}

/// Where a sandbox has egressd's own files.
const OWN_FILES: &str = "/run/egressd";

pub struct Sandbox(Launched);

/// The helper processes of a run, all of which are this program.
#[derive(Clone, Copy)]
pub enum Role {
    Enter,
    Init,
    Janitor,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "bubblewrap is not installed; install it with `sudo apt install bubblewrap`, `sudo dnf install bubblewrap` \
         or `sudo pacman -S bubblewrap`"
    )]
    NoBubblewrap,
    /// The user can put it right.
    #[error("{0}")]
    Plan(String),
    #[error("{0}")]
    Engine(String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the system refused a process, thread or socket: {0}")]
    Resources(#[from] io::Error),
}

impl Sandbox {
    /// Makes the sandbox, in which nothing runs until `begin`.
    pub async fn launch(plan: &Plan, folder: &mut Folder) -> Result<Self, Error> {
        match (&plan.runtime, &plan.image) {
            (Runtime::Bubblewrap, _) => bubblewrap::launch(plan, folder),
            (_, Some(image)) => engine::launch(plan, image, folder).await,
            (runtime, None) => Err(Error::Plan(format!("the runtime {} needs an --image", runtime.name()))),
        }
        .map(Self)
    }

    pub fn held(&self) -> Held {
        self.0.held
    }

    pub fn opens_host_files(&self) -> bool {
        self.0.opens_host_files
    }

    pub fn image_digest(&self) -> Option<&str> {
        self.0.image.as_ref().map(|image| &*image.digest)
    }

    /// The plan's, or else the image's.
    pub fn command(&self, plan: &Plan) -> Vec<OsString> {
        match self.0.image.as_ref().filter(|_| plan.command.is_empty()) {
            Some(image) => image.command.iter().map(OsString::from).collect(),
            None => plan.command.clone(),
        }
    }

    pub fn start_in(&self, plan: &Plan) -> PathBuf {
        let image = self.0.image.as_ref().filter(|_| plan.command.is_empty());
        plan.start_in
            .clone()
            .or(image.and_then(|image| image.start_in.clone()))
            .unwrap_or(plan::SCRATCH.into())
    }

    /// `bundle` has the roots that the command is to trust, in PEM.
    pub async fn begin(&mut self, plan: &Plan, folder: &Folder, bundle: File) -> Result<(), Error> {
        let remote_ca = self.0.remote_gateway.as_ref().map_or("", |(_, ca)| ca);
        let files = etc::fill_client_files(folder, remote_ca, bundle, &plan.git_identity)?;
        self.0.instance.deliver(folder, &files).await?;

        let Launched { held, has_own_user, guards, image, remote_gateway, .. } = &self.0;
        let remote_gateway = remote_gateway.as_ref().map(|(address, _)| *address);
        let start_in = self.start_in(plan);
        let cores = std::thread::available_parallelism().map_or(usize::MAX, NonZero::get);
        let watch_cpus = !held.cpus && plan.limits.cpus < cores as f64;
        if watch_cpus && plan.terminal.is_some() {
            let fault = "--cpus needs a cgroup in an interactive run, since a shell takes the watchdog's pauses for Ctrl-Z";
            return Err(Error::Plan(fault.into()));
        }
        self.order(Order::Start(Box::new(Job {
            command: self.command(plan),
            variables: environment::inside(plan, image.as_ref(), remote_gateway.unwrap_or(PROXY), &start_in),
            home_files: plan.home_files.clone(),
            has_git_identity: !plan.git_identity.is_empty(),
            terminal: plan.terminal,
            limits: plan.limits,
            watch_memory: !held.memory,
            watch_cpus,
            merge_streams: plan.merge_streams,
            has_own_user: *has_own_user,
            has_made_up_route: plan.runtime == Runtime::Bubblewrap,
            must_trace: plan.runtime.is_gvisor(),
            writable: plan
                .shares
                .iter()
                .filter(|share| share.writable)
                .map(|share| share.target.clone())
                .chain(plan.home.iter().map(|_| SCRATCH.into()))
                .collect(),
            guards: guards.clone(),
            start_in,
            remote_gateway,
        })));
        Ok(())
    }

    pub fn order(&self, order: Order) {
        let _ = self.0.link.orders.send(order);
    }

    /// None once the sandbox has died.
    pub async fn report(&mut self) -> Option<Parcel<Report>> {
        self.0.link.reports.recv().await
    }

    /// Kills whatever is still running. `has_reported` is whether `Report::Ended` came.
    pub async fn end(self, folder: &mut Folder, has_reported: bool) -> Result<Remains, Error> {
        let Launched { instance, link: Link { orders, reports }, .. } = self.0;
        drop((orders, reports));
        instance.end(folder, has_reported).await
    }
}

impl Role {
    /// None unless the process was started with a role's words and one argument.
    pub fn play_if_asked() -> Option<io::Result<()>> {
        let [command, name, argument] = std::env::args_os().skip(1).collect::<Vec<_>>().try_into().ok()?;
        let role = [Self::Enter, Self::Init, Self::Janitor]
            .into_iter()
            .find(|role| [&command, &name] == role.words())?;
        let text = argument.to_string_lossy();
        Some(match role {
            Self::Enter => text.parse().map_err(io::Error::other).and_then(bubblewrap::enter),
            Self::Init => init::init(&text),
            Self::Janitor => janitor::work(argument.as_ref()),
        })
    }

    fn words(self) -> [&'static str; 2] {
        ["sandbox", ["enter", "init", "janitor"][self as usize]]
    }
}
