//! Adds up what all replicas see of an agent, on a thread of its own. Each goes on counting by itself too, so without
//! the store an alert is at worst raised by several, or later.

use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use jiff::Timestamp;

use super::baseline::minute_of;
use super::watch::{Raised, Tally};
use super::{Alert, Alerts, Burst};
use crate::audit::{Actor, Clue, Event, Id, Kind, Subject};
use crate::policy::{Host, ShownCall};
use crate::store::{Lost, Store, key_for};

const MAX_QUEUED: usize = 4096;
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);
const HOST_STAYS_KNOWN: Duration = Duration::from_hours(400 * 24);

/// Adds a clue to a hash. Once there are enough it starts afresh, and returns them, unless they are all from one replica,
/// which has counted them itself.
const COUNT: &str = "
    local key, name, replica, needed, within = KEYS[1], ARGV[1], ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    redis.call('HSET', key, name, cjson.encode({clue = ARGV[2], count = ARGV[3], replica = replica, time = now}))
    redis.call('PEXPIRE', key, within)
    local fields, clues, total, is_spread = redis.call('HGETALL', key), {}, 0, false
    for index = 1, #fields, 2 do
        local seen = cjson.decode(fields[index + 1])
        if now - seen.time >= within then
            redis.call('HDEL', key, fields[index])
        else
            table.insert(clues, seen.clue)
            total, is_spread = total + seen.count, is_spread or seen.replica ~= replica
        end
    end
    if total < needed then return {} end
    redis.call('DEL', key)
    return is_spread and clues or {}";

pub struct Queue(SyncSender<Job>);

enum Job {
    Count(Box<Cause>, Tally),
    Claim(Box<Cause>, Raised),
    /// Dropped when its turn comes.
    Flush(SyncSender<()>),
}

/// As much of an event as an alert says of it.
struct Cause {
    id: Option<Id>,
    actor: Actor,
    /// Parent, payer, profile, method, path, qtype and protocol.
    texts: [Option<String>; 7],
    host: Option<Host>,
    port: Option<u16>,
    call: Option<ShownCall>,
}

struct Worker {
    store: Arc<Store>,
    replica: String,
}

impl Queue {
    pub fn start(alerts: Weak<Alerts>, store: Arc<Store>) -> io::Result<Self> {
        let (queue, jobs) = mpsc::sync_channel(MAX_QUEUED);
        let worker = Worker { store, replica: Id::fresh().to_string() };
        thread::Builder::new().name("alerts".into()).spawn(move || {
            for (job, alerts) in jobs.iter().map_while(|job| Some((job, alerts.upgrade()?))) {
                match job {
                    Job::Count(cause, tally) => {
                        let all = worker.count(&alerts, &cause.event(), tally).unwrap_or_default();
                        all.into_iter().for_each(|raised| worker.raise(&alerts, &cause.event(), raised));
                    }
                    Job::Claim(cause, raised) => worker.raise(&alerts, &cause.event(), raised),
                    Job::Flush(waiting) => drop(waiting),
                }
            }
        })?;
        Ok(Self(queue))
    }

    pub fn count(&self, cause: &Event, tally: Tally) {
        if let Some(cause) = Cause::of(cause) {
            let _ = self.0.try_send(Job::Count(cause, tally));
        }
    }

    /// It is raised unless another replica has. Given back if it cannot wait for that.
    pub fn claim(&self, cause: &Event, raised: Raised) -> Option<Raised> {
        match self.0.try_send(Job::Claim(Cause::of(cause)?, raised)).err()? {
            TrySendError::Full(Job::Claim(_, raised)) | TrySendError::Disconnected(Job::Claim(_, raised)) => {
                Some(raised)
            }
            _ => None,
        }
    }

    pub fn flush(&self) {
        let (waiting, done) = mpsc::sync_channel(0);
        let _ = self.0.send(Job::Flush(waiting));
        let _ = done.recv_timeout(FLUSH_PATIENCE);
    }
}

impl Worker {
    fn count(&self, alerts: &Alerts, cause: &Event, tally: Tally) -> Result<Vec<Raised>, Lost> {
        let (detector, agent) = (&alerts.detector, cause.payer.unwrap_or_default());
        match tally {
            Tally::Clue(alert, about, clue) => {
                let Burst { count, within } = detector.settings.load().burst(alert);
                // A name counts once, however often it is asked for.
                let name = clue.host.as_ref().filter(|_| alert == Alert::DnsTunnel);
                let name = name.map_or_else(|| Id::fresh().to_string(), Host::to_string);
                let weight = clue.count.filter(|_| alert != Alert::DnsTunnel).unwrap_or(1);
                let mut add = redis::cmd("EVAL");
                add.arg((COUNT, 1, key_for("clues", &[agent, alert.name(), &about]), name));
                add.arg((serde_json::json!(clue).to_string(), weight, &self.replica, count, millis(within)));
                let clues: Vec<String> = self.store.with(|link| add.query(link))?;
                let mut clues: Vec<Clue> = clues.iter().flat_map(|json| serde_json::from_str(json)).collect();
                clues.sort_by_key(|clue| clue.time);
                Ok(detector.with_watch(cause, Timestamp::now(), |watch, sighting| {
                    if !clues.is_empty() {
                        watch.raise_burst(sighting, alert, &about, &clues);
                    }
                }))
            }
            Tally::Traffic([requests, bytes], time) => {
                let (key, mut add) =
                    (key_for("traffic", &[agent, &minute_of(time).to_string()]), redis::pipe());
                add.atomic()
                    .hincr(&key, "requests", requests)
                    .hincr(&key, "bytes", bytes)
                    .expire(&key, 120)
                    .ignore();
                let totals: (u64, u64) = self.store.with(|link| add.query(link))?;
                Ok(detector.with_watch(cause, Timestamp::now(), |watch, sighting| {
                    watch.weigh_all(totals.into(), time, sighting);
                }))
            }
        }
    }

    fn raise(&self, alerts: &Alerts, cause: &Event, raised: Raised) {
        let (whose, lasts) = match raised.alert {
            Alert::NewHost => (cause.profile, HOST_STAYS_KNOWN),
            _ => (cause.payer, alerts.detector.settings.load().cooldown),
        };
        let key = key_for("alerts", &[whose.unwrap_or_default(), raised.alert.name(), &raised.about]);
        let claim = || {
            self.store.with(|link| redis::cmd("SET").arg((key, "", "NX", "PX", millis(lasts))).query(link))
        };
        if !raised.needs_claim() || claim().unwrap_or(true) {
            alerts.raise(cause, raised);
        }
    }
}

impl Cause {
    fn of(event: &Event) -> Option<Box<Self>> {
        let (actor, Subject { host, port, method, path, qtype, protocol, call }) =
            (event.actor?, event.subject);
        let payer = event.payer.or(Some(&actor.agent));
        let texts = [event.parent, payer, event.profile, method, path, qtype, protocol]
            .map(|text| text.map(String::from));
        Some(
            Self {
                id: event.id,
                actor: actor.clone(),
                texts,
                host: host.cloned(),
                port,
                call: call.cloned(),
            }
            .into(),
        )
    }

    fn event(&self) -> Event<'_> {
        let [parent, payer, profile, method, path, qtype, protocol] =
            self.texts.each_ref().map(Option::as_deref);
        let (host, call) = (self.host.as_ref(), self.call.as_ref());
        let subject = Subject { host, port: self.port, method, path, qtype, protocol, call };
        Event {
            id: self.id,
            actor: Some(&self.actor),
            parent,
            payer,
            profile,
            subject,
            ..Event::new(Kind::Alert)
        }
    }
}

/// Within what the store takes for an expiry.
fn millis(span: Duration) -> u64 {
    span.as_millis().clamp(1, 1 << 45) as u64
}
