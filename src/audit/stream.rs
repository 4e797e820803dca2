//! One chain, and the file that it is being written to.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::chain::{Chain, Checkpoint, to_json};
use super::key::SigningKey;
use super::log::{Observer, Unavailable};
use super::payloads::Payloads;
use super::reserve::Reserve;
use super::segment::{self, Folder};
use super::{Act, Event, Kind, Verdict, recovery};
use crate::os::{self, At, FileError};

/// How much may wait in memory for a full disk to have room again.
const MAX_BACKLOG: usize = 4 << 20;
/// Up to this step back of the clock, lines repeat the last time. After a longer one, a new segment is begun.
const MAX_ABSORBED_STEP: Duration = Duration::from_secs(1);

pub struct Stream {
    pub name: String,
    pub folder: Folder,
    pub key: SigningKey,
    pub payloads: Arc<Payloads>,
    observer: Arc<Observer>,
    pub writer: Mutex<Writer>,
}

pub struct Writer {
    folder: Folder,
    stream: String,
    /// The number of the segment that `file` is.
    segment: u32,
    pub segment_begun: Instant,
    pub claim: File,
    pub file: Arc<File>,
    pub chain: Chain,
    /// Chained but not yet written.
    pub backlog: Vec<u8>,
    is_mid_line: bool,
    written_through: u64,
    write_error: Option<String>,
    /// Why the file is no good although it takes writes.
    pub file_fault: Option<String>,
    pub dropped: u64,
}

impl Stream {
    pub fn open(
        state: &Path,
        payloads: Arc<Payloads>,
        observer: Arc<Observer>,
        sealed: &[String],
    ) -> Result<Self, FileError> {
        let (key, folder) = (SigningKey::load_or_create(state)?, Folder::of_state(state));
        Reserve::of_folder(&folder).make_room_for_stream();
        let inherited = recovery::inherit(&folder, sealed)?;
        let name = segment::new_stream_name();
        let mut writer = Writer {
            folder: folder.clone(),
            stream: name.clone(),
            segment: 1,
            segment_begun: Instant::now(),
            claim: folder.claim(&name)?,
            file: Arc::new(folder.create_segment(&name, 1)?),
            chain: Chain::new(&os::hostname(), &name),
            backlog: Vec::new(),
            is_mid_line: false,
            written_through: 0,
            write_error: None,
            file_fault: None,
            dropped: 0,
        };
        writer.chain.append_checkpoint(&mut writer.backlog, &key, Checkpoint::Open, Some(&inherited.opening));
        writer.flush().at("write to", folder.path())?;
        inherited.settle(&folder, &name, &writer.file)?;
        let stream = Self { name, folder, key, payloads, observer, writer: Mutex::new(writer) };
        inherited.notes.iter().for_each(|note| stream.note_upkeep(note));
        Ok(stream)
    }

    pub async fn commit(&self, event: &Event<'_>) -> Result<(), Unavailable> {
        let seq = {
            let (json, mut writer) = (to_json(event), self.writer.lock());
            writer.check()?;
            writer.append(&json)
        };
        (self.observer)(event);
        tokio::task::yield_now().await;
        let mut writer = self.writer.lock();
        if writer.written_through < seq {
            writer.flush().map_err(|error| Unavailable(error.to_string()))?;
        }
        Ok(())
    }

    pub async fn write_together(&self) {
        tokio::task::yield_now().await;
        let _ = self.writer.lock().flush();
    }

    pub fn seal(&self) -> Result<(), FileError> {
        let writer = &mut *self.writer.lock();
        Reserve::of_folder(&self.folder).make_room_for_stream();
        writer.append_checkpoint(&self.key, Checkpoint::Seal);
        writer.file_fault = Some("it is sealed".into());
        writer.flush().and_then(|()| writer.file.sync_data()).at("seal the log in", self.folder.path())?;
        self.folder.release(&self.name)
    }

    pub fn note(&self, event: &Event) {
        let json = to_json(event);
        let mut writer = self.writer.lock();
        if writer.file_fault.is_some() || writer.backlog.len() > MAX_BACKLOG {
            writer.dropped += 1;
        } else {
            writer.append(&json);
        }
        drop(writer);
        (self.observer)(event);
    }

    pub fn note_undelivered(&self, sink: &str, files: usize) {
        let detail =
            format!("retention removed {files} of the log's files before sink {sink} had all their events");
        tracing::error!("{detail}");
        let act = Act::new("undelivered", None);
        self.note(&Event {
            verdict: Some(Verdict::Error),
            act: Some(&act),
            detail: Some(&detail),
            ..Event::new(Kind::Admin)
        });
    }

    pub fn note_upkeep(&self, detail: &str) {
        tracing::info!("audit log: {detail}");
        self.note(&Event { detail: Some(detail), ..Event::new(Kind::Admin) });
    }
}

impl Writer {
    pub fn flush(&mut self) -> io::Result<()> {
        let result = self.write_backlog();
        let error = result.as_ref().err().map(io::Error::to_string);
        match (&self.write_error, &error) {
            (None, Some(error)) => tracing::error!("{}", Unavailable(error.clone())),
            (Some(_), None) => tracing::info!("the audit log can be written again"),
            _ => {}
        }
        self.write_error = error;
        result
    }

    /// Goes on in a new file. The rest of a half-written line stays behind with its beginning.
    pub fn begin_segment(&mut self) -> Result<(), FileError> {
        let file = self.folder.create_segment(&self.stream, self.segment + 1)?;
        if std::mem::take(&mut self.is_mid_line) {
            let rest = self.backlog.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            self.backlog.drain(..rest);
        }
        self.file = Arc::new(file);
        self.file_fault = None;
        self.segment += 1;
        self.segment_begun = Instant::now();
        Ok(())
    }

    pub fn append_checkpoint(&mut self, key: &SigningKey, kind: Checkpoint) {
        self.follow_clock();
        self.chain.append_checkpoint(&mut self.backlog, key, kind, None);
    }

    /// Readers search a segment by time, and skip it by its file's date. So within a segment time never runs backwards, and
    /// a clock that was set back gets a new one.
    fn follow_clock(&mut self) {
        let now = Timestamp::now();
        let last = self.chain.time;
        if last <= now + MAX_ABSORBED_STEP || self.check().is_err() || self.flush().is_err() {
            return;
        }
        if let Ok(last) = last.try_into() {
            let _ = self.file.set_modified(last);
        }
        let _ = self.file.sync_all();
        if self.begin_segment().is_ok() {
            self.chain.time = now;
            let detail = format!("the clock was set back from {last:.6}");
            let event = Event { detail: Some(&detail), ..Event::new(Kind::Admin) };
            self.chain.append(&mut self.backlog, &to_json(&event));
        }
    }

    fn write_backlog(&mut self) -> io::Result<()> {
        while !self.backlog.is_empty() {
            match (&*self.file).write(&self.backlog) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => self.is_mid_line = self.backlog.drain(..written).next_back() != Some(b'\n'),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.written_through = self.chain.seq();
        Ok(())
    }

    fn append(&mut self, json: &[u8]) -> u64 {
        self.follow_clock();
        self.chain.append(&mut self.backlog, json);
        self.chain.seq()
    }

    pub fn check(&self) -> Result<(), Unavailable> {
        match self.file_fault.as_ref().or(self.write_error.as_ref()) {
            Some(cause) => Err(Unavailable(cause.clone())),
            None => Ok(()),
        }
    }
}
