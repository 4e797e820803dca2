//! The log's slow work, on a thread of its own: fsync, checkpoints, rotation and retention.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::chain::Checkpoint;
use super::reserve::Reserve;
use super::stream::{Stream, Writer};
use super::{Settings, clock, follower, retention};
use crate::os::{self, At, FileError};

const TICK: Duration = Duration::from_millis(500);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(5);
const MAX_SEGMENT_SIZE: u64 = 64 << 20;
const MAX_SEGMENT_AGE: Duration = Duration::from_hours(24);
const MAX_RETENTION_PAUSE: Duration = Duration::from_mins(10);
/// Retention removes whole segments, so each is a small part of what is kept.
const SEGMENTS_KEPT: u32 = 8;

pub struct Keeper {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Keeper {
    pub fn start(stream: Arc<Stream>, settings: Settings) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("audit".into()).spawn(move || {
            let now = Instant::now();
            let mut upkeep =
                Upkeep { stream, settings, started: now, signed: now, retained: now, synced_size: 0 };
            upkeep.retain();
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                upkeep.tick();
            }
        })?;
        Ok(Self { stop, thread })
    }

    pub fn stop(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

impl Settings {
    pub(super) fn is_segment_full(&self, size: u64, age: Duration) -> bool {
        size >= MAX_SEGMENT_SIZE.min(self.max_size / u64::from(SEGMENTS_KEPT))
            || (size > 0 && age >= self.max_segment_age())
    }

    fn max_segment_age(&self) -> Duration {
        MAX_SEGMENT_AGE.min(self.retain / SEGMENTS_KEPT)
    }
}

struct Upkeep {
    stream: Arc<Stream>,
    settings: Settings,
    started: Instant,
    signed: Instant,
    retained: Instant,
    synced_size: u64,
}

impl Upkeep {
    fn tick(&mut self) {
        let stream = self.stream.clone();
        let file = {
            let mut writer = stream.writer.lock();
            if self.signed.elapsed() >= CHECKPOINT_EVERY && writer.check().is_ok() {
                self.sign(&mut writer);
            }
            let _ = writer.flush();
            writer.file.clone()
        };
        let synced = file.metadata().and_then(|metadata| {
            if metadata.nlink() == 0 {
                return Err(io::Error::other("its file was deleted"));
            }
            if std::mem::replace(&mut self.synced_size, metadata.len()) != metadata.len() {
                file.sync_data()?;
            }
            Ok(())
        });

        let mut writer = stream.writer.lock();
        if let (Err(error), None) = (synced, &writer.file_fault) {
            tracing::error!("the audit log needs a new file: {error}");
            writer.file_fault = Some(error.to_string());
        }
        let rotated = (writer.file_fault.is_some()
            || self.settings.is_segment_full(self.synced_size, writer.segment_begun.elapsed()))
        .then(|| self.rotate(&mut writer));
        let dropped = if writer.check().is_ok() { std::mem::take(&mut writer.dropped) } else { 0 };
        drop(writer);

        if let Some(Ok(())) = rotated {
            let _ = file.sync_data();
        }
        if dropped > 0 {
            stream.note_upkeep(&format!("{dropped} events were lost while the log could not be written"));
        }
        if matches!(rotated, Some(Ok(())))
            || self.retained.elapsed() >= self.settings.max_segment_age().min(MAX_RETENTION_PAUSE)
        {
            self.retain();
        }
    }

    fn sign(&mut self, writer: &mut Writer) {
        if writer.chain.has_unsigned() {
            writer.append_checkpoint(&self.stream.key, Checkpoint::Periodic);
            self.signed = Instant::now();
        }
    }

    fn rotate(&mut self, writer: &mut Writer) -> Result<(), FileError> {
        let Stream { name, folder, .. } = &*self.stream.clone();
        // A faulty file is let go of unwritten: if it was deleted, it holds the very space that is needed.
        if writer.file_fault.is_some() {
            os::create_private_dir(folder.path())?;
            writer.claim = folder.claim(name)?;
        } else {
            self.sign(writer);
            writer.flush().at("write to", folder.path())?;
        }
        writer.begin_segment()?;
        self.synced_size = 0;
        Ok(())
    }

    fn retain(&mut self) {
        self.retained = Instant::now();
        let Stream { folder, key, payloads, .. } = &*self.stream;
        let now = clock::retention_time(folder.state(), self.settings.retain, self.started.elapsed());
        payloads.prune(now);
        let cursors = follower::Cursors::read(folder);
        let removed = retention::apply(folder, &self.settings, key, now);
        Reserve::of_folder(folder).refill();
        for (sink, files) in removed.iter().flat_map(|names| cursors.behind(names)) {
            self.stream.note_undelivered(sink, files);
        }
        match removed.and_then(|names| folder.sync().map(|()| names)).as_deref() {
            Ok([]) => {}
            Ok([name]) => self.stream.note_upkeep(&format!("retention removed {name}")),
            Ok([first, .., last]) => self.stream.note_upkeep(&format!("retention removed {first} to {last}")),
            Err(error) => tracing::warn!("audit log retention: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_full_at_64_mib_or_after_a_day() {
        let is_full = |(size, age)| Settings::default().is_segment_full(size, Duration::from_secs(age));
        assert_eq!([((64 << 20) - 1, 86_399), (64 << 20, 0), (1, 86_400)].map(is_full), [false, true, true]);
    }
}
