//! The kinds of source, and what each gives.

use std::path::PathBuf;

use jiff::Timestamp;

use super::aws::Keys;
use super::cache::{Fault, Minted};
use super::{Aws, Command, GitHubApp, KeySource, Login, OAuth2, Scope, Secret, Stored};
use crate::service::Client;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Stored(Stored),
    Command(Command),
    OAuth2(OAuth2),
    GitHubApp(GitHubApp),
    Aws(Aws),
    /// Only a run has one; the config cannot name it.
    Login(Login),
}

#[derive(PartialEq, Eq)]
pub enum Material {
    Token(Secret),
    Keys(Keys, Scope),
}

impl Material {
    pub(super) fn secrets(&self) -> Vec<&Secret> {
        match self {
            Self::Token(secret) => vec![secret],
            Self::Keys(keys, _) => keys.session_token.iter().chain([&keys.secret]).collect(),
        }
    }
}

impl Source {
    /// Whether what it gives costs something to get, and runs out.
    pub(super) fn mints(&self) -> bool {
        !matches!(
            self,
            Self::Stored(_) | Self::Aws(Aws { keys: KeySource::Usual | KeySource::Stored { .. }, .. })
        )
    }

    /// What is only read is good for just this moment.
    pub(super) async fn fetch(&self, client: &Client, now: Timestamp) -> Result<Minted<Material>, Fault> {
        let token = match self {
            Self::Stored(stored) => Minted { value: stored.read()?, expires: now },
            Self::Command(command) => Minted { value: command.run().await?, expires: now + command.lifetime },
            Self::OAuth2(oauth2) => oauth2.mint(client, now).await?,
            Self::Login(login) => login.access_token(client).await?,
            Self::GitHubApp(app) => app.mint(client, now).await?,
            Self::Aws(aws) => {
                return Ok(aws.keys.fetch(now).await?.map(|keys| Material::Keys(keys, aws.scope.clone())));
            }
        };
        Ok(token.map(Material::Token))
    }

    /// Those that lie in a variable or a regular file, and can be read now.
    pub(super) fn stored_secrets(&self) -> Vec<Secret> {
        let usual = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(|name| Stored::Env(name.into()));
        let places = match self {
            Self::Stored(stored) | Self::OAuth2(OAuth2 { client_secret: stored, .. }) => vec![stored],
            Self::Aws(Aws { keys: KeySource::Stored { secret, session_token, .. }, .. }) => {
                session_token.iter().chain([secret]).collect()
            }
            Self::Aws(Aws { keys: KeySource::Usual, .. }) => usual.iter().collect(),
            Self::Login(login) => return login.secrets(),
            // An app's key is known by its armour.
            Self::GitHubApp(_) | Self::Command(_) | Self::Aws(_) => Vec::new(),
        };
        places
            .into_iter()
            .filter(|place| place.file().is_none_or(|path| path.is_file()))
            .flat_map(Stored::read)
            .collect()
    }

    pub(super) fn files(&self) -> Vec<PathBuf> {
        match self {
            Self::Stored(stored)
            | Self::OAuth2(OAuth2 { client_secret: stored, .. })
            | Self::GitHubApp(GitHubApp { private_key: stored, .. }) => stored.file().into_iter().collect(),
            Self::Command(command) | Self::Aws(Aws { keys: KeySource::Process(command), .. }) => {
                command.files()
            }
            Self::Aws(Aws { keys: KeySource::Stored { id, secret, session_token }, .. }) => {
                [id, secret].into_iter().chain(session_token).filter_map(Stored::file).collect()
            }
            Self::Aws(Aws { keys: KeySource::Usual, .. }) => Vec::new(),
            Self::Login(login) => vec![login.file.clone()],
        }
    }
}
