//! The JSON API under `/api/v1`. docs/console.md lists its routes.

use std::collections::HashMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use jiff::Timestamp;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::digest::{self, Digest, LastUses, RECENT, Recent};
use super::{Person, Undone};
use crate::audit::{self, Event, Kind, Payload, Query, Record, Verdict};
use crate::config::{parse_count, parse_duration, parse_logged_host, parse_moment};
use crate::gate::Gate;
use crate::os::{self, FileError};
use crate::record::changes::Journal;
use crate::record::changes::diff::escape::unquote_path;
use crate::record::changes::diff::{self, Diff};
use crate::record::{self, Store};
use crate::report::{self, Exchange, Learner};
use crate::token::{Login, Role, StopFile};

/// A search that has found too little by then says where to go on.
const SEARCH_TIME: Duration = Duration::from_millis(600);
const LOOKUP_TIME: Duration = Duration::from_secs(20);
const MAX_LIMIT: u32 = 1000;
/// A diff that would be larger or take longer is cut, and says so.
const MAX_DIFF_SIZE: usize = 4 << 20;
const MAX_DIFF_TIME: Duration = Duration::from_secs(5);

pub struct Api {
    gate: Arc<Gate>,
    state: PathBuf,
    recent: Arc<Digest<Recent>>,
    uses: Arc<Digest<LastUses>>,
}

/// With the parameters of its query, or of its body.
pub struct Call<'a> {
    pub login: &'a Login,
    pub method: &'a Method,
    pub path: &'a str,
    pub parameters: HashMap<String, String>,
}

pub struct Fault(pub StatusCode, pub String);

type Reply = Result<Value, Fault>;

impl Api {
    pub fn new(gate: Arc<Gate>, state: PathBuf) -> Self {
        let since = Timestamp::now().checked_sub(RECENT).ok();
        Self {
            gate,
            recent: Digest::new(&state, since, Recent::add),
            uses: Digest::new(&state, None, digest::add_use),
            state,
        }
    }

    /// It blocks.
    pub fn answer(&self, call: &Call) -> Result<String, Fault> {
        if (call.method, call.path) == (&Method::GET, "events") {
            self.events(call)
        } else {
            self.route(call).map(|answer| answer.to_string())
        }
    }

    fn route(&self, call: &Call) -> Reply {
        let (Call { login, method, path, .. }, log) = (call, self.gate.log());
        let record = |event: &Event| {
            log.write(&Event { token: Some(&login.id), ..*event });
            log.health().map_err(|error| FileError::invalid(&self.state, error))
        };
        let person = Person {
            name: &login.name,
            state: &self.state,
            store: self.gate.roster.store.as_ref(),
            record: &record,
        };
        let needs = |role: Role| {
            if login.role >= role {
                return Ok(&person);
            }
            let detail = format!(
                "{method} {path:.100} is for the role {}, and not for a {}",
                role.name(),
                login.role.name()
            );
            person.note(
                "forbidden",
                Event { verdict: Some(Verdict::Deny), detail: Some(&detail), ..Event::new(Kind::Admin) },
            )?;
            Err(Fault(StatusCode::FORBIDDEN, detail))
        };
        let who =
            json!({"name": login.name, "role": login.role, "expires": login.expires, "node": os::hostname()});
        match (method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
            ("GET", ["login"]) => Ok(who),
            ("POST", ["login"]) => Ok(person.note("login", Event::new(Kind::Admin)).map(|()| who)?),
            ("GET", ["events", id, "entry"]) => self.entry(id, call),
            ("GET", ["events", id, "payload"]) => self.payload(needs(Role::Reviewer)?, id, call),
            ("GET", ["chart"]) => self.chart(call),
            ("GET", ["allowlist"]) => self.allowlist(call),
            ("GET", ["reviews"]) => self.reviews(login.role),
            ("POST", ["reviews", id, word @ ("approve" | "deny")]) => Ok(json!(
                needs(Role::Reviewer)?.answer(id, *word == "approve", call.get("for", parse_duration)?)?
            )),
            ("GET", ["agents"]) => self.agents(call),
            ("POST", ["agents", word @ ("block" | "unblock")]) => {
                let name = call.parameters.get("agent").map_or("", String::as_str);
                let name = needs(Role::Admin)?.set_blocked(name, *word == "block");
                self.gate.roster.refresh();
                Ok(json!({"agent": name?, "blocked": *word == "block"}))
            }
            ("GET", ["runs"]) => self.runs(call),
            ("GET", ["runs", id]) => {
                let path = Store::of_state(&self.state).find(id).map_err(absent)?;
                Ok(shown(read_run(&path)?.record, login.role))
            }
            ("GET", ["runs", id, "diff"]) => needs(Role::Reviewer).and_then(|_| self.diff(id, call)),
            ("POST", ["runs", id, "stop"]) => self.stop(needs(Role::Admin)?, id),
            _ => Err(absent("there is no such route")),
        }
    }

    /// Each is its line of the log, byte for byte, so that its hash can be checked.
    fn events(&self, call: &Call) -> Result<String, Fault> {
        let now = Timestamp::now();
        let page = audit::newest(&self.state, &call.query()?, call.limit()?, Instant::now() + SEARCH_TIME)?;
        let lines: Vec<_> = page.records.iter().map(|record| &*record.line).collect();
        Ok(format!(r#"{{"events":[{}],"next":{},"now":"{now}"}}"#, lines.join(","), json!(page.next)))
    }

    /// The newest of an exchange's events that `is_wanted`.
    fn find(&self, id: &str, call: &Call, is_wanted: impl Fn(&Record) -> bool) -> Result<Record, Fault> {
        let mut query = Query { id: Some(id.into()), ..call.query()? };
        loop {
            let page = audit::newest(&self.state, &query, 1, Instant::now() + LOOKUP_TIME)?;
            let is_in_time = !page.records.is_empty();
            if let Some(record) = page.records.into_iter().find(&is_wanted) {
                return Ok(record);
            }
            query.until =
                Some(page.next.filter(|_| is_in_time).ok_or_else(|| absent("the log has no such event"))?);
        }
    }

    fn entry(&self, id: &str, call: &Call) -> Reply {
        let record = self.find(id, call, |record| record.reason.is_some() || record.would_deny.is_some())?;
        let rules = self.gate.policy();
        let mut learner = Learner::new(&rules, Timestamp::now());
        Exchange::of(&record).iter().for_each(|exchange| learner.add(exchange));
        let drafts = learner.finish().map_err(absent)?;
        let toml: Vec<_> = drafts.entries.iter().map(ToString::to_string).collect();
        Ok(
            json!({"toml": toml.join("\n"), "remarks": drafts.remarks.iter().map(|remark| &remark.detail).collect::<Vec<_>>()}),
        )
    }

    fn payload(&self, person: &Person, id: &str, call: &Call) -> Reply {
        let sha256 =
            self.find(id, call, |record| record.payload_sha256.is_some())?.payload_sha256.unwrap_or_default();
        let Payload { bytes, is_cut } = Payload::find(&self.state, &sha256)
            .ok_or_else(|| absent("the payload is gone, or was edited"))?;
        person.note("payload_view", Event { id: id.parse().ok(), ..Event::new(Kind::Admin) })?;
        Ok(json!({"text": String::from_utf8_lossy(&bytes), "truncated": is_cut}))
    }

    fn chart(&self, call: &Call) -> Reply {
        let span = call.get("span", parse_duration)?.unwrap_or(Duration::from_hours(1));
        let (mut chart, is_complete) = self.recent.look(|recent| recent.chart(span, Timestamp::now()));
        chart["complete"] = is_complete.into();
        Ok(chart)
    }

    fn allowlist(&self, call: &Call) -> Reply {
        let (rules, text) = (self.gate.policy(), call.parameters.get("text").map_or("", String::as_str));
        let mut rows: Vec<_> =
            rules.profiles().iter().flat_map(|profile| report::inventory(profile, Timestamp::MIN)).collect();
        rows.retain(|row| {
            [
                &row.citation.rule,
                &row.reason,
                &*row.profile,
                row.citation.owner.as_deref().unwrap_or_default(),
            ]
            .iter()
            .any(|field| field.contains(text))
        });
        let limit = call.limit()?;
        let (entries, is_complete) = self.uses.look(|uses| {
            let describe = |row: &report::Row| {
                let mut entry = json!(row);
                entry["last_used"] = json!(uses.get(&(row.profile.to_string(), row.citation.rule.clone())));
                let shown_apart = ["host", "expires", "server", "name", "resource", "prompt", "request"];
                entry["unusual"] = row.keys.clone().without(&shown_apart).to_string().into();
                entry
            };
            rows.iter().take(limit).map(describe).collect::<Vec<_>>()
        });
        Ok(json!({"entries": entries, "total": rows.len(), "complete": is_complete}))
    }

    fn reviews(&self, role: Role) -> Reply {
        let open = self.gate.roster.desk.open().map_err(Undone::from)?;
        let shown =
            open.iter().map(|(case, preview)| case.shown(if role >= Role::Reviewer { preview } else { "" }));
        Ok(json!({"reviews": shown.collect::<Vec<_>>()}))
    }

    fn agents(&self, call: &Call) -> Reply {
        let since = call.get("since", parse_moment)?.unwrap_or(Timestamp::now() - Duration::from_hours(1));
        let blocks = StopFile::blocks(&self.state).read()?;
        let (agents, is_complete) = self.recent.look(|recent| recent.agents.list(&blocks, since));
        Ok(json!({"agents": agents, "complete": is_complete}))
    }

    fn runs(&self, call: &Call) -> Reply {
        let is_wanted = |name: &str, value: Option<&String>| {
            call.parameters.get(name).is_none_or(|wanted| Some(wanted) == value)
        };
        let records =
            Store::of_state(&self.state).paths()?.filter_map(|path| Some(Store::read(&path).ok()??.record));
        let records = records.filter(|record| {
            is_wanted("agent", Some(&record.agent)) && is_wanted("session", record.session.as_ref())
        });
        Ok(
            json!({"runs": records.take(call.limit()?).map(|record| shown(record, Role::Viewer)).collect::<Vec<_>>()}),
        )
    }

    fn diff(&self, id: &str, call: &Call) -> Reply {
        let paths = call.get("paths", |text| {
            let paths: Option<Vec<_>> =
                text.lines().filter(|line| !line.is_empty()).map(unquote_path).collect();
            paths.ok_or("a path that begins with a quote must be quoted as git does it".into())
        })?;
        let is_stat = call.get("stat", |text| text.parse().map_err(|_| "it is true or false".into()))?;
        let request = diff::Request {
            paths: paths.unwrap_or_default(),
            is_stat: is_stat.unwrap_or(false),
            max_size: MAX_DIFF_SIZE,
            max_time: Some(MAX_DIFF_TIME),
        };
        let record = read_run(&Store::of_state(&self.state).find(id).map_err(absent)?)?.record;
        Ok(json!(Diff::read(&Journal::of_run(&self.state, &record.id), &record, &request)?))
    }

    fn stop(&self, person: &Person, id: &str) -> Reply {
        let path = Store::of_state(&self.state).find_to_stop(id).map_err(absent)?;
        let record::Stored { record, launcher, .. } = read_run(&path)?;
        let launcher = launcher.ok_or(Fault(
            StatusCode::CONFLICT,
            "that run has ended, or is in another process namespace".into(),
        ))?;
        person.note_stop(&record)?;
        [Signal::TERM, Signal::CONT]
            .into_iter()
            .try_for_each(|signal| kill_process(launcher, signal))
            .map_err(|error| Fault::internal(&error))?;
        Ok(json!({"id": record.id}))
    }
}

impl Call<'_> {
    fn get<T>(&self, name: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, Fault> {
        self.parameters
            .get(name)
            .map(|text| parse(text))
            .transpose()
            .map_err(|fault| Fault(StatusCode::BAD_REQUEST, format!("{name}: {fault}")))
    }

    fn limit(&self) -> Result<usize, Fault> {
        Ok(self.get("limit", parse_count)?.unwrap_or(100).min(MAX_LIMIT) as usize)
    }

    fn query(&self) -> Result<Query, Fault> {
        let [id, event, agent, run, text] =
            ["id", "event", "agent", "run", "text"].map(|name| self.parameters.get(name).cloned());
        let verdict = self.get("verdict", |text| {
            let is_known = ["allow", "deny", "hold", "error"].contains(&text);
            is_known.then(|| text.into()).ok_or("it is allow, deny, hold or error".into())
        })?;
        let host = self.get("host", parse_logged_host)?;
        Ok(Query {
            id,
            event,
            verdict,
            agent,
            run,
            host,
            text,
            since: self.get("since", parse_moment)?,
            until: self.get("until", parse_moment)?,
        })
    }
}

fn read_run(path: &Path) -> Result<record::Stored, Fault> {
    Store::read(path)?.ok_or_else(|| absent("that run has only just begun"))
}

/// What a run read and printed is as private as a payload.
fn shown(record: record::Record, role: Role) -> Value {
    match role {
        Role::Viewer => {
            json!(record::Record { script: None, stdout: String::new(), stderr: String::new(), ..record })
        }
        Role::Reviewer | Role::Admin => json!(record),
    }
}

fn absent(what: impl ToString) -> Fault {
    Fault(StatusCode::NOT_FOUND, what.to_string())
}

impl Fault {
    fn internal(error: &dyn Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<FileError> for Fault {
    fn from(error: FileError) -> Self {
        Self::internal(&error)
    }
}

impl From<Undone> for Fault {
    fn from(undone: Undone) -> Self {
        match undone {
            Undone::Absent(what) => absent(what),
            Undone::Invalid(why) => Self(StatusCode::BAD_REQUEST, why.into()),
            Undone::File(error) => error.into(),
            Undone::Store(_) | Undone::Unspread(_) => {
                Self(StatusCode::SERVICE_UNAVAILABLE, undone.to_string())
            }
        }
    }
}
