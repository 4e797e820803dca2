//! How much an agent usually does in its busiest minutes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Settings;

/// Until it has been active in this many minutes, nothing is unusual for an agent.
const LEARNING_MINUTES: u32 = 10;
const HALF_LIFE_MINUTES: f64 = 7.0 * 24.0 * 60.0;

#[derive(Default, Serialize, Deserialize)]
pub struct Baseline {
    /// Since 1970.
    minute: i64,
    /// Requests and bytes, as are the next.
    pub current: [u64; 2],
    /// They fade, so that one busy day does not cover for ever after.
    peaks: [f64; 2],
    active_minutes: u32,
}

impl Baseline {
    pub fn is_blank(&self) -> bool {
        self.minute == 0
    }

    /// Whether a new minute has begun.
    pub fn add(&mut self, amounts: [u64; 2], settings: &Settings, now: Timestamp) -> bool {
        let minute = minute_of(now);
        let is_new = minute != self.minute;
        if is_new {
            let (fading, limits) = (
                0.5_f64.powf((minute - self.minute).max(0) as f64 / HALF_LIFE_MINUTES),
                self.limits(settings),
            );
            for ((peak, total), limit) in self.peaks.iter_mut().zip(self.current).zip(limits) {
                // A spike must not become the new normal at once, but a lasting change does in the end.
                let learnt = if total as f64 > limit {
                    (*peak * 1.1).max(limit / settings.spike_factor)
                } else {
                    total as f64
                };
                *peak = peak.max(learnt) * fading;
            }
            self.active_minutes += u32::from(!self.is_blank() && self.active_minutes < LEARNING_MINUTES);
            (self.minute, self.current) = (minute, [0; 2]);
        }
        self.current = [0, 1].map(|index| self.current[index].saturating_add(amounts[index]));
        is_new
    }

    pub fn raise_to(&mut self, totals: [u64; 2], time: Timestamp) {
        if minute_of(time) == self.minute {
            self.current = [0, 1].map(|index| self.current[index].max(totals[index]));
        }
    }

    /// Which of the two is far above the usual, with this minute's total and that.
    pub fn spike(&self, settings: &Settings) -> Option<(&'static str, u64, f64)> {
        let limits = self.limits(settings);
        let index = [1, 0].into_iter().find(|index| self.current[*index] as f64 > limits[*index])?;
        Some((["requests", "bytes sent"][index], self.current[index], self.peaks[index]))
    }

    fn limits(&self, settings: &Settings) -> [f64; 2] {
        if self.active_minutes < LEARNING_MINUTES {
            return [f64::INFINITY; 2];
        }
        let least = [settings.spike_requests, settings.spike_bytes];
        [0, 1].map(|index| (self.peaks[index] * settings.spike_factor).max(least[index] as f64))
    }
}

pub fn minute_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}
