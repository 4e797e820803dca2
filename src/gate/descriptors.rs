//! Keeps one agent's connections and lookups from taking the gateway's last file descriptors.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Identity, Permit};
use crate::os::{self, Share, Shares};
use crate::policy::Refusal;

/// A lookup that gets no answer has a socket for each family and each try.
const DESCRIPTORS_PER_LOOKUP: usize = 8;
const MAX_LOOKUPS: usize = 128;

impl Identity {
    /// The kernel gives out the lowest descriptor that is free, so its number says how many are taken.
    pub(super) fn share_of_descriptors(&self, opened: Option<BorrowedFd>) -> Result<Option<Share>, Refusal> {
        static LAST: LazyLock<Shares> = LazyLock::new(Shares::default);
        let next =
            || std::io::stderr().as_fd().try_clone_to_owned().map_or(i32::MAX, |next| next.as_raw_fd());
        match opened.map_or_else(next, |opened| opened.as_raw_fd()) as usize {
            // Too low to be worth asking for the limit.
            ..128 => Ok(None),
            number => LAST.take_if_last(self.payer(), number, os::open_file_limit()).map_err(|_| {
                let detail =
                    "the gateway is short of file descriptors, and this agent has its share; close a connection";
                Refusal::rate_limited(detail.into(), Duration::from_secs(1))
            }),
        }
    }
}

impl Permit {
    /// To be kept for as long as the descriptor, which may be yet to be opened.
    pub fn share_of_descriptors(&self, opened: Option<BorrowedFd>) -> Result<Option<Share>, Refusal> {
        self.0.identity.share_of_descriptors(opened)
    }

    /// An agent's lookups take at most a sixteenth of the descriptors, and the rest of them wait.
    pub async fn turn_to_look_up(&self) -> Option<SemaphorePermit<'_>> {
        let turns = || (os::open_file_limit() / 16 / DESCRIPTORS_PER_LOOKUP).clamp(1, MAX_LOOKUPS);
        self.0.account().lookups.get_or_init(|| Semaphore::new(turns()).into()).acquire().await.ok()
    }
}
