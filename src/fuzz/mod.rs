//! What `fuzz/run` drives. A target takes any bytes, and panics if a parser breaks a promise about them.

#![allow(clippy::unwrap_used, clippy::panic, reason = "that is how a target fails")]

mod files;
mod framing;
mod handshakes;
mod logins;
mod messages;
mod names;
mod sandbox;
mod scanning;

use std::slice::Chunks;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Inputs to begin with, and those that once failed.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: [Target; 23] = [
    names::HOST,
    names::DNS,
    names::PATH,
    names::GLOB,
    handshakes::REQUEST,
    handshakes::SOCKS,
    handshakes::HELLO,
    logins::STAND_IN,
    framing::GIT,
    framing::WEBSOCKET,
    framing::GRPC,
    messages::JSON,
    messages::MCP,
    messages::EVENTS,
    messages::MODEL,
    scanning::SCAN,
    scanning::REDACT,
    files::ALLOWLIST,
    files::CONFIG,
    files::IMPORT,
    files::LOG,
    sandbox::RELAY,
    sandbox::SANDBOX,
];

fn each<T: AsRef<[u8]>>(seeds: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    seeds.into_iter().map(|seed| seed.as_ref().into()).collect()
}

/// It goes by the length, so the fuzzer tries them all.
fn piece_size(bytes: &[u8]) -> usize {
    1 + bytes.len() % 23 + bytes.len() / 16
}

fn pieces(bytes: &[u8]) -> Chunks<'_, u8> {
    bytes.chunks(piece_size(bytes))
}

/// For a future that reads only from memory.
fn at_once<T>(future: impl Future<Output = T>) -> T {
    futures_util::FutureExt::now_or_never(tokio::task::unconstrained(future)).unwrap()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_target_holds_for_its_seeds_and_their_halves() {
        for target in &super::TARGETS {
            for seed in (target.seeds)() {
                println!("{}: {}", target.name, seed.escape_ascii());
                [&seed[..], &seed[..seed.len() / 2]].into_iter().for_each(target.run);
            }
        }
        std::fs::remove_dir_all(&*super::files::FOLDER).unwrap();
    }
}
