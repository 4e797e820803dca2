//! Finds secrets and personal data in bytes. Like `policy`, it is all pure functions.
//!
//! A `Screen` holds a stream back until its `Layer` has settled it. A layer searches one reading of the bytes, and has
//! a layer beneath it for each encoding that it comes upon.

mod attachments;
mod blot;
mod catalog;
mod chunks;
mod codec;
mod databases;
mod escapes;
mod excerpt;
mod fields;
mod found;
mod json_strings;
mod layer;
mod mask;
mod needles;
mod noise;
mod passwords;
mod personal;
mod private_keys;
mod quoted_archives;
mod radix;
mod redactor;
mod runs;
mod screen;
mod stand_ins;
mod stretches;
#[cfg(test)]
mod tests;
mod tokens;
mod unpack;
mod withhold;

pub use blot::blot;
pub use catalog::{Catalog, Lexicon, MIN_VALUE};
pub use codec::{Coding, MAX_ZSTD_WINDOW_LOG, decode};
pub use excerpt::Excerpt;
pub use found::{Cover, Found, Label, Scan, Unscannable};
pub use mask::Mask;
pub use needles::Needles;
pub use redactor::{Redaction, Redactor};
pub use screen::{Pace, Screen};
pub use stand_ins::{STAND_IN_DIGITS, STAND_IN_MARKER};
