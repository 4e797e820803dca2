//! `egressd run`

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::output::say;
use super::{Outcome, SharedFlags, summary};
use crate::audit::{Actor, Id};
use crate::config::{
    Flags, GitPush, parse_duration, parse_fingerprint, parse_git_push, parse_host, parse_size,
};
use crate::credential::{Offer, Subscription};
use crate::launcher::{self, COULD_NOT_START, Request, Tools};
use crate::os;
use crate::policy::split_url;
use crate::sandbox::{Limits, Runtime};

const MIN_MEMORY: u64 = 16 << 20;
const MIN_SCRATCH: u64 = 64 << 10;
/// A tool server lasts as long as its client does.
const SERVER_TIMEOUT: Duration = Duration::from_hours(30 * 24);

#[derive(clap::Args)]
pub struct Args {
    /// Give the command a terminal, and limits that suit a coding agent; keep no transcript
    #[arg(long, short)]
    interactive: bool,
    /// Let the command send your terminal anything, and so use its clipboard, notifications and file transfer
    #[arg(long)]
    unfiltered_terminal: bool,
    /// Set a variable in the sandbox; without a value, pass on the caller's (repeats)
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    env: Vec<(String, OsString)>,
    /// Give the command a stand-in for this variable, which becomes its value only towards the host; a preset knows its own (repeats)
    #[arg(long, value_name = "NAME[@HOST]")]
    secret: Vec<String>,
    /// Give the command a stand-in for this subscription login, which stays outside and is refreshed there
    #[arg(long, value_name = "NAME", ignore_case = true)]
    login: Option<Subscription>,
    /// Let the command push these branches of this GitHub repository, and no others; commas part them (repeats)
    #[arg(long, value_name = "OWNER/REPO:REFS", value_parser = parse_git_push)]
    git_push: Vec<GitPush>,
    /// Let the finding with this fingerprint pass, because it is no secret; a run's summary shows fingerprints (repeats)
    #[arg(long, value_name = "FINGERPRINT", value_parser = parse_fingerprint)]
    allow_finding: Vec<String>,
    /// The agent's name in the log [default: run-ID]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// A label in the log that ties several runs together
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Write the run record to this file too
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Attach to the `serve` with this socket [default: the one that owns the state folder, if any]
    #[arg(long, value_name = "SOCKET")]
    gateway: Option<PathBuf>,
    /// The command and its arguments [default: the image's]
    #[arg(required_unless_present = "image", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    runtime: RuntimeFlags,
    #[command(flatten)]
    files: FileFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    shared: SharedFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Runtime")]
struct RuntimeFlags {
    /// Run in this image, which the engine must already have, and not on the host's system folders
    #[arg(long)]
    image: Option<String>,
    /// bwrap, docker, podman, gvisor, or the name of an OCI runtime [default: docker with an image, else bwrap]
    #[arg(long, value_name = "NAME")]
    runtime: Option<Runtime>,
    /// Put the container on this closed network, where a gateway of the engine's own judges it
    #[arg(long, value_name = "NAME", requires = "image", conflicts_with_all = ["allow", "allowlist", "preset", "secret", "login", "git_push", "allow_finding", "profile", "resolver", "upstream_ca"])]
    network: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
struct FileFlags {
    /// Show this folder at its own path and at /workspace, and start there, or here if this is within it
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Let the command change the workspace, but for .git/hooks, .git/config and policy files
    #[arg(long, requires = "workspace")]
    writable: bool,
    /// Show this file or folder as empty (repeats)
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Hash this file or folder, and show it read-only at /inputs/NAME (repeats)
    #[arg(long, value_name = "PATH")]
    input: Vec<PathBuf>,
    /// The same, and once the command opens it, only entries whose `after_sensitive` says so still work (repeats)
    #[arg(long, value_name = "PATH")]
    sensitive: Vec<PathBuf>,
    /// Show this at the same path, read-only unless it ends in :rw (repeats)
    #[arg(long, value_name = "PATH[:rw]", value_parser = parse_mount)]
    mount: Vec<(PathBuf, bool)>,
    /// Copy the regular files of /scratch/out here at the end
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// With /tmp [default: 512MiB, or 4GiB if interactive]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_at_least(text, MIN_MEMORY, "16MiB"))]
    memory: Option<u64>,
    /// A fraction will do [default: 1, or all if interactive]
    #[arg(long, value_name = "NUMBER", value_parser = parse_cpus)]
    cpus: Option<f64>,
    /// Processes and threads [default: 256, or 4096 if interactive]
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    pids: Option<u64>,
    /// Disk for /scratch [default: 1GiB, or 10GiB if interactive]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_at_least(text, MIN_SCRATCH, "64KiB"))]
    scratch: Option<u64>,
    /// By the wall clock [default: 10m, or 12h if interactive]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

pub fn main(args: Args) -> Outcome {
    launch(args, None)
}

pub fn launch(mut args: Args, tools: Option<Tools>) -> Outcome {
    if tools.is_some() {
        args.limits.timeout.get_or_insert(SERVER_TIMEOUT);
    }
    let Args { runtime: RuntimeFlags { image, runtime, network }, files, .. } = args;
    let runtime = runtime.unwrap_or(if image.is_some() { Runtime::Docker } else { Runtime::Bubblewrap });
    match (&runtime, &image) {
        (Runtime::Bubblewrap, Some(_)) => {
            return Err("bwrap runs no image; leave out --runtime or --image".into());
        }
        (Runtime::Oci(name), None) if !runtime.is_gvisor() => {
            return Err(format!(
                "--runtime {name} is not bwrap, docker, podman or gvisor, and an OCI runtime needs an --image"
            )
            .into());
        }
        _ => {}
    }
    let run = Id::fresh();
    let agent = args.agent.unwrap_or_else(|| Actor::name_of_run(run)).into();
    let writable = files.mount.iter().filter(|(_, is_writable)| *is_writable).map(|(path, _)| path);
    let untrusted = files.workspace.iter().chain(writable).cloned().collect();
    let finished = launcher::run(&Request {
        actor: Actor { agent, run: Some(run), session: args.session.map(Arc::from), client: None },
        flags: Flags {
            untrusted,
            git_push: args.git_push,
            allowed_findings: args.allow_finding,
            ..args.shared.into()
        },
        gateway: args.gateway,
        command: args.command,
        secrets: args.secret.iter().map(|text| read_secret(text)).collect::<Result<_, _>>()?,
        login: args.login.map(Subscription::login),
        variables: args.env,
        is_interactive: args.interactive,
        unfiltered_terminal: args.unfiltered_terminal,
        limits: args.limits.or_defaults(args.interactive),
        workspace: files.workspace.map(|path| (path, files.writable)),
        mounts: files.mount,
        hide: files.hide,
        inputs: files.input,
        sensitive: files.sensitive,
        out: files.out,
        record: args.record,
        runtime,
        image,
        network,
        tools,
    })?;
    summary::lines(&finished).into_iter().for_each(say);
    os::exit_at_once(finished.record.exit_code.unwrap_or(COULD_NOT_START))
}

impl LimitFlags {
    fn or_defaults(&self, is_interactive: bool) -> Limits {
        let usual = if is_interactive {
            let cpus = std::thread::available_parallelism().map_or(1, NonZero::get) as f64;
            Limits {
                memory: 4 << 30,
                cpus,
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
            memory: self.memory.unwrap_or(usual.memory),
            cpus: self.cpus.unwrap_or(usual.cpus),
            pids: self.pids.unwrap_or(usual.pids),
            scratch: self.scratch.unwrap_or(usual.scratch),
            timeout: self.timeout.unwrap_or(usual.timeout),
            keep_session: usual.keep_session,
        }
    }
}

fn parse_variable(text: &str) -> Result<(String, OsString), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("the name is empty".into()),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => Ok((text.into(), std::env::var_os(text).ok_or("there is no such variable to pass on")?)),
    }
}

/// Not by clap, whose error would repeat a value that was typed in place of a name.
fn read_secret(text: &str) -> Result<Offer, String> {
    let (variable, host) =
        text.split_once('@').map_or((text, None), |(variable, host)| (variable, Some(host)));
    if variable.is_empty() || !variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err("--secret takes the name of a variable, and never a value: NAME or NAME@HOST".into());
    }
    let (host, path_prefix) = host.map(split_key_path).transpose()?.unzip();
    if let Some(host) = host.map(parse_host).transpose()?.map(|host| host.pattern)
        && (host.spans_a_registry() || host.is_open_to_anyone())
    {
        return Err(format!("anyone can get a name under {host}, and with it the secret"));
    }
    let is_a_name = variable.len() < 32 || !variable.contains(char::is_lowercase);
    let name = if is_a_name { variable } else { "its variable" };
    match std::env::var(variable).unwrap_or_default().trim() {
        "" => Err(format!("--secret: {name} is not set, or is empty")),
        value if value.contains(char::is_control) => {
            Err(format!("--secret: {name} has a line break or a control character"))
        }
        value => Ok(Offer {
            variable: variable.into(),
            host: host.map(String::from),
            path_prefix: path_prefix.flatten(),
            value: value.into(),
        }),
    }
}

/// Splits `HOST/bot{}` into the host, and what comes before the key in a path.
fn split_key_path(text: &str) -> Result<(&str, Option<String>), String> {
    let Some(before_key) = text.strip_suffix("{}") else { return Ok((text, None)) };
    let (_, _, path) = split_url(before_key)?;
    if !path.starts_with('/') {
        return Err("--secret: {} stands for the key in a path, as in NAME@HOST/bot{}".into());
    }
    Ok((&before_key[..before_key.len() - path.len()], Some(path.into())))
}

fn parse_mount(text: &str) -> Result<(PathBuf, bool), String> {
    match text.rsplit_once(':').map(|(path, mode)| (path, mode.to_lowercase())) {
        Some((path, mode)) if mode == "rw" || mode == "ro" => Ok((path.into(), mode == "rw")),
        Some(_) if !std::path::Path::new(text).exists() => {
            Err("a mount keeps its path, and only :rw or :ro may follow it".into())
        }
        _ => Ok((text.into(), false)),
    }
}

fn parse_at_least(text: &str, least: u64, in_words: &str) -> Result<u64, String> {
    Some(parse_size(text)?)
        .filter(|size| *size >= least)
        .ok_or(format!("it must be at least {in_words}; is the unit missing?"))
}

fn parse_cpus(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|cpus| (0.01..=4096.0).contains(cpus))
        .ok_or("it must be a number from 0.01 to 4096".into())
}
