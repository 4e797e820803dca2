//! One connection's standing with the gate.

use std::future::pending;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::account::Seat;
use super::exchange::Exchange;
use super::{Gate, Identity, Permit, Refused, findings};
use crate::audit::{Event, Id, Kind, Subject};
use crate::os::Share;
use crate::os::SlowLock;
use crate::policy::{AfterSensitive, Ask, HostPattern, Mode, Profile, Reason, Refusal, Ruling};
use crate::scan::Lexicon;
use crate::tls::Peer;

/// A timer does not notice that the clock was set, or that the machine slept.
const MAX_SLEEP: Duration = Duration::from_secs(10);

pub struct Client {
    gate: Arc<Gate>,
    /// Who it is without a password.
    identity: Arc<Identity>,
    state: SlowLock<State>,
    has_new_expiry: Notify,
}

#[derive(Default)]
struct State {
    /// The last password, and whom it stands for, so that it is verified once for a connection.
    login: Option<Box<Login>>,
    /// As whom it was last given a permit.
    admitted: Option<Arc<Identity>>,
    seat: Option<Seat>,
    descriptor: Option<Share>,
    held: Vec<Weak<Exchange>>,
}

struct Login {
    password: Vec<u8>,
    identity: Result<Arc<Identity>, Refusal>,
}

impl Client {
    pub fn new(gate: Arc<Gate>, identity: Arc<Identity>) -> Self {
        Self { gate, identity, state: SlowLock::default(), has_new_expiry: Notify::new() }
    }

    /// Before anything is read, so that silent connections cannot get round `max_connections`.
    pub fn arrive(&mut self, socket: BorrowedFd) -> Result<(), Refusal> {
        self.state.lock().descriptor = self.identity.share_of_descriptors(Some(socket))?;
        let policy = self.gate.policy.load();
        let limit = match self.identity.profile_in(&policy) {
            Ok(profile) => profile.ration.max_connections,
            // Its token may be for any profile.
            Err(_) => {
                policy.profiles().iter().try_fold(0, |most, its| Some(its.ration.max_connections?.max(most)))
            }
        };
        if let Some(limit) = limit {
            self.state.lock().seat = Some(self.identity.account(&self.gate.roster).arrive(limit)?);
        }
        Ok(())
    }

    pub fn show_certificate(&mut self, peer: Peer) {
        self.identity = self.identity.with_certificate(peer);
    }

    /// It holds for all that is asked until the next call, and so for all that is inside a tunnel.
    pub fn log_in(&self, password: Option<Vec<u8>>) {
        let login = &mut self.state.lock().login;
        if password.as_ref() != login.as_ref().map(|login| &login.password) {
            *login = password.map(|password| {
                Box::new(Login {
                    identity: self.identity.with_password(&password, &self.gate.roster),
                    password,
                })
            });
        }
    }

    pub fn was_admitted(&self) -> bool {
        self.state.lock().admitted.is_some()
    }

    /// Decides, records, and only then permits.
    pub async fn admit(&self, mut ask: Ask) -> Result<Permit, Refused> {
        if let Err(refusal) = self.gate.screen(&self.identity, &mut ask) {
            return Err(Box::pin(self.refuse(Kind::from(&ask), Subject::default(), refusal)).await);
        }
        self.decide_or_refuse(ask).await?.into_permit().await
    }

    /// Another with the same identity, for a call that can be cut by itself. Like the next five, it heeds no password.
    pub fn twin(&self) -> Self {
        Self::new(self.gate.clone(), self.identity.clone())
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn profile(&self) -> Result<Arc<Profile>, Refusal> {
        self.identity.profile_in(&self.gate.policy.load()).cloned()
    }

    pub fn lexicon(&self) -> Lexicon {
        self.gate.lexicon(&self.identity)
    }

    pub fn check_standing(&self) -> Result<(), Refusal> {
        self.identity.check_standing(&self.gate.roster, Timestamp::now())
    }

    pub(super) async fn decide_or_refuse(&self, ask: Ask) -> Result<Arc<Exchange>, Refused> {
        match self.decide(ask) {
            Ok(exchange) => Ok(exchange),
            Err(denied) => {
                Err(Box::pin(self.refuse(Kind::from(&denied.0), Subject::from(&denied.0), denied.1)).await)
            }
        }
    }

    /// Records a refusal. Front doors call it for what they cannot parse.
    pub async fn refuse(&self, kind: Kind, subject: Subject<'_>, refusal: Refusal) -> Refused {
        self.refuse_many(kind, subject, refusal, None).await
    }

    /// For attempts of which only the number is known.
    pub async fn refuse_many(
        &self,
        kind: Kind,
        subject: Subject<'_>,
        refusal: Refusal,
        count: Option<u64>,
    ) -> Refused {
        let (id, policy) = (Id::fresh(), self.gate.policy());
        let refusal = findings::without_secrets(refusal, &self.gate.lexicon(&self.identity));
        let identity = self.current(&self.state.lock()).unwrap_or_else(|_| self.identity.clone());
        let event = Event {
            id: Some(id),
            profile: identity.profile_in(&policy).ok().map(|profile| &**profile.name()),
            subject,
            count,
            quiet: refusal.is_quiet,
            policy: Some(policy.hash()),
            // Many clients send their token only once they are challenged.
            is_unwatched: refusal.reason == Reason::AuthRequired && self.state.lock().login.is_none(),
            ..identity.event(kind)
        };
        let event = event.refused(&refusal);
        if !self.gate.folds_denial(&identity, &event) {
            self.gate.log.note_and_write(&event).await;
        }
        let api = subject.host.and_then(|host| identity.profile_in(&policy).ok()?.model_api_of(host));
        Refused { id, host: subject.host.cloned(), refusal, is_model_api: api.is_some() }
    }

    /// Completes when a reload, an expiry, a revocation or a block takes away what this client was given.
    pub fn revoked(&self) -> impl Future<Output = ()> {
        let mut changes = self.gate.changes.subscribe();
        async move {
            loop {
                tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    () = self.has_new_expiry.notified() => {}
                    () = self.expiry() => {}
                }
                if self.revoke_if_disallowed() {
                    return;
                }
            }
        }
    }

    async fn expiry(&self) {
        let expires = self.state.lock().admitted.as_ref().and_then(|identity| identity.expires());
        let Some(expires) = expires else { return pending().await };
        let left = Duration::try_from(expires.duration_since(Timestamp::now())).unwrap_or_default();
        Box::pin(tokio::time::sleep(left.min(MAX_SLEEP))).await;
    }

    fn revoke_if_disallowed(&self) -> bool {
        let state = self.state.lock();
        let held: Vec<_> = state.held.iter().filter_map(Weak::upgrade).collect();
        let standing =
            state.admitted.as_ref().map(|its| its.check_standing(&self.gate.roster, Timestamp::now()));
        drop(state);
        held.iter().filter(|exchange| exchange.revoke_if_disallowed()).count() > 0
            || matches!(standing, Some(Err(_)))
    }

    fn current(&self, state: &State) -> Result<Arc<Identity>, Refusal> {
        state.login.as_ref().map_or_else(|| Ok(self.identity.clone()), |login| login.identity.clone())
    }

    fn decide(&self, ask: Ask) -> Result<Arc<Exchange>, Box<(Ask, Refusal)>> {
        // Held from before the policy is read, so that `revoked` cannot miss a permit made under the old one.
        let state = &mut *self.state.lock();
        let (policy, now) = (self.gate.policy.load(), Timestamp::now());
        let decision = self.current(state).and_then(|identity| {
            identity.check_standing(&self.gate.roster, now)?;
            let profile = identity.profile_in(&policy)?;
            Ok((self.rule(&identity, profile, &ask, &mut state.seat, now)?, profile, identity))
        });
        let (ruling, profile, identity) = match decision {
            Ok(decision) => decision,
            Err(refusal) => return Err(Box::new((ask, refusal))),
        };
        let exchange = Exchange::begin(&self.gate, &identity, ask, &policy, profile, ruling);
        state.held.retain(|earlier| earlier.strong_count() > 0);
        state.held.push(Arc::downgrade(&exchange));
        let expires = identity.expires();
        if state.admitted.replace(identity).and_then(|before| before.expires()) != expires {
            self.has_new_expiry.notify_one();
        }
        Ok(exchange)
    }

    fn rule(
        &self,
        identity: &Identity,
        profile: &Profile,
        ask: &Ask,
        seat: &mut Option<Seat>,
        now: Timestamp,
    ) -> Result<Ruling, Refusal> {
        let account = || identity.account(&self.gate.roster);
        match profile.ration.max_connections.filter(|_| ask.destination().is_some()) {
            Some(limit) => account().sit(seat, limit)?,
            None => *seat = None,
        }
        identity.grant().iter().try_for_each(|grant| grant.scope.check(ask))?;
        let ruling = profile.rule(ask, now);
        let is_quiet = ruling.as_ref().is_err_and(|refusal| refusal.is_quiet);
        let follows_a_read = !is_quiet && identity.reads().is_some_and(|reads| reads.precede(ask));
        let ruling = ruling?;
        // Such a CONNECT dials nothing, and its requests can be told why they are refused.
        let is_prelude = matches!(ask, Ask::Connect(_)) && ruling.mode() == Mode::Inspect;
        match ruling.entry.terms.after_sensitive {
            AfterSensitive::Allow => {}
            AfterSensitive::Review if ask.is_reviewable() => {}
            _ if follows_a_read && !is_prelude => {
                return Err(Refusal::after_sensitive_read(ask.target()).by(&ruling.entry.citation));
            }
            _ => {}
        }
        // Under a wildcard, a name is a message to whoever runs the zone.
        let sends_name = match ask {
            Ask::Lookup(..) => matches!(ruling.entry.host, HostPattern::Beneath(_)),
            Ask::Connect(_) => !is_prelude,
            Ask::Request(_) => false,
            Ask::Call(_) => return account().charge_for_call(profile.ration).map(|()| ruling),
        };
        if let Some(budget) = profile.ration.upload_budget.filter(|_| sends_name && !ask.host().is_own_name())
        {
            account().sent.spend(ask.host().to_string().len() as u64, 0, budget, Instant::now())?;
        }
        profile.ration.rate.iter().try_for_each(|rate| account().charge(*rate, ask, ruling.mode()))?;
        Ok(ruling)
    }
}
