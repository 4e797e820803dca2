//! The built-in allowlists. Those of package managers name no host: they ask the user's own.

mod apt;
mod asker;
mod cargo;
mod distrust;
mod npm;
mod pip;
mod registry;
mod trial;

pub use distrust::Distrust;

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::credential::Placement;
use crate::os;
use registry::Manager;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum Preset {
    Anthropic,
    Gemini,
    Openai,
    Chatgpt,
    ClaudeCode,
    Codex,
    Aider,
    Github,
    Huggingface,
    Apt,
    Cargo,
    Npm,
    Pip,
}

enum Kind {
    /// An allowlist that begins with a line of summary and a line for its owner.
    File(&'static str),
    Packages(&'static Manager),
}

pub struct Situation<'a> {
    pub state_dir: &'a Path,
    /// The workspace, and what else a run may write.
    pub untrusted: &'a [PathBuf],
    pub network: Network,
}

/// When a package manager may try a download, to show which hosts that takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    Never,
    OnceADay,
    Now,
}

/// What a preset stands for on this machine.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Expansion {
    pub allowlist: String,
    pub setup: Setup,
    pub warnings: Vec<String>,
}

/// A sandbox sees none of the user's home, so it has to be told what its package manager was told.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    pub variables: Vec<(String, String)>,
    pub home_files: Vec<(PathBuf, String)>,
    /// A folder with a `bin`, for a package manager that is usually installed in the home.
    pub toolchain: Option<PathBuf>,
    /// They are policy, and may hold a login.
    pub config_files: Vec<PathBuf>,
    /// They hold secrets.
    pub hidden: Vec<PathBuf>,
    pub secrets: Vec<KnownSecret>,
    /// The tools that the profile lets a model's provider run.
    pub provider_tools: Vec<String>,
    /// Those of the registries, which a client must not take for its own machine.
    pub hosts: Vec<String>,
}

/// Where a `--secret` with this variable and no host goes.
#[derive(Clone, Serialize, Deserialize)]
pub struct KnownSecret {
    pub variable: String,
    pub host: String,
    pub placement: Placement,
}

impl Preset {
    pub fn summary(self) -> String {
        match self.kind() {
            Kind::File(text) => text.lines().next().unwrap_or_default().trim_start_matches("# ").into(),
            Kind::Packages(_) => format!("Packages, read-only, from wherever your own {self} gets them."),
        }
    }

    /// Returns None for a package preset, whose entries depend on the machine.
    pub fn fixed_allowlist(self) -> Option<&'static str> {
        match self.kind() {
            Kind::File(text) => Some(text),
            Kind::Packages(_) => None,
        }
    }

    pub fn expand(self, situation: &Situation) -> Result<Expansion, String> {
        let mut expansion = match self.kind() {
            Kind::File(text) => {
                let entries = text.splitn(3, '\n').last().unwrap_or_default();
                Expansion { allowlist: entries.into(), ..Expansion::default() }
            }
            Kind::Packages(manager) => manager
                .expand(&self.to_string(), situation)
                .map_err(|fault| format!("cannot ask {self} where its packages come from: {fault}"))?,
        };
        expansion.setup.secrets = self.secrets();
        // Like an entry made by a flag, it is owned by whoever asks for it.
        let head = format!("# {}\nowner = {}\n", self.summary(), quoted(&os::user_name()));
        expansion.allowlist.insert_str(0, &head);
        Ok(expansion)
    }

    pub fn secrets(self) -> Vec<KnownSecret> {
        use Placement::{Bearer, GitLogin, InPlace};
        let (variables, places): (&[_], &[_]) = match self {
            Self::Anthropic => (
                &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
                &[("api.anthropic.com", InPlace)],
            ),
            Self::Gemini => {
                (&["GEMINI_API_KEY", "GOOGLE_API_KEY"], &[("generativelanguage.googleapis.com", InPlace)])
            }
            Self::Openai => (&["OPENAI_API_KEY", "CODEX_API_KEY"], &[("api.openai.com", InPlace)]),
            Self::Github => (
                &["GITHUB_TOKEN", "GH_TOKEN"],
                &[
                    ("github.com", GitLogin),
                    ("api.github.com", Bearer),
                    ("raw.githubusercontent.com", Bearer),
                ],
            ),
            Self::Huggingface => (&["HF_TOKEN"], &[("huggingface.co", InPlace)]),
            Self::Chatgpt | Self::ClaudeCode | Self::Codex | Self::Aider => (&[], &[]),
            Self::Apt | Self::Cargo | Self::Npm | Self::Pip => (&[], &[]),
        };
        let each = variables.iter().flat_map(|variable| places.iter().map(move |place| (variable, place)));
        each.map(|(&variable, &(host, placement))| KnownSecret {
            variable: variable.into(),
            host: host.into(),
            placement,
        })
        .collect()
    }

    fn kind(self) -> Kind {
        match self {
            Self::Anthropic => Kind::File(include_str!("../../allowlists/anthropic.toml")),
            Self::Gemini => Kind::File(include_str!("../../allowlists/gemini.toml")),
            Self::Openai => Kind::File(include_str!("../../allowlists/openai.toml")),
            Self::Chatgpt => Kind::File(include_str!("../../allowlists/chatgpt.toml")),
            Self::ClaudeCode => Kind::File(include_str!("../../allowlists/claude-code.toml")),
            Self::Codex => Kind::File(include_str!("../../allowlists/codex.toml")),
            Self::Aider => Kind::File(include_str!("../../allowlists/aider.toml")),
            Self::Github => Kind::File(include_str!("../../allowlists/github.toml")),
            Self::Huggingface => Kind::File(include_str!("../../allowlists/huggingface.toml")),
            Self::Apt => Kind::Packages(&apt::APT),
            Self::Cargo => Kind::Packages(&cargo::CARGO),
            Self::Npm => Kind::Packages(&npm::NPM),
            Self::Pip => Kind::Packages(&pip::PIP),
        }
    }
}

impl FromStr for Preset {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        ValueEnum::from_str(name, true).map_err(|_| {
            let names: Vec<_> = Self::value_variants().iter().map(Self::to_string).collect();
            format!("there is no preset {name:?}; there are {}", names.join(", "))
        })
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

/// As a string of TOML's.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
