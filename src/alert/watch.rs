//! What is known of one agent, and the alerts that follow from it. Time is given, so a test can feed it.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, minute_of};
use super::{Alert, Burst, Response, Settings};
use crate::audit::{Clue, Event, Id, Kind, Verdict};
use crate::policy::{Host, Reason};

const MAX_EVIDENCE: usize = 5;
const MAX_NAMES: usize = 128;
/// A run is noted again before each of its attempts, so only those that are active at once have to fit.
const MAX_RUNS_AFTER_READ: usize = 256;
/// Of one kind, within a cooldown.
const MAX_ALERTS: usize = 20;
/// A label that is this long is more likely data than a name.
const LEAST_LABEL: usize = 16;
/// For an alert that blocks: until the block takes hold. An agent that is let back in can be blocked again at once.
const BLOCKING_COOLDOWN: Duration = Duration::from_secs(1);
/// Other replicas hear of traffic in this many parts of the minute's total, or of the least that can be a spike.
const SPIKE_PARTS: u64 = 20;
/// In a minute, so that an agent can fill neither the store nor the queue to it.
const MAX_SHARED_CLUES: u32 = 1000;

#[derive(Default, Serialize, Deserialize)]
pub struct Watch {
    baseline: Baseline,
    recent: VecDeque<Recent>,
    #[serde(skip)]
    denials: VecDeque<Clue>,
    #[serde(skip)]
    long_names: VecDeque<Clue>,
    /// The runs that have opened a sensitive input, with the most recently active last.
    #[serde(skip)]
    runs_after_read: VecDeque<Id>,
    /// The requests and bytes of this minute that other replicas have not heard of.
    #[serde(skip)]
    unshared: [u64; 2],
    /// A minute, and how many clues they have heard of in it.
    #[serde(skip)]
    shared_clues: (i64, u32),
    /// A hash of the profile and host that were last looked up among the known ones.
    #[serde(skip)]
    pub last_host: u64,
    #[serde(skip)]
    pub has_news: bool,
}

/// An alert that was raised, and how many like it have been held back since.
#[derive(Serialize, Deserialize)]
struct Recent {
    alert: Alert,
    about: String,
    time: Timestamp,
    suppressed: u64,
}

pub struct Raised {
    pub alert: Alert,
    pub about: String,
    pub detail: String,
    pub evidence: Vec<Clue>,
    pub suppressed: u64,
    pub blocks: bool,
}

impl Raised {
    /// Whether other replicas are asked first. A block does not wait, unless they may know its host well.
    pub fn needs_claim(&self) -> bool {
        !self.blocks || self.alert == Alert::NewHost
    }
}

/// What counts towards an alert on every replica.
pub enum Tally {
    /// With what the alert would be about.
    Clue(Alert, String, Clue),
    /// Requests and bytes.
    Traffic([u64; 2], Timestamp),
}

/// One event, with what came of it.
pub struct Sighting<'a> {
    pub event: &'a Event<'a>,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub raised: Vec<Raised>,
    /// None without a store.
    pub tallies: Option<Vec<Tally>>,
}

impl Sighting<'_> {
    /// None for an alert that is off.
    fn cooldown(&self, alert: Alert) -> Option<Duration> {
        match self.settings.responses[alert as usize] {
            Response::Off => None,
            Response::Alert => Some(self.settings.cooldown),
            Response::Block => Some(BLOCKING_COOLDOWN),
        }
    }

    fn share(&mut self, alert: Alert, tally: impl FnOnce() -> Tally) {
        if let (Some(_), Some(tallies)) = (self.cooldown(alert), &mut self.tallies) {
            tallies.push(tally());
        }
    }
}

impl Watch {
    pub fn is_worth_keeping(&self) -> bool {
        !self.baseline.is_blank()
    }

    pub fn observe(&mut self, sighting: &mut Sighting) {
        let (event, settings, now) = (sighting.event, sighting.settings, sighting.now);
        if event.verdict == Some(Verdict::Deny) && event.reason != Some(Reason::ReviewPending) {
            self.count_denial(sighting);
            self.look_for_send_after_read(sighting);
        }
        if let Some(outcome) = event.outcome {
            // The path was weighed with the decision.
            let path = event.subject.path.map_or(0, str::len) as u64;
            let head = outcome.head_bytes_out.unwrap_or(0).saturating_sub(path);
            self.weigh([0, head + outcome.bytes_out.saturating_sub(outcome.bytes_weighed)], sighting);
        } else if event.verdict == Some(Verdict::Allow) {
            self.weigh([1, event.subject.path.map_or(0, str::len) as u64], sighting);
        }
        if event.reason == Some(Reason::SecretFound)
            && event.outcome.is_none_or(|outcome| outcome.findings.is_empty())
        {
            self.raise(sighting, Alert::Secret, "", &[], || {
                event.detail.unwrap_or("a request had a secret").into()
            });
        }
        if event.event == Kind::Bypass {
            self.raise(sighting, Alert::Bypass, "", &[], || {
                event.detail.unwrap_or("it dialled past the gateway").into()
            });
        }
        if event.event != Kind::Done {
            self.count_long_name(sighting);
            if let Some((hours, time)) =
                settings.odd_hours.as_ref().and_then(|hours| Some((hours, hours.containing(now)?)))
            {
                let zone = hours.zone.iana_name().unwrap_or("UTC");
                self.raise(sighting, Alert::OddHours, "", &[], || {
                    format!("it is active at {} in {zone}", time.strftime("%H:%M"))
                });
            }
        }
    }

    pub fn note_read(&mut self, run: Id) {
        self.runs_after_read.retain(|known| *known != run);
        if self.runs_after_read.len() == MAX_RUNS_AFTER_READ {
            self.runs_after_read.pop_front();
        }
        self.runs_after_read.push_back(run);
    }

    /// The event is a refusal. One for pace or size is of a call that its entry permits, and raises nothing here.
    fn look_for_send_after_read(&mut self, sighting: &mut Sighting) {
        let event = sighting.event;
        let Some(run) = event.actor.and_then(|actor| actor.run) else { return };
        let is_permitted = matches!(event.reason, Some(Reason::RateLimited | Reason::ResponseTooLarge));
        let goes_out =
            event.subject.call.is_some() || event.subject.host.is_some_and(|host| !host.is_own_name());
        if goes_out && event.event != Kind::Dns && !is_permitted && self.runs_after_read.contains(&run) {
            let about = event.subject.host.map(|host| format!("{run} {host}")).unwrap_or_default();
            self.raise(sighting, Alert::ReadThenSend, &about, &[], || {
                "the run opened a sensitive input, and then tried to send where it may not".into()
            });
        }
    }

    pub fn is_crowded(&self, alert: Alert, sighting: &Sighting) -> bool {
        let Some(cooldown) = sighting.cooldown(alert) else { return false };
        let mut alike = self.recent.iter().rev().filter(|recent| recent.alert == alert);
        alike.nth(MAX_ALERTS - 1).is_some_and(|recent| is_within(recent.time, cooldown, sighting.now))
    }

    /// Unless one like it is cooling down. Without `earlier` clues, the event itself is the evidence.
    pub fn raise(
        &mut self,
        sighting: &mut Sighting,
        alert: Alert,
        about: &str,
        earlier: &[Clue],
        detail: impl FnOnce() -> String,
    ) {
        let (response, now) = (sighting.settings.responses[alert as usize], sighting.now);
        let Some(cooldown) = sighting.cooldown(alert) else { return };
        let is_cooling = |recent: &Recent| recent.alert == alert && is_within(recent.time, cooldown, now);
        let is_crowded = self.is_crowded(alert, sighting);
        if let Some(recent) =
            self.recent.iter_mut().rfind(|recent| is_cooling(recent) && (is_crowded || recent.about == about))
        {
            return recent.suppressed += 1;
        }
        let mut suppressed = 0;
        self.recent.retain(|recent| {
            let is_over = recent.alert == alert && !is_cooling(recent);
            suppressed += if is_over { recent.suppressed } else { 0 };
            !is_over
        });
        self.recent.push_back(Recent { alert, about: about.into(), time: now, suppressed: 0 });
        self.has_news = true;
        let evidence = match earlier {
            [] => vec![Clue::of(sighting.event, now)],
            clues => clues[clues.len().saturating_sub(MAX_EVIDENCE)..].into(),
        };
        sighting.raised.push(Raised {
            alert,
            about: about.into(),
            detail: detail(),
            evidence,
            suppressed,
            blocks: response == Response::Block,
        });
    }

    /// There are as many `clues` as it takes.
    pub fn raise_burst(&mut self, sighting: &mut Sighting, alert: Alert, about: &str, clues: &[Clue]) {
        let Burst { count, within } = sighting.settings.burst(alert);
        let total: u64 = clues.iter().map(|clue| clue.count.unwrap_or(1)).sum();
        self.raise(sighting, alert, about, clues, || match alert {
            Alert::DnsTunnel => format!("{count} long names under {about} were asked for within {within:?}"),
            _ => format!("{total} attempts were refused within {within:?}"),
        });
    }

    /// It counts towards `alert`.
    fn clue(&mut self, sighting: &mut Sighting, alert: Alert, about: &str) -> Clue {
        let (clue, minute) = (Clue::of(sighting.event, sighting.now), minute_of(sighting.now));
        let earlier = if self.shared_clues.0 == minute { self.shared_clues.1 } else { 0 };
        if earlier < MAX_SHARED_CLUES {
            self.shared_clues = (minute, earlier + 1);
            sighting.share(alert, || Tally::Clue(alert, about.into(), clue.clone()));
        }
        clue
    }

    fn count_denial(&mut self, sighting: &mut Sighting) {
        let Burst { count, within } = sighting.settings.repeated_blocks;
        self.denials.retain(|clue| is_within(clue.time, within, sighting.now));
        let clue = self.clue(sighting, Alert::RepeatedBlocks, "");
        self.denials.push_back(clue);
        let total: u64 = self.denials.iter().map(|clue| clue.count.unwrap_or(1)).sum();
        if total >= count {
            let clues = Vec::from(std::mem::take(&mut self.denials));
            self.raise_burst(sighting, Alert::RepeatedBlocks, "", &clues);
        }
    }

    fn count_long_name(&mut self, sighting: &mut Sighting) {
        let Some((host, domain)) =
            sighting.event.subject.host.and_then(|host| Some((host, with_long_label(host)?)))
        else {
            return;
        };
        // The operator chose this name, so it carries no data of the agent's.
        if sighting.event.citation.is_some_and(|entry| entry.names_exactly(host)) {
            return;
        }
        let Burst { count, within } = sighting.settings.dns_tunnel;
        self.long_names
            .retain(|clue| is_within(clue.time, within, sighting.now) && clue.host.as_ref() != Some(host));
        self.long_names.drain(..self.long_names.len().saturating_sub(MAX_NAMES - 1));
        let clue = self.clue(sighting, Alert::DnsTunnel, domain);
        self.long_names.push_back(clue);
        let is_beneath = |clue: &&Clue| {
            clue.host
                .as_ref()
                .and_then(Host::name)
                .and_then(|name| name.strip_suffix(domain))
                .is_some_and(|front| front.ends_with('.'))
        };
        if self.long_names.iter().filter(is_beneath).count() as u64 >= count {
            let clues: Vec<_> = self.long_names.iter().filter(is_beneath).cloned().collect();
            self.long_names.retain(|clue| !is_beneath(&clue));
            self.raise_burst(sighting, Alert::DnsTunnel, domain, &clues);
        }
    }

    /// `amounts` are requests and bytes.
    pub fn weigh(&mut self, amounts: [u64; 2], sighting: &mut Sighting) {
        let (settings, now) = (sighting.settings, sighting.now);
        if self.baseline.add(amounts, settings, now) {
            (self.has_news, self.unshared) = (true, [0; 2]);
        }
        let unshared = [0, 1].map(|index| self.unshared[index].saturating_add(amounts[index]));
        self.unshared = unshared;
        let (least, total) = ([settings.spike_requests, settings.spike_bytes], self.baseline.current);
        if (0..2).any(|index| unshared[index] > least[index].max(total[index]) / SPIKE_PARTS) {
            self.unshared = [0; 2];
            sighting.share(Alert::Spike, || Tally::Traffic(unshared, now));
        }
        self.look_for_spike(sighting);
    }

    /// `totals` are those of all replicas, in the minute of `time`.
    pub fn weigh_all(&mut self, totals: [u64; 2], time: Timestamp, sighting: &mut Sighting) {
        self.baseline.raise_to(totals, time);
        self.look_for_spike(sighting);
    }

    fn look_for_spike(&mut self, sighting: &mut Sighting) {
        if let Some((what, total, usual)) = self.baseline.spike(sighting.settings) {
            self.raise(sighting, Alert::Spike, what, &[], || {
                format!("{total} {what} in a minute, where its busiest have had {usual:.0}")
            });
        }
    }
}

/// Threads may be a moment out of step. A time further ahead is from before the clock was set back, and silences nothing.
fn is_within(time: Timestamp, span: Duration, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(time) + SignedDuration::from_secs(1))
        .is_ok_and(|age| age < span + Duration::from_secs(1))
}

/// The domain that was registered, if there is such a label beneath it.
fn with_long_label(host: &Host) -> Option<&str> {
    let has_one = |name: &&str| name.split('.').any(|label| label.len() >= LEAST_LABEL);
    let name = host.name().filter(has_one)?;
    let domain = psl::domain_str(name)?;
    has_one(&&name[..name.len() - domain.len()]).then_some(domain)
}
