//! The flags that describe a run, which `run`, `launch` and `mcp` share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;

use super::{GitPush, SharedFlags, parse_duration, parse_fingerprint, parse_git_push, parse_size};
use crate::credential::Subscription;

const MIN_MEMORY: u64 = 16 << 20;
const MIN_SCRATCH: u64 = 64 << 10;

/// All the flags of `run`. A recipe has a key for each, made from this definition.
#[derive(clap::Args)]
pub struct RunFlags {
    /// Give the command a terminal, and limits that suit a coding agent; keep no transcript
    #[arg(long, short)]
    pub interactive: bool,
    /// Let the command send your terminal anything, and so use its clipboard, notifications and file transfer
    #[arg(long)]
    pub unfiltered_terminal: bool,
    /// Set a variable in the sandbox; without a value, pass on the caller's (repeats)
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    pub env: Vec<Variable>,
    /// Give the command a stand-in for this variable, which becomes its value only towards the host; a preset knows its own (repeats)
    #[arg(long, value_name = "NAME[@HOST]")]
    pub secret: Vec<String>,
    /// Give the command a stand-in for this subscription login, which stays outside and is refreshed there
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub login: Option<Subscription>,
    /// Let the command push these branches of this GitHub repository, and no others; commas part them (repeats)
    #[arg(long, value_name = "OWNER/REPO:REFS", value_parser = parse_git_push)]
    pub git_push: Vec<GitPush>,
    /// Let the finding with this fingerprint pass, because it is no secret; a run's summary shows fingerprints (repeats)
    #[arg(long, value_name = "FINGERPRINT", value_parser = parse_fingerprint)]
    pub allow_finding: Vec<String>,
    /// The agent's name in the log [default: run-ID]
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// A label in the log that ties several runs together
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Write the run record to this file too
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Attach to the `serve` with this socket [default: the one that owns the state folder, if any]
    #[arg(long, value_name = "SOCKET")]
    pub gateway: Option<PathBuf>,
    #[command(flatten)]
    pub runtime: RuntimeFlags,
    #[command(flatten)]
    pub files: FileFlags,
    #[command(flatten)]
    pub limits: LimitFlags,
    #[command(flatten)]
    pub shared: SharedFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Runtime")]
pub struct RuntimeFlags {
    /// Run in this image, which the engine must already have, and not on the host's system folders
    #[arg(long)]
    pub image: Option<String>,
    /// bwrap, docker, podman, gvisor, or the name of an OCI runtime [default: docker with an image, else bwrap]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub runtime: Option<String>,
    /// Put the container on this closed network, where a gateway of the engine's own judges it
    #[arg(long, value_name = "NAME", requires = "image", conflicts_with_all = ["allow", "allowlist", "preset", "secret", "login", "git_push", "allow_finding", "profile", "resolver", "upstream_ca"])]
    pub network: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct FileFlags {
    /// Show this folder at its own path and at /workspace, and start there, or here if this is within it
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Let the command change the workspace; `runs diff` shows its changes, and `runs undo` takes them back
    #[arg(long)]
    pub writable: bool,
    /// Let no change land until `runs apply`
    #[arg(long)]
    pub review: bool,
    /// Show this file or folder as empty; it may be a glob, and need not exist yet (repeats)
    #[arg(long, value_name = "PATH")]
    pub hide: Vec<PathBuf>,
    /// Show this file, though it looks like a secret, as .env does; it may be a glob (repeats)
    #[arg(long, value_name = "PATH")]
    pub show: Vec<PathBuf>,
    /// Hold back changes to these files too, until `runs apply`; the pattern is a line of .gitignore (repeats)
    #[arg(long, value_name = "PATTERN")]
    pub hold: Vec<String>,
    /// Hash this file or folder, and show it read-only at /inputs/NAME (repeats)
    #[arg(long, value_name = "PATH")]
    pub input: Vec<PathBuf>,
    /// The same, and once the command opens it, only entries whose `after_sensitive` says so still work (repeats)
    #[arg(long, value_name = "PATH")]
    pub sensitive: Vec<PathBuf>,
    /// Show this at the same path, read-only unless it ends in :rw; with :direct it is writable and unguarded (repeats)
    #[arg(long, value_name = "PATH[:rw]", value_parser = parse_mount)]
    pub mount: Vec<MountFlag>,
    /// Show this program of your PATH too, if you have it, as the command itself is shown (repeats)
    #[arg(long, value_name = "NAME")]
    pub program: Vec<String>,
    /// Copy the regular files of /scratch/out here at the end
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// With /tmp [default: 512MiB, or 4GiB if interactive]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_at_least(text, MIN_MEMORY, "16MiB"))]
    pub memory: Option<u64>,
    /// A fraction will do [default: 1, or all if interactive]
    #[arg(long, value_name = "NUMBER", value_parser = parse_cpus)]
    pub cpus: Option<f64>,
    /// Processes and threads [default: 256, or 4096 if interactive]
    #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    pub pids: Option<u64>,
    /// Disk for /scratch [default: 1GiB, or 10GiB if interactive]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_at_least(text, MIN_SCRATCH, "64KiB"))]
    pub scratch: Option<u64>,
    /// How much each writable folder may grow [default: as --scratch]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_at_least(text, MIN_SCRATCH, "64KiB"))]
    pub growth: Option<u64>,
    /// By the wall clock [default: 10m, or 12h if interactive]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

/// One `--env`.
#[derive(Clone)]
pub struct Variable {
    pub name: String,
    /// None to pass on the caller's value.
    pub value: Option<String>,
}

/// One `--mount`.
#[derive(Clone)]
pub struct MountFlag {
    pub path: PathBuf,
    pub writable: bool,
    /// Whether the sandbox gets the folder itself, in place of a guarded copy.
    pub is_direct: bool,
}

#[derive(Debug, thiserror::Error)]
enum InvalidFlag {
    #[error("the name is empty")]
    EmptyName,
    #[error("a mount keeps its path, and only :rw, :ro or :direct may follow it")]
    MountMode,
    #[error("{0}")]
    Size(String),
    #[error("it must be at least {0}; is the unit missing?")]
    TooSmall(&'static str),
    #[error("it must be a number from 0.01 to 4096")]
    Cpus,
}

fn parse_variable(text: &str) -> Result<Variable, InvalidFlag> {
    match text.split_once('=') {
        Some(("", _)) => Err(InvalidFlag::EmptyName),
        Some((name, value)) => Ok(Variable { name: name.into(), value: Some(value.into()) }),
        None => Ok(Variable { name: text.into(), value: None }),
    }
}

fn parse_mount(text: &str) -> Result<MountFlag, InvalidFlag> {
    match text.rsplit_once(':').map(|(path, mode)| (path, mode.to_lowercase())) {
        Some((path, mode)) if ["rw", "ro", "direct"].contains(&&*mode) => {
            Ok(MountFlag { path: path.into(), writable: mode != "ro", is_direct: mode == "direct" })
        }
        Some(_) if !Path::new(text).exists() => Err(InvalidFlag::MountMode),
        _ => Ok(MountFlag { path: text.into(), writable: false, is_direct: false }),
    }
}

fn parse_at_least(text: &str, least: u64, in_words: &'static str) -> Result<u64, InvalidFlag> {
    let size = parse_size(text).map_err(InvalidFlag::Size)?;
    if size < least { Err(InvalidFlag::TooSmall(in_words)) } else { Ok(size) }
}

fn parse_cpus(text: &str) -> Result<f64, InvalidFlag> {
    text.parse().ok().filter(|cpus| (0.01..=4096.0).contains(cpus)).ok_or(InvalidFlag::Cpus)
}
