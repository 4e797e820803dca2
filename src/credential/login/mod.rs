//! The subscription login that a coding agent's own client keeps on the host.
//!
//! The gateway reads the access token from the client's file, and the sandbox gets a stand-in. A refresh token works
//! only once, so the gateway refreshes as the client would: under the client's lock, and back into the client's file.

mod chatgpt;
mod claude;
mod lock;
mod refresh;

use std::path::{Path, PathBuf};

use http::header::AUTHORIZATION;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use refresh::wait_for_refresh;

use super::{Credential, Form, Secret, Source, stand_in_for};
use crate::os::{self, FileError};
use crate::policy::Destination;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subscription {
    /// The login of Claude Code
    Claude,
    /// The ChatGPT login of Codex
    Chatgpt,
}

/// Where a login is kept. It holds no secret itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub subscription: Subscription,
    pub file: PathBuf,
}

/// What makes the client in a sandbox take itself for logged in.
#[derive(Default)]
pub struct LoginStandIn {
    pub variables: Vec<(String, String)>,
    /// Files with their text, by path within the home.
    pub home_files: Vec<(PathBuf, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error("{} holds no login; run `{command}` outside the sandbox", file.display())]
    Missing { file: PathBuf, command: &'static str },
    #[error(transparent)]
    File(#[from] FileError),
}

/// The facts about one vendor's client.
struct Client {
    /// The credential's name in the log.
    name: &'static str,
    /// The only host that gets the access token.
    api_host: &'static str,
    token_url: &'static str,
    login_command: &'static str,
    /// The client's folder within the home, and the variable that moves it.
    folder: &'static str,
    folder_variable: &'static str,
    file_name: &'static str,
    read_tokens: fn(stored: &Value) -> Option<Tokens>,
    refresh_request: fn(stored: &Value, refresh_token: &str) -> Value,
    /// Writes the token endpoint's answer into the stored login.
    apply_answer: fn(stored: &mut Value, answer: &Value, now: Timestamp),
    /// The lock folders that the client holds while it refreshes, in the order in which it takes them.
    refresh_locks: fn(folder: &Path) -> Vec<PathBuf>,
    /// The lock folder that the client holds while it writes its file.
    write_lock: Option<&'static str>,
    stand_in: fn(stored: &Value, stand_in: &str) -> LoginStandIn,
    /// The file in which the client saves an API key, and the key's name there.
    api_key_file: fn(login: &Login) -> PathBuf,
    api_key_name: &'static str,
}

struct Tokens {
    access: Secret,
    refresh: Option<Secret>,
    /// None if the file does not say.
    expires: Option<Timestamp>,
}

impl Subscription {
    pub fn login_command(self) -> &'static str {
        self.client().login_command
    }

    /// Where this user's client keeps its login, whether or not there is one.
    pub fn login(self) -> Login {
        let client = self.client();
        let moved = std::env::var_os(client.folder_variable).filter(|folder| !folder.is_empty());
        let folder = moved.map_or_else(|| home().join(client.folder), PathBuf::from);
        Login { subscription: self, file: os::absolute(&folder.join(client.file_name)) }
    }

    fn client(self) -> &'static Client {
        match self {
            Self::Claude => &claude::CLIENT,
            Self::Chatgpt => &chatgpt::CLIENT,
        }
    }
}

impl Login {
    /// Reads the file, and so also shows that there is a login.
    pub fn stand_in(&self) -> Result<LoginStandIn, LoginError> {
        let (stored, _) = self.read()?;
        Ok((self.subscription.client().stand_in)(&stored, &stand_in_for(self.name())))
    }

    /// The API key that the client has saved, if the user logged in with one.
    pub fn saved_api_key(&self) -> Option<Secret> {
        let client = self.subscription.client();
        secret_in(&read_json(&(client.api_key_file)(self)).ok()?[client.api_key_name])
    }

    /// The files in which the client keeps a login or a key.
    pub fn secret_files(&self) -> [PathBuf; 2] {
        [self.file.clone(), (self.subscription.client().api_key_file)(self)]
    }

    pub(super) fn name(&self) -> &'static str {
        self.subscription.client().name
    }

    pub(super) fn is_for(&self, to: &Destination) -> bool {
        to.host.name() == Some(self.subscription.client().api_host)
    }

    pub(super) fn credential(&self) -> Credential {
        Credential {
            name: self.name().into(),
            source: Source::Login(self.clone()),
            header: AUTHORIZATION,
            form: Form::Format("Bearer {}".into()),
            placeholder: None,
        }
    }

    /// The tokens that the file has now.
    pub(super) fn secrets(&self) -> Vec<Secret> {
        let Ok((_, tokens)) = self.read() else { return Vec::new() };
        tokens.refresh.into_iter().chain([tokens.access]).collect()
    }

    fn read(&self) -> Result<(Value, Tokens), LoginError> {
        let client = self.subscription.client();
        let missing = || LoginError::Missing { file: self.file.clone(), command: client.login_command };
        let stored = match read_json(&self.file) {
            Err(error) if error.is_not_found() => return Err(missing()),
            read => read?,
        };
        let tokens = (client.read_tokens)(&stored).ok_or_else(missing)?;
        Ok((stored, tokens))
    }

    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

fn read_json(path: &Path) -> Result<Value, FileError> {
    serde_json::from_str(&os::read_text(path)?).map_err(|fault| FileError::invalid(path, fault))
}

fn secret_in(value: &Value) -> Option<Secret> {
    Secret::unless_blank(value.as_str()?)
}
