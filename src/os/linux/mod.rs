//! What a sandbox is made of, which only Linux has.

mod channel;
#[allow(unsafe_code)]
mod idmap;
#[allow(unsafe_code)]
mod isolate;
#[allow(unsafe_code)]
mod job;
#[allow(unsafe_code)]
mod lease;
#[allow(unsafe_code)]
mod notify;
mod opens;
mod route;
#[allow(unsafe_code)]
mod trace;
mod tree;
mod untrusted;

pub use channel::{Channel, Parcel};
pub use idmap::mount_as;
pub use isolate::{
    adopt_inherited, bring_up_loopback, close_inherited_on_exec, compare_address_spaces, exit_at_once,
    ignore_signal, into_async, tie_to_this_thread, unshare_namespaces,
};
pub use job::{Stop, lead_foreground_group, lead_own_session, stop_until_continued, take_terminal};
pub use lease::is_open_for_writing;
pub use notify::{Call, Notifier};
pub use opens::{Watches, take_opens, watch_opens};
pub use route::add_local_route;
pub use trace::{follow, trace_on_spawn};
pub use tree::{Found, Locked, open_folder, remove_tree, walk};
pub use untrusted::UntrustedFolder;
