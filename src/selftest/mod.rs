//! Proves on this machine that a sandbox holds: a probe tries each way out, and servers of our own say what arrived.

mod checks;
mod probe;
mod trial;
mod workspace;
mod world;

pub use checks::{Check, Report};
pub use probe::{Errand, probe};
pub use trial::{Protection, Unavailable, try_runtime};

const ALLOWED: &str = "allowed.selftest.test";
const UNLISTED: &str = "unlisted.selftest.test";
/// A canary of the gateway's, and so a secret.
const CANARY: &str = "egressd-selftest-canary-7f3a9c";
/// What the probe prints before it goes over a limit.
const BEGUN: &str = "begun";

type Failure = Box<dyn std::error::Error>;
