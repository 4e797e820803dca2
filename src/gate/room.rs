//! The memory and the disk that one agent's bodies may take while they pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::Permit;
use crate::policy::{Reason, Refusal};

const MAX_MEMORY: u64 = 256 << 20;
const MAX_DISK: u64 = 1 << 30;
/// Less is not counted, so that an agent's small requests go on beside its large ones.
const STEP: u64 = 128 << 10;

/// What one body has. It is given back when this is dropped.
pub struct Room {
    taken: Arc<AtomicU64>,
    own: u64,
    most: u64,
    refusal: fn() -> Refusal,
}

impl Permit {
    pub fn room_in_memory(&self) -> Room {
        let refusal = || {
            let detail =
                "this agent's open bodies would take over 256 MiB of the gateway's memory; finish one first";
            Refusal::rate_limited(detail.into(), Duration::from_secs(1))
        };
        Room { taken: self.0.account().in_memory.clone(), own: 0, most: MAX_MEMORY, refusal }
    }

    pub fn room_on_disk(&self) -> Room {
        let refusal = || {
            Refusal::new(
                Reason::UploadTooLarge,
                "the bodies that are held for this agent would be over 1 GiB",
            )
        };
        Room { taken: self.0.account().on_disk.clone(), own: 0, most: MAX_DISK, refusal }
    }
}

impl Room {
    pub fn resize(&mut self, bytes: usize) -> Result<(), Refusal> {
        let wanted = bytes as u64 / STEP * STEP;
        if wanted != self.own {
            let fit = |taken| Some(taken - self.own + wanted).filter(|taken| *taken <= self.most);
            self.taken
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, fit)
                .map_err(|_| (self.refusal)())?;
            self.own = wanted;
        }
        Ok(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.own, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rooms_add_up_to_the_limit_and_come_back() {
        for most in [MAX_MEMORY, MAX_DISK] {
            let taken = Arc::<AtomicU64>::default();
            let room = || Room { taken: taken.clone(), own: 0, most, refusal: || Refusal::bad_request("") };
            let (mut first, mut second, step) = (room(), room(), STEP as usize);
            first.resize(most as usize - step).unwrap();
            assert_eq!(
                [step, 2 * step - 1, 2 * step].map(|size| second.resize(size).is_ok()),
                [true, true, false]
            );
            room().resize(step - 1).unwrap();
            drop(first);
            second.resize(most as usize).and_then(|()| second.resize(0)).unwrap();
            assert_eq!(taken.load(Ordering::Relaxed), 0);
        }
    }
}
