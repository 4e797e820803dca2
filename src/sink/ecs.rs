//! The Elastic Common Schema.

use serde_json::{Value, json};

use super::format::{arguments, label, severity, summary};
use crate::audit::Record;

pub fn of(record: &Record) -> Value {
    let is_call = record.server.is_some() || record.event == "tool";
    let medium = if is_call { "api" } else { "network" };
    let (category, kind) = match (&*record.event, record.verdict.as_deref()) {
        ("alert", _) => ("intrusion_detection", "info"),
        ("run_start", _) => ("process", "start"),
        ("run_end", _) => ("process", "end"),
        ("file", _) => ("file", if record.change.as_deref() == Some("read") { "access" } else { "change" }),
        ("policy" | "admin" | "checkpoint", _) => ("configuration", "info"),
        (_, Some("deny")) => (medium, "denied"),
        ("done", _) => (medium, "end"),
        (_, Some("allow")) => (medium, "allowed"),
        _ => (medium, "info"),
    };
    let path_if = |holds: bool| record.path.as_ref().filter(|_| holds);
    let is_address = record.host.as_ref().is_some_and(|host| host.parse::<std::net::IpAddr>().is_ok());
    let domain = record.host.as_ref().filter(|_| !is_address);
    let mut labels = json!({"arguments": arguments(record)});
    if let Some((feature, name)) = record.called() {
        labels[feature.as_str()] = name.into();
    }
    json!({
        "@timestamp": record.time,
        "ecs": {"version": "8.17.0"},
        "message": summary(record),
        "event": {
            "kind": if record.alert.is_some() { "alert" } else { "event" },
            "category": [category],
            "type": [kind],
            "action": label(record),
            "outcome": record.verdict.as_deref().map(|verdict| match verdict {
                "allow" => "success",
                "hold" => "unknown",
                _ => "failure",
            }),
            "reason": record.detail,
            "severity": ([0, 21, 47, 73][severity(record)]),
            "id": record.hash,
            "sequence": record.seq,
            "duration": record.ms.map(|ms| ms.saturating_mul(1_000_000)),
            "module": "egressd",
            "dataset": "egressd",
        },
        "observer": {"type": "proxy", "vendor": "egressd", "product": "egressd", "hostname": record.node},
        "user": {"name": record.actor.as_ref().or(record.agent.as_ref())},
        "source": {"ip": record.client, "bytes": record.bytes_out},
        "destination": {"address": record.host, "domain": domain, "ip": record.address, "port": record.port, "bytes": record.bytes_in},
        "url": {"domain": record.host.as_ref().filter(|_| record.method.is_some()), "path": path_if(record.method.is_some())},
        "http": {"request": {"method": record.method.as_ref().filter(|_| !is_call)}, "response": {"status_code": record.status}},
        "dns": {"question": {"name": domain.filter(|_| record.qtype.is_some()), "type": record.qtype}},
        "file": {"path": path_if(record.event == "file")},
        "service": {"target": {"name": record.server}},
        "labels": labels,
        "rule": {"name": record.alert.as_ref().or(record.rule.as_ref())},
    })
}
