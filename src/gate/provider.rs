//! Decides and records what a request to a model's API has the provider do on the agent's behalf.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{Permit, findings};
use crate::audit::{Event, Id, Kind, Subject, Verdict};
use crate::policy::model_api::{
    self, AgentRules, Demands, DomainList, ListError, ModelApi, Narrowed, ProviderUrl, UnreadableRequest,
};
use crate::policy::{Ask, Destination, OnSecret, Reason, Refusal, Ruling, Scope};

/// How many URLs of one request get an event each. The rest are counted by host.
const MAX_URL_EVENTS: usize = 100;

/// A request that the provider may make.
struct AllowedUrl {
    ask: Ask,
    ruling: Ruling,
}

impl Permit {
    /// Refuses a request that could be read in more than one way, unless the profile only watches.
    pub fn check_readable(&self, reading: Result<(), UnreadableRequest>) -> Result<(), Refusal> {
        let checked = reading.map_err(|fault| self.ambiguous(fault));
        self.0.progress.lock().enforce(checked)
    }

    /// Judges a whole request. Returns the parts that must be replaced to hold its tools to the allowlist.
    pub fn judge_model_request(&self, api: ModelApi, json: &[u8]) -> Result<Vec<Narrowed>, Refusal> {
        let path = self.ask().request().map_or("", |request| &request.path);
        let demands = match model_api::read_request(api, path, json) {
            Ok(demands) => demands,
            Err(fault) => return self.check_readable(Err(fault)).map(|()| Vec::new()),
        };
        let profile = self.profile()?;
        let whole_profile = Scope::default();
        let rules = AgentRules {
            profile: &profile,
            scope: self.grant().map_or(&whole_profile, |grant| &grant.scope),
            has_read_sensitive_input: self.0.identity.reads().is_some_and(|reads| reads.has_happened()),
            now: Timestamp::now(),
        };
        let urls = demands.urls.iter().map(|url| self.judge_url(&rules, url));
        let urls = urls.collect::<Result<Vec<_>, _>>()?;
        self.judge_tools(&rules, &demands)?;
        let mut replacements = Vec::new();
        if self.is_enforced() {
            for list in &demands.domain_lists {
                replacements.extend(self.narrow(&rules, list, json)?);
            }
        }
        self.record_urls(&urls)?;
        Ok(replacements)
    }

    /// The domains to which the gateway has held the provider's tools, where the agent had asked for more.
    pub fn provider_domains(&self) -> Vec<String> {
        self.0.progress.lock().outcome.provider_domains.iter().cloned().collect()
    }

    fn judge_url(&self, rules: &AgentRules, url: &ProviderUrl) -> Result<AllowedUrl, Refusal> {
        let mut ask = Ask::Request(url.request.clone());
        if let Err(refusal) = self.0.gate.screen(&self.0.identity, &mut ask) {
            return Err(self.refuse_url(Subject::default(), refusal));
        }
        if let Some(reads) = self.0.identity.reads() {
            reads.precede(&ask);
        }
        match rules.judge_url(url).and_then(|ruling| self.check_for_secrets(url, ruling)) {
            Ok(ruling) => Ok(AllowedUrl { ask, ruling }),
            Err(refusal) => Err(self.refuse_url(Subject::from(&ask), refusal)),
        }
    }

    /// The model's entry may have let a secret stand that the entry of the URL's host would not.
    fn check_for_secrets(&self, url: &ProviderUrl, ruling: Ruling) -> Result<Ruling, Refusal> {
        let is_guarded = ruling.is_enforced && ruling.entry.terms.on_secret != OnSecret::Log;
        if is_guarded && self.lexicon().masked(&url.text).is_some() {
            let host = &url.request.destination.host;
            let detail = format!("the URL on {host} has a secret in it, or cannot be scanned");
            return Err(Refusal::new(Reason::SecretFound, detail).by(&ruling.entry.citation));
        }
        Ok(ruling)
    }

    fn judge_tools(&self, rules: &AgentRules, demands: &Demands) -> Result<(), Refusal> {
        let progress = &mut *self.0.progress.lock();
        let terms = &progress.ruling.entry.terms;
        progress.enforce(terms.check_provider_tools(self.ask().host(), &demands.tools))?;
        for tool in &demands.tools {
            rules.check_unrestricted_tool(tool)?;
        }
        if progress.ruling.is_enforced {
            progress
                .outcome
                .provider_tools
                .extend(demands.tools.iter().map(|tool| tool.common_name().to_owned()));
        }
        Ok(())
    }

    fn narrow(
        &self,
        rules: &AgentRules,
        list: &DomainList,
        json: &[u8],
    ) -> Result<Option<Narrowed>, Refusal> {
        let open = rules.open_domains(list.access());
        match list.narrow(json, &open) {
            Ok(None) => Ok(None),
            Ok(Some(narrowed)) => {
                // The agent's own items stay out of the log, which names the entries that admit them.
                let names = open.iter().filter(|pattern| narrowed.keeps_part_of(pattern));
                self.record(|outcome| {
                    outcome.provider_domains.extend(names.map(ToString::to_string));
                    if outcome.provider_domains.is_empty() {
                        outcome.provider_domains.insert(model_api::NO_DOMAIN.to_owned());
                    }
                });
                Ok(Some(narrowed))
            }
            Err(ListError::Unreadable(fault)) => Err(self.ambiguous(fault)),
            Err(ListError::NothingAllowed(host)) => {
                let lexicon = self.lexicon();
                let host = host.filter(|host| lexicon.masked_in_any_case(&host.to_string()).is_none());
                let detail = format!(
                    "none of the domains listed for the provider's tool is allowed with every path; pass --allow {}",
                    host.as_ref().map_or("HOST".to_owned(), ToString::to_string)
                );
                let obstacle = host.as_ref().and_then(|host| rules.why_not_open(host, list.access()));
                let refusal = obstacle.unwrap_or_else(|| Refusal::new(Reason::HostNotAllowed, detail));
                let subject = Subject { host: host.as_ref(), port: Some(443), ..Subject::default() };
                Err(self.refuse_url(subject, refusal))
            }
        }
    }

    /// Logs the refusal under the host that the provider would have contacted. Returns the refusal of the request.
    fn refuse_url(&self, subject: Subject, refusal: Refusal) -> Refusal {
        let refusal = findings::without_secrets(refusal, &self.lexicon());
        let event = self.provider_event(subject).refused(&refusal);
        if !self.0.gate.folds_denial(&self.0.identity, &event) {
            self.0.gate.log.write(&event);
        }
        let detail = format!("the request has {} contact another host, but {refusal}", self.ask().host());
        Refusal::new(Reason::ProviderUrlNotAllowed, detail)
    }

    /// Returns once the events are written, as the gate does before any other way out.
    fn record_urls(&self, urls: &[AllowedUrl]) -> Result<(), Refusal> {
        let mut logged = HashSet::new();
        let mut counted = HashMap::<Option<&Destination>, Event>::new();
        let mut events = Vec::new();
        for AllowedUrl { ask, ruling } in urls {
            let subject = Subject::from(ask);
            let event = Event { citation: ruling.citation(), ..self.provider_event(subject) };
            let event = event.waived(ruling.would_deny.as_ref());
            if !logged.insert((ask.destination(), subject.method, subject.path)) {
                continue;
            }
            if events.len() < MAX_URL_EVENTS {
                events.push(event);
            } else {
                let subject = Subject { method: None, path: None, ..subject };
                let total = counted.entry(ask.destination()).or_insert(Event { subject, ..event });
                *total.count.get_or_insert(0) += 1;
            }
        }
        events.extend(counted.into_values());

        let log = &self.0.gate.log;
        let Some((last, others)) = events.split_last() else { return Ok(()) };
        for event in others {
            log.note(event);
        }
        log.write(last);
        log.health().map_err(|error| Refusal::new(Reason::AuditUnavailable, error.to_string()))
    }

    fn provider_event<'a>(&'a self, subject: Subject<'a>) -> Event<'a> {
        Event {
            id: Some(Id::fresh()),
            verdict: Some(Verdict::Allow),
            subject,
            provider: Some(self.ask().host()),
            citation: None,
            ..self.0.event(Kind::Request, self.0.ruling.mode())
        }
    }

    fn ambiguous(&self, fault: UnreadableRequest) -> Refusal {
        let detail =
            format!("the gateway cannot be sure how {} would read this request: {fault}", self.ask().host());
        Refusal::new(Reason::AmbiguousRequest, detail)
    }
}
