//! What the unit tests of several modules share.

use std::path::Path;

use proptest::test_runner::{Config as Proptest, RngSeed};

use crate::config::{Config, Flags, Problems};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Proptest {
    Proptest { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Proptest::default() }
}

/// Loads a folder of these files, in which `egressd.toml` names `allow.toml` unless it is given.
pub fn load(files: &[(&str, &[u8])]) -> Result<Config, Problems> {
    let folder = tempfile::tempdir().unwrap();
    load_in(folder.path(), files, Flags::default())
}

pub fn load_in(folder: &Path, files: &[(&str, &[u8])], mut flags: Flags) -> Result<Config, Problems> {
    std::fs::write(folder.join("egressd.toml"), "allowlists = ['allow.toml']").unwrap();
    for (name, content) in files {
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.join(name), content).unwrap();
    }
    flags.place.config = Some(folder.join("egressd.toml"));
    Config::load(&flags).0
}

/// An allowlist from one entry's keys per item, with `;` between keys. "deny " starts a `[[deny]]`, and
/// "tool " a `[[tool]]`.
pub fn allowlist(entries: &[&str]) -> String {
    let table = |keys: &&str| {
        let (kind, keys) = keys
            .split_once(' ')
            .filter(|(kind, _)| ["deny", "tool"].contains(kind))
            .unwrap_or(("allow", keys));
        format!("[[{kind}]]\nreason = 'test'\n{}\n", keys.replace("; ", "\n"))
    };
    "owner = 'tests'\n".to_owned() + &entries.iter().map(table).collect::<String>()
}
