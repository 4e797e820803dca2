//! One sink at work: it reads, sends until the service has taken it, and only then moves its cursor.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::held::Held;
use super::http::Poster;
use super::{Failure, Rejected, Settings, Status, Target, local, slack, syslog};
use crate::audit::{Follower, Record};
use crate::os;
use crate::service::{self, Client};

const POLL: Duration = Duration::from_millis(200);
/// Of the log's lines. In any format they then make less than the 1 MB that Splunk and many proxies take.
const BATCH_BYTES: usize = 256 << 10;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER: Duration = Duration::from_mins(10);

struct Sender {
    settings: Settings,
    client: Client,
    poster: Poster,
}

struct Worker {
    sender: Sender,
    follower: Follower,
    status: Arc<Status>,
    stopping: CancellationToken,
    /// How many events the service is thought to take at once.
    most: usize,
    /// While it is failing, the wait before the next try.
    backoff: Option<Duration>,
    /// When the service takes the next batch.
    ready_at: Instant,
    /// The cursor is not stored while any event is held.
    held: Held,
}

/// What to do with events that the service refuses without taking any other.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfRefused {
    Hold,
    Reject,
}

pub fn prepare(
    settings: Settings,
    state: &Path,
    outside: service::Settings,
    status: Arc<Status>,
    stopping: CancellationToken,
) -> io::Result<impl FnOnce() + Send + use<>> {
    let (runtime, follower, sender) =
        (runtime()?, Follower::new(state, &settings.name), Sender::new(settings, outside));
    let (most, ready_at) = (sender.most(), Instant::now());
    let mut worker =
        Worker { sender, follower, status, stopping, most, backoff: None, ready_at, held: Held::default() };
    Ok(move || runtime.block_on(worker.run()))
}

/// Sends one event, which is in no log.
pub fn test(settings: Settings, outside: service::Settings) -> Result<(), String> {
    let line = json!({
        "v": 1,
        "node": os::hostname(),
        "time": format!("{:.6}", Timestamp::now()),
        "event": "admin",
        "action": "sink_test",
        "actor": os::user_name(),
        "detail": "a test of this sink",
        "hash": hex::encode(os::random::<32>()),
    });
    let (batch, sender) = (Vec::from_iter(Record::parse(line.to_string())), Sender::new(settings, outside));
    match runtime().map_err(|error| error.to_string())?.block_on(sender.send(&batch)) {
        Ok(rejected) => rejected.into_iter().next().map_or(Ok(()), |(_, why)| Err(why)),
        Err(Failure::Unavailable(why, _) | Failure::Refused(why, _)) => Err(why),
    }
}

impl Sender {
    fn new(settings: Settings, outside: service::Settings) -> Self {
        Self { poster: Poster::new(&settings, &outside), client: Client::new(outside), settings }
    }

    fn most(&self) -> usize {
        if matches!(self.settings.target, Target::Slack(_)) { slack::MAX_EVENTS } else { 1000 }
    }

    async fn send(&self, batch: &[Record]) -> Result<Rejected, Failure> {
        let (poster, format) = (&self.poster, self.settings.format);
        match &self.settings.target {
            Target::Webhook(url) => poster.webhook(url, format, batch).await,
            Target::Slack(url) => slack::send(poster, url.as_ref(), batch).await,
            Target::Syslog(transport, host, port) => {
                syslog::send(&self.client, *transport, host, *port, format, batch).await
            }
            Target::Splunk(url, index) => poster.splunk(url, index.as_deref(), format, batch).await,
            Target::Elasticsearch(url, index) => poster.elasticsearch(url, index, format, batch).await,
            Target::Otlp(url) => poster.otlp(url, format, batch).await,
            Target::File(path) => local::append(path, &format.lines(batch)),
            Target::Stdout => local::print(&format.lines(batch)),
        }
    }
}

impl Worker {
    async fn run(&mut self) {
        loop {
            // Before the log is read, so that its last lines are not missed.
            let is_last = self.stopping.is_cancelled();
            match self.take_turn().await {
                Ok(Some(true)) => {}
                Ok(Some(false)) if is_last => return,
                Ok(None) if is_last => tokio::time::sleep(POLL / 10).await,
                Ok(_) => drop(tokio::time::timeout(POLL, self.stopping.cancelled()).await),
                Err(why) if !self.back_off(&why, None).await => return,
                Err(_) => {}
            }
        }
    }

    /// Whether there may be more at once. None if another process is at it.
    async fn take_turn(&mut self) -> Result<Option<bool>, String> {
        let Some(_turn) = self.follower.take_turn().map_err(|error| error.to_string())? else {
            return Ok(None);
        };
        // Whatever an earlier turn held is read again, since that turn did not store the cursor.
        self.held = Held::default();
        let has_more = loop {
            let has_more = !self.held.is_full() && self.send_portion().await?;
            let retried = self.held.take_for_retry();
            self.send_all(&retried, IfRefused::Hold).await?;
            let on_last_try = self.held.take_for_last_try();
            self.send_all(&on_last_try, IfRefused::Reject).await?;
            if self.held.is_empty() {
                // The log was not read while too many were held.
                break has_more || !retried.is_empty();
            }
            let complaint = self.held.complaint.clone();
            if !has_more && !self.back_off(&complaint, None).await {
                return Err(complaint);
            }
        };
        self.follower.commit().map_err(|error| error.to_string())?;
        if !has_more {
            self.status.waiting_since.store(0, Relaxed);
        }
        self.status.unread_bytes.store(if has_more { self.follower.unread() } else { 0 }, Relaxed);
        Ok(Some(has_more))
    }

    /// Reads on in the log and sends what it finds. Returns whether there may be more at once.
    async fn send_portion(&mut self) -> Result<bool, String> {
        // No more than a batch, or a slow service would never get far enough in a short run for the cursor to move.
        let selection = &self.sender.settings.selection;
        let portion = self.follower.read(self.most, |line| selection.may_have(line));
        let portion = portion.map_err(|error| error.to_string())?;
        let count = portion.lines.len();
        let mut records: Vec<_> = portion.lines.into_iter().filter_map(Record::parse).collect();
        let damaged = count - records.len();
        records.retain(|record| selection.has(record));
        if !records.is_empty() {
            self.status.unread_bytes.store(self.follower.unread() + portion.size as u64, Relaxed);
        }
        self.send_all(&records, IfRefused::Hold).await?;
        if damaged > 0 {
            let name = &self.sender.settings.name;
            tracing::error!(
                "sink {name} skips {damaged} of the log's lines, which are no events; run `log verify`"
            );
            self.status.rejected.fetch_add(damaged as u64, Relaxed);
        }
        Ok(portion.is_full)
    }

    async fn send_all(&mut self, mut records: &[Record], if_refused: IfRefused) -> Result<(), String> {
        while let Some(first) = records.first() {
            if self.held.is_empty() {
                self.status.waiting_since.store(first.time.as_second().max(1) as u64, Relaxed);
            }
            let done = self.send_some(records, if_refused).await.ok_or("it is stopping")?;
            records = &records[done..];
        }
        Ok(())
    }

    /// How many of the first records are done with or held. None if it has given up, as the gateway is stopping.
    async fn send_some(&mut self, records: &[Record], if_refused: IfRefused) -> Option<usize> {
        let sizes = records
            .iter()
            .take(self.most)
            .scan(0, |size, record| Some(std::mem::replace(size, *size + record.line.len())));
        let batch = &records[..sizes.take_while(|before| *before < BATCH_BYTES).count()];
        if self.ready_at > Instant::now() {
            tokio::time::sleep_until(self.ready_at).await;
        }
        let sent = self.sender.send(batch).await;
        if matches!(self.sender.settings.target, Target::Slack(_)) {
            self.ready_at = Instant::now() + slack::PACE;
        }
        let (done, rejected) = match sent {
            Ok(rejected) => {
                self.most = self.sender.most().min(self.most + self.most.div_ceil(8));
                (batch.len(), rejected)
            }
            Err(Failure::Refused(why, Some(index))) if index < batch.len() => (index + 1, vec![(index, why)]),
            Err(Failure::Refused(why, _)) if batch.len() == 1 => (1, vec![(0, why)]),
            Err(Failure::Refused(..)) => {
                self.most = batch.len() / 2;
                return Some(0);
            }
            Err(Failure::Unavailable(why, wait)) => return self.back_off(&why, wait).await.then_some(0),
        };
        if rejected.len() < done {
            self.held.note_delivery();
        } else if if_refused == IfRefused::Hold {
            let complaint = rejected.into_iter().next().map(|(_, why)| why).unwrap_or_default();
            self.held.add(&batch[..done], complaint);
            return Some(done);
        }
        let name = &self.sender.settings.name;
        if self.backoff.take().is_some() {
            tracing::info!("sink {name} works again");
        }
        if let Some((record, why)) = rejected.first().and_then(|(index, why)| Some((batch.get(*index)?, why)))
        {
            let (count, stream, seq) =
                (rejected.len(), record.stream.as_deref().unwrap_or_default(), record.seq.unwrap_or(0));
            tracing::error!(
                "sink {name} will not take {count} of the events, from line {seq} of {stream} on: {why}"
            );
        }
        self.status.rejected.fetch_add(rejected.len() as u64, Relaxed);
        self.status.delivered.fetch_add(done.saturating_sub(rejected.len()) as u64, Relaxed);
        Some(done)
    }

    /// Whether to try again.
    async fn back_off(&mut self, why: &str, asked_for: Option<Duration>) -> bool {
        if self.backoff.is_none() {
            tracing::warn!("sink {} is failing: {why}", self.sender.settings.name);
        }
        self.status.failures.fetch_add(1, Relaxed);
        let wait = *self.backoff.insert(self.backoff.map_or(FIRST_RETRY, |last| SLOWEST_RETRY.min(last * 2)));
        let was_stopping = self.stopping.is_cancelled();
        let _ = tokio::time::timeout(
            asked_for.map_or(wait, |asked| asked.clamp(FIRST_RETRY, MAX_RETRY_AFTER)),
            self.stopping.cancelled(),
        )
        .await;
        !was_stopping
    }
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}
