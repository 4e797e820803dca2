//! A mutex whose holder may be waiting for the network.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

#[derive(Default)]
pub struct SlowLock<T>(Mutex<T>);

impl<T> SlowLock<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// If it takes long, the other tasks of this thread move to another.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let at_once = self.0.try_lock_for(Duration::from_millis(1));
        at_once.unwrap_or_else(|| tokio::task::block_in_place(|| self.0.lock()))
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock()
    }
}
