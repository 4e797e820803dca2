//! ArcSight's Common Event Format.

use std::fmt::Write;

use super::format::{arguments, label, severity};
use crate::audit::Record;

const MAX_VALUE: usize = 1023;

pub fn of(record: &Record) -> String {
    let word = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let (version, level) = (env!("CARGO_PKG_VERSION"), [1, 3, 5, 8][severity(record)]);
    let mut line =
        format!("CEF:0|egressd|egressd|{version}|{}|{}|{level}|", word(&record.event), word(label(record)));

    let text = |value: &Option<String>| value.clone();
    let number = |value: Option<u64>| value.map(|value| value.to_string());
    let (v4, v6) =
        (|address: &std::net::IpAddr| address.is_ipv4(), |address: &std::net::IpAddr| address.is_ipv6());
    let called = record.called();
    // Each key, with the label that a custom one needs. The chain's three come before any of the agent's text.
    let fields = [
        ("rt", None, Some(record.time.as_millisecond().to_string())),
        ("cs1", Some("stream"), text(&record.stream)),
        ("cn1", Some("seq"), number(record.seq)),
        ("cs2", Some("hash"), text(&record.hash)),
        ("externalId", None, text(&record.id)),
        ("dvchost", None, text(&record.node)),
        ("act", None, text(&record.verdict)),
        ("reason", None, text(&record.reason)),
        ("suser", None, text(&record.agent)),
        ("src", None, record.client.filter(v4).map(|address| address.to_string())),
        ("c6a2", Some("client"), record.client.filter(v6).map(|address| address.to_string())),
        ("dhost", None, text(&record.host)),
        ("dpt", None, number(record.port.map(u64::from))),
        ("dst", None, record.address.filter(v4).map(|address| address.to_string())),
        ("c6a3", Some("address"), record.address.filter(v6).map(|address| address.to_string())),
        ("requestMethod", None, text(&record.method)),
        (if record.event == "file" { "filePath" } else { "request" }, None, text(&record.path)),
        // CEF counts from the source's side: `in` is what it sent.
        ("in", None, number(record.bytes_out)),
        ("out", None, number(record.bytes_in)),
        ("cnt", None, number(record.count)),
        ("cn2", Some("status"), number(record.status.map(u64::from))),
        ("cs3", Some("profile"), text(&record.profile)),
        ("cs4", Some("run"), text(&record.run)),
        ("cs5", Some("rule"), text(&record.rule)),
        ("cs6", Some("actor"), text(&record.actor)),
        ("destinationServiceName", None, text(&record.server)),
        ("flexString1", called.map(|(feature, _)| feature.as_str()), called.map(|(_, name)| name.into())),
        ("flexString2", Some("arguments"), arguments(record).map(String::from)),
        ("msg", None, text(&record.detail)),
    ];
    for (key, label, value) in fields.into_iter().filter_map(|(key, label, value)| Some((key, label, value?)))
    {
        let _ = label
            .map_or(Ok(()), |label| write!(line, "{key}Label={label} "))
            .and_then(|()| write!(line, "{key}="));
        for c in value.chars().take(MAX_VALUE) {
            match c {
                '\\' | '=' => line.extend(['\\', c]),
                '\n' => line += "\\n",
                '\r' => line += "\\r",
                // A parser that splits at every bar, or at any line break of Unicode's, must find none.
                '|' => line += "%7C",
                c if c.is_control() || (c.is_whitespace() && c != ' ') => line.push(' '),
                c => line.push(c),
            }
        }
        line.push(' ');
    }
    line.trim_end().into()
}
