//! A run as the user asks for it, and the plan and the record that follow from that.

use std::ffi::OsString;
use std::path::{Component, PathBuf};

use jiff::Timestamp;

use super::{Failure, streams, terminal, workspace};
use crate::audit::Actor;
use crate::config::Flags;
use crate::credential::{KeyOffers, Login, Offer};
use crate::daemon::attach::{Place, Wrapping};
use crate::os::{self, At};
use crate::record::{self, Limit, Record};
use crate::run::Launch;
use crate::run::workspace::Options as Guarding;
use crate::sandbox::{Held, Limits, Plan, Runtime, Share};

pub struct Request {
    pub actor: Actor,
    pub flags: Flags,
    pub gateway: Option<PathBuf>,
    pub runtime: Runtime,
    pub image: Option<String>,
    pub network: Option<String>,
    pub command: Vec<OsString>,
    pub variables: Vec<(String, OsString)>,
    pub secrets: Vec<Offer>,
    pub login: Option<Login>,
    pub is_interactive: bool,
    /// Whether the command may send the terminal sequences that act on the host.
    pub unfiltered_terminal: bool,
    pub limits: Limits,
    /// Like each mount, with whether it is writable.
    pub workspace: Option<(PathBuf, bool)>,
    pub mounts: Vec<(PathBuf, bool)>,
    /// How the workspace and the mounts are guarded.
    pub guarding: Guarding,
    pub inputs: Vec<PathBuf>,
    pub sensitive: Vec<PathBuf>,
    pub out: Option<PathBuf>,
    pub record: Option<PathBuf>,
    pub tools: Option<Tools>,
    /// Programs of the user's PATH to show beside the command.
    pub programs: Vec<String>,
    pub launch: Option<Launch>,
}

/// For a command that is a tool server, whose input and output go through the tool gate.
#[derive(Clone)]
pub enum Tools {
    /// Its client is on the launcher's own.
    Wrapped(Wrapping),
    /// A gateway has started the launcher, and is on its standard input.
    Hosted,
}

impl Request {
    pub fn plan(&self, place: &Place) -> Result<Plan, Failure> {
        let mut shares = Vec::new();
        for (path, writable) in &self.mounts {
            let source = path.canonicalize().at("find the mount", path)?;
            let goes_up = path.components().any(|step| step == Component::ParentDir);
            let target = if goes_up { source.clone() } else { os::absolute(path).components().collect() };
            shares.push(Share { source, target, writable: *writable });
        }

        let mut hidden: Vec<_> = place.secrets.iter().filter_map(|path| path.canonicalize().ok()).collect();
        hidden.extend(self.login.iter().flat_map(|login| login.file.canonicalize()));
        let login = self.login.as_ref().map(Login::stand_in).transpose()?.unwrap_or_default();
        let stand_ins = self.secrets.iter().map(|offer| (offer.variable.clone(), offer.stand_in()));
        let stand_ins = stand_ins.chain(login.variables).map(|(name, value)| (name, value.into()));
        let mut plan = Plan {
            runtime: self.runtime.clone(),
            image: self.image.clone(),
            network: self.network.clone(),
            command: self.command.clone(),
            variables: self.variables.iter().cloned().chain(stand_ins).collect(),
            programs: Vec::new(),
            home_files: login.home_files,
            git_identity: Vec::new(),
            terminal: self.is_interactive.then(terminal::size),
            merge_streams: self.tools.is_none() && streams::are_merged(),
            limits: self.limits,
            // A link to a secret, or to the command that fetches one, must not be for the run to move.
            policy_files: place
                .policy_files
                .iter()
                .chain(place.secrets.iter().filter(|path| path.is_file()))
                .cloned()
                .collect(),
            shares,
            copies: Vec::new(),
            direct: Vec::new(),
            git_mounts: Vec::new(),
            home: None,
            workspace: None,
            start_in: None,
            links: Vec::new(),
            hidden,
        };
        let workspace = self.workspace.as_ref().map(|(path, _)| workspace::find(path)).transpose()?;
        plan.hidden.extend(self.guarding.existing_hidden_paths(workspace.as_deref()));
        if let Some((path, writable)) = &self.workspace {
            workspace::add(&mut plan, path, *writable)?;
        }
        // Where a gateway happens to have been started means nothing to its tool servers.
        if matches!(self.tools, Some(Tools::Hosted)) {
            plan.start_in = plan.workspace.clone();
        }
        plan.shares.sort_by(|one, other| one.target.cmp(&other.target));
        plan.shares.dedup();
        Ok(plan)
    }

    pub fn key_offers(&self) -> KeyOffers {
        let mut offers =
            KeyOffers { secrets: self.secrets.clone(), login: self.login.clone(), ..KeyOffers::default() };
        for (_, value) in &self.variables {
            offers.passed.add(value.as_encoded_bytes());
        }
        offers
    }

    /// An earlier run with the same writable folder may have left a link there, for this one to follow.
    pub fn check_links(&self) -> Result<(), Failure> {
        let shown = || self.workspace.iter().chain(&self.mounts);
        let writable: Vec<_> =
            shown().filter(|(_, writable)| *writable).flat_map(|(path, _)| path.canonicalize()).collect();
        for path in self
            .inputs
            .iter()
            .chain(&self.sensitive)
            .chain(&self.out)
            .chain(&self.record)
            .chain(shown().map(|(path, _)| path))
        {
            for link in os::links_on_the_way(path) {
                let leads_out =
                    |folder: &PathBuf| !link.canonicalize().is_ok_and(|target| target.starts_with(folder));
                if writable.iter().any(|folder| link.starts_with(folder) && leads_out(folder)) {
                    let (path, link) = (path.display(), link.display());
                    return Err(format!(
                        "{path} is reached through {link}, a link that a run could have made; name its target"
                    )
                    .into());
                }
            }
        }
        Ok(())
    }

    pub fn first_record(&self, place: &Place) -> Record {
        Record {
            v: Record::VERSION,
            id: self.actor.run.map(|id| id.to_string()).unwrap_or_default(),
            agent: self.actor.agent.to_string(),
            session: self.actor.session.as_deref().map(String::from),
            profile: place.profile.clone(),
            started: Timestamp::now(),
            runtime: self.runtime.name().into(),
            image: self.image.clone(),
            network: self.network.clone(),
            command: words(&self.command),
            env: self.variables.iter().map(|(name, _)| name.clone()).collect(),
            limits: self.recorded_limits(None),
            ..Record::default()
        }
    }

    fn writes_to_host(&self) -> bool {
        self.workspace.iter().chain(&self.mounts).any(|(_, writable)| *writable)
    }

    pub fn recorded_limits(&self, held: Option<Held>) -> record::Limits {
        let Limits { memory, cpus, pids, scratch, timeout, .. } = self.limits;
        let by = |is_held: fn(Held) -> bool| {
            held.map(|held| if is_held(held) { "cgroup" } else { "watchdog" }.into())
        };
        record::Limits {
            memory: Limit { value: memory, enforced_by: by(|held| held.memory) },
            cpus: Limit { value: cpus, enforced_by: by(|held| held.cpus) },
            pids: Limit { value: pids, enforced_by: by(|held| held.pids) },
            scratch: Limit { value: scratch, enforced_by: by(|_| false) },
            growth: self
                .writes_to_host()
                .then(|| Limit { value: self.guarding.max_growth, enforced_by: by(|_| false) }),
            timeout: Limit { value: timeout.as_secs_f64(), enforced_by: by(|_| false) },
        }
    }
}

pub fn words(command: &[OsString]) -> Vec<String> {
    command.iter().map(|word| word.to_string_lossy().into()).collect()
}
