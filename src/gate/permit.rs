//! Proof that an exchange was allowed and recorded, and the checks that can only be made while it runs.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use aws_lc_rs::digest::{Context, SHA256};
use http::header::LOCATION;
use http::response::Parts;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Gate, Identity, Refused};
use crate::audit::{Actor, Event, Id, Kind, Outcome, Verdict};
use crate::policy::{self, Ask, Entry, Policy, Profile, Reason, Refusal};

const MAX_STRIPPED: usize = 16;
const MAX_STRIPPED_NAME: usize = 64;

/// Only the gate can make one. When the last clone is dropped, the `done` event is logged.
#[derive(Clone)]
pub struct Permit(Arc<Exchange>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the agent to the origin.
    Out,
    In,
}

impl Permit {
    pub fn id(&self) -> Id {
        self.0.id
    }

    pub fn ask(&self) -> &Ask {
        &self.0.ask
    }

    pub fn entry(&self) -> &Entry {
        &self.0.entry
    }

    pub fn actor(&self) -> &Actor {
        &self.0.identity.actor
    }

    /// Every port on which the host is allowed.
    pub fn ports(&self) -> Vec<u16> {
        let Exchange { gate, identity, ask, .. } = &*self.0;
        identity.profile_in(&gate.policy.load()).map(|profile| profile.ports(ask.host())).unwrap_or_default()
    }

    pub fn check_address(&self, address: IpAddr) -> Result<(), Refusal> {
        self.0.judge_again(Some(address)).map(drop)
    }

    /// Checks the address of the connection that is about to carry this exchange, and records it.
    pub fn use_address(&self, address: IpAddr) -> Result<(), Refusal> {
        let mut progress = self.0.progress.lock();
        self.0.judge_again(Some(address))?;
        progress.outcome.address = Some(address);
        Ok(())
    }

    /// Judges the head of a response. `size` is that of its body, if it is known.
    pub fn check_response(&self, head: &Parts, size: Option<u64>) -> Result<(), Refusal> {
        let Exchange { gate, identity, ask, entry, .. } = &*self.0;
        if let Some(request) = ask.request().filter(|_| head.status.is_redirection()) {
            let policy = gate.policy.load();
            for location in head.headers.get_all(LOCATION) {
                let profile = identity.profile_in(&policy)?;
                profile.check_redirect(request, head.status, location.as_bytes(), Timestamp::now())?;
            }
        }
        policy::check_response_type(ask.host(), &head.headers)?;
        entry.terms.check_response(ask.host(), size.unwrap_or(0))
    }

    /// Counts bytes that are about to pass, unless they would go over the entry's cap.
    pub fn spend(&self, direction: Direction, bytes: &[u8]) -> Result<(), Refusal> {
        let Exchange { ask, entry, progress, .. } = &*self.0;
        let Progress { outcome, body_digest, reloaded_entry, .. } = &mut *progress.lock();
        let entry = reloaded_entry.as_ref().unwrap_or(entry);
        let size = bytes.len() as u64;
        match direction {
            Direction::Out => {
                entry.terms.check_upload(ask.host(), outcome.bytes_out + size)?;
                outcome.bytes_out += size;
                if ask.request().is_some_and(|request| !request.websocket) {
                    body_digest.get_or_insert_with(|| Box::new(Context::new(&SHA256))).update(bytes);
                }
            }
            Direction::In => {
                entry.terms.check_response(ask.host(), outcome.bytes_in + size)?;
                outcome.bytes_in += size;
            }
        }
        Ok(())
    }

    pub fn record_status(&self, status: http::StatusCode) {
        self.0.progress.lock().outcome.status = Some(status.as_u16());
    }

    pub fn record_stripped(&self, names: Vec<String>) {
        // The names are the agent's choice, and must not let it bloat the log.
        let names = names.into_iter().map(|name| name.chars().take(MAX_STRIPPED_NAME).collect());
        let stripped = &mut self.0.progress.lock().outcome.stripped;
        stripped.extend(names);
        stripped.truncate(MAX_STRIPPED);
    }

    pub fn stripped(&self) -> Vec<String> {
        self.0.progress.lock().outcome.stripped.clone()
    }

    /// Makes `refusal` the final verdict, unless there is one already: the first is the cause of the rest.
    pub fn refuse(&self, refusal: Refusal) -> Refused {
        let refusal = self.0.progress.lock().refusal.get_or_insert(refusal).clone();
        Refused { id: self.0.id, host: Some(self.0.ask.host().clone()), refusal }
    }
}

/// Keeps no `Policy`, which a long tunnel would hold in memory across every reload.
pub(super) struct Exchange {
    id: Id,
    gate: Arc<Gate>,
    identity: Arc<Identity>,
    ask: Ask,
    policy: Arc<str>,
    profile: Arc<str>,
    entry: Arc<Entry>,
    began: Instant,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    outcome: Outcome,
    body_digest: Option<Box<Context>>,
    refusal: Option<Refusal>,
    /// Its caps hold from the reload on.
    reloaded_entry: Option<Arc<Entry>>,
}

impl Exchange {
    pub fn begin(
        gate: &Arc<Gate>,
        identity: &Arc<Identity>,
        ask: Ask,
        policy: &Policy,
        profile: &Profile,
        entry: &Arc<Entry>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: Id::fresh(),
            gate: gate.clone(),
            identity: identity.clone(),
            ask,
            policy: policy.hash().clone(),
            profile: profile.name().clone(),
            entry: entry.clone(),
            began: Instant::now(),
            progress: Mutex::default(),
        })
    }

    pub async fn into_permit(self: Arc<Self>) -> Result<Permit, Refused> {
        let written = self.gate.log.commit(&self.event(Kind::from(&self.ask))).await;
        let permit = Permit(self);
        match written {
            Ok(()) => Ok(permit),
            Err(error) => Err(permit.refuse(Refusal::new(Reason::AuditUnavailable, error.to_string()))),
        }
    }

    pub fn revoke_if_disallowed(&self) -> bool {
        let mut progress = self.progress.lock();
        match self.judge_again(progress.outcome.address) {
            Ok(entry) => {
                progress.reloaded_entry = Some(entry);
                false
            }
            Err(mut refusal) => {
                refusal.detail.insert_str(0, "closed while open: ");
                progress.refusal.get_or_insert(refusal);
                true
            }
        }
    }

    /// Asks the policy that is in force now.
    fn judge_again(&self, address: Option<IpAddr>) -> Result<Arc<Entry>, Refusal> {
        let (policy, now, host) = (self.gate.policy.load(), Timestamp::now(), self.ask.host());
        let profile = self.identity.profile_in(&policy)?;
        let is_unchanged = Arc::ptr_eq(policy.hash(), &self.policy) && !self.entry.is_expired(now);
        let entry = if is_unchanged { &self.entry } else { profile.decide(&self.ask, now)? };
        if matches!(self.ask, Ask::Connect(_)) && entry.terms.mode != self.entry.terms.mode {
            let detail = format!("{host} is now in mode {}; connect again", entry.terms.mode);
            return Err(Refusal::new(Reason::HostNotAllowed, detail));
        }
        let Some(address) = address else { return Ok(entry.clone()) };
        if let Some(destination) = self.ask.destination()
            && self.gate.is_own_listener(SocketAddr::new(address, destination.port))
        {
            let detail = format!("{destination} is the gateway itself, which no entry can allow");
            return Err(Refusal::new(Reason::AddressNotAllowed, detail));
        }
        profile.check_address(&self.ask, entry, address, now).map(|()| entry.clone())
    }

    fn event(&self, kind: Kind) -> Event<'_> {
        Event {
            id: Some(self.id),
            verdict: Some(Verdict::Allow),
            actor: Some(&self.identity.actor),
            profile: Some(&self.profile),
            subject: (&self.ask).into(),
            mode: matches!(self.ask, Ask::Connect(_)).then_some(self.entry.terms.mode),
            citation: Some(&self.entry.citation),
            policy: Some(&self.policy),
            ..Event::new(kind)
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Progress { mut outcome, body_digest, refusal, .. } = std::mem::take(self.progress.get_mut());
        // An answered lookup has nothing to add to its `dns` event.
        if matches!(self.ask, Ask::Lookup(..)) && refusal.is_none() {
            return;
        }
        outcome.ms = self.began.elapsed().as_millis() as u64;
        outcome.body_sha256 = body_digest.map(|digest| hex::encode(digest.finish()));
        let event = Event { outcome: Some(&outcome), ..self.event(Kind::Done) };
        self.gate.log.note(&refusal.as_ref().map_or(event, |refusal| event.refused(refusal)));
    }
}
