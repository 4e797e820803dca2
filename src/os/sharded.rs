//! A table that every request uses, cut up so that they do not all queue on one lock.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};

pub const SHARDS: usize = 16;

pub struct Sharded<T> {
    shards: [Apart<T>; SHARDS],
    hasher: RandomState,
}

/// On a cache line of its own.
#[repr(align(64))]
struct Apart<T>(Mutex<T>);

impl<T> Sharded<T> {
    pub fn new(make: impl Fn() -> T) -> Self {
        Self { shards: std::array::from_fn(|_| Apart(make().into())), hasher: RandomState::default() }
    }

    pub fn lock(&self, key: &(impl Hash + ?Sized)) -> MutexGuard<'_, T> {
        self.shards[self.hasher.hash_one(key) as usize % SHARDS].0.lock()
    }

    /// Locked one at a time.
    pub fn each(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.shards.iter().map(|shard| shard.0.lock())
    }
}

impl<T: Default> Default for Sharded<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}
