//! Keys for AWS. They come from where the config says, and never from an instance's metadata service.

mod client_scope;
mod scope;
mod signature;

use jiff::Timestamp;
use serde_json::Value;

pub use client_scope::ClientScope;

use super::cache::{Fault, Minted};
use super::{Command, Secret, Stored};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Aws {
    pub keys: KeySource,
    pub scope: Scope,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// For a host that names none.
    pub region: Option<String>,
    /// In place of the one that a host names.
    pub service: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    /// The variables that every SDK reads.
    Usual,
    Stored {
        id: Stored,
        secret: Stored,
        session_token: Option<Stored>,
    },
    /// It prints what a `credential_process` does.
    Process(Command),
}

#[derive(Clone, PartialEq, Eq)]
pub struct Keys {
    pub id: Secret,
    pub secret: Secret,
    pub session_token: Option<Secret>,
}

impl Aws {
    /// What an SDK needs in order to start.
    pub fn stand_ins(&self, stand_in: &str) -> Vec<(String, String)> {
        let variables = [
            ("AWS_ACCESS_KEY_ID", Some(stand_in.into())),
            ("AWS_SECRET_ACCESS_KEY", Some(stand_in.into())),
            ("AWS_REGION", self.scope.region.clone()),
            ("AWS_DEFAULT_REGION", self.scope.region.clone()),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }
}

impl KeySource {
    pub(super) async fn fetch(&self, now: Timestamp) -> Result<Minted<Keys>, Fault> {
        let variable = |name: &str| Stored::Env(name.into()).read();
        let value = match self {
            Self::Usual => Keys {
                id: variable("AWS_ACCESS_KEY_ID")?,
                secret: variable("AWS_SECRET_ACCESS_KEY")?,
                session_token: variable("AWS_SESSION_TOKEN").ok(),
            },
            Self::Stored { id, secret, session_token } => Keys {
                id: id.read()?,
                secret: secret.read()?,
                session_token: session_token.as_ref().map(Stored::read).transpose()?,
            },
            Self::Process(command) => return Keys::from_process(command, now).await,
        };
        Ok(Minted { value, expires: now })
    }
}

impl Keys {
    pub fn checked(&self) -> Result<&Self, String> {
        let mut all = [&self.id, &self.secret].into_iter().chain(&self.session_token);
        all.try_for_each(|key| key.on_one_line().map(drop)).map(|()| self)
    }

    async fn from_process(command: &Command, now: Timestamp) -> Result<Minted<Self>, Fault> {
        let fault = |fault: &str| format!("{} printed {fault}", command.program.display());
        let printed: Value = serde_json::from_str(command.run().await?.expose())
            .map_err(|_| fault("something that is not JSON"))?;
        if printed["Version"] != 1 {
            return Err(fault("no \"Version\": 1").into());
        }
        let field = |name| {
            printed[name].as_str().and_then(Secret::unless_blank).ok_or_else(|| fault(&format!("no {name}")))
        };
        let (id, secret) = (field("AccessKeyId")?, field("SecretAccessKey")?);
        let mut expires = now + command.lifetime;
        if !printed["Expiration"].is_null() {
            let stated = printed["Expiration"].as_str().and_then(|time| time.parse().ok());
            expires = expires.min(stated.ok_or_else(|| fault("an Expiration that is not in RFC 3339"))?);
        }
        Ok(Minted { value: Self { id, secret, session_token: field("SessionToken").ok() }, expires })
    }
}
