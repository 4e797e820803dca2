//! Events that a service refused while it took nothing else.
//!
//! Such a refusal may be about the service's own settings, and then dropping events would drop them all. So an event is
//! given up only if the service takes another and then refuses it again.

use std::time::Duration;

use tokio::time::Instant;

use crate::audit::Record;

/// With this many held, no more of the log is read.
const MAX_EVENTS: usize = 1000;
const MAX_RETRY_PAUSE: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Held {
    /// The lines of those since whose refusal the service has taken nothing.
    doubtful: Vec<String>,
    /// The lines of those since whose refusal it has taken another event.
    on_last_try: Vec<String>,
    first_refusal: Option<Instant>,
    retry_at: Option<Instant>,
    /// What the service said last.
    pub complaint: String,
}

impl Held {
    pub fn add(&mut self, records: &[Record], complaint: String) {
        let now = Instant::now();
        // Each pause is as long as all before it together.
        let pause = now - *self.first_refusal.get_or_insert(now);
        self.retry_at.get_or_insert(now + pause.min(MAX_RETRY_PAUSE));
        self.doubtful.extend(records.iter().map(|record| record.line.clone()));
        self.complaint = complaint;
    }

    /// Notes that the service has taken an event, which shows that it works.
    pub fn note_delivery(&mut self) {
        self.on_last_try.append(&mut self.doubtful);
        self.first_refusal = None;
        self.retry_at = None;
    }

    /// Those to send once more, and to give up if they are refused.
    pub fn take_for_last_try(&mut self) -> Vec<Record> {
        self.on_last_try.drain(..).filter_map(Record::parse).collect()
    }

    /// Those to send again in case the service has been put right. There are none until their pause is over.
    pub fn take_for_retry(&mut self) -> Vec<Record> {
        match self.retry_at.take_if(|time| *time <= Instant::now()) {
            Some(_) => self.doubtful.drain(..).filter_map(Record::parse).collect(),
            None => Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.doubtful.is_empty() && self.on_last_try.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.doubtful.len() >= MAX_EVENTS
    }
}
