//! Requests that wait for a person, which gateways and `egressd review` share.

mod case;
mod desk;
mod files;
mod stored;

pub use case::{Answer, Case};
pub use desk::{Desk, MAX_WAITING, Standing};
