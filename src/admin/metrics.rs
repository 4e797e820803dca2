//! Prometheus metrics, derived from audit events. No label holds anything that an agent chose.

use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
};

use crate::alert::Alert;
use crate::audit::{Event, Kind, Verdict};
use crate::sink::{Status, Statuses};

const SECONDS: [f64; 9] = [0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 60.0, 300.0, 1800.0];

const SINK_METRICS: [(&str, &str, &str); 5] = [
    ("delivered_total", "counter", "Events that the sink has taken."),
    ("failures_total", "counter", "Attempts that failed, and are made again."),
    ("rejected_total", "counter", "Events that the sink will not take."),
    ("lag_bytes", "gauge", "How much of the log it has yet to get."),
    ("lag_seconds", "gauge", "The age of the oldest event that is on its way."),
];

pub struct Metrics {
    registry: Registry,
    events: IntCounterVec,
    /// Handles for the events of every allowed exchange, since finding one by its labels takes a lock.
    allowed: [(Kind, IntCounter); 4],
    would_deny: IntCounterVec,
    quiet_denials: IntCounter,
    alerts: IntCounterVec,
    bytes_out: IntCounter,
    bytes_in: IntCounter,
    duration: Histogram,
    policy_stale: IntGauge,
    audit_writable: IntGauge,
    store_up: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("egressd".into()), None)?;
        let counters =
            |name, help, labels| register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?);
        let gauge = |name, help| register(&registry, IntGauge::new(name, help)?);

        let events = counters("events_total", "Audit events.", &["event", "verdict", "reason"])?;
        let alerts = counters("alerts_total", "Alerts that were raised.", &["alert"])?;
        // A counter that first appears at one shows no increase.
        Alert::ALL.iter().for_each(|alert| drop(alerts.with_label_values(&[alert.name()])));
        events.with_label_values(&[Kind::Admin.as_str(), Verdict::Error.as_str(), ""]);
        let bytes = counters("bytes_total", "Body and tunnel bytes of finished exchanges.", &["direction"])?;
        let duration =
            HistogramOpts::new("request_duration_seconds", "From a request to the end of its response.");
        Ok(Self {
            allowed: [Kind::Request, Kind::Done, Kind::Connect, Kind::Dns]
                .map(|kind| (kind, events.with_label_values(&[kind.as_str(), Verdict::Allow.as_str(), ""]))),
            events,
            alerts,
            would_deny: counters("would_deny_total", "What `enforce = false` let through.", &["reason"])?,
            quiet_denials: register(
                &registry,
                IntCounter::new(
                    "quiet_denials_total",
                    "Refusals by quiet deny entries, which events_total leaves out.",
                )?,
            )?,
            bytes_out: bytes.with_label_values(&["out"]),
            bytes_in: bytes.with_label_values(&["in"]),
            duration: register(&registry, Histogram::with_opts(duration.buckets(SECONDS.into()))?)?,
            policy_stale: gauge(
                "policy_stale",
                "Whether the last reload failed, so that an older policy is in force.",
            )?,
            audit_writable: gauge(
                "audit_writable",
                "Whether the audit log can be written. If not, nothing leaves.",
            )?,
            store_up: gauge("store_up", "0 while a replica has lost its store.")?,
            registry,
        })
    }

    pub fn observe(&self, event: &Event) {
        let count = event.count.unwrap_or(1);
        if event.quiet {
            return self.quiet_denials.inc_by(count);
        }
        match self
            .allowed
            .iter()
            .find(|(kind, _)| *kind == event.event && event.verdict == Some(Verdict::Allow))
        {
            Some((_, counter)) => counter.inc_by(count),
            None => {
                let verdict = event.verdict.map_or("", Verdict::as_str);
                let reason = event.reason.map_or("", |reason| reason.code());
                self.events.with_label_values(&[event.event.as_str(), verdict, reason]).inc_by(count);
            }
        }
        if let Some(reason) = event.final_would_deny() {
            self.would_deny.with_label_values(&[reason.code()]).inc();
        }
        event.alarm.iter().for_each(|alarm| self.alerts.with_label_values(&[alarm.alert]).inc());
        if let Some(outcome) = event.outcome {
            self.bytes_out.inc_by(outcome.bytes_out);
            self.bytes_in.inc_by(outcome.bytes_in);
            if event.subject.method.is_some() {
                self.duration.observe(outcome.ms as f64 / 1000.0);
            }
        }
        // One with an actor is about a single run's own rules.
        if event.event == Kind::Policy && event.actor.is_none() {
            self.policy_stale.set((event.verdict == Some(Verdict::Error)).into());
        }
    }

    pub(super) fn render(&self, audit_writable: bool, store_up: bool, sinks: &Statuses) -> String {
        self.audit_writable.set(audit_writable.into());
        self.store_up.set(store_up.into());
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default() + &of_sinks(sinks)
    }
}

/// Each sink keeps its own figures, which are only read here.
fn of_sinks(sinks: &Statuses) -> String {
    let figures = |status: &Status| {
        let since = status.waiting_since.load(Relaxed);
        let lag = if since == 0 { 0 } else { (Timestamp::now().as_second() as u64).saturating_sub(since) };
        [
            status.delivered.load(Relaxed),
            status.failures.load(Relaxed),
            status.rejected.load(Relaxed),
            status.unread_bytes.load(Relaxed),
            lag,
        ]
    };
    let mut text = String::new();
    for (index, (name, kind, help)) in SINK_METRICS.iter().enumerate().filter(|_| !sinks.is_empty()) {
        text += &format!("# HELP egressd_sink_{name} {help}\n# TYPE egressd_sink_{name} {kind}\n");
        text.extend(sinks.iter().map(|(sink, status)| {
            format!("egressd_sink_{name}{{sink=\"{sink}\"}} {}\n", figures(status)[index])
        }));
    }
    text
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}
