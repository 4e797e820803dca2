//! The command line: one file per command, for wiring and printing.

mod agents;
mod ca;
mod check;
mod credentials;
mod drafts;
mod drift;
mod env;
mod events;
mod explain;
mod filter;
#[cfg(target_os = "linux")]
mod hint;
mod history;
mod import;
mod inventory;
#[cfg(target_os = "linux")]
mod launch;
mod learn;
mod log_payload;
mod log_show;
mod log_verify;
mod manual;
#[cfg(target_os = "linux")]
mod mcp;
mod operator;
mod output;
mod presets;
mod remote;
mod replay;
mod review;
#[cfg(target_os = "linux")]
mod run;
mod runs;
mod runs_diff;
mod runs_diff_text;
#[cfg(target_os = "linux")]
mod runs_restore;
mod runs_text;
#[cfg(target_os = "linux")]
mod selftest;
mod serve;
mod sinks;
#[cfg(target_os = "linux")]
mod summary;
mod token;
#[cfg(target_os = "linux")]
mod workspace_text;

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::{Flags, PlaceFlags, Problems, Settings, SharedFlags};
#[cfg(target_os = "linux")]
use crate::{launcher, sandbox};

pub fn main() -> ExitCode {
    // Each run starts these helpers, which should not pay for building the whole command line's parser.
    #[cfg(target_os = "linux")]
    if let Some(played) = sandbox::Role::play_if_asked() {
        return exit_code(played.inspect_err(|error| output::say(format_args!("egressd: {error}"))).is_ok());
    }
    let command = Cli::parse().command;
    output::start_diagnostics();
    let on_error: u8 = match command {
        #[cfg(target_os = "linux")]
        Command::Launch(_) | Command::Run(_) | Command::Mcp(_) => launcher::COULD_NOT_START,
        _ => 1,
    };
    let result = match command {
        #[cfg(target_os = "linux")]
        Command::Launch(args) => launch::main(*args),
        Command::Serve(args) => serve::main(args),
        #[cfg(target_os = "linux")]
        Command::Run(args) => run::main(*args),
        #[cfg(target_os = "linux")]
        Command::Mcp(args) => mcp::main(*args),
        #[cfg(target_os = "linux")]
        Command::Selftest(args) => selftest::main(args),
        Command::Check(args) => check::main(args),
        Command::Explain(args) => explain::main(args),
        Command::Env(args) => env::main(args),
        Command::Ca(command) => ca::main(command),
        Command::Log(Log::Show(args)) => log_show::main(args),
        Command::Log(Log::Verify(args)) => log_verify::main(args),
        Command::Log(Log::Payload(args)) => log_payload::main(args),
        Command::Review(command) => review::main(command),
        Command::Sinks(command) => sinks::main(command),
        Command::Runs(command) => runs::main(command),
        Command::Learn(args) => learn::main(args),
        Command::Import(args) => import::main(args),
        Command::Replay(args) => replay::main(args),
        Command::Inventory(args) => inventory::main(args),
        Command::Drift(args) => drift::main(args),
        Command::Presets(command) => presets::main(command),
        Command::Credentials(command) => credentials::main(command),
        Command::Token(command) => token::main(command),
        Command::Agents(command) => agents::main(command),
        Command::Manual(command) => manual::main(command),
    };
    result.unwrap_or_else(|error| {
        // As in `egressd log show | head`.
        if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        output::say(format_args!("egressd: {error}"));
        on_error.into()
    })
}

type Outcome = Result<ExitCode, Box<dyn Error>>;

/// An egress proxy, DNS resolver and sandbox that give an AI agent a network it cannot leave
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a coding agent, such as claude, codex or aider, in a sandbox on the current project
    #[cfg(target_os = "linux")]
    Launch(Box<launch::Args>),
    /// Run the proxy, the resolver and the admin port
    Serve(serve::Args),
    /// Run a command in a throwaway sandbox whose only network is the gateway
    #[cfg(target_os = "linux")]
    Run(Box<run::Args>),
    /// Gate the calls to a stdio tool server, which runs in a sandbox of its own
    #[cfg(target_os = "linux")]
    Mcp(Box<mcp::Args>),
    /// List, show or stop runs
    #[command(subcommand)]
    Runs(runs::Command),
    /// Prove on this machine that each runtime's sandbox holds, without using the network
    #[cfg(target_os = "linux")]
    Selftest(selftest::Args),
    /// Validate the config and the allowlists, and show what a change widens
    Check(check::Args),
    /// Say what policy decides for a URL, and by which entry, without using the network
    Explain(explain::Args),
    /// Print the shell exports that point a client at the gateway
    Env(env::Args),
    /// Make or print the certificate authority that clients must trust
    #[command(subcommand)]
    Ca(ca::Command),
    /// Read or verify the audit log
    #[command(subcommand)]
    Log(Log),
    /// Draft the narrowest entries for what was refused, or would have been
    Learn(learn::Args),
    /// Draft entries from a Squid config, a Smokescreen ACL or a list of hosts
    Import(import::Args),
    /// Judge past traffic by this policy, and exit 1 if it would newly deny any
    Replay(replay::Args),
    /// List all that each profile can reach, with owner and reason
    Inventory(inventory::Args),
    /// List unused, expiring and overly wide entries, by owner
    Drift(drift::Args),
    /// List or show the built-in allowlists
    #[command(subcommand)]
    Presets(presets::Command),
    /// List the credentials that the gateway adds to requests
    #[command(subcommand)]
    Credentials(credentials::Command),
    /// Issue, narrow or revoke the tokens by which agents are known
    #[command(subcommand)]
    Token(token::Command),
    /// List agents, or stop one now
    #[command(subcommand)]
    Agents(agents::Command),
    /// See and answer the requests that wait for a person
    #[command(subcommand)]
    Review(review::Command),
    /// Try the places that the log is delivered to
    #[command(subcommand)]
    Sinks(sinks::Command),
    #[command(flatten)]
    Manual(manual::Command),
}

#[derive(Subcommand)]
enum Log {
    /// Print events, in time order
    Show(log_show::Args),
    /// Check that no event was edited, removed or reordered
    Verify(log_verify::Args),
    /// Show what was captured of a request, with its secrets masked
    Payload(log_payload::Args),
}

fn settings(place: PlaceFlags) -> Result<Settings, Problems> {
    Settings::load(&Flags { place, ..Flags::default() })
}

/// With `--state-dir`, the log can be read whatever state the config is in.
fn state_dir(place: PlaceFlags) -> Result<PathBuf, Problems> {
    place.state_dir.clone().map_or_else(|| settings(place).map(|settings| settings.state_dir), Ok)
}

fn exit_code(is_success: bool) -> ExitCode {
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
