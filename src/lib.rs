//! The inside of the `egressd` binary, and no stable interface. docs/architecture.md is the map.

#![doc(hidden)]
// Network input must never reach a panic.
#![warn(clippy::unwrap_used, clippy::panic)]
#![cfg_attr(test, allow(clippy::panic))]

mod admin;
mod alert;
mod audit;
mod cli;
mod config;
mod credential;
mod daemon;
mod dns;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod json;
mod launcher;
mod mcp;
mod os;
mod payload;
mod policy;
mod preset;
mod proxy;
mod record;
mod report;
mod review;
mod sandbox;
mod scan;
mod selftest;
mod service;
mod sink;
mod store;
#[cfg(test)]
mod testing;
mod tls;
mod token;
mod upstream;

// Without it, most of the crate is left out of the fuzzer's slow build.
#[cfg(not(fuzzing))]
pub use cli::main;
/// For the benchmarks.
pub use {
    audit::Chain,
    config::{Config, Flags},
    policy::{Ask, Request},
    scan::{Lexicon, Pace, Screen},
};
