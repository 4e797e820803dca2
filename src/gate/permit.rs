//! Proof that an exchange was allowed and recorded, and the checks that can only be made while it runs.

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use aws_lc_rs::digest::{Context, SHA256};
use http::HeaderMap;
use http::header::LOCATION;
use http::response::Parts;
use jiff::Timestamp;

use super::exchange::Exchange;
use super::{Refused, findings};
use crate::audit::{Actor, Id, Outcome};
use crate::os;
use crate::policy::{self, Ask, Entry, Mode, Profile, Refusal, Terms};

const MAX_HEADER_NAMES: usize = 16;
const MAX_HEADER_NAME: usize = 64;

/// Only the gate can make one. When the last clone is dropped, the `done` event is logged.
#[derive(Clone)]
pub struct Permit(pub(super) Arc<Exchange>);

/// How a connection gets to its origin.
#[derive(Clone)]
pub struct Way {
    /// Unknown if only the upstream proxy can look the host up.
    pub address: Option<IpAddr>,
    pub via: Option<Arc<str>>,
}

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
        &self.0.ruling.entry
    }

    pub fn mode(&self) -> Mode {
        // In a rollout too, or the origin would get the stand-in.
        let is_brokered = !self.is_enforced() && matches!(self.brokerage(), Ok(Some(_)));
        if is_brokered { self.entry().terms.mode } else { self.0.ruling.mode() }
    }

    pub fn is_enforced(&self) -> bool {
        self.0.ruling.is_enforced
    }

    pub fn actor(&self) -> &Actor {
        &self.0.identity.actor
    }

    /// As it is now.
    pub fn profile(&self) -> Result<Arc<Profile>, Refusal> {
        self.0.identity.profile_in(&self.0.gate.policy.load()).cloned()
    }

    pub fn has_sensitive_inputs(&self) -> bool {
        self.0.identity.reads().is_some()
    }

    pub fn is_gateway(&self, address: SocketAddr) -> bool {
        self.0.gate.is_own_listener(address)
    }

    pub fn check_address(&self, address: IpAddr) -> Result<(), Refusal> {
        self.0.judge_again(Some(address)).map(drop)
    }

    /// Checks the connection that is about to carry this exchange, and records it.
    pub fn go(&self, way: &Way) -> Result<(), Refusal> {
        let outcome = &mut self.0.progress.lock().outcome;
        self.0.judge_again(way.address)?;
        (outcome.address, outcome.via) = (way.address, way.via.clone());
        Ok(())
    }

    /// Judges the name in a ClientHello.
    pub fn check_server_name(&self, name: Option<&str>) -> Result<(), Refusal> {
        let checked = self.profile()?.check_server_name(self.ask(), name);
        self.0.progress.lock().enforce(checked)
    }

    /// Judges the head of a response. `size` is that of its body, if it is known.
    pub fn check_response(&self, head: &Parts, size: Option<u64>) -> Result<(), Refusal> {
        let (ask, progress) = (self.ask(), &self.0.progress);
        if let Some(request) = ask.request().filter(|_| head.status.is_redirection()) {
            let profile = self.profile()?;
            for location in head.headers.get_all(LOCATION) {
                let checked =
                    profile.check_redirect(request, head.status, location.as_bytes(), Timestamp::now());
                progress.lock().enforce(checked)?;
            }
        }
        policy::check_response_type(ask.host(), &head.headers)?;
        progress.lock().enforce(self.entry().terms.check_response(ask.host(), size.unwrap_or(0)))
    }

    /// The last word on a request's head or trailers, of this `size`, with `more` bytes of body known to follow.
    pub fn release(&self, size: usize, more: u64) -> Result<(), Refusal> {
        let progress = &mut *self.0.progress.lock();
        self.0.check_reads(progress)?;
        progress.has_left = true;
        let spend = |budget| self.0.account().sent.spend(size as u64, more, budget, Instant::now());
        progress.upload_budget.map_or(Ok(()), spend)?;
        *progress.outcome.head_bytes_out.get_or_insert(0) += size as u64;
        Ok(())
    }

    /// Spends nothing.
    pub fn check_budget(&self, size: u64) -> Result<(), Refusal> {
        let budget = self.0.progress.lock().upload_budget;
        budget.map_or(Ok(()), |budget| self.0.account().sent.spend(0, size, budget, Instant::now()))
    }

    /// For a body that is read before it is sent.
    pub fn check_upload(&self, size: u64) -> Result<(), Refusal> {
        let progress = &mut *self.0.progress.lock();
        progress.enforce(progress.ruling.entry.terms.check_upload(self.ask().host(), size))
    }

    /// A file with no name, which goes when it is closed.
    pub fn spool_file(&self) -> std::io::Result<File> {
        os::unnamed_file(&self.0.gate.roster.state)
    }

    /// Counts bytes that are about to pass, unless they would go over the entry's cap or the agent's budget.
    pub fn spend(&self, direction: Direction, bytes: &[u8]) -> Result<(), Refusal> {
        self.spend_unseen(direction, bytes.len() as u64)?;
        if direction == Direction::Out && self.ask().request().is_some_and(|request| !request.websocket) {
            self.0
                .progress
                .lock()
                .body_digest
                .get_or_insert_with(|| Box::new(Context::new(&SHA256)))
                .update(bytes);
        }
        Ok(())
    }

    /// The same for a tunnel, whose bytes need not be in hand.
    pub fn spend_unseen(&self, direction: Direction, size: u64) -> Result<(), Refusal> {
        let (ask, progress) = (self.ask(), &mut *self.0.progress.lock());
        let (terms, outcome) = (&progress.ruling.entry.terms, &progress.outcome);
        match direction {
            Direction::Out => {
                progress.enforce(terms.check_upload(ask.host(), outcome.bytes_out + size))?;
                self.0.check_reads(progress)?;
                if let Some(budget) = progress.upload_budget {
                    self.0.account().sent.spend_in_flight(size, budget, Instant::now())?;
                }
                progress.outcome.bytes_out += size;
                self.0.weigh(progress);
            }
            Direction::In => {
                progress.enforce(terms.check_response(ask.host(), outcome.bytes_in + size))?;
                progress.outcome.bytes_in += size;
            }
        }
        Ok(())
    }

    /// Removes the agent's headers that may not leave.
    pub fn strip(&self, headers: &mut HeaderMap) {
        if self.is_enforced() {
            return self.strip_by(&self.entry().terms, headers);
        }
        self.record(|outcome| self.add_names(&mut outcome.forwarded, policy::needing_leave(headers)));
    }

    pub fn strip_by(&self, terms: &Terms, headers: &mut HeaderMap) {
        self.record_stripped(terms.strip(headers));
        if !terms.forward_headers.is_empty() {
            self.record(|outcome| self.add_names(&mut outcome.forwarded, policy::needing_leave(headers)));
        }
    }

    /// For a connection that is neither TLS nor HTTP, which only a profile that is not enforced lets by.
    pub fn record_other_protocol(&self, would_deny: Refusal) {
        let mut progress = self.0.progress.lock();
        progress.mode = Mode::Tcp;
        progress.would_deny.get_or_insert(would_deny);
    }

    /// Notes what a profile that is not enforced would have refused.
    pub fn record_would_deny(&self, refusal: Refusal) {
        self.0.progress.lock().would_deny.get_or_insert(refusal);
    }

    pub fn record(&self, change: impl FnOnce(&mut Outcome)) {
        change(&mut self.0.progress.lock().outcome);
    }

    pub fn record_status(&self, status: http::StatusCode) {
        self.0.progress.lock().outcome.status = Some(status.as_u16());
    }

    pub fn record_stripped(&self, names: Vec<String>) {
        self.add_names(&mut self.0.progress.lock().outcome.stripped, names);
    }

    pub fn record_forwarded(&self, names: Vec<String>) {
        self.add_names(&mut self.0.progress.lock().outcome.forwarded, names);
    }

    pub fn stripped(&self) -> Vec<String> {
        self.0.progress.lock().outcome.stripped.clone()
    }

    /// Makes `refusal` the final verdict, unless there is one already: the first is the cause of the rest.
    pub fn refuse(&self, refusal: Refusal) -> Refused {
        let refusal = findings::without_secrets(refusal, &self.lexicon());
        let refusal = self.0.progress.lock().refusal.get_or_insert(refusal).clone();
        let is_model_api = self.is_for_model_host().unwrap_or(false);
        Refused { id: self.0.id, host: Some(self.0.ask.host().clone()), refusal, is_model_api }
    }

    /// They are the agent's choice, and must neither bloat the log nor bring a secret into it.
    fn add_names(&self, logged: &mut Vec<String>, names: Vec<String>) {
        for name in names.into_iter().take(MAX_HEADER_NAMES.saturating_sub(logged.len())) {
            let masked = self.lexicon().masked_in_any_case(&name).unwrap_or(name);
            logged.push(masked.chars().take(MAX_HEADER_NAME).collect());
        }
    }
}
