//! Agents' tokens: what one grants, the key that signs it, and the lists that stop a token or an agent.

mod grant;
mod key;
mod login;
mod stops;
#[cfg(test)]
mod tests;
mod watched;

pub use grant::{Grant, Narrowing, parse_id, parse_name};
pub use key::Key;
pub use login::{Login, Role};
pub use stops::{Ledger, Mark, Stamp, StopFile, StopList};
pub use watched::{POLL, Watched};

/// Every JWT begins so: it is `{"` in base64.
pub fn looks_like_one(text: &[u8]) -> bool {
    text.starts_with(b"eyJ") && text.contains(&b'.')
}
