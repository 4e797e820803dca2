//! What `deploy/` holds, set up with the manual's own commands.

mod cluster;
mod compose;
mod host;
mod installed;
mod kubelet;
mod kubernetes;
mod package;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// From conda-forge, by tests/run.
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/conda/bin");

/// The first shell block after this heading.
#[track_caller]
fn commands_under(heading: &str) -> &'static str {
    let pages = concat!(include_str!("../../../docs/deploy.md"), include_str!("../../../docs/install.md"));
    let (_, section) = pages.split_once(&format!("# {heading}\n")).unwrap();
    section.split("```sh\n").nth(1).unwrap().split("```").next().unwrap()
}

/// Unlike `str::replace`, it notices when the original has changed.
#[track_caller]
fn swap(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "no {old:?} in:\n{text}");
    text.replace(old, new)
}
