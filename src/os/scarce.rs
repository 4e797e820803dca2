//! Shares out what there is only so much of. Most of it goes to whoever comes first. Of the rest, each holder gets
//! only a little, so that no one holder can leave the others with none.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// One part in this many is kept back, and a holder gets the same part of that.
const KEPT_BACK: usize = 8;
const LEAST_SHARE: usize = 16;

/// How many each holder has.
#[derive(Clone, Default)]
pub struct Shares(Arc<Mutex<HashMap<String, usize>>>);

/// Given back when it is dropped.
pub struct Share(Shares, String);

/// A fixed number of places.
pub struct Places {
    total: usize,
    free: Arc<Semaphore>,
    last: Shares,
}

/// The holder has had its share.
pub struct Scarce;

impl Shares {
    pub fn take(&self, holder: impl Display, most: usize) -> Result<Share, Scarce> {
        let (holder, mut counts) = (holder.to_string(), self.0.lock());
        let count = Some(counts.entry(holder.clone()).or_default()).filter(|count| **count < most);
        *count.ok_or(Scarce)? += 1;
        Ok(Share(self.clone(), holder))
    }

    /// The first of `total` has the `number` zero. Only one of those that are kept back takes a share.
    pub fn take_if_last(
        &self,
        holder: impl Display,
        number: usize,
        total: usize,
    ) -> Result<Option<Share>, Scarce> {
        let (kept, most) = (total / KEPT_BACK, LEAST_SHARE.max(total / KEPT_BACK / KEPT_BACK));
        (number >= total - kept).then(|| self.take(holder, most)).transpose()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let Self(Shares(counts), holder) = self;
        let mut counts = counts.lock();
        match counts.get_mut(holder) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.remove(holder)),
        }
    }
}

impl Places {
    pub fn new(total: usize) -> Self {
        Self { total, free: Semaphore::new(total).into(), last: Shares::default() }
    }

    pub fn take(&self, holder: impl Display) -> Result<(OwnedSemaphorePermit, Option<Share>), Scarce> {
        let share = self.last.take_if_last(holder, self.total - self.free.available_permits(), self.total)?;
        Ok((self.free.clone().try_acquire_owned().map_err(|_| Scarce)?, share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_holder_leaves_places_for_others_and_all_come_back() {
        let places = Places::new(512);
        for _ in 0..2 {
            let take_all = |holder| std::iter::from_fn(|| places.take(holder).ok()).collect::<Vec<_>>();
            let taken = ["a", "b", "c", "d", "e"].map(take_all);
            assert_eq!(taken.map(|places| places.len()), [464, 16, 16, 16, 0]);
            assert!(places.last.0.lock().is_empty());
        }
    }
}
