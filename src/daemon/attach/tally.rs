//! What each run reached and was refused, gathered from its audit events.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::Unlisted;
use crate::audit::{Event, Id, Kind, Unfilled, Verdict};
use crate::os::Sharded;
use crate::policy::{Host, Reason};
use crate::record::Denial;

const MAX_HOSTS: usize = 1000;
const MAX_DENIALS: usize = 100;
const MAX_REMARKS: usize = 20;

#[derive(Default)]
pub struct Tallies(Sharded<HashMap<Id, Tally>>);

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub hosts: BTreeSet<String>,
    pub denials: Vec<Denial>,
    pub unlisted: Vec<Unlisted>,
    /// What else was refused, failed or stripped, with what would allow it, and how often.
    pub remarks: BTreeMap<String, u64>,
    pub other_remarks: u64,
}

impl Tallies {
    pub fn begin(&self, run: Id) {
        self.0.lock(&run).insert(run, Tally::default());
    }

    pub fn take(&self, run: Id) -> Tally {
        self.0.lock(&run).remove(&run).unwrap_or_default()
    }

    pub fn observe(&self, event: &Event) {
        if let Some(run) = event.actor.and_then(|actor| actor.run)
            && let Some(tally) = self.0.lock(&run).get_mut(&run)
        {
            tally.observe(event);
        }
    }
}

impl Tally {
    fn observe(&mut self, event: &Event) {
        if event.quiet {
            return;
        }
        let (host, count) = (event.subject.host, event.count.unwrap_or(1));
        let was_reached = event.event == Kind::Done
            && event.outcome.is_some_and(|outcome| outcome.address.is_some() || outcome.via.is_some());
        if let Some(host) = host.filter(|_| was_reached && self.hosts.len() < MAX_HOSTS) {
            self.hosts.insert(host.to_string());
        }
        if let (Some(Verdict::Deny), Some(reason)) = (event.verdict, event.reason) {
            let host =
                host.map(|host| host.address().map_or(host.to_string(), |address| address.to_string()));
            self.deny(Denial { reason: reason.code().into(), host, port: event.subject.port, count });
        }
        if let (Some(reason), Some(detail), None) = (event.final_would_deny(), event.detail, event.reason) {
            self.remark(format!("not enforced: {}: {detail}", reason.code()), 1);
        }
        if let Some(attempt) = Unlisted::of(event) {
            return self.add_unlisted(attempt);
        }
        match (event.reason, event.detail) {
            (None | Some(Reason::ClientClosed), _) => {}
            (Some(reason), Some(detail)) => self.remark(format!("{}: {detail}", reason.code()), count),
            (Some(_), None) => self.other_remarks += count,
        }
        let findings = event.outcome.iter().flat_map(|outcome| &outcome.findings);
        for (finding, host) in findings.filter(|finding| finding.action == "redact").zip(host.iter().cycle())
        {
            let hint = finding.how_to_allow().map(|hint| format!("; {hint}")).unwrap_or_default();
            self.remark(format!("redacted a request to {host}: {finding}{hint}"), 1);
        }
        if let Some((unfilled, host)) = event.outcome.and_then(|outcome| outcome.unfilled.as_ref()).zip(host)
        {
            self.remark(explain_unfilled(unfilled, host), 1);
        }
        // A site that got the gateway's credential does not miss a cookie that it set itself.
        if let (Some(outcome), Some(host)) = (event.outcome, host)
            && outcome.stripped.iter().any(|name| name != "cookie" || outcome.credential.is_none())
        {
            let names = outcome.stripped.join(", ");
            let fix = match outcome.credential {
                Some(_) => "it takes only the gateway's credential",
                None => "--secret, or its entry's `forward_headers`, lets a key through",
            };
            self.remark(format!("stripped {names} from a request to {host}; {fix}"), 1);
        }
    }

    fn deny(&mut self, mut denial: Denial) {
        let position = |denials: &[Denial], new: &Denial| {
            denials
                .iter()
                .position(|old| (&old.reason, &old.host, old.port) == (&new.reason, &new.host, new.port))
        };
        if self.denials.len() >= MAX_DENIALS && position(&self.denials, &denial).is_none() {
            (denial.host, denial.port) = (None, None);
        }
        match position(&self.denials, &denial) {
            Some(known) => self.denials[known].count += denial.count,
            None => self.denials.push(denial),
        }
    }

    fn add_unlisted(&mut self, attempt: Unlisted) {
        if let Some(earlier) = self.unlisted.iter_mut().find(|earlier| earlier.is_like(&attempt)) {
            earlier.absorb(attempt);
        } else if self.unlisted.len() < MAX_REMARKS {
            self.unlisted.push(attempt);
        } else {
            self.other_remarks += attempt.count;
        }
    }

    fn remark(&mut self, what: String, count: u64) {
        if self.remarks.len() < MAX_REMARKS || self.remarks.contains_key(&what) {
            *self.remarks.entry(what).or_default() += count;
        } else {
            self.other_remarks += count;
        }
    }
}

fn explain_unfilled(Unfilled { variable, path_prefix }: &Unfilled, host: &Host) -> String {
    // The agent chose the path, and the user may paste the flag into a shell.
    let is_plain = path_prefix.len() <= 64
        && path_prefix.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c));
    let path = if is_plain { path_prefix } else { "/PATH" };
    format!(
        "the stand-in for {variable} was not filled in a path on {host}, since a server may store or show a path; \
         if the key belongs there, pass --secret '{variable}@{host}{path}{{}}'"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::{Outcome, Subject};

    #[test]
    fn only_so_many_hosts_and_denials_are_named() {
        let mut tally = Tally::default();
        let outcome = Outcome { address: Some([127, 0, 0, 1].into()), ..Outcome::default() };
        for number in 0..1001 {
            let host = format!("h{number}.test").parse().unwrap();
            let subject = Subject { host: Some(&host), ..Subject::default() };
            tally.observe(&Event { subject, outcome: Some(&outcome), ..Event::new(Kind::Done) });
            let (verdict, reason) = (Some(Verdict::Deny), Some(Reason::HostNotAllowed));
            tally.observe(&Event { subject, verdict, reason, ..Event::new(Kind::Request) });
        }
        let (rest, named) = tally.denials.split_last().unwrap();
        assert_eq!((tally.hosts.len(), named.len(), &rest.host, rest.count), (1000, 100, &None, 901));
    }
}
