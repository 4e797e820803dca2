//! Reads `[mcp.NAME]`: the stdio tool servers that the gateway starts, each in a sandbox.

use std::path::Path;

use super::problem::Place;
use super::table::Table;
use super::{server_checks, values};
use crate::os;
use crate::policy::{ToolServer, parse_server_name};

/// With where each names its profile, if it does.
pub fn read(file: &Table) -> Vec<(ToolServer, Option<Place>)> {
    let Some(servers) = file.table("mcp") else { return Vec::new() };
    let read_one = |(name, table): (&str, Table)| {
        let (command, profile, flags) = (table.words("command"), table.text("profile"), read_flags(&table));
        if command.as_ref().is_none_or(Vec::is_empty) && !table.has("image") {
            table.error("command", "is required, as in [\"python3\", \"server.py\"]");
        } else if table.has("writable") && !table.has("workspace") {
            table.error("writable", "is for a `workspace`, and there is none");
        }
        server_checks::check(&table, &flags);
        let name = parse_server_name(name).map_err(|fault| servers.error(name, fault)).ok()?;
        let named_at = profile.is_some().then(|| table.place("profile"));
        let (command, profile) = (command.unwrap_or_default(), profile.unwrap_or(format!("mcp-{name}")));
        Some((ToolServer { name, command, profile, flags, source: table.source() }, named_at))
    };
    servers.named_tables().filter_map(read_one).collect()
}

fn read_flags(table: &Table) -> Vec<(&'static str, Option<String>)> {
    let path = |text: &str| table.path()(text).map(|path| shown(&path)).map_err(String::from);
    let as_typed = |text: &str| Ok::<_, String>(text.to_owned());
    let size = |text: &str| values::parse_size(text).and_then(|_| as_typed(text));
    let count = |text: &str| values::parse_count(text).and_then(|_| as_typed(text));
    let duration = |text: &str| values::parse_duration(text).and_then(|_| as_typed(text));
    let cpus = |text: &str| {
        text.parse::<f64>().map_err(|_| format!("{text:?} is not a number")).and_then(|_| as_typed(text))
    };
    type Parser<'a> = &'a dyn Fn(&str) -> Result<String, String>;
    let single: [(_, Parser); 8] = [
        ("image", &as_typed),
        ("runtime", &as_typed),
        ("workspace", &path),
        ("memory", &size),
        ("cpus", &cpus),
        ("pids", &count),
        ("scratch", &size),
        ("timeout", &duration),
    ];
    let repeating: [(_, Parser); 6] = [
        ("mount", &path),
        ("input", &path),
        ("hide", &as_typed),
        ("show", &as_typed),
        ("env", &as_typed),
        ("secret", &as_typed),
    ];

    let mut flags = Vec::new();
    for (key, parse) in single {
        flags.extend(table.get(key, parse).map(|value| (key, Some(value))));
    }
    flags.extend((table.get("writable", values::parse_bool) == Some(true)).then_some(("writable", None)));
    for (key, parse) in repeating {
        flags.extend(table.list(key, parse).into_iter().flatten().map(|value| (key, Some(value))));
    }
    flags
}

fn shown(path: &Path) -> String {
    os::absolute(path).display().to_string()
}
