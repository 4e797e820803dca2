//! Drafts the narrowest entries for what was refused, or would have been.

mod fit;
mod grants;
mod need;
mod requests;
mod seen;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::draft::Remark;
use super::{Drafts, Exchange, is_internal, judge_of, some_of};
use crate::policy::{Ask, Call, Policy, Profile, Reason};
use grants::Grants;
use seen::{Lesson, Seen};

/// Names that were only looked up get half of these, so that a DNS tunnel cannot crowd out the rest.
const MAX_HOSTS: usize = 10_000;
/// Ports and requests, over all hosts.
const MAX_HELD: usize = 30_000;

/// The refusals that a new entry can lift, and those after which no entry is drafted for the host.
const LIFTABLE: [Reason; 4] =
    [Reason::HostNotAllowed, Reason::PortNotAllowed, Reason::MethodNotAllowed, Reason::PathNotAllowed];
const BARRING: [Reason; 3] = [Reason::HostDenied, Reason::DohBlocked, Reason::AddressNotAllowed];

pub struct Learner<'a> {
    policy: &'a Policy,
    /// For traffic whose profile the policy does not have.
    empty: Profile,
    now: Timestamp,
    profiles: BTreeSet<String>,
    hosts: BTreeMap<String, Seen>,
    grants: Grants,
    held: usize,
    already_allowed: u64,
    overflow: u64,
}

impl<'a> Learner<'a> {
    pub fn new(policy: &'a Policy, now: Timestamp) -> Self {
        let (empty, profiles, hosts) =
            (Profile::new("default", vec![], vec![]), BTreeSet::new(), BTreeMap::new());
        Self {
            policy,
            empty,
            now,
            profiles,
            hosts,
            grants: Grants::default(),
            held: 0,
            already_allowed: 0,
            overflow: 0,
        }
    }

    pub fn add(&mut self, exchange: &Exchange) {
        if let Some(call) = exchange.ask.call() {
            return self.add_call(exchange, call);
        }
        if let Some(next) = exchange.redirected()
            && next.judge(self.profile(&next.profile), self.now).is_err()
        {
            self.add(&next);
        }
        let (host, count) = (exchange.ask.host(), exchange.count);
        let Some(lesson) = self.lesson(exchange) else { return };
        let is_wanted = matches!(lesson, Lesson::Draft);
        let max_hosts =
            if is_wanted && matches!(exchange.ask, Ask::Lookup(..)) { MAX_HOSTS / 2 } else { MAX_HOSTS };
        let has_place = self.hosts.len() < max_hosts || self.hosts.contains_key(&host.to_string());
        if !has_place || (is_wanted && self.held >= MAX_HELD) {
            return self.overflow += count;
        }

        self.profiles.insert(exchange.profile.clone());
        let seen = self.hosts.entry(host.to_string()).or_insert_with(|| Seen::new(host));
        self.held -= seen.size();
        seen.add(exchange, lesson);
        self.held += seen.size();
    }

    pub fn finish(mut self) -> Result<Drafts, String> {
        if self.profiles.len() > 1 {
            let names = some_of(&self.profiles);
            return Err(format!(
                "one draft would give {names} each other's hosts and tools; choose one with --profile"
            ));
        }
        let (hosts, grants) = (std::mem::take(&mut self.hosts), std::mem::take(&mut self.grants));
        let profile = self.profile(self.profiles.first().map_or("", |name| name));
        let mut drafts = Drafts { heading: HEADING.into(), ..Drafts::default() };
        hosts.into_values().for_each(|seen| seen.draft(profile, self.now, &mut drafts));
        grants.draft(&mut drafts);

        let totals = [
            (self.already_allowed, "the policy allows these by now"),
            (self.overflow, "there is too much to hold; narrow the log with --since, --agent or --host"),
        ];
        for (count, why) in totals.into_iter().filter(|(count, _)| *count > 0) {
            drafts.remarks.push(Remark { count: Some(count), detail: why.into(), ..Remark::default() });
        }
        Ok(drafts)
    }

    fn add_call(&mut self, exchange: &Exchange, call: &Call) {
        if exchange.code.is_none() {
            return;
        }
        let profile = judge_of(self.policy, &exchange.profile).map_or(&self.empty, |profile| profile);
        if exchange.judge(profile, self.now).is_ok_and(|entry| exchange.is_cleared(profile, entry)) {
            self.already_allowed += exchange.count;
        } else if self.grants.add(exchange, call, profile, self.now) {
            self.profiles.insert(exchange.profile.clone());
        } else {
            self.overflow += exchange.count;
        }
    }

    fn profile(&self, name: &str) -> &Profile {
        judge_of(self.policy, name).map_or(&self.empty, |profile| profile)
    }

    /// Heeds both the logged refusal and the present one, since the policy may not have been given.
    fn lesson(&mut self, exchange: &Exchange) -> Option<Lesson> {
        let (code, profile) = (exchange.code.as_deref()?, self.profile(&exchange.profile));
        let was = |reasons: &[Reason]| reasons.iter().any(|reason| reason.code() == code);
        let logged = || if exchange.detail.is_empty() { code.into() } else { exchange.detail.clone() };
        Some(match exchange.judge(profile, self.now) {
            Ok(entry) if exchange.is_cleared(profile, entry) => {
                self.already_allowed += exchange.count;
                return None;
            }
            _ if was(&BARRING) => Lesson::Bar(logged()),
            Err(refusal) if BARRING.contains(&refusal.reason) => Lesson::Bar(refusal.detail),
            Err(_) if is_internal(exchange.ask.host()) => {
                Lesson::Bar("it is not on the public internet".into())
            }
            // The fault is the target's, which has been added.
            Err(refusal)
                if exchange.redirect.is_some()
                    && (!exchange.passed || !LIFTABLE.contains(&refusal.reason)) =>
            {
                return None;
            }
            Err(refusal) if !LIFTABLE.contains(&refusal.reason) => {
                Lesson::LeaveOut(refusal.reason.code().into(), refusal.detail)
            }
            Err(_) if was(&LIFTABLE) || (exchange.passed && !was(&[Reason::EntryExpired])) => Lesson::Draft,
            _ => Lesson::LeaveOut(code.into(), logged()),
        })
    }
}

const HEADING: [&str; 3] = [
    "Drafted from what agents asked for, and a hijacked agent asks too: delete what the task does not need.",
    "`egressd check` refuses an entry until it has an owner and a reason.",
    "An inspected request loses its credentials, unless `forward_headers` names them.",
];
