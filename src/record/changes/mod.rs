//! What a run changed in the user's folders: a journal, and the contents that it refers to.
//!
//! Each run that changed something has a folder `changes/ID` in the state folder. docs/workspace.md has its format.

pub mod diff;
mod entry;
mod history;
mod journal;
mod retention;

pub use entry::{
    Content, Entry, FileChange, FileVersion, GitChange, GitPart, GitUpdate, HeldChange, HoldReason, Version,
    path_from_text, path_to_text,
};
pub use history::History;
pub use journal::{Journal, same_bytes};
pub use retention::remove_old;
