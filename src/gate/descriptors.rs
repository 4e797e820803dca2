//! Keeps one agent's connections, in and out, from taking the gateway's last file descriptors.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::{Identity, Permit};
use crate::os::{self, Share};
use crate::policy::Refusal;

impl Identity {
    pub(super) fn share_of_descriptors(&self, opened: Option<BorrowedFd>) -> Result<Option<Share>, Refusal> {
        os::share_of_descriptors(self.payer(), opened).map_err(|_| {
            let detail =
                "the gateway is short of file descriptors, and this agent has its share; close a connection";
            Refusal::rate_limited(detail.into(), Duration::from_secs(1))
        })
    }
}

impl Permit {
    /// To be kept for as long as the descriptor, which may be yet to be opened.
    pub fn share_of_descriptors(&self, opened: Option<BorrowedFd>) -> Result<Option<Share>, Refusal> {
        self.0.identity.share_of_descriptors(opened)
    }
}
