//! The Redis or Valkey server through which replicas agree. docs/replicas.md lists its keys.

mod lease;
mod mirror;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{Client, Connection, InfoDict, IntoConnectionInfo, RedisError, RedisResult, TlsCertificates};

pub use lease::Lease;
pub use mirror::Mirror;

use crate::credential::{Credential, Form, Source};
use crate::os::FileError;
use crate::policy::{Reason, Refusal};
use crate::tls::Trust;

const PATIENCE: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// It has no login in it.
    pub url: String,
    pub credential: Option<Credential>,
    /// How long a replica goes on with the blocks and revocations that it last heard of.
    pub grace: Duration,
}

pub struct Store {
    settings: Settings,
    trust: Trust,
    /// Taken in turn, so that the mirror's polls keep every one alive.
    idle: Mutex<VecDeque<Connection>>,
    /// While it is set nothing is tried, so that no request waits for a store that is known to be lost.
    loss: Mutex<Option<Lost>>,
    heard: Mutex<Option<Instant>>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Lost(String);

/// Of state that is kept in files, in the store or in both.
#[derive(Debug, thiserror::Error)]
pub enum Unkept {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Store(#[from] Lost),
}

/// With the version of the layout.
pub fn key(name: impl std::fmt::Display) -> String {
    format!("egressd:1:{name}")
}

/// Short and plain, whatever an agent has put in `parts`.
pub fn key_for(kind: &str, parts: &[&str]) -> String {
    key(format_args!("{kind}:{:.32}", crate::os::sha256(serde_json::json!(parts).to_string().as_bytes())))
}

/// It differs after a restart or a failover, when the store may have forgotten its last writes.
pub fn life(link: &mut Connection) -> RedisResult<String> {
    let (server, replication): (InfoDict, InfoDict) =
        redis::pipe().cmd("INFO").arg("server").cmd("INFO").arg("replication").query(link)?;
    let ids: Option<(String, String)> = server.get("run_id").zip(replication.get("master_replid"));
    let (run, history) = ids.ok_or(std::io::Error::other("its INFO lacks run_id or master_replid"))?;
    Ok(run + &history)
}

/// Without what the store quotes of a command, which may be the password.
fn cause_of(error: &RedisError) -> String {
    let text = if error.is_timeout() { "it does not answer".into() } else { error.to_string() };
    text.split_once(", with args").map_or(&*text, |(cause, _)| cause).into()
}

impl Store {
    /// It connects when it is first used.
    pub fn new(settings: Settings, trust: Trust) -> Arc<Self> {
        Self { settings, trust, idle: Mutex::default(), loss: Mutex::default(), heard: Mutex::default() }
            .into()
    }

    /// For a command that knows there is a store, but not where. It is lost for good.
    pub fn unknown(why: String) -> Arc<Self> {
        let settings = Settings { url: String::new(), credential: None, grace: Duration::ZERO };
        let store = Self::new(settings, Trust::default());
        *store.loss.lock() = Some(Lost(format!("cannot use the store: {why}")));
        store
    }

    /// It blocks.
    pub fn with<T>(&self, work: impl FnOnce(&mut Connection) -> RedisResult<T>) -> Result<T, Lost> {
        let loss = self.loss.lock().clone();
        loss.map_or_else(|| tokio::task::block_in_place(|| self.attempt(work)), Err)
    }

    pub fn is_up(&self) -> bool {
        self.loss.lock().is_none()
    }

    /// Whether this replica may be missing blocks and revocations for longer than it is allowed to.
    pub fn is_overdue(&self) -> bool {
        self.heard.lock().is_none_or(|heard| heard.elapsed() > self.settings.grace)
    }

    /// One that is full or read-only stays lost.
    fn recover(&self) -> Result<(), Lost> {
        if !self.is_up() && !self.settings.url.is_empty() {
            self.attempt(|link| redis::cmd("SETEX").arg((key("probe"), 60, "")).exec(link))?;
            *self.loss.lock() = None;
        }
        Ok(())
    }

    fn attempt<T>(&self, work: impl FnOnce(&mut Connection) -> RedisResult<T>) -> Result<T, Lost> {
        let idle = self.idle.lock().pop_front();
        let done = idle.map_or_else(|| self.connect(), Ok).and_then(|mut link| Ok((work(&mut link)?, link)));
        let mut idle = self.idle.lock();
        match done {
            Ok((answer, link)) => {
                idle.push_back(link);
                idle.truncate(MAX_IDLE);
                Ok(answer)
            }
            Err(error) => {
                idle.clear();
                Err(self.loss.lock().insert(self.lost(cause_of(&error))).clone())
            }
        }
    }

    fn connect(&self) -> RedisResult<Connection> {
        let address = self.settings.url.as_str().into_connection_info()?;
        let mut login = address.redis_settings().clone();
        // Read anew for each connection, so that a password can be rotated.
        if let Some(Credential { source: Source::Stored(stored), form, .. }) = &self.settings.credential {
            login = login.set_password(stored.read().map_err(std::io::Error::other)?.expose());
            if let Form::Basic(user) = form {
                login = login.set_username(user);
            }
        }
        let address = address
            .set_redis_settings(login)
            .set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
        let client = if self.settings.url.starts_with("rediss:") {
            let root_cert = Some(self.trust.bundle_with("").into());
            Client::build_with_tls(address, TlsCertificates { client_tls: None, root_cert })
        } else {
            Client::open(address)
        };
        let connection = client?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        connection.set_write_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    fn lost(&self, cause: String) -> Lost {
        Lost(format!("cannot use the store at {}: {cause}", self.settings.url))
    }
}

/// An agent is not told where the store is.
pub fn refusal(need: &str) -> Refusal {
    let detail = format!("the gateway has lost its store, without which it cannot {need}; try again shortly");
    Refusal::new(Reason::StoreUnavailable, detail)
}
