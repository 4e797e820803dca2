//! `[alerts]` in egressd.toml.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Time;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Alert {
    RepeatedBlocks,
    NewHost,
    Spike,
    OddHours,
    Secret,
    ReadThenSend,
    DnsTunnel,
    Bypass,
}

/// An alert about the gateway's own policy. It names no agent, and has no settings.
#[derive(Clone, Copy)]
pub enum PolicyAlert {
    ReloadFailed,
    DenialsLifted,
}

#[derive(Clone)]
pub struct Settings {
    pub cooldown: Duration,
    /// In the order of `Alert::ALL`.
    pub responses: [Response; 8],
    pub repeated_blocks: Burst,
    pub dns_tunnel: Burst,
    pub spike_factor: f64,
    /// In a minute. Less is no spike, however quiet the agent was.
    pub spike_requests: u64,
    pub spike_bytes: u64,
    pub odd_hours: Option<Hours>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Response {
    Off,
    Alert,
    Block,
}

#[derive(Clone, Copy)]
pub struct Burst {
    pub count: u64,
    pub within: Duration,
}

#[derive(Clone)]
pub struct Hours {
    pub from: Time,
    pub to: Time,
    pub zone: TimeZone,
}

/// The name of every alert that can be logged.
pub fn names() -> Vec<&'static str> {
    Alert::ALL.map(Alert::name).into_iter().chain(PolicyAlert::ALL.map(PolicyAlert::name)).collect()
}

impl PolicyAlert {
    const ALL: [Self; 2] = [Self::ReloadFailed, Self::DenialsLifted];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::ReloadFailed => "reload_failed",
            Self::DenialsLifted => "denials_lifted",
        }
    }

    pub(super) fn severity(self) -> &'static str {
        match self {
            Self::ReloadFailed => "high",
            Self::DenialsLifted => "medium",
        }
    }
}

impl Alert {
    pub const ALL: [Self; 8] = [
        Self::RepeatedBlocks,
        Self::NewHost,
        Self::Spike,
        Self::OddHours,
        Self::Secret,
        Self::ReadThenSend,
        Self::DnsTunnel,
        Self::Bypass,
    ];

    pub fn name(self) -> &'static str {
        [
            "repeated_blocks",
            "new_host",
            "spike",
            "odd_hours",
            "secret",
            "read_then_send",
            "dns_tunnel",
            "bypass",
        ][self as usize]
    }

    pub(super) fn severity(self) -> &'static str {
        match self {
            Self::NewHost | Self::OddHours => "low",
            Self::RepeatedBlocks | Self::Spike => "medium",
            Self::Secret | Self::ReadThenSend | Self::DnsTunnel | Self::Bypass => "high",
        }
    }
}

impl Settings {
    /// Of the two alerts that count clues.
    pub(super) fn burst(&self, alert: Alert) -> Burst {
        if alert == Alert::DnsTunnel { self.dns_tunnel } else { self.repeated_blocks }
    }
}

impl Default for Settings {
    fn default() -> Self {
        let in_a_minute = |count| Burst { count, within: Duration::from_mins(1) };
        Self {
            cooldown: Duration::from_mins(15),
            responses: [Response::Alert; 8],
            repeated_blocks: in_a_minute(5),
            dns_tunnel: in_a_minute(10),
            spike_factor: 10.0,
            spike_requests: 600,
            spike_bytes: 10 << 20,
            odd_hours: None,
        }
    }
}

impl Hours {
    /// The time on the zone's clocks, if it is among these hours.
    pub(super) fn containing(&self, now: Timestamp) -> Option<Time> {
        let time = self.zone.to_datetime(now).time();
        let (has_begun, has_ended) = (time >= self.from, time >= self.to);
        (if self.from < self.to { has_begun && !has_ended } else { has_begun || !has_ended }).then_some(time)
    }
}
