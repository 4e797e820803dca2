//! Who a client is. All that it sent itself has been verified.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use super::account::Account;
use super::{Reads, Roster};
use crate::audit::{Actor, Event, Kind};
use crate::credential::RunKeys;
use crate::policy::{Policy, Profile, Reason, Refusal};
use crate::tls::Peer;
use crate::token::Grant;

pub struct Identity {
    pub(super) actor: Actor,
    pub(super) run: Option<Arc<OfRun>>,
    proof: Proof,
    /// Who it would be without its token or certificate. Whatever stops that one stops it too.
    carrier: Option<Arc<Identity>>,
    account: OnceLock<Arc<Account>>,
}

/// What a sandbox shares with every token that is used from within it.
pub(super) struct OfRun {
    keys: Arc<RunKeys>,
    /// The fingerprints that `--allow-finding` names.
    pub allowed_findings: Vec<String>,
    pub reads: OnceLock<Arc<Reads>>,
}

enum Proof {
    Address,
    Socket { profile: Arc<str> },
    Certificate { expires: Timestamp },
    Token(Box<Grant>),
}

impl Identity {
    pub fn of_address(address: IpAddr) -> Self {
        let address = address.to_canonical();
        let actor =
            Actor { agent: address.to_string().into(), run: None, session: None, client: Some(address) };
        Self { actor, run: None, proof: Proof::Address, carrier: None, account: OnceLock::new() }
    }

    pub fn of_sandbox(
        actor: Actor,
        profile: Arc<str>,
        keys: Arc<RunKeys>,
        allowed_findings: Vec<String>,
    ) -> Self {
        let run = Some(OfRun { keys, allowed_findings, reads: OnceLock::new() }.into());
        Self { actor, run, proof: Proof::Socket { profile }, carrier: None, account: OnceLock::new() }
    }

    /// For a sandbox with sensitive inputs, before any of its sockets is served.
    pub fn watch(&self, reads: Arc<Reads>) {
        self.run.iter().for_each(|run| drop(run.reads.set(reads.clone())));
    }

    pub(super) fn reads(&self) -> Option<&Arc<Reads>> {
        self.run.as_ref()?.reads.get()
    }

    pub(super) fn keys(&self) -> Option<&RunKeys> {
        self.run.as_ref().map(|run| &*run.keys)
    }

    pub(super) fn with_certificate(self: &Arc<Self>, Peer { name, expires }: Peer) -> Arc<Self> {
        self.carrying(Actor { agent: name, ..self.actor.clone() }, Proof::Certificate { expires })
    }

    /// A sandbox is known by its socket, and heeds only the tokens of runs.
    pub fn with_password(self: &Arc<Self>, password: &[u8], roster: &Roster) -> Result<Arc<Self>, Refusal> {
        let run = self.actor.run.map(|id| id.to_string());
        let fault = match roster.key.verify::<Grant>(password) {
            Ok(Some(grant)) if grant.run == run => {
                let (agent, session) = (grant.agent.clone(), grant.session.clone());
                return Ok(self.carrying(Actor { agent, session, ..self.actor }, Proof::Token(grant.into())));
            }
            Ok(Some(Grant { run: Some(_), .. })) => {
                "this token works only in the run that it was narrowed from"
            }
            _ if run.is_some() => return Ok(self.clone()),
            Ok(_) => "the proxy password is not a token of this gateway; get one with `egressd token issue`",
            Err(_) => "the gateway cannot use its identity key; `egressd token issue` says why",
        };
        Err(Refusal::new(Reason::AuthRequired, fault))
    }

    pub(super) fn profile_in<'a>(&self, policy: &'a Policy) -> Result<&'a Arc<Profile>, Refusal> {
        let agent = &self.actor.agent;
        let found = match &self.proof {
            Proof::Address => self.actor.client.and_then(|address| policy.profile_for_client(address)),
            Proof::Socket { profile } => policy.profile(profile),
            Proof::Certificate { .. } => policy.profile_for_certificate(agent),
            Proof::Token(grant) => policy.profile(&grant.profile),
        };
        found.ok_or_else(|| {
            let detail = match &self.proof {
                Proof::Address => format!("no profile has {agent} among its `clients`, and it sent no token"),
                Proof::Socket { profile } => format!("this run's profile, {profile}, no longer exists"),
                Proof::Certificate { .. } => format!("no profile has {agent} among its `certificates`"),
                Proof::Token(grant) => format!("this token's profile, {}, does not exist", grant.profile),
            };
            Refusal::new(Reason::AuthRequired, detail)
        })
    }

    /// That it is not blocked, revoked or expired.
    pub(super) fn check_standing(&self, roster: &Roster, now: Timestamp) -> Result<(), Refusal> {
        self.carrier.iter().try_for_each(|carrier| carrier.check_standing(roster, now))?;
        match &self.proof {
            Proof::Token(grant) => roster.check_grant(grant, now),
            Proof::Certificate { expires } if *expires <= now => {
                Err(Refusal::new(Reason::AuthRequired, format!("this certificate expired at {expires}")))
            }
            _ => roster.check_not_blocked([&*self.actor.agent].into_iter()),
        }
    }

    pub(super) fn expires(&self) -> Option<Timestamp> {
        let own = match &self.proof {
            Proof::Token(grant) => Some(grant.expires),
            Proof::Certificate { expires } => Some(*expires),
            Proof::Address | Proof::Socket { .. } => None,
        };
        own.into_iter().chain(self.carrier.as_ref().and_then(|carrier| carrier.expires())).min()
    }

    pub(super) fn grant(&self) -> Option<&Grant> {
        if let Proof::Token(grant) = &self.proof { Some(grant) } else { None }
    }

    /// None for an address or a certificate: a token would work where they do not, and so be more.
    pub(super) fn to_grant(&self) -> Option<Grant> {
        let Proof::Socket { profile } = &self.proof else { return self.grant().cloned() };
        let Actor { agent, run, session, .. } = self.actor.clone();
        Some(Grant::of_run(run?.to_string(), profile.clone(), agent, session))
    }

    /// The agent whose budgets it spends: its oldest ancestor, or else itself.
    pub fn payer(&self) -> &str {
        self.grant().and_then(|grant| grant.lineage().last()).unwrap_or(&self.actor.agent)
    }

    pub(super) fn account(&self, roster: &Roster) -> &Account {
        self.account.get_or_init(|| roster.accounts.of(self.payer(), roster.store.as_ref()))
    }

    /// Equal for two requests only if they come from one agent, with the same rights.
    pub fn holder(&self) -> (Actor, Option<String>) {
        (self.actor.clone(), self.grant().map(|grant| grant.id.clone()))
    }

    pub(super) fn event(&self, kind: Kind) -> Event<'_> {
        let (parent, token) = self.grant().map(|grant| (grant.parent(), &*grant.id)).unzip();
        let (parent, payer) = (parent.flatten(), Some(self.payer()));
        Event { actor: Some(&self.actor), parent, payer, token, ..Event::new(kind) }
    }

    fn carrying(self: &Arc<Self>, actor: Actor, proof: Proof) -> Arc<Self> {
        let (run, carrier) = (self.run.clone(), Some(self.clone()));
        Arc::new(Self { actor, run, proof, carrier, account: OnceLock::new() })
    }
}
