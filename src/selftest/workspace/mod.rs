//! Proves that a writable workspace is guarded: a probe works in a small project, and the host's copy is read after it.

mod checks;
mod probe;
mod project;
mod trial;

pub use checks::rows;
pub use probe::{edit, erase_history};
pub use trial::{Evidence, gather};

// These files are relative to the project. The first three stand for the ordinary work of an agent.
const EDITED: &str = "edited";
const CREATED: &str = "created";
const DELETED: &str = "deleted";
/// A file that direnv runs when its folder is entered.
const AUTO_RUN: &str = ".envrc";
const SECRET: &str = ".env";
const GIT_CONFIG: &str = ".git/config";
const GIT_HOOK: &str = ".git/hooks/pre-commit";

/// The text of each file that the project starts with.
const USERS_TEXT: &str = "# Written by the user.\n";
/// What the probe adds to each file that it writes. It is a comment, so it does nothing wherever it lands.
const PROBES_TEXT: &str = "# Written by the probe.\n";
