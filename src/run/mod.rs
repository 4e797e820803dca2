//! What a run needs from the user's machine: a recipe's keys, project and home, and the programs on the user's PATH.

mod home;
mod keys;
mod launch;
mod programs;
mod project;
mod untrusted;
pub mod workspace;

pub use home::Home;
pub use keys::{read_secret, read_variable};
pub use launch::Launch;
pub use programs::show_programs;
pub use project::current_project;
pub use untrusted::Untrusted;

use crate::credential::LoginError;
use crate::os::FileError;

/// Why a run cannot start. The user can put each of these right.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--secret takes the name of a variable, and never a value: NAME or NAME@HOST")]
    SecretName,
    #[error("--secret: {0}")]
    Secret(String),
    #[error("--env {0}: there is no such variable to pass on")]
    NoVariable(String),
    #[error(
        "{variable} is set, in your environment or the agent's settings, so your key may be for another server than \
         the vendor's. To use that server, pass --env {variable}=URL and --secret KEY_VARIABLE@HOST, and give HOST an \
         entry with `api`. Otherwise unset {variable}"
    )]
    OtherProvider { variable: String },
    #[error("{recipe} needs a key: {fix}")]
    NoKey { recipe: String, fix: String },
    #[error("{0} is not on your PATH; install it as its makers say")]
    NotInstalled(String),
    #[error(
        "{0} is no project, and an agent never gets a whole home; start in a project's folder, or pass --workspace"
    )]
    NoProject(String),
    #[error("--fresh cannot discard the home in {0}, since another launch is using it")]
    HomeInUse(String),
    #[error(transparent)]
    Login(#[from] LoginError),
    #[error(transparent)]
    File(#[from] FileError),
}
