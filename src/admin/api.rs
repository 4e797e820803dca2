//! The JSON API under `/api/v1`. docs/console.md lists its routes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::error::Error;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::digest::{self, Digest, LastUses, RECENT, Recent};
use super::failed_logins::FailedLogins;
use super::{Person, Undone};
use crate::audit::{self, Act, Event, Kind, Payload, Query, Record, Verdict};
use crate::config::{parse_count, parse_duration, parse_logged_host, parse_moment, parse_until};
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
    pub(super) failed_logins: Arc<FailedLogins>,
    /// By the id of an open case, the ids of the logins whose reading of its preview is in the log.
    preview_readers: Mutex<HashMap<String, HashSet<String>>>,
}

/// With the parameters of its query, or of its body.
pub struct Call<'a> {
    pub login: &'a Login,
    pub client: IpAddr,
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
            failed_logins: FailedLogins::new(gate.clone()),
            preview_readers: Mutex::default(),
            gate,
            recent: Digest::new(&state, since, Recent::add),
            uses: Digest::new(&state, None, digest::add_use),
            state,
        }
    }

    /// It blocks.
    pub fn answer(&self, call: &Call) -> Result<String, Fault> {
        call.check_parameters()?;
        if (call.method, call.path) == (&Method::GET, "events") {
            self.events(call)
        } else {
            self.route(call).map(|answer| answer.to_string())
        }
    }

    fn route(&self, call: &Call) -> Reply {
        let (Call { login, method, path, .. }, log) = (call, self.gate.log());
        let record = |event: &Event| {
            let act = event.act.map(|act| Act { client: Some(call.client), ..*act });
            log.write(&Event { token: Some(&login.id), act: act.as_ref(), ..*event });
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
            ("GET", ["reviews"]) => self.reviews(&person, call),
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
            ("GET", ["runs", id]) => self.run(id, call),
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

    fn reviews(&self, person: &Person, call: &Call) -> Reply {
        let has_previews =
            call.get("previews", parse_flag)?.unwrap_or(true) && call.login.role >= Role::Reviewer;
        let open = self.gate.roster.desk.open().map_err(Undone::from)?;
        if has_previews {
            self.note_previews(person, call.login, open.iter().map(|(case, _)| &*case.id).collect())?;
        }
        let shown = open.iter().map(|(case, preview)| case.shown(if has_previews { preview } else { "" }));
        Ok(json!({"reviews": shown.collect::<Vec<_>>()}))
    }

    /// Logs the first time that a login gets each open case's preview. The console asks for them again and again.
    fn note_previews(&self, person: &Person, login: &Login, cases: BTreeSet<&str>) -> Result<(), FileError> {
        let mut readers_by_case = self.preview_readers.lock();
        readers_by_case.retain(|case, _| cases.contains(case.as_str()));
        for case in cases {
            if readers_by_case.entry(case.into()).or_default().insert(login.id.to_string()) {
                let noted =
                    person.note("preview_view", Event { id: case.parse().ok(), ..Event::new(Kind::Admin) });
                // Nothing is shown until the event is written, so the next call must try again.
                noted.inspect_err(|_| drop(readers_by_case.remove(case)))?;
            }
        }
        Ok(())
    }

    fn agents(&self, call: &Call) -> Reply {
        let since = call.get("since", parse_moment)?.unwrap_or(Timestamp::now() - Duration::from_hours(1));
        let blocks = StopFile::blocks(&self.state).read()?;
        let (agents, is_complete) = self.recent.look(|recent| recent.agents.list(&blocks, since));
        Ok(json!({"agents": agents, "complete": is_complete}))
    }

    fn runs(&self, call: &Call) -> Reply {
        let [agent, session, before] = ["agent", "session", "before"].map(|name| call.parameters.get(name));
        let is_wanted = |record: &record::Record| {
            agent.is_none_or(|agent| audit::is_in_family(&record.agent, agent))
                && (session.is_none() || session == record.session.as_ref())
        };
        let limit = call.limit()?;
        let paths = Store::of_state(&self.state).paths()?;
        let mut paths =
            paths.skip_while(|path| before.is_some_and(|before| Store::position(path) >= *before));
        let mut runs = Vec::new();
        let mut skipped = Vec::new();
        let mut next = None;
        while let Some(path) = paths.next() {
            match Store::read(&path) {
                Ok(Some(stored)) if is_wanted(&stored.record) => {
                    runs.push(shown(stored.record, Role::Viewer))
                }
                Ok(_) => {}
                Err(error) => skipped.push(error.to_string()),
            }
            if runs.len() == limit {
                next = paths.next().map(|_| Store::position(&path));
                break;
            }
        }
        Ok(json!({"runs": runs, "next": next, "skipped": skipped}))
    }

    fn run(&self, id: &str, call: &Call) -> Reply {
        let store = Store::of_state(&self.state);
        let path = store.find(id).map_err(absent)?;
        let stored = read_run(&path)?;
        let integrity = call.get("verify", parse_flag)?.unwrap_or(false).then(|| store.check(&path, &stored));
        let mut answer = shown(stored.record, call.login.role);
        if let Some(integrity) = integrity {
            answer["integrity"] = json!(integrity);
        }
        Ok(answer)
    }

    fn diff(&self, id: &str, call: &Call) -> Reply {
        let paths = call.get("paths", |text| {
            let paths: Option<Vec<_>> =
                text.lines().filter(|line| !line.is_empty()).map(unquote_path).collect();
            paths.ok_or("a path that begins with a quote must be quoted as git does it".into())
        })?;
        let is_stat = call.get("stat", parse_flag)?;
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
    /// Refuses a parameter that the route does not take, since a filter that is ignored gives a wrong answer.
    fn check_parameters(&self) -> Result<(), Fault> {
        let known: &[&str] = match self.path.split('/').collect::<Vec<_>>()[..] {
            ["events"] => {
                &["id", "event", "verdict", "agent", "run", "host", "text", "since", "until", "limit"]
            }
            ["events", _, "entry" | "payload"] => &["since", "until"],
            ["chart"] => &["span"],
            ["allowlist"] => &["text", "limit"],
            ["reviews"] => &["previews"],
            ["reviews", _, "approve" | "deny"] => &["for"],
            ["agents"] => &["since"],
            ["agents", "block" | "unblock"] => &["agent"],
            ["runs"] => &["agent", "session", "limit", "before"],
            ["runs", _] => &["verify"],
            ["runs", _, "diff"] => &["paths", "stat"],
            ["login"] | ["runs", _, "stop"] => &[],
            _ => return Err(absent("there is no such route")),
        };
        let Some(name) = self.parameters.keys().filter(|name| !known.contains(&name.as_str())).min() else {
            return Ok(());
        };
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Err(Fault(
            StatusCode::BAD_REQUEST,
            format!("{name:.100}: there is no such parameter; this route takes {known}"),
        ))
    }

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
        let [id, agent, run, text] =
            ["id", "agent", "run", "text"].map(|name| self.parameters.get(name).cloned());
        let event = self.get("event", |text| {
            let is_known = text == "checkpoint" || Kind::ALL.iter().any(|kind| kind.as_str() == text);
            is_known.then(|| text.into()).ok_or("there is no such kind of event".into())
        })?;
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
            until: self.get("until", parse_until)?,
        })
    }
}

fn parse_flag(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| "it is true or false".into())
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
