//! One allowed exchange, from its decision to its `done`, judged again whenever policy changes.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use aws_lc_rs::digest::Context;
use jiff::Timestamp;

use super::account::Account;
use super::{Gate, Identity, Permit, Refused, findings};
use crate::audit::{Event, Id, Kind, Outcome, Verdict};
use crate::os::SlowLock;
use crate::policy::{AfterSensitive, Ask, Mode, Policy, Profile, Reason, Refusal, Ruling};
use crate::scan::Excerpt;

const WEIGH_EVERY: u64 = 256 << 10;

/// Keeps no `Policy`, which a long tunnel would hold in memory across every reload.
pub struct Exchange {
    pub id: Id,
    pub gate: Arc<Gate>,
    pub identity: Arc<Identity>,
    pub ask: Ask,
    pub ruling: Ruling,
    pub progress: SlowLock<Progress>,
    pub policy: Arc<str>,
    /// How much of the request is kept.
    pub capture: usize,
    profile: Arc<str>,
    began: Instant,
}

pub struct Progress {
    pub outcome: Outcome,
    pub body_digest: Option<Box<Context>>,
    pub refusal: Option<Refusal>,
    pub would_deny: Option<Refusal>,
    /// The latest, whose caps hold from its reload on.
    pub ruling: Ruling,
    pub upload_budget: Option<u64>,
    pub mode: Mode,
    pub excerpt: Option<Box<Excerpt>>,
    pub has_secret_to_review: bool,
    pub unless_released: Option<Refusal>,
    /// Whether the head has gone, so that it is too late to hold the request.
    pub has_left: bool,
    /// Whether a reviewer has let it go although a sensitive input was read.
    pub is_cleared_after_read: bool,
    /// Whether its decision is in the log. A call's is not until it has been scanned and reviewed.
    is_decided: bool,
}

impl Exchange {
    pub fn begin(
        gate: &Arc<Gate>,
        identity: &Arc<Identity>,
        ask: Ask,
        policy: &Policy,
        profile: &Profile,
        ruling: Ruling,
    ) -> Arc<Self> {
        let progress = Progress {
            outcome: Outcome::default(),
            body_digest: None,
            refusal: None,
            would_deny: ruling.would_deny.clone(),
            ruling: ruling.clone(),
            upload_budget: profile.ration.upload_budget,
            mode: ruling.mode(),
            excerpt: None,
            has_secret_to_review: false,
            unless_released: None,
            has_left: false,
            is_cleared_after_read: false,
            is_decided: false,
        };
        Arc::new(Self {
            id: Id::fresh(),
            gate: gate.clone(),
            identity: identity.clone(),
            ask,
            ruling,
            progress: SlowLock::new(progress),
            policy: policy.hash().clone(),
            capture: profile.oversight.capture.unwrap_or(0),
            profile: profile.name().clone(),
            began: Instant::now(),
        })
    }

    pub async fn into_permit(self: Arc<Self>) -> Result<Permit, Refused> {
        self.progress.lock().is_decided = true;
        let event = self.event(Kind::from(&self.ask), self.ruling.mode());
        let written = self.gate.log.commit(&event.waived(self.ruling.would_deny.as_ref())).await;
        let permit = Permit(self);
        match written {
            Ok(()) => Ok(permit),
            Err(error) => Err(permit.refuse(Refusal::new(Reason::AuditUnavailable, error.to_string()))),
        }
    }

    pub fn revoke_if_disallowed(&self) -> bool {
        let mut progress = self.progress.lock();
        match self.judge_again(progress.outcome.address) {
            Ok(ruling) => {
                let policy = self.gate.policy.load();
                progress.upload_budget =
                    self.identity.profile_in(&policy).ok().and_then(|its| its.ration.upload_budget);
                progress.ruling = ruling;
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
    pub fn judge_again(&self, address: Option<IpAddr>) -> Result<Ruling, Refusal> {
        let (policy, now, host) = (self.gate.policy.load(), Timestamp::now(), self.ask.host());
        self.identity.check_standing(&self.gate.roster, now)?;
        let profile = self.identity.profile_in(&policy)?;
        let is_unchanged = Arc::ptr_eq(policy.hash(), &self.policy) && !self.ruling.entry.is_expired(now);
        let ruling = if is_unchanged { self.ruling.clone() } else { profile.rule(&self.ask, now)? };
        // What was not enforced has not been looked at as any mode but `tcp` would.
        let carried_as = if self.ruling.is_enforced { self.ruling.mode() } else { Mode::Tcp };
        if matches!(self.ask, Ask::Connect(_)) && ruling.is_enforced && ruling.mode() != carried_as {
            let detail = format!("{host} is now in mode {}; connect again", ruling.mode());
            return Err(Refusal::new(Reason::HostNotAllowed, detail));
        }
        let is_websocket = self.ask.request().is_some_and(|request| request.websocket);
        let read_as = self.ruling.entry.terms.api.filter(|_| self.ruling.is_enforced);
        if is_websocket
            && ruling.is_enforced
            && ruling.entry.terms.api.is_some_and(|api| read_as != Some(api))
        {
            let detail = format!("the messages to {host} are now read as a model's requests; connect again");
            return Err(Refusal::new(Reason::HostNotAllowed, detail));
        }
        let Some(address) = address else { return Ok(ruling) };
        if let Some(destination) = self.ask.destination()
            && self.gate.is_own_listener(SocketAddr::new(address, destination.port))
        {
            let detail = format!("{destination} is the gateway itself, which no entry can allow");
            return Err(Refusal::new(Reason::AddressNotAllowed, detail));
        }
        profile.guard(&self.ask, &ruling, address, now).map(|()| ruling)
    }

    pub fn account(&self) -> &Account {
        self.identity.account(&self.gate.roster)
    }

    pub fn follows_a_read(&self) -> bool {
        self.identity.reads().is_some_and(|reads| reads.precede(&self.ask))
    }

    /// Called with bytes in hand that are about to leave: if they came from a sensitive input, its opening is known.
    pub fn check_reads(&self, progress: &Progress) -> Result<(), Refusal> {
        let is_allowed = match progress.ruling.entry.terms.after_sensitive {
            AfterSensitive::Deny => false,
            AfterSensitive::Review => progress.is_cleared_after_read,
            AfterSensitive::Allow => true,
        };
        if self.follows_a_read() && !is_allowed {
            Err(Refusal::after_sensitive_read(self.ask.target()))
        } else {
            Ok(())
        }
    }

    /// Tells the alerts of what has been sent, so that a spike does not wait for the end of a tunnel.
    pub fn weigh(&self, Progress { outcome, mode, .. }: &mut Progress) {
        let unweighed = outcome.bytes_out - outcome.bytes_weighed;
        if unweighed >= WEIGH_EVERY {
            outcome.bytes_weighed = outcome.bytes_out;
            self.gate.alerts.observe_sending(&self.event(Kind::from(&self.ask), *mode), unweighed);
        }
    }

    pub fn event(&self, kind: Kind, mode: Mode) -> Event<'_> {
        Event {
            id: Some(self.id),
            verdict: Some(Verdict::Allow),
            profile: Some(&self.profile),
            subject: (&self.ask).into(),
            mode: matches!(self.ask, Ask::Connect(_)).then_some(mode),
            citation: self.ruling.citation(),
            policy: Some(&self.policy),
            ..self.identity.event(kind)
        }
    }
}

impl Progress {
    /// For the checks that `enforce = false` only notes.
    pub fn enforce(&mut self, checked: Result<(), Refusal>) -> Result<(), Refusal> {
        match checked {
            Err(refusal) if !self.ruling.is_enforced && !refusal.reason.always_holds() => {
                self.would_deny.get_or_insert(refusal);
                Ok(())
            }
            checked => checked,
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Progress {
            outcome,
            body_digest,
            refusal,
            would_deny,
            mode,
            excerpt,
            unless_released,
            is_decided,
            ..
        } = &mut *self.progress.lock();
        // An answered lookup has nothing to add to its `dns` event.
        if matches!(self.ask, Ask::Lookup(..)) && refusal.is_none() {
            return;
        }
        outcome.ms = self.began.elapsed().as_millis() as u64;
        outcome.body_sha256 = body_digest.take().map(|digest| hex::encode(digest.finish()));
        if let Some(excerpt) = excerpt.as_ref().filter(|_| self.capture > 0) {
            outcome.payload_sha256 = self.gate.log.keep(&findings::payload(
                excerpt,
                &self.gate.lexicon(&self.identity),
                self.capture,
            ));
        }
        let kind = if *is_decided { Kind::Done } else { Kind::from(&self.ask) };
        let event = Event { outcome: Some(outcome), ..self.event(kind, *mode) }.waived(would_deny.as_ref());
        self.gate.log.note(
            &refusal.as_ref().or(unless_released.as_ref()).map_or(event, |refusal| event.refused(refusal)),
        );
    }
}
