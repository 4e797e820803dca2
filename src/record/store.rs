//! The records' files: `runs/DAY/TIME-ID.json` in the state folder, and `.running` until nothing of the run is left.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, fcntl_getlk};
use serde::{Deserialize, Serialize};

use super::{Outcome, Record, Stopper};
use crate::audit::{self, Reader};
use crate::os::{self, At, FileError};

const DAY: &str = "%Y-%m-%d";
const ENDED: &str = "json";
const RUNNING: &str = "running";

pub struct Store(PathBuf);

/// Its lock, which dies with the launcher, tells others that the run is alive and whom to signal.
pub struct Running {
    path: PathBuf,
    file: File,
}

pub struct Stored {
    pub record: Record,
    /// Of the file. None unless the run ended in good order.
    pub sha256: Option<String>,
    pub launcher: Option<Pid>,
}

/// What the audit log says about a record.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Integrity {
    /// The run has not ended, so the log has no hash yet.
    Running,
    Intact,
    /// The log has the hash of another record.
    Changed,
    /// The log has no end of this run.
    Unproven,
}

impl Store {
    pub fn of_state(state: &Path) -> Self {
        Self(state.join("runs"))
    }

    pub fn begin(&self, record: &Record) -> Result<Running, FileError> {
        let day = self.0.join(record.started.strftime(DAY).to_string());
        os::create_private_dir(&day)?;
        let path = day.join(format!("{}-{}.{RUNNING}", record.started.strftime("%H%M%S-%6f"), record.id));
        let file = create(&path).at("create", &path)?;
        fcntl_lock(&file, FlockOperation::LockExclusive).map_err(io::Error::from).at("lock", &path)?;
        let running = Running { path, file };
        running.update(record).map(|()| running)
    }

    /// Removes the days that are wholly older than that. It believes the clock only as far as the log's retention does.
    pub fn keep_only(&self, days: u64) {
        let retain = Duration::from_hours(days * 24);
        let oldest_kept = |now: SystemTime| {
            let oldest = Timestamp::try_from(now).ok()?.checked_sub(retain).ok()?;
            Some(self.0.join(oldest.strftime(DAY).to_string()))
        };
        let all_days = sorted_entries(&self.0).unwrap_or_default();
        // Most starts have nothing to remove, and need not look at the log's files.
        if all_days.first() >= oldest_kept(SystemTime::now()).as_ref() {
            return;
        }
        let now = self.0.parent().map(|state| audit::retention_time(state, retain, Duration::ZERO));
        let Some(oldest) = now.and_then(oldest_kept) else { return };
        for day in all_days.into_iter().take_while(|day| *day < oldest) {
            if sorted_entries(&day).is_ok_and(|paths| !paths.iter().any(|path| Self::is_alive(path))) {
                let _ = fs::remove_dir_all(day);
            }
        }
    }

    /// Newest first. A day is listed only when the iterator gets there.
    pub fn paths(&self) -> Result<impl Iterator<Item = PathBuf> + use<>, FileError> {
        let days = match sorted_entries(&self.0) {
            Err(error) if error.is_not_found() => Vec::new(),
            days => days?,
        };
        Ok(days.into_iter().rev().flat_map(|day| {
            let mut paths = sorted_entries(&day).unwrap_or_default();
            paths.retain(|path| {
                is_running(path) || path.extension().is_some_and(|extension| extension == ENDED)
            });
            // While it is ending, a run has both.
            paths.dedup_by(|running, ended| running.file_stem() == ended.file_stem());
            paths.into_iter().rev()
        }))
    }

    pub fn is_alive(path: &Path) -> bool {
        is_running(path)
            && Self::read(path).is_ok_and(|stored| stored.is_some_and(|run| run.launcher.is_some()))
    }

    /// `id` may be `last`, or the beginning of one.
    pub fn find(&self, id: &str) -> Result<PathBuf, Box<dyn std::error::Error>> {
        let id = id.trim().to_lowercase();
        let id = id.strip_prefix("run-").unwrap_or(&id);
        let is_last = id == "last";
        let mut found =
            self.paths()?.filter(|path| is_last || id_of(path).is_some_and(|own| own.starts_with(id)));
        match found.next() {
            None if is_last => Err(format!("there are no runs in {}", self.0.display()).into()),
            None => {
                Err(format!("there is no run {id:?} in {}; see `egressd runs list`", self.0.display()).into())
            }
            Some(path) if is_last || id_of(&path).is_some_and(|own| own == id) || found.next().is_none() => {
                Ok(path)
            }
            Some(_) => Err(format!("the ids of several runs begin with {id:?}; give more of it").into()),
        }
    }

    /// Here `last` is the newest that is still running, if any is.
    pub fn find_to_stop(&self, id: &str) -> Result<PathBuf, Box<dyn std::error::Error>> {
        let running =
            id.eq_ignore_ascii_case("last").then(|| self.paths().ok()?.find(|path| Self::is_alive(path)));
        running.flatten().map_or_else(|| self.find(id), Ok)
    }

    /// Holds the record that was read from `path` against the hash in the audit log.
    pub fn check(&self, path: &Path, stored: &Stored) -> Integrity {
        if stored.launcher.is_some() {
            return Integrity::Running;
        }
        // If the clock was set back during the run, its end is dated before its start.
        let anywhere = || stored.sha256.as_ref().and_then(|_| self.logged_hash(path, None));
        let logged = self.logged_hash(path, start_of(path)).or_else(anywhere);
        match logged {
            None => Integrity::Unproven,
            Some(_) if logged == stored.sha256 => Integrity::Intact,
            Some(_) => Integrity::Changed,
        }
    }

    /// Only the file's name is believed in finding the run's end.
    fn logged_hash(&self, path: &Path, since: Option<Timestamp>) -> Option<String> {
        let mut events = Reader::new(self.0.parent()?, since);
        events.refresh().ok()?;
        events
            .flatten()
            .find(|event| event.event == "run_end" && event.run.as_deref() == id_of(path))?
            .record_sha256
    }

    /// A text that sorts as `paths` does, and stays the same when the run ends.
    pub fn position(path: &Path) -> String {
        let day = path.parent().and_then(Path::file_name).unwrap_or_default();
        format!("{}-{}", day.display(), path.file_stem().unwrap_or_default().display())
    }

    /// None for a run that is only just beginning.
    pub fn read(path: &Path) -> Result<Option<Stored>, FileError> {
        let (running, ended) = (path.with_extension(RUNNING), path.with_extension(ENDED));
        // In this order, a run that ends meanwhile is never taken for a killed one.
        let lock = File::open(&running)
            .ok()
            .and_then(|file| fcntl_getlk(file, &Flock::from(FlockType::ReadLock)).ok()?);
        let (lines, launcher) = (fs::read_to_string(&running), lock.and_then(|lock| lock.pid));
        if let (Ok(lines), false) = (lines, ended.exists()) {
            let latest = lines.lines().rev().find_map(|line| serde_json::from_str::<Record>(line).ok());
            return Ok(latest.map(|mut record| {
                if lock.is_none() {
                    (record.outcome, record.stopped_by) = (Some(Outcome::Stopped), Some(Stopper::Fault));
                    record.detail = Some("its launcher was killed".into());
                }
                Stored { record, sha256: None, launcher }
            }));
        }
        let sha256 = Some(os::sha256(&fs::read(&ended).at("read", &ended)?));
        let record = serde_json::from_str(&os::read_text(&ended)?);
        let record =
            record.map_err(|error| FileError::invalid(&ended, format!("it is no run record: {error}")))?;
        Ok(Some(Stored { record, sha256, launcher }))
    }
}

impl Running {
    /// The last whole line counts.
    pub fn update(&self, record: &Record) -> Result<(), FileError> {
        (&self.file).write_all(&record.to_line()).at("write", &self.path)
    }

    /// Returns the hash of the file.
    pub fn end(&self, record: &Record) -> Result<String, FileError> {
        let (json, path, draft) =
            (record.to_line(), self.path.with_extension(ENDED), self.path.with_extension("new"));
        create(&draft)
            .and_then(|mut file| file.write_all(&json))
            .and_then(|()| fs::rename(&draft, &path))
            .at("write", &path)?;
        Ok(os::sha256(&json))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.path.with_extension(ENDED).exists() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Record {
    pub fn to_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(self).expect("a record has only strings for keys");
        line.push(b'\n');
        line
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().append(true).create_new(true).mode(0o640).open(path)
}

fn start_of(path: &Path) -> Option<Timestamp> {
    let day = path.parent()?.file_name()?.to_str()?;
    let time = path.file_name()?.to_str()?.get(..6)?;
    Timestamp::strptime("%F %H%M%S %z", format!("{day} {time} +0000")).ok()
}

fn id_of(path: &Path) -> Option<&str> {
    path.file_stem()?.to_str()?.rsplit('-').next()
}

fn is_running(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == RUNNING)
}

fn sorted_entries(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = entries.at("read", folder)?;
    paths.sort();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_of_the_clock_removes_no_records() {
        let state = tempfile::tempdir().unwrap();
        let days_ago = |days: u64| Timestamp::now() - Duration::from_hours(24 * days);
        let folders =
            [900, 402].map(|days| state.path().join(format!("runs/{}", days_ago(days).strftime(DAY))));
        for folder in folders.iter().chain([&state.path().join("audit")]) {
            fs::create_dir_all(folder).unwrap();
        }
        let segment = File::create(state.path().join("audit/stream.000001.jsonl")).unwrap();
        segment.set_modified(days_ago(402).try_into().unwrap()).unwrap();
        Store::of_state(state.path()).keep_only(400);
        assert_eq!(folders.map(|folder| folder.exists()), [false, true]);
    }
}
