//! What the alerts know from before: `alerts/hosts`, and a file for each agent under `alerts/agents`. Losing any of it
//! costs no more than a repeated alert, or a baseline that is learnt again.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::watch::Watch;
use crate::os;
use crate::policy::Host;

const VERSION: u32 = 1;
/// Past this many, a new host stays new.
const MAX_HOSTS: usize = 200_000;
const FORGET_AFTER: Duration = Duration::from_hours(30 * 24);

pub struct Memory {
    folder: PathBuf,
    hosts: RwLock<Hosts>,
    hasher: RandomState,
}

/// The hashes of the file's lines, as far as it has been read.
#[derive(Default)]
struct Hosts {
    known: HashSet<u64>,
    read: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    v: u32,
    #[serde(flatten)]
    watch: T,
}

impl Memory {
    pub fn new(state: &Path) -> Self {
        Self { folder: state.join("alerts"), hosts: RwLock::default(), hasher: RandomState::new() }
    }

    /// Whether it is new to the profile.
    pub fn learn_host(&self, profile: &str, host: &Host) -> bool {
        let line = format!("{host} {}\n", profile.escape_default());
        let hash = self.hasher.hash_one(line.as_bytes());
        if self.hosts.read().known.contains(&hash) {
            return false;
        }
        let (hosts, path) = (&mut *self.hosts.write(), self.folder.join("hosts"));
        // Another process may have seen it.
        let _ = self.catch_up(hosts, &path);
        let is_new = !hosts.known.contains(&hash);
        if is_new && hosts.known.len() < MAX_HOSTS {
            hosts.known.insert(hash);
            let _ = os::create_private_dir(&self.folder);
            let _ = File::options()
                .append(true)
                .create(true)
                .open(path)
                .and_then(|mut file| file.write_all(line.as_bytes()));
        }
        is_new
    }

    pub fn load(&self, agent: &str) -> Option<Watch> {
        let stored: Stored<Watch> = serde_json::from_slice(&fs::read(self.path_of(agent)).ok()?).ok()?;
        (stored.v == VERSION).then_some(stored.watch)
    }

    pub fn encode(watch: &Watch) -> Vec<u8> {
        serde_json::to_vec(&Stored { v: VERSION, watch }).expect("it has only string keys")
    }

    pub fn store(&self, agent: &str, encoded: &[u8]) {
        let stored = os::create_private_dir(&self.folder.join("agents"))
            .and_then(|()| os::swap_file(&self.path_of(agent), encoded));
        stored.unwrap_or_else(|error| tracing::debug!("{error}"));
    }

    pub fn prune(&self) {
        for file in self.folder.join("agents").read_dir().into_iter().flatten().flatten() {
            if file
                .metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > FORGET_AFTER))
            {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    fn catch_up(&self, hosts: &mut Hosts, path: &Path) -> io::Result<()> {
        let (mut file, mut line) = (BufReader::new(File::open(path)?), Vec::new());
        file.seek(SeekFrom::Start(hosts.read))?;
        while hosts.known.len() < MAX_HOSTS && file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n")
        {
            hosts.known.insert(self.hasher.hash_one(&line[..]));
            hosts.read += line.len() as u64;
            line.clear();
        }
        Ok(())
    }

    fn path_of(&self, agent: &str) -> PathBuf {
        self.folder.join(format!("agents/{}.json", &os::sha256(agent.as_bytes())[..32]))
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_host_that_there_is_no_room_for_stays_new() {
        let state = tempfile::tempdir().unwrap();
        let memory = Memory::new(state.path());
        fs::create_dir(&memory.folder).unwrap();
        let known: String = (1..200_000).map(|number| format!("h{number}.test default\n")).collect();
        fs::write(memory.folder.join("hosts"), known).unwrap();
        let is_new = |host: &str| memory.learn_host("default", &host.parse().unwrap());
        assert_eq!(["a.test", "a.test", "b.test", "b.test"].map(is_new), [true, false, true, true]);
    }

    #[test]
    fn an_agent_is_forgotten_after_thirty_idle_days() {
        let state = tempfile::tempdir().unwrap();
        let memory = Memory::new(state.path());
        let is_kept = [30 * 24 * 60 - 5, 30 * 24 * 60 + 1].map(|minutes| {
            memory.store("kim", b"{}");
            let file = File::open(memory.path_of("kim")).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_mins(minutes)).unwrap();
            memory.prune();
            memory.path_of("kim").exists()
        });
        assert_eq!(is_kept, [true, false]);
    }
}
