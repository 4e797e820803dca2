//! The blocked agents and the revoked tokens: two files in the state folder.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::os::{self, At, FileError};

const VERSION: u32 = 1;
/// A revocation outlasts its token by this much, in case the clock is set back.
const CLOCK_SLACK: Duration = Duration::from_hours(24);
/// A replica that was away for longer brings a lifted block back.
const LIFTS_ARE_KEPT: Duration = Duration::from_hours(30 * 24);

pub struct StopFile(PathBuf);

/// By agent, or by token id.
pub type StopList = BTreeMap<String, Mark>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    pub since: Timestamp,
    /// A person.
    pub by: String,
    /// When the token would have ended anyway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
}

/// A list with its lifted entries, so that two can be merged: for each name, the later entry holds.
pub type Ledger = BTreeMap<String, Entry>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Entry {
    Stopped(Mark),
    Lifted(Timestamp),
}

impl StopFile {
    pub fn blocks(state: &Path) -> Self {
        Self(state.join("stops/blocks.json"))
    }

    pub fn revocations(state: &Path) -> Self {
        Self(state.join("stops/revocations.json"))
    }

    pub fn read(&self) -> Result<StopList, FileError> {
        self.load().map(|stored| stored.entries)
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut StopList) -> T) -> Result<T, FileError> {
        let _lock = os::lock_dir(&self.0.with_file_name(""))?;
        let Stored { mut entries, mut lifted, .. } = self.load()?;
        let (before, tick) = (entries.clone(), Duration::from_nanos(1));
        let result = change(&mut entries);
        // Each comes after what it undoes, whatever the clocks of two replicas say.
        for (name, mark) in &mut entries {
            mark.since = lifted.remove(name).map_or(mark.since, |lift| mark.since.max(lift + tick));
        }
        let gone = before.into_iter().filter(|(name, _)| !entries.contains_key(name));
        lifted.extend(gone.map(|(name, mark)| (name, Timestamp::now().max(mark.since + tick))));
        self.save(&Stored { v: VERSION, entries, lifted }.into_ledger()).map(|()| result)
    }

    /// Takes in the entries that are later than its own, and returns all that it then has.
    pub fn merge(&self, theirs: &Ledger) -> Result<Ledger, FileError> {
        let _lock = os::lock_dir(&self.0.with_file_name(""))?;
        let (mut ours, now) = (self.load()?.into_ledger(), Timestamp::now());
        let is_news = |(name, entry): &(&String, &Entry)| match ours.get(*name) {
            Some(known) => known.time() < entry.time(),
            None => !entry.is_over(now),
        };
        let news: Vec<_> = theirs.iter().filter(is_news).collect();
        if !news.is_empty() {
            ours.extend(news.into_iter().map(|(name, entry)| (name.clone(), entry.clone())));
            self.save(&ours)?;
        }
        Ok(ours)
    }

    /// With no expiry. An entry that is there already stays as it is.
    pub fn add(&self, name: &str, by: &str) -> Result<(), FileError> {
        self.edit(|list| _ = list.entry(name.into()).or_insert(Mark { by: by.into(), ..Mark::now(None) }))
    }

    pub fn stamp(&self) -> Stamp {
        let file = self.0.metadata().map_err(|error| error.kind())?;
        Ok((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
    }

    fn load(&self) -> Result<Stored<StopList>, FileError> {
        let text = match os::read_text(&self.0) {
            Err(error) if error.is_not_found() => return Ok(Stored::default()),
            text => text?,
        };
        let invalid = |error| FileError::invalid(&self.0, error);
        let Stored { v, entries, lifted } = serde_json::from_str(&text).map_err(invalid)?;
        if v != VERSION {
            return Err(FileError::invalid(&self.0, format!("it is of version {v}; upgrade egressd")));
        }
        Ok(Stored { v, entries: serde_json::from_value(entries).map_err(invalid)?, lifted })
    }

    fn save(&self, ledger: &Ledger) -> Result<(), FileError> {
        let mut stored = Stored { v: VERSION, entries: BTreeMap::new(), lifted: BTreeMap::new() };
        for (name, entry) in ledger {
            match entry {
                Entry::Stopped(mark) => _ = stored.entries.insert(name, mark),
                Entry::Lifted(time) => _ = stored.lifted.insert(name.clone(), *time),
            }
        }
        let json = serde_json::to_vec_pretty(&stored);
        os::replace_file(&self.0, &json.map_err(Into::into).at("write", &self.0)?, 0o600)
    }
}

impl Entry {
    pub fn time(&self) -> Timestamp {
        match self {
            Self::Stopped(Mark { since: time, .. }) | Self::Lifted(time) => *time,
        }
    }

    fn is_over(&self, now: Timestamp) -> bool {
        match self {
            Self::Stopped(mark) => mark.expires.is_some_and(|expiry| expiry <= now - CLOCK_SLACK),
            Self::Lifted(time) => *time <= now - LIFTS_ARE_KEPT,
        }
    }
}

impl Mark {
    pub fn now(expires: Option<Timestamp>) -> Self {
        Self { since: Timestamp::now(), by: os::user_name(), expires }
    }
}

/// Inode, size and time of change.
pub type Stamp = Result<(u64, u64, i64, i64), ErrorKind>;

#[derive(Default, Serialize, Deserialize)]
struct Stored<T> {
    v: u32,
    entries: T,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    lifted: BTreeMap<String, Timestamp>,
}

impl Stored<StopList> {
    /// Without the entries that are over.
    fn into_ledger(self) -> Ledger {
        let lifted = self.lifted.into_iter().map(|(name, time)| (name, Entry::Lifted(time)));
        let stopped = self.entries.into_iter().map(|(name, mark)| (name, Entry::Stopped(mark)));
        let now = Timestamp::now();
        lifted.chain(stopped).filter(|(_, entry)| !entry.is_over(now)).collect()
    }
}
