//! `egressd run`: joins a gateway, makes a sandbox, sees the command through, and leaves only a record.

mod changes;
mod closing;
mod escapes;
mod feed;
mod flags;
mod git;
mod inputs;
mod link;
mod masking;
mod out;
mod presets;
mod request;
mod screen;
mod script;
mod streams;
mod terminal;
mod verdict;
mod watch;
mod workspace;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use tokio::time::sleep;

pub use request::{Request, Tools};

use crate::daemon::attach::{self, Tally};
use crate::os::{self, At};
use crate::record::changes::History;
use crate::record::{Hashed, Mount, Record, Running, Store};
use crate::run::workspace::{Notices, Workspaces};
use crate::run::{Home, show_programs};
use crate::sandbox::{Ending, Folder, INPUTS, Plan, Remains, Sandbox, Share};
use link::Link;
use masking::Masking;
use out::Out;
use script::{Script, Source};
use streams::Streams;
use watch::{End, Signals};

#[cfg(any(test, fuzzing))]
pub mod parsers {
    pub use super::screen::{Access, Screen};
}

pub const COULD_NOT_START: u8 = 125;

/// For the output of a run that was cut short, whose reader may have stopped reading.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

type Failure = Box<dyn std::error::Error>;

pub struct Finished {
    pub record: Record,
    pub tally: Tally,
    /// What it changed in the user's folders.
    pub history: History,
    /// What else the user should know. It may quote the agent.
    pub warnings: Vec<String>,
}

/// Fails only if there is nowhere to keep a record. Call it on the main thread.
/// `announce` is called before the command starts.
pub fn run(request: &Request, announce: fn(&Notices)) -> Result<Finished, Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let signals = Signals::new()?;
        let gateway = Link::open(request).await?;
        let (mut record, store) =
            (request.first_record(&gateway.place), Store::of_state(&gateway.place.state_dir));
        let masking = Masking::new(request);
        masking.apply(&mut record);
        let running = store.begin(&record)?;
        let workspaces = Workspaces::new(&gateway.place.state_dir, &record.id);
        let mut run = Run {
            request,
            gateway,
            signals,
            store,
            running,
            record,
            masking,
            workspaces,
            announce,
            copy: None,
            keep_days: None,
            warnings: Vec::new(),
            home: None,
        };

        let (ended, folder) = match Folder::create(&run.record.id) {
            Ok(mut folder) => (run.see_through(&mut folder).await, Some(folder)),
            Err(fault) => (Err(fault.into()), None),
        };
        // While the folder exists, a janitor does this if the launcher is killed.
        let mut report = run.workspaces.finish(run.keep_days);
        run.warnings.append(&mut report.warnings);
        let sweeping = tokio::task::spawn_blocking(|| drop(folder));
        let (end, mut remains) =
            ended.unwrap_or_else(|fault| (End::NotStarted(fault.to_string()), Remains::default()));
        let end = match (end, report.stop) {
            (End::Reported(Ending { breach: None, .. }), Some(stop)) => End::Workspace(stop),
            (end, _) => end,
        };
        let exit = remains.exit.take();
        verdict::enter(&mut run.record, end, remains);
        let (finished, _running) = run.finish(report.history).await;
        for work in exit.into_iter().chain([sweeping]) {
            work.await?;
        }
        Ok(finished)
    })
}

struct Run<'a> {
    request: &'a Request,
    gateway: Link,
    signals: Signals,
    store: Store,
    running: Running,
    record: Record,
    masking: Masking,
    /// For `--record`.
    copy: Option<File>,
    workspaces: Workspaces,
    announce: fn(&Notices),
    /// How long the gateway keeps its log, once it has said.
    keep_days: Option<u64>,
    /// The home of a launch, which is in use for as long as this is held.
    home: Option<Home>,
    warnings: Vec<String>,
}

impl Run<'_> {
    /// Fails only before the command has begun.
    async fn see_through(&mut self, folder: &mut Folder) -> Result<(End, Remains), Failure> {
        let mut plan = self.plan(folder)?;
        let identity = git::identity(&workspace::start_on_host(&plan), &self.request.flags.untrusted).await;
        plan.git_identity.extend(identity);
        if plan.workspace.is_some() {
            git::add_global_ignore(&mut plan, &self.request.flags.untrusted).await;
        }
        let mut sandbox = tokio::select! {
            sandbox = Sandbox::launch(&plan, folder) => sandbox?,
            number = self.signals.next() => return Ok((End::Signal(number), Remains::default())),
        };
        let script = self.describe(&plan, folder, &sandbox);
        let out = match self.begin(&plan, folder, &mut sandbox).await {
            Ok(out) => out,
            Err(fault) => {
                return sandbox.end(folder, false).await.map_err(Failure::from).and(Err(fault));
            }
        };

        let (mut streams, mut raw) =
            (Streams::new(self.request), plan.terminal.and_then(|_| terminal::Raw::enter()));
        let end = self.attend(&mut sandbox, &mut streams, raw.as_mut()).await;
        let remains = sandbox.end(folder, matches!(end, End::Reported(_))).await;
        let _ = tokio::time::timeout(LAST_OUTPUT, streams.drained()).await;
        raw.iter_mut()
            .for_each(|raw| raw.has_exited = matches!(end, End::Reported(Ending { breach: None, .. })));
        drop(raw);

        self.keep_streams(&streams, script);
        match out {
            Some(out) if matches!(end, End::NotStarted(_) | End::Died { has_started: false }) => {
                out.abandon()
            }
            Some(out) => self.carry_out(&out, &plan, folder),
            None => {}
        }
        Ok((end, remains.inspect_err(|fault| self.warnings.push(fault.to_string())).unwrap_or_default()))
    }

    fn plan(&mut self, folder: &mut Folder) -> Result<Plan, Failure> {
        self.request.check_links()?;
        if let Some(path) = &self.request.record {
            self.copy = Some(File::create(path).at("write the record to", path)?);
        }
        let mut plan = self.request.plan(&self.gateway.place)?;
        presets::apply(&self.gateway.place.setups, &mut plan);
        plan.hidden.push(folder.parent().into());
        if let Some(launch) = &self.request.launch {
            self.home =
                Some(launch.complete(&mut plan, &self.gateway.place.setups, folder, &mut self.warnings)?);
        }
        show_programs(&mut plan, &self.request.programs, &mut self.warnings);
        let mount = |Share { source, target, writable }: &Share| Mount {
            path: source.display().to_string(),
            at: target.display().to_string(),
            writable: *writable,
        };
        self.record.mounts = plan.shares.iter().map(mount).collect();
        self.copy_inputs(&mut plan, folder)?;
        let mut notices = self.workspaces.prepare(&mut plan, folder, &self.request.guarding)?;
        notices
            .unmatched
            .retain(|path| !self.request.launch.as_ref().is_some_and(|launch| launch.hides(path)));
        (self.announce)(&notices);
        if self.request.out.is_some() {
            folder.make_writable_dir("scratch/out")?;
        }
        Ok(plan)
    }

    fn copy_inputs(&mut self, plan: &mut Plan, folder: &Folder) -> Result<(), Failure> {
        let Request { inputs, sensitive, .. } = self.request;
        if inputs.len() + sensitive.len() > 0 {
            folder.make_dir("inputs")?;
        }
        let mut room = plan.limits.scratch;
        let watched = inputs::copy(sensitive, &folder.inputs(), &plan.hidden, &mut room)?;
        // Only the copy is watched, so the original must not show through a mount or another input.
        plan.hidden.extend(sensitive.iter().flat_map(|path| path.canonicalize()));
        self.record.inputs = inputs::copy(inputs, &folder.inputs(), &plan.hidden, &mut room)?;
        self.record.inputs.extend(watched.into_iter().map(|input| Hashed { sensitive: true, ..input }));
        Ok(())
    }

    /// Last of all, since the launcher opens inputs too.
    fn watch_inputs(&self, folder: &Folder, sandbox: &Sandbox) -> Result<(), Failure> {
        let names: Vec<_> = self.request.sensitive.iter().flat_map(|path| inputs::name_of(path)).collect();
        if names.is_empty() {
            return Ok(());
        } else if !sandbox.opens_host_files() {
            return Err("--sensitive needs a runtime whose reads this machine sees: bwrap, or docker or podman here with no --network".into());
        }
        let (queue, watches) =
            os::watch_opens(&folder.inputs(), &names, INPUTS.as_ref()).map_err(|error| {
                let hint = error.raw_os_error().map_or("", |_| "; see the limits in /proc/sys/fs/inotify");
                format!("cannot watch the sensitive inputs: {error}{hint}")
            })?;
        self.gateway.insist(&attach::Request::Watch(watches), vec![queue])
    }

    /// Fills in what is about to run, and returns where its script comes from.
    fn describe(&mut self, plan: &Plan, folder: &Folder, sandbox: &Sandbox) -> Option<Source> {
        let command = sandbox.command(plan);
        self.record.command = request::words(&command);
        self.record.image_digest = sandbox.image_digest().map(String::from);
        self.record.limits = self.request.recorded_limits(Some(sandbox.held()));

        let inputs = Share { source: folder.inputs(), target: INPUTS.into(), writable: false };
        let mut shown: Vec<_> = plan.shares.iter().cloned().chain([inputs]).collect();
        for link in plan.links_to_make() {
            let linked = plan.shares.iter().find(|share| share.target == link.target);
            shown.extend(linked.map(|share| Share { target: link.path.clone(), ..share.clone() }));
        }
        let hidden: Vec<_> = plan.hidden.iter().filter(|path| *path != folder.parent()).cloned().collect();
        let source = script::find(&command, &sandbox.start_in(plan), &shown, &hidden)?;
        match &source {
            Source::StandardInput if self.request.tools.is_some() => return None,
            Source::Inline(code) => self.keep_script(Script::of(code)),
            Source::File(path) => self.keep_script(Script::read(path).ok()?),
            Source::StandardInput if plan.terminal.is_none() && io::stdin().is_terminal() => {
                tracing::warn!(
                    "the command is reading its script from the keyboard; for a prompt, pass --interactive"
                );
            }
            Source::StandardInput => {}
        }
        Some(source)
    }

    async fn begin(
        &mut self,
        plan: &Plan,
        folder: &Folder,
        sandbox: &mut Sandbox,
    ) -> Result<Option<Out>, Failure> {
        // Only now, so that the command does not inherit it: old programs break on a high one.
        let _ = os::raise_open_file_limit();
        let (bundle, keep_days) = self.gateway.ready().await?;
        self.masking.apply(&mut self.record);
        self.running.update(&self.record)?;
        self.watch_inputs(folder, sandbox)?;
        let out = self.request.out.as_deref().map(Out::open).transpose()?;
        sandbox.begin(plan, folder, bundle).await?;
        self.workspaces.start()?;
        self.store.keep_only(keep_days);
        self.keep_days = Some(keep_days);
        Ok(out)
    }

    async fn attend(
        &mut self,
        sandbox: &mut Sandbox,
        streams: &mut Streams,
        raw: Option<&mut terminal::Raw>,
    ) -> End {
        let (began, timeout) = (Instant::now(), self.request.limits.timeout);
        let end = self.until_end(sandbox, streams, raw).await;
        let end = end.unwrap_or_else(|fault| End::NotStarted(fault.to_string()));
        if matches!(end, End::Reported(_)) {
            // gVisor's terminal does not end when the last process that had it does.
            let has_no_end = self.request.is_interactive && self.request.runtime.is_gvisor();
            tokio::select! {
                () = streams.drained() => {}
                () = sleep(LAST_OUTPUT), if has_no_end => {}
                () = sleep(timeout.saturating_sub(began.elapsed()) + LAST_OUTPUT) => {
                    self.warnings.push("the last of the output was not read before --timeout, and is lost".into());
                }
                number = self.signals.next() => return End::Signal(number),
            }
        }
        end
    }
}
