//! One program for all the targets, so that there is one link. `run` says which, in `FUZZ_TARGET`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs, process};

use egressd::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(if name.is_empty() { 0 } else { 2 })
    })
});

libfuzzer_sys::fuzz_target!(
    init: for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed).expect("`run` makes the folder");
    },
    |input: &[u8]| (TARGET.run)(input)
);
