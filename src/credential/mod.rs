//! Secrets that the gateway holds, and where it gets them.

mod aws;
mod cache;
mod command;
mod github;
mod held;
mod issuer;
mod loan;
mod login;
mod oauth2;
mod prefix;
mod run_keys;
mod secret;
mod source;
mod stand_in;
#[cfg(test)]
mod tests;
mod vault;

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, HeaderValue};

pub use aws::{Aws, ClientScope, KeySource, Scope};
pub use command::Command;
pub use github::GitHubApp;
pub use held::catalog_of;
pub use loan::Loan;
pub use login::{Login, LoginError, Subscription, wait_for_refresh};
pub use oauth2::{ClientAuth, OAuth2};
pub use run_keys::{KeyOffers, RunKeys};
pub use secret::{Secret, Stored};
pub use source::Source;
pub use stand_in::{Offer, Placement, RunSecret, basic_login, stand_in_for, stand_ins_in};
pub use vault::{Supply, Vault};

/// `[credentials.NAME]`. It says where a secret is, and holds none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub name: String,
    pub source: Source,
    pub header: HeaderName,
    pub form: Form,
    /// The variable that holds its stand-in in a sandbox.
    pub placeholder: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    /// The secret takes the place of its `{}`.
    Format(String),
    /// The secret is this user's password.
    Basic(String),
}

impl Credential {
    /// The header's value, for a use that cannot wait for a secret to be minted.
    pub fn read(&self) -> Result<HeaderValue, String> {
        let Source::Stored(stored) = &self.source else {
            return Err(self.blame("it is not in a variable or a file"));
        };
        stored.read().and_then(|secret| self.form.fill(&secret)).map_err(|cause| self.blame(&cause))
    }

    /// Those that no sandbox may see.
    pub fn files(&self) -> Vec<PathBuf> {
        self.source.files()
    }

    /// The variables of a sandbox whose profile uses it. A stored secret is read, for its public prefix.
    pub fn stand_ins(&self) -> Vec<(String, String)> {
        if let Source::Aws(aws) = &self.source {
            return aws.stand_ins(&self.stand_in());
        }
        let Some(variable) = &self.placeholder else { return Vec::new() };
        let prefix = match &self.source {
            Source::Stored(_) => {
                let secret = self.source.stored_secrets().pop();
                secret.map(|secret| prefix::public_prefix(secret.expose()).to_owned()).unwrap_or_default()
            }
            Source::GitHubApp(_) => "ghs_".into(),
            _ => String::new(),
        };
        vec![(variable.clone(), prefix + &self.stand_in())]
    }

    /// Those for AWS share one, since an SDK has one pair of keys for all hosts.
    pub fn stand_in(&self) -> String {
        stand_in_for(if matches!(self.source, Source::Aws(_)) { "source.aws" } else { &self.name })
    }

    fn blame(&self, cause: &str) -> String {
        format!("credential {}: {cause}", self.name)
    }
}

impl Form {
    fn fill(&self, secret: &Secret) -> Result<HeaderValue, String> {
        let secret = secret.on_one_line()?;
        let value = match self {
            Self::Format(format) => format.replace("{}", secret),
            Self::Basic(user) => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}"))),
        };
        let mut value = HeaderValue::try_from(value).map_err(|_| "its `format` has a control character")?;
        value.set_sensitive(true);
        Ok(value)
    }
}
