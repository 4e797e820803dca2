//! Run records, as a person reads them.

use std::io;

use super::output::{inert, print, quoted};
use crate::record::{self, Record};

const MAX_LISTED_COMMAND: usize = 60;

pub fn headline(record: &Record) -> String {
    let mut command = inert(&record.command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "));
    if command.len() > MAX_LISTED_COMMAND {
        command.replace_range(command.floor_char_boundary(MAX_LISTED_COMMAND - 3).., "...");
    }
    let (id, agent, started) =
        (inert(&record.id), inert(&record.agent), record.started.strftime("%Y-%m-%d %H:%M:%SZ"));
    format!("{id}  {started}  {:16} {agent:12} {command}", state(record))
}

fn state(record: &Record) -> String {
    let code = record.exit_code.map(|code| format!(" {code}")).unwrap_or_default();
    format!("{}{code}", record.outcome.map_or("running", record::Outcome::as_str))
}

pub fn describe(record: &Record) -> io::Result<()> {
    let row = |name: &str, value: &str| {
        if value.is_empty() { Ok(()) } else { print(format_args!("{name:9} {}", inert(value))) }
    };
    let or_nothing = |value: &Option<String>| value.clone().unwrap_or_default();
    row("run", &record.id)?;
    row("agent", &record.agent)?;
    row("session", &or_nothing(&record.session))?;
    row("profile", &record.profile)?;
    let took = record
        .ended
        .map(|ended| format!(", for {:.2} s", ended.duration_since(record.started).as_secs_f64()));
    row("started", &format!("{}{}", record.started.strftime("%Y-%m-%d %H:%M:%SZ"), or_nothing(&took)))?;
    row(
        "runtime",
        [&*record.runtime, &or_nothing(&record.image), &or_nothing(&record.image_digest)].join(" ").trim(),
    )?;
    row("command", &record.command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "))?;
    row(
        "outcome",
        &format!("{}{}", state(record), or_nothing(&record.detail.as_ref().map(|why| format!(": {why}")))),
    )?;

    let record::Limits { memory, cpus, pids, scratch, growth, timeout } = &record.limits;
    let mebibytes = |bytes: u64| format!("{} MiB", (bytes as f64 / 10_485.76).round() / 100.0);
    for (limit, by) in [
        (format!("memory {}", mebibytes(memory.value)), &memory.enforced_by),
        (format!("cpus {}", cpus.value), &cpus.enforced_by),
        (format!("pids {}", pids.value), &pids.enforced_by),
        (format!("scratch {}", mebibytes(scratch.value)), &scratch.enforced_by),
        (format!("timeout {} s", timeout.value), &timeout.enforced_by),
    ] {
        row("limit", &by.as_ref().map_or(limit.clone(), |by| format!("{limit}, by {by}")))?;
    }
    if let Some(growth) = growth {
        row("limit", &format!("growth {}", mebibytes(growth.value)))?;
    }
    for mount in &record.mounts {
        row(
            "mount",
            &format!("{} at {}{}", mount.path, mount.at, if mount.writable { ", writable" } else { "" }),
        )?;
    }
    for (name, files) in [("input", &record.inputs), ("output", &record.outputs)] {
        files.iter().try_for_each(|file| row(name, &format!("{} {}", file.sha256, file.path)))?;
    }
    row("hosts", &record.hosts.as_ref().map_or("see the log".into(), |hosts| hosts.join(", ")))?;
    for denial in record.denials.iter().flatten() {
        let port = denial.port.map(|port| format!(" port {port}"));
        row(
            "denied",
            &format!(
                "{}{} [{}] x{}",
                or_nothing(&denial.host),
                or_nothing(&port),
                denial.reason,
                denial.count
            ),
        )?;
    }
    for (name, text) in
        [("script", &or_nothing(&record.script)), ("stdout", &record.stdout), ("stderr", &record.stderr)]
    {
        // Behind a bar, so that no line can pass for one of the rows above.
        text.lines()
            .enumerate()
            .try_for_each(|(at, line)| row(if at == 0 { name } else { "" }, &format!("| {line}")))?;
    }
    Ok(())
}
