//! What a permitted request carries: it is scanned, and if need be reviewed, before `upstream` gets to send it.

mod grpc;
mod head;
mod intake;
mod model_request;
mod remains;
mod scanning;
mod sieve;
mod spool;
mod stall;
mod upload;
mod websocket;

#[cfg(any(test, fuzzing))]
pub use grpc::Envelopes;
pub use intake::discard_upload;
pub use model_request::ClientMessage;
pub use remains::Remains;
pub use scanning::Scanning;
pub use sieve::{Sieve, Sifted, sift, sifted_pieces};
pub use stall::unless_stalled;
pub use upload::Upload;
pub use websocket::{MessageKind, Messages, closing_frames};

/// A body or a message is held until it ends or is this long, so that no part of most refused ones leaves.
const HOLD: usize = 1 << 20;
