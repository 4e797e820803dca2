//! What a person can do to a gateway, by a command or through the API. Each is logged with its actor.

use std::error::Error;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::audit::{Act, Actor, Event, Kind, Reserve, Subject, Verdict};
use crate::os::FileError;
use crate::record::Record;
use crate::review::{Answer, Case, Desk};
use crate::store::{Lost, Mirror, Store, Unkept};
use crate::token::{self, Key, Login, Mark, StopFile};

pub struct Person<'a> {
    pub name: &'a str,
    pub state: &'a Path,
    pub store: Option<&'a Arc<Store>>,
    pub record: &'a dyn Fn(&Event) -> Result<(), FileError>,
}

#[derive(Debug, thiserror::Error)]
pub enum Undone {
    #[error("{0}")]
    Absent(String),
    #[error("{0}")]
    Invalid(&'static str),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Store(Lost),
    #[error(
        "that holds on this replica, but the others hear of it only once its gateway reaches the store: {0}"
    )]
    Unspread(Lost),
}

impl From<Unkept> for Undone {
    fn from(unkept: Unkept) -> Self {
        match unkept {
            Unkept::File(error) => Self::File(error),
            Unkept::Store(lost) => Self::Store(lost),
        }
    }
}

impl Person<'_> {
    pub fn answer(&self, id: &str, approved: bool, lasts: Option<Duration>) -> Result<Answer, Undone> {
        let time = Timestamp::now();
        let until = lasts
            .map(|lasts| time.checked_add(lasts))
            .transpose()
            .map_err(|_| Undone::Invalid("that is too long a time"))?;
        let answer = Answer { approved, actor: self.name.into(), time, until, used: false };
        let record = |case: &Case| {
            let (host, hearing) = (case.host.parse().ok(), case.hearing_of(&answer));
            let call = case.shown_call();
            let subject = match &call {
                Some(call) => Subject { call: Some(call), ..Subject::default() },
                None => Subject {
                    host: host.as_ref(),
                    port: Some(case.port),
                    path: Some(&case.path),
                    ..Subject::default()
                },
            };
            (self.record)(&Event {
                id: case.id.parse().ok(),
                verdict: Some(if approved { Verdict::Allow } else { Verdict::Deny }),
                actor: Some(&case.actor),
                parent: case.parent.as_deref(),
                profile: Some(&case.profile),
                subject: Subject { method: Some(&case.method), ..subject },
                hearing: Some(&hearing),
                ..Event::new(Kind::Review)
            })
        };
        match Desk::new(self.state, self.store.cloned()).answer(id, &answer, record)? {
            true => Ok(answer),
            false => {
                Err(Undone::Absent(format!("no request is waiting as {id:?}; see `egressd review list`")))
            }
        }
    }

    /// Returns the name as the log spells it.
    pub fn set_blocked(&self, name: &str, is_blocked: bool) -> Result<String, Undone> {
        let (name, file) = (agent_name(name).map_err(Undone::Invalid)?, StopFile::blocks(self.state));
        // A block must work without the store too.
        let is_behind = self.exchange_stops().is_err();
        let reserve = Reserve::of_state(self.state);
        if is_blocked && is_behind {
            // Dated now, in case another replica has lifted an earlier one.
            let mark = || Mark { by: self.name.into(), ..Mark::now(None) };
            reserve.with_room(|| file.edit(|list| list.insert(name.clone(), mark())))?;
        } else if is_blocked {
            reserve.with_room(|| file.add(&name, self.name))?;
        } else if file.edit(|list| list.remove(&name))?.is_none() {
            return Err(Undone::Absent(format!(
                "there is no block on {}; see `egressd agents list`",
                name.escape_debug()
            )));
        }
        let actor = Actor { agent: name.as_str().into(), run: None, session: None, client: None };
        let noted = self.note(
            if is_blocked { "agent_block" } else { "agent_unblock" },
            Event { actor: Some(&actor), ..Event::new(Kind::Admin) },
        );
        match noted {
            // The block is in force, and must reach the other replicas whatever the state of the log.
            Err(error) if is_blocked => {
                tracing::warn!("the block holds, but the log may not get it: {error}")
            }
            noted => noted?,
        }
        self.exchange_stops().map(|()| name)
    }

    /// Tells the other replicas of this one's blocks and revocations, and takes in theirs.
    pub fn exchange_stops(&self) -> Result<(), Undone> {
        match self.store.map(|store| Mirror::new(store.clone(), self.state).catch_up()) {
            Some(Err(Unkept::Store(lost))) => Err(Undone::Unspread(lost)),
            exchanged => Ok(exchanged.unwrap_or(Ok(()))?),
        }
    }

    /// Returns the token only once it is on record.
    pub fn issue(&self, key: &Key, login: &Login) -> Result<String, Box<dyn Error>> {
        let (token, detail) = (key.sign(login)?, format!("a login for {}", login.name));
        let act = Act {
            role: Some(login.role.name()),
            expires: Some(login.expires),
            ..Act::new("token_issue", Some(self.name))
        };
        (self.record)(&Event {
            token: Some(&login.id),
            act: Some(&act),
            detail: Some(&detail),
            ..Event::new(Kind::Admin)
        })?;
        Ok(token)
    }

    pub fn note_stop(&self, run: &Record) -> Result<(), FileError> {
        let actor =
            Actor { agent: run.agent.as_str().into(), run: run.id.parse().ok(), session: None, client: None };
        self.note("run_stop", Event { actor: Some(&actor), ..Event::new(Kind::Admin) })
    }

    pub fn note(&self, action: &'static str, about: Event) -> Result<(), FileError> {
        (self.record)(&Event { act: Some(&Act::new(action, Some(self.name))), ..about })
    }
}

/// An address is spelt as the log spells it.
pub fn agent_name(text: &str) -> Result<String, &'static str> {
    match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => Ok(address.to_canonical().to_string()),
        Err(_) if text.is_empty() => Err("the name is empty"),
        Err(_) if text.parse::<ipnet::IpNet>().is_ok() => Err("a block takes one address, and no range"),
        Err(_) if token::looks_like_one(text.as_bytes()) => {
            Err("that is a token, and no agent's name; end it with `egressd token revoke`")
        }
        Err(_) => Ok(text.into()),
    }
}
