//! Gets a login's access token, and refreshes it when it is about to expire.

use std::os::unix::fs::{MetadataExt, chown};

use http::Request;
use http::header::CONTENT_TYPE;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::sync::RwLock;

use super::lock::FolderLock;
use super::{Login, LoginError, Tokens, secret_in};
use crate::credential::cache::{Fault, Minted};
use crate::credential::{Secret, issuer};
use crate::os::{self, At, FileError};
use crate::service::{self, Endpoint};

/// The clients refresh five minutes early, so one that is running on the host always gets there first.
const MARGIN: SignedDuration = SignedDuration::from_mins(1);
/// The client on the host may replace the token at any time, so the file is read again this soon.
const READ_AGAIN_AFTER: SignedDuration = SignedDuration::from_secs(1);

/// Each refresh holds it for reading, from its request until the answer is on disk.
static REFRESHES: RwLock<()> = RwLock::const_new(());

/// Call it before the process ends: an answer that is not written would log the user out on the host.
pub async fn wait_for_refresh() {
    drop(REFRESHES.write().await);
}

impl Login {
    pub async fn access_token(&self, client: &service::Client) -> Result<Minted<Secret>, Fault> {
        let (_, tokens) = self.read().map_err(to_fault)?;
        let value = if tokens.are_fresh() { tokens.access } else { self.refresh(client).await? };
        Ok(Minted { value, expires: Timestamp::now() + READ_AGAIN_AFTER })
    }

    async fn refresh(&self, service: &service::Client) -> Result<Secret, Fault> {
        let client = self.subscription.client();
        let _refreshing = REFRESHES.read().await;
        // Taking a lock also shows that the folder can be written, before the old token is spent.
        let mut locks = Vec::new();
        for path in (client.refresh_locks)(self.folder()) {
            locks.push(FolderLock::acquire(path).await.map_err(to_fault)?);
        }
        let (stored, tokens) = self.read().map_err(to_fault)?;
        if tokens.are_fresh() {
            return Ok(tokens.access);
        }

        let expired = |cause: &str| {
            format!("the login has expired ({cause}); run `{}` outside the sandbox", client.login_command)
        };
        let spent = tokens.refresh.ok_or_else(|| expired("it has no refresh token"))?;
        let endpoint: Endpoint = client.token_url.parse()?;
        let body = (client.refresh_request)(&stored, spent.expose()).to_string();
        let request = Request::post("/").header(CONTENT_TYPE, "application/json").body(body);
        let answer = issuer::ask(service, &endpoint, request, &[spent.expose()]).await;
        let answer = answer.map_err(|fault| Fault { cause: expired(&fault.cause), ..fault })?;
        let access =
            secret_in(&answer["access_token"]).ok_or_else(|| expired("the answer has no access_token"))?;

        self.store(&spent, &answer).await.map_err(to_fault)?;
        Ok(access)
    }

    /// Keeps all else that the file has by now. If the user has logged in again meanwhile, that login stays.
    async fn store(&self, spent: &Secret, answer: &Value) -> Result<(), LoginError> {
        let client = self.subscription.client();
        // The new token must be saved even if the lock cannot be had.
        let _lock = match client.write_lock {
            Some(name) => FolderLock::acquire(self.folder().join(name)).await.ok(),
            None => None,
        };
        let (mut stored, tokens) = self.read()?;
        if tokens.refresh.as_ref() == Some(spent) {
            (client.apply_answer)(&mut stored, answer, Timestamp::now());
            self.replace_file(&stored)?;
        }
        Ok(())
    }

    /// A link stays a link, and the file keeps its owner when root runs the gateway.
    fn replace_file(&self, stored: &Value) -> Result<(), FileError> {
        let file = self.file.canonicalize().at("find", &self.file)?;
        let before = file.metadata().at("find", &file)?;
        os::replace_file(&file, format!("{stored:#}").as_bytes(), 0o600)?;
        chown(&file, Some(before.uid()), None).at("keep the owner of", &file)
    }
}

impl Tokens {
    fn are_fresh(&self) -> bool {
        self.expires.is_none_or(|expires| expires.duration_since(Timestamp::now()) > MARGIN)
    }
}

fn to_fault(error: impl ToString) -> Fault {
    error.to_string().into()
}
