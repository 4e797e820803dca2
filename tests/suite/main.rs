//! The built binary, from outside: real sockets, real clients, and origins that remember what reached them.
//! All traffic stays on loopback.

#![allow(clippy::disallowed_methods, reason = "the tests are the clients")]

mod adoption;
mod alerts;
mod attach;
mod audit_log;
mod broker;
mod clients;
mod commands;
mod console;
mod corporate;
mod decisions;
mod deploy;
mod diff;
mod engines;
mod faults;
mod forwarding;
mod github;
mod guarded;
mod hints;
mod identity;
mod lab;
mod launch;
mod lifecycle;
mod machine;
mod manual;
mod mistakes;
mod models;
mod monitoring;
mod payloads;
mod presets;
mod project;
mod quiet;
mod records;
mod replicas;
mod resolver;
mod retries;
mod rollout;
mod runtimes;
mod sandbox;
mod scale;
mod selftest;
mod sinks;
mod socks;
mod sources;
mod stored;
mod terminal;
mod tls;
mod tool_reports;
mod tools;
mod tunnels;
mod unchanged;
mod walkthrough;
mod workspace;
