//! The bubblewrap runtime: the host's system folders, read-only, in namespaces that need no root.

mod enter;
mod options;
mod sysfs;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::io::{FdFlags, fcntl_setfd};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

pub use enter::enter;

use super::cgroup::{self, Groups};
use super::plan::IN_MEMORY;
use super::runtime::{Instance, Launched, Link, MAX_LAST_WORDS, Remains, STOP_PATIENCE};
use super::{Error, Folder, Plan, Role, Share, shares};
use crate::os::{self, Channel};
use enter::Entry;

/// The user and group inside.
const USER_ID: u32 = 1000;

struct Process {
    child: Child,
    oom_counter: Option<PathBuf>,
}

/// Call it on the main thread: the sandbox dies with the thread that started it.
pub fn launch(plan: &Plan, folder: &mut Folder) -> Result<Launched, Error> {
    let bwrap = os::find_program_outside("bwrap", &plan.untrusted_folders()).ok_or(Error::NoBubblewrap)?;
    // First, so that it loads while the rest is prepared.
    let (ours, theirs) = UnixStream::pair()?;
    let child = spawn(theirs.into())?;
    let mounts = shares::mounts(plan, folder)?;
    let Groups { held, entrances, oom_counter } = Groups::make(&plan.limits, folder)?;
    let mut in_memory = Vec::new();
    for target in IN_MEMORY {
        let source = folder.make_dir(&target.replace('/', "-"))?;
        in_memory.push(Share { source, target: target.into(), writable: true });
    }
    let entry = Entry {
        options: options::for_plan(plan, folder, &mounts.list, &in_memory, oom_counter.as_deref())?,
        program: folder.own_program()?,
        stand_in: folder.stand_in(),
        room_in_memory: plan.room_in_memory(),
        bwrap,
        entrances,
        in_memory,
    };

    let channel = Channel::new(ours);
    channel.send(&entry)?;
    Ok(Launched {
        link: Link::direct(channel)?,
        instance: Box::new(Process { child, oom_counter }),
        held,
        has_own_user: counts_processes_by_namespace(),
        opens_host_files: true,
        guards: mounts.guards,
        image: None,
        remote_gateway: None,
    })
}

#[async_trait::async_trait(?Send)]
impl Instance for Process {
    async fn end(mut self: Box<Self>, _: &mut Folder, has_reported: bool) -> Result<Remains, Error> {
        if has_reported {
            let exit = tokio::spawn(async move { drop(self.exit().await) });
            return Ok(Remains { exit: Some(exit), ..Remains::default() });
        }
        self.exit().await?;
        let mut words = Vec::new();
        if let Some(errors) = self.child.stderr.take() {
            let _ = timeout(STOP_PATIENCE, errors.take(MAX_LAST_WORDS as u64).read_to_end(&mut words)).await;
        }
        let ran_out_of_memory =
            self.oom_counter.as_deref().is_some_and(|counter| cgroup::oom_kills(counter) > 0);
        Ok(Remains {
            ran_out_of_memory,
            last_words: String::from_utf8_lossy(&words).trim().into(),
            exit: None,
        })
    }
}

impl Process {
    async fn exit(&mut self) -> io::Result<()> {
        match timeout(STOP_PATIENCE, self.child.wait()).await {
            Ok(status) => status.map(drop),
            Err(_) => self.child.kill().await,
        }
    }
}

fn spawn(channel: OwnedFd) -> io::Result<Child> {
    fcntl_setfd(&channel, FdFlags::empty())?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("egressd").args(Role::Enter.words()).arg(channel.as_raw_fd().to_string());
    command.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    // Ctrl-C is for the launcher, which then ends the run in good order.
    command.process_group(0).kill_on_drop(true).spawn()
}

/// Before Linux 5.14, a limit on the user's processes counted those outside the sandbox too.
fn counts_processes_by_namespace() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse::<u32>().ok());
    (numbers.next().flatten(), numbers.next().flatten()) >= (Some(5), Some(14))
}
