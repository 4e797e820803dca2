//! One run, from its `run_start` to its `run_end`.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::doors::Doors;
use super::tools::{self, Servers};
use super::{Failure, FileChange, Footing, Place, Reply, Request};
use crate::audit::{Actor, Event, Id, Kind, Log, RunEnd, Subject};
use crate::config::Flags;
use crate::credential::{KeyOffers, RunKeys, RunSecret};
use crate::daemon::{Loaded, Parts};
use crate::gate::{Identity, Reads};
use crate::mcp::{Hub, ServerPipes};
use crate::os::{self, Channel, FileError};
use crate::service;
use crate::tls::{self, Trust};
use crate::upstream::{self, Upstream};

pub struct Run<'a> {
    parts: &'a Arc<Parts>,
    actor: &'a Actor,
    pub footing: Footing,
    /// The fingerprints that `--allow-finding` names.
    pub allowed_findings: Vec<String>,
    upkeep: Vec<AbortOnDropHandle<()>>,
    /// Whoever waits for the pipes, if it is a tool server that the gateway has started.
    handover: Option<oneshot::Sender<ServerPipes>>,
}

impl<'a> Run<'a> {
    pub fn new(parts: &'a Arc<Parts>, actor: &'a Actor) -> Self {
        let footing = parts.footing.branch();
        Self { parts, actor, footing, allowed_findings: Vec::new(), upkeep: Vec::new(), handover: None }
    }

    pub fn of_server(
        parts: &'a Arc<Parts>,
        actor: &'a Actor,
        footing: &Footing,
        handover: oneshot::Sender<ServerPipes>,
    ) -> Self {
        let footing = footing.branch();
        Self {
            parts,
            actor,
            footing,
            allowed_findings: Vec::new(),
            upkeep: Vec::new(),
            handover: Some(handover),
        }
    }

    /// The run is judged as it would be by a gateway of its own. Returns its profile.
    pub fn bring_rules(&mut self, flags: Flags) -> Result<String, Failure> {
        let _entered = self.parts.runtime.enter();
        let loaded = Loaded::new(flags)?;
        let settings = Arc::new(loaded.config.settings.clone());
        self.use_upstream(settings.upstream.clone())?;
        let (gate, sources, upkeep) = loaded.into_gate(self.footing.upstream.clone(), |policy| {
            self.parts.gate.for_run(policy, self.actor.clone())
        })?;
        self.footing.gate = gate;
        self.footing.configs.push((settings.clone(), sources));
        self.upkeep.push(AbortOnDropHandle::new(tokio::spawn(upkeep)));
        Ok(settings.profile.clone())
    }

    /// Its resolvers replace the gateway's, and its roots add to the gateway's.
    pub fn use_upstream(
        &mut self,
        upstream::Settings { resolvers, mut ca_files, parent }: upstream::Settings,
    ) -> Result<(), Failure> {
        let shared = &self.parts.settings.upstream;
        if let Some(own) =
            parent.filter(|own| shared.parent.as_ref().is_none_or(|its| its.address != own.address))
        {
            let fault = format!(
                "the running gateway does not go through {}, as this run's [upstream] does",
                own.address
            );
            return Err(format!("{fault}; give the run another --state-dir").into());
        }
        ca_files.retain(|file| !shared.ca_files.iter().any(|known| os::absolute(known) == *file));
        for file in &ca_files {
            self.footing.more_roots += &tls::to_pem(&tls::read_certificates(file)?);
        }
        let resolvers = if resolvers.is_empty() { shared.resolvers.clone() } else { resolvers };
        let ca_files = [&shared.ca_files[..], &ca_files].concat();
        let own = upstream::Settings { resolvers, ca_files, parent: shared.parent.clone() };
        if own != *shared {
            let _entered = self.parts.runtime.enter();
            self.footing.upstream = Upstream::new(&own, &Trust::load(&own.ca_files)?).into();
            self.upkeep.push(AbortOnDropHandle::new(tokio::spawn(self.footing.upstream.clone().upkeep())));
        }
        Ok(())
    }

    pub fn host(
        self,
        profile: Arc<str>,
        secrets: Vec<RunSecret>,
        offers: KeyOffers,
        launcher: &Channel,
    ) -> Result<(), Failure> {
        let Self { parts, actor, footing, allowed_findings, upkeep: _kept, mut handover } = self;
        let Footing { gate, upstream, more_roots, .. } = &footing;
        let mut bundle = File::from(memfd_create("bundle", MemfdFlags::CLOEXEC)?);
        write!(bundle, "{}{more_roots}", parts.bundle).and_then(|()| bundle.rewind())?;
        let (id, log) = (actor.run.unwrap_or_else(Id::fresh), gate.log());
        let journal = Journal { log, actor, profile: &profile };
        parts.runtime.block_on(log.commit(&journal.event(Kind::RunStart)))?;
        parts.tallies.begin(id);
        let outside: service::Settings = upstream.clone();
        let keys = Arc::new(RunKeys::new(secrets, offers, &outside));
        let identity =
            || Identity::of_sandbox(actor.clone(), profile.clone(), keys.clone(), allowed_findings.clone());
        let hub = Hub::new(Servers { parts: Arc::downgrade(parts), footing: footing.clone() });
        // A tool server that could start others could start itself without end.
        handover.iter().for_each(|_| hub.close());
        let mut doors =
            Doors::new(parts, gate.clone(), (upstream.clone(), hub), identity(), launcher.clone());
        let _ = launcher.send_with(
            &Reply::Ready { keep_days: log.settings.retain.as_secs().div_ceil(86_400) },
            vec![bundle.into()],
        );

        let (end, detail) = loop {
            match launcher.receive() {
                Ok((Request::Network(report), descriptors)) => {
                    if let Err(error) = parts.runtime.block_on(doors.take(report, descriptors)) {
                        tracing::warn!("run {id}: {error}");
                    }
                }
                Ok((Request::Watch(watches), mut queue)) => {
                    let _entered = parts.runtime.enter();
                    let queue =
                        queue.pop().ok_or_else(|| io::Error::other("the gateway may be out of descriptors"));
                    match queue
                        .and_then(|queue| Reads::new(gate, actor.clone(), profile.clone(), queue, watches))
                    {
                        Ok(reads) => doors.watch(reads),
                        Err(error) => {
                            let end =
                                RunEnd { outcome: "stopped".into(), exit_code: None, record_sha256: None };
                            break (end, Some(format!("its sensitive inputs cannot be watched: {error}")));
                        }
                    }
                }
                Ok((Request::Tools(wrapping), mut ends)) => {
                    let _entered = parts.runtime.enter();
                    let joined = tools::server_pipes(&mut ends, id, launcher).and_then(|server| {
                        match (handover.take(), wrapping) {
                            (None, Some(wrapping)) => {
                                let pipes = (server, tools::pipes(&mut ends)?);
                                doors.spawn(tools::wrap(
                                    gate.clone(),
                                    identity(),
                                    wrapping,
                                    pipes,
                                    launcher.clone(),
                                ));
                            }
                            (handover, _) => drop(handover.map(|handover| handover.send(server))),
                        }
                        Ok(())
                    });
                    joined.unwrap_or_else(|error| {
                        drop(launcher.send(&Reply::Dismissed(Some(error.to_string()))))
                    });
                }
                Ok((Request::Files(changes), _)) => journal.note_files(&changes),
                Ok((Request::Settle, _)) => {
                    doors.close();
                    let _ = launcher.send(&Reply::Settled(parts.tallies.take(id)));
                }
                Ok((Request::End(end, detail), _)) => break (end, detail),
                Err(_) => {
                    let end = RunEnd { outcome: "stopped".into(), exit_code: None, record_sha256: None };
                    break (end, Some("its launcher was killed".into()));
                }
            }
        };
        doors.close();
        footing.wait_for_servers();
        parts.tallies.take(id);
        gate.roster.desk.close_run(id).unwrap_or_else(|error| tracing::warn!("run {id}: {error}"));
        log.write(&journal.end(&end, detail.as_deref()));
        log.health()?;
        Ok(launcher.send(&Reply::Ended)?)
    }
}

/// For a run whose gateway has died, so that its record is anchored all the same.
pub fn end_alone(
    place: &Place,
    actor: &Actor,
    files: &[FileChange],
    end: &RunEnd,
    detail: Option<&str>,
) -> Result<(), FileError> {
    let log = Log::open(&place.state_dir)?;
    let journal = Journal { log: &log, actor, profile: &place.profile };
    journal.note_files(files);
    log.write(&journal.end(end, detail));
    log.seal()
}

/// The events that are about a run as a whole.
struct Journal<'a> {
    log: &'a Log,
    actor: &'a Actor,
    profile: &'a str,
}

impl Journal<'_> {
    fn event(&self, kind: Kind) -> Event<'_> {
        Event { id: self.actor.run, actor: Some(self.actor), profile: Some(self.profile), ..Event::new(kind) }
    }

    fn end<'a>(&'a self, end: &'a RunEnd, detail: Option<&'a str>) -> Event<'a> {
        Event { run_end: Some(end), detail, ..self.event(Kind::RunEnd) }
    }

    fn note_files(&self, changes: &[FileChange]) {
        for FileChange { change, path, count } in changes {
            let subject = Subject { path: path.as_deref(), ..Subject::default() };
            self.log.write(&Event { subject, change: Some(change), count: *count, ..self.event(Kind::File) });
        }
    }
}
