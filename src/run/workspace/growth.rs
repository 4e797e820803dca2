//! Counts how much the sandbox has added to a folder.

use std::collections::HashSet;

use super::stamp::Stamp;

pub struct Growth {
    limit: i64,
    /// The change in size of the files that have been dealt with.
    files: i64,
    /// The size of what never lands as a file, such as git's own folders: at the start, and now.
    private_at_start: Option<u64>,
    private: i64,
    /// The inodes of the files that the user made during the run and that are shared by hard link, such as a download.
    users_files: HashSet<u64>,
    pub is_exceeded: bool,
}

impl Growth {
    pub fn new(limit: u64) -> Self {
        let limit = limit.try_into().unwrap_or(i64::MAX);
        Self {
            limit,
            files: 0,
            private_at_start: None,
            private: 0,
            users_files: HashSet::new(),
            is_exceeded: false,
        }
    }

    /// Checks changes, each from one stamp to another, before they are dealt with.
    pub fn foresee(&mut self, changes: impl Iterator<Item = (Option<Stamp>, Option<Stamp>)>) {
        let more = changes.map(|(before, after)| self.difference(before, after)).fold(0, i64::saturating_add);
        self.is_exceeded |= !self.has_room_for(more);
    }

    /// Whether this change may still be dealt with.
    pub fn admits(&self, before: Option<Stamp>, after: Option<Stamp>) -> bool {
        let more = self.difference(before, after);
        !self.is_exceeded || more <= 0 || self.files.saturating_add(more) <= self.limit
    }

    pub fn add(&mut self, before: Option<Stamp>, after: Option<Stamp>) {
        self.files = self.files.saturating_add(self.difference(before, after));
    }

    /// Leaves a shared file of the user's out of the count. The limit on the size of any one file still holds for it.
    pub fn exempt(&mut self, file: &Stamp) {
        self.users_files.insert(file.inode);
    }

    pub fn note_private(&mut self, size: u64) {
        self.private =
            size.saturating_sub(*self.private_at_start.get_or_insert(size)).try_into().unwrap_or(i64::MAX);
        self.is_exceeded |= !self.has_room_for(0);
    }

    pub fn is_private_too_large(&self) -> bool {
        self.private > self.limit
    }

    fn difference(&self, before: Option<Stamp>, after: Option<Stamp>) -> i64 {
        let is_same_file = |(before, after): (Stamp, Stamp)| before.inode == after.inode;
        let is_users = before.zip(after).is_some_and(is_same_file)
            && before.is_some_and(|file| self.users_files.contains(&file.inode));
        let cost = |stamp: Option<Stamp>| stamp.map_or(0, |stamp| stamp.cost() as i64);
        if is_users { 0 } else { cost(after) - cost(before) }
    }

    fn has_room_for(&self, more: i64) -> bool {
        self.files.saturating_add(self.private).saturating_add(more) <= self.limit
    }
}
