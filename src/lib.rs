//! The inside of the `egressd` binary, and no stable interface. docs/architecture.md is the map.

#![doc(hidden)]
// Network input must never reach a panic.
#![warn(clippy::unwrap_used, clippy::panic)]
#![cfg_attr(test, allow(clippy::panic))]
// The sandbox is for Linux alone, and much else is there only for the sandbox.
#![cfg_attr(not(target_os = "linux"), allow(unused))]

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
#[cfg(target_os = "linux")]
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
#[cfg(target_os = "linux")]
mod run;
#[cfg(target_os = "linux")]
mod sandbox;
mod scan;
#[cfg(target_os = "linux")]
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
