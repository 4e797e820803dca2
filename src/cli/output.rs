//! Printing that neither panics on a closed pipe nor lets an agent's text steer a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// `EGRESSD_LOG` sets the level. Libraries stay silent, since they would quote an agent's bytes.
pub fn start_diagnostics() {
    let level =
        std::env::var("EGRESSD_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    let format = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(io::stderr)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(format).with(Targets::new().with_target("egressd", level)).init();
}

/// Data, on standard output.
pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(serde_json::to_string(value)?)
}

/// Words for a person, on standard error.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Escapes control and invisible characters.
pub fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii_graphic() { inert.push(c) } else { inert.extend(c.escape_debug()) }
    }
    inert
}

/// As one word for a POSIX shell.
pub fn quoted(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:,=@".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn counted(count: impl TryInto<u64>, one: &str, many: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {}", if count == 1 { one } else { many })
}
