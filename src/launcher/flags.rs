//! Makes a `Request` from the flags of `run`.

use std::ffi::OsString;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use super::{Failure, Request};
use crate::audit::{Actor, Id};
use crate::config::{self, Flags, LimitFlags, RunFlags};
use crate::credential::Subscription;
use crate::run::workspace::Options as Guarding;
use crate::run::{Launch, read_secret, read_variable};
use crate::sandbox::{Limits, Runtime};

impl Request {
    /// Reads the variables and secrets that the flags name. A launch's `command` is only the user's own arguments.
    pub fn new(flags: RunFlags, command: Vec<OsString>, launch: Option<Launch>) -> Result<Self, Failure> {
        let files = flags.files;
        let run = Id::fresh();
        let agent = flags.agent.unwrap_or_else(|| Actor::name_of_run(run)).into();
        let writable_mounts = files.mount.iter().filter(|mount| mount.writable).map(|mount| &mount.path);
        let mut secrets = flags.secret.iter().map(|text| read_secret(text)).collect::<Result<Vec<_>, _>>()?;
        secrets.extend(launch.iter().flat_map(|launch| launch.secrets.clone()));
        let limits = limits(&flags.limits, flags.interactive || launch.is_some());
        let direct_mounts = files.mount.iter().filter(|mount| mount.is_direct);
        let guarding = Guarding {
            hide: files.hide,
            show: files.show,
            hold: files.hold,
            hold_file: config::hold_file(),
            record_file: flags.record.clone(),
            direct: direct_mounts.flat_map(|mount| mount.path.canonicalize()).collect(),
            is_review: files.review,
            max_growth: flags.limits.growth.unwrap_or(limits.scratch),
        };
        Ok(Self {
            actor: Actor { agent, run: Some(run), session: flags.session.map(Arc::from), client: None },
            flags: Flags {
                untrusted: files.workspace.iter().chain(writable_mounts).cloned().collect(),
                git_push: flags.git_push,
                allowed_findings: flags.allow_finding,
                adds_to_gateway: launch.is_some(),
                ..flags.shared.into()
            },
            gateway: flags.gateway,
            command,
            programs: files.program,
            secrets,
            login: flags.login.map(Subscription::login),
            variables: flags.env.into_iter().map(read_variable).collect::<Result<_, _>>()?,
            is_interactive: flags.interactive,
            unfiltered_terminal: flags.unfiltered_terminal,
            limits,
            workspace: files.workspace.map(|path| (path, files.writable || files.review)),
            mounts: files.mount.into_iter().map(|mount| (mount.path, mount.writable)).collect(),
            guarding,
            inputs: files.input,
            sensitive: files.sensitive,
            out: files.out,
            record: flags.record,
            runtime: runtime(flags.runtime.runtime.as_deref(), flags.runtime.image.is_some())?,
            image: flags.runtime.image,
            network: flags.runtime.network,
            tools: None,
            launch,
        })
    }
}

fn runtime(name: Option<&str>, has_image: bool) -> Result<Runtime, Failure> {
    let runtime: Runtime = name.unwrap_or(if has_image { "docker" } else { "bwrap" }).parse()?;
    match &runtime {
        Runtime::Bubblewrap if has_image => Err("bwrap runs no image; leave out --runtime or --image".into()),
        Runtime::Oci(name) if !has_image && !runtime.is_gvisor() => Err(format!(
            "--runtime {name} is not bwrap, docker, podman or gvisor, and an OCI runtime needs an --image"
        )
        .into()),
        _ => Ok(runtime),
    }
}

/// A session is a person's shell or a coding agent, which works for hours and builds whole projects.
fn limits(flags: &LimitFlags, is_session: bool) -> Limits {
    let usual = if is_session {
        Limits {
            memory: 4 << 30,
            cpus: std::thread::available_parallelism().map_or(1, NonZero::get) as f64,
            pids: 4096,
            scratch: 10 << 30,
            timeout: Duration::from_hours(12),
            keep_session: true,
        }
    } else {
        Limits {
            memory: 512 << 20,
            cpus: 1.0,
            pids: 256,
            scratch: 1 << 30,
            timeout: Duration::from_mins(10),
            keep_session: false,
        }
    };
    Limits {
        memory: flags.memory.unwrap_or(usual.memory),
        cpus: flags.cpus.unwrap_or(usual.cpus),
        pids: flags.pids.unwrap_or(usual.pids),
        scratch: flags.scratch.unwrap_or(usual.scratch),
        timeout: flags.timeout.unwrap_or(usual.timeout),
        keep_session: usual.keep_session,
    }
}
