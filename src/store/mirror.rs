//! Keeps a state folder's blocks and revocations the same as the store's.
//!
//! Requests are judged by the files alone. So a lost store lifts no block, and an emptied one is filled again.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use redis::Commands;

use super::{Store, Unkept, key};
use crate::os;
use crate::token::{Ledger, Stamp, StopFile};

pub struct Mirror {
    store: Arc<Store>,
    lists: [List; 2],
    /// A request must have the same hash on every replica, for an approval to cover it there.
    pub fingerprint_key: String,
}

struct List {
    file: StopFile,
    key: String,
    /// The file's stamp and the store's version, from just before they were last merged.
    merged: Option<(Stamp, Option<String>)>,
}

impl Mirror {
    pub fn new(store: Arc<Store>, state: &Path) -> Self {
        let lists = [("blocks", StopFile::blocks(state)), ("revocations", StopFile::revocations(state))];
        let lists = lists.map(|(name, file)| List { file, key: key(name), merged: None });
        Self { store, lists, fingerprint_key: hex::encode(os::random::<32>()) }
    }

    /// One round trip, if nothing has changed.
    pub fn catch_up(&mut self) -> Result<(), Unkept> {
        // The store may come back with a version that it has had before.
        self.poll().inspect_err(|_| self.lists.iter_mut().for_each(|list| list.merged = None))
    }

    /// It writes, so that a store which is full or read-only, and can spread no block, counts as lost everywhere.
    fn poll(&mut self) -> Result<(), Unkept> {
        self.store.recover()?;
        let (began, shared) = (Instant::now(), key("fingerprint-key"));
        let mut poll = redis::pipe();
        poll.set_nx(&shared, &self.fingerprint_key).ignore().get(&shared);
        poll.mget(self.lists.iter().map(List::version_key).collect::<Vec<_>>());
        let (fingerprint_key, versions): (_, Vec<_>) = self.store.with(|link| poll.query(link))?;
        self.fingerprint_key = fingerprint_key;
        for (list, version) in self.lists.iter_mut().zip(versions) {
            let now = Some((list.file.stamp(), version));
            if list.merged != now {
                let has_written = list.merge(&self.store)?;
                list.merged = now.filter(|_| !has_written);
            }
        }
        *self.store.heard.lock() = Some(began);
        Ok(())
    }
}

impl List {
    /// It may write over a newer entry. Whoever has that one then sees the version change, and puts it back.
    fn merge(&self, store: &Store) -> Result<bool, Unkept> {
        let stored: BTreeMap<String, String> = store.with(|link| link.hgetall(&self.key))?;
        let theirs = stored.into_iter().map(|(name, json)| Ok((name, serde_json::from_str(&json)?)));
        let theirs: serde_json::Result<Ledger> = theirs.collect();
        let theirs = theirs.map_err(|error| store.lost(format!("{} is damaged: {error}", self.key)))?;
        let ours = self.file.merge(&theirs)?;

        let mut news = redis::pipe();
        for (name, entry) in &ours {
            if theirs.get(name).is_none_or(|known| known.time() < entry.time()) {
                news.hset(&self.key, name, serde_json::json!(entry).to_string());
            }
        }
        for name in theirs.keys().filter(|name| !ours.contains_key(*name)) {
            news.hdel(&self.key, name);
        }
        let has_news = !news.is_empty();
        if has_news {
            news.atomic().set(self.version_key(), hex::encode(os::random::<8>()));
            store.with(|link| news.exec(link))?;
        }
        Ok(has_news)
    }

    fn version_key(&self) -> String {
        format!("{}:version", self.key)
    }
}
