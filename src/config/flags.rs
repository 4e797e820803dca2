//! The flags that stand in for keys of egressd.toml.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::GitPush;
use super::values::{parse_listen, parse_resolver};
use crate::policy::{parse_provider_tool, parse_range};
use crate::preset::{Expansion, Preset};

/// A command offers the groups that it has a use for, and leaves the others at their defaults.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Flags {
    pub place: PlaceFlags,
    pub policy: PolicyFlags,
    pub upstream: UpstreamFlags,
    pub listen: ListenFlags,
    /// For the commands that promise to use no network, not even through a package manager.
    pub offline: bool,
    /// For allowlists that are read without their config, and so without its credentials.
    pub is_excerpt: bool,
    /// Whether a run's rules add to those of a running gateway. Otherwise they replace them.
    pub adds_to_gateway: bool,
    pub git_push: Vec<GitPush>,
    /// The fingerprints of findings that pass in this run. They add to any policy, and are no rules of the run's own.
    pub allowed_findings: Vec<String>,
    /// A run's workspace and writable mounts, from which no package manager may be started or configured.
    pub untrusted: Vec<PathBuf>,
    /// A package manager is asked once, by the process that the user started, and not on every reload.
    pub expansions: BTreeMap<Preset, Expansion>,
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct PlaceFlags {
    /// The config file [default: egressd.toml in ~/.config/egressd, then in /etc/egressd]
    #[arg(long, value_name = "FILE", env = "EGRESSD_CONFIG")]
    pub config: Option<PathBuf>,
    /// Where the keys and the audit log are kept [default: ~/.local/state/egressd]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct PolicyFlags {
    /// An allowlist, or a folder of them, for the profile `default` (repeats)
    #[arg(long, value_name = "PATH")]
    pub allowlist: Vec<PathBuf>,
    /// A built-in allowlist for the profile `default` (repeats)
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub preset: Vec<Preset>,
    /// Allow this host in the profile `default`; the port is 443 unless given (repeats)
    #[arg(long, value_name = "HOST[:PORT]")]
    pub allow: Vec<String>,
    /// A non-public range that the hosts of --allow and --preset may resolve to (repeats)
    #[arg(long, value_name = "CIDR", value_parser = parse_range)]
    pub allow_address: Vec<IpNet>,
    /// Let the model's provider run this tool, such as web_search, web_fetch or code_execution (repeats)
    #[arg(long, value_name = "NAME", value_parser = parse_provider_tool)]
    #[serde(default)]
    pub provider_tool: Vec<String>,
    /// Let agents send keys of their own to the model APIs, an attacker's too
    #[arg(long)]
    pub forward_agent_keys: bool,
    /// Use this profile of the config wherever these flags say `default`
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct UpstreamFlags {
    /// The DNS server to ask for allowed names, in place of the system's (repeats)
    #[arg(long, value_name = "IP:PORT", value_parser = parse_resolver)]
    pub resolver: Vec<SocketAddr>,
    /// PEM certificates to trust for origins, beside the system's roots (repeats)
    #[arg(long, value_name = "FILE")]
    pub upstream_ca: Vec<PathBuf>,
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct ListenFlags {
    /// The proxy's address (repeats) [default: 127.0.0.1:3128]
    #[arg(long, value_name = "IP:PORT", value_parser = parse_listen)]
    pub listen: Vec<SocketAddr>,
    /// The address of the same proxy inside TLS, where a client may show a certificate (repeats)
    #[arg(long, value_name = "IP:PORT", value_parser = parse_listen)]
    #[serde(default)]
    pub tls_listen: Vec<SocketAddr>,
    /// The resolver's address, UDP and TCP (repeats) [default: 127.0.0.1:5300]
    #[arg(long, value_name = "IP:PORT", value_parser = parse_listen)]
    pub dns_listen: Vec<SocketAddr>,
    /// The address of the console, the API, health and metrics (repeats) [default: 127.0.0.1:9128]
    #[arg(long, value_name = "IP:PORT", value_parser = parse_listen)]
    pub admin_listen: Vec<SocketAddr>,
    /// The client addresses that get the profile `default` (repeats) [default: loopback]
    #[arg(long, value_name = "CIDR", value_parser = parse_range)]
    pub clients: Vec<IpNet>,
}

/// The flags of every command that reads policy.
#[derive(clap::Args)]
#[command(next_help_heading = "Shared options")]
pub struct SharedFlags {
    #[command(flatten)]
    pub policy: PolicyFlags,
    #[command(flatten)]
    pub upstream: UpstreamFlags,
    #[command(flatten)]
    pub place: PlaceFlags,
}

impl From<SharedFlags> for Flags {
    fn from(SharedFlags { place, policy, upstream }: SharedFlags) -> Self {
        Self { place, policy, upstream, ..Self::default() }
    }
}

impl Flags {
    /// Adds the flags that a running gateway was started with, if they were for the same profile.
    pub fn added_to(mut self, gateway: &Self, gateways_profile: &str) -> Self {
        self.place.config.clone_from(&gateway.place.config);
        if self.policy.profile.get_or_insert(gateways_profile.into()) != gateways_profile {
            return self;
        }
        let PolicyFlags {
            allowlist,
            preset,
            allow,
            allow_address,
            provider_tool,
            forward_agent_keys,
            profile: _,
        } = gateway.policy.clone();
        self.policy.allowlist.extend(allowlist);
        self.policy.preset.extend(preset);
        self.policy.allow.extend(allow);
        self.policy.allow_address.extend(allow_address);
        self.policy.provider_tool.extend(provider_tool);
        self.policy.forward_agent_keys |= forward_agent_keys;
        self.expansions.extend(gateway.expansions.clone());
        self
    }

    /// Whether any but `--config` says what may be reached.
    pub fn has_rules(&self) -> bool {
        let PolicyFlags { allowlist, preset, allow, allow_address, provider_tool, .. } = &self.policy;
        let hosts = allowlist.len() + preset.len() + allow.len() + allow_address.len();
        hosts + provider_tool.len() + self.git_push.len() > 0 || self.policy.forward_agent_keys
    }

    /// So that another process reads the same files.
    pub fn with_absolute_paths(mut self) -> Self {
        let lists =
            self.policy.allowlist.iter_mut().chain(&mut self.upstream.upstream_ca).chain(&mut self.untrusted);
        for path in lists.chain(&mut self.place.config).chain(&mut self.place.state_dir) {
            *path = crate::os::absolute(path);
        }
        self
    }
}

/// A repeating flag, unless it was left out.
pub(super) fn given<T: Clone>(flag: &[T]) -> Option<Vec<T>> {
    (!flag.is_empty()).then(|| flag.to_vec())
}
